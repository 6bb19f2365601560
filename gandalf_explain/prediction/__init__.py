"""Predictions, attributions and reasons for a table of any length, written a chunk at a time."""

import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import parquet

from gandalf_explain.adapters import adapt
from gandalf_explain.adapters.later_tables import (
    LaterTable,
    as_path,
    open_model,
    read_options_of,
    take_rows,
)
from gandalf_explain.core import cluster, progress
from gandalf_explain.core.devices import Seed, plain_torch, resolve_seed
from gandalf_explain.core.errors import InputError, check_count, unknown_name, warn
from gandalf_explain.explainers.gradients import METHODS
from gandalf_explain.explainers.reasons import cell_as_text
from gandalf_explain.explainers.shapley import Game
from gandalf_explain.io.export import check_destination, write_frames
from gandalf_explain.io.frames import as_frame, distinct_names
from gandalf_explain.io.structured import parquet_parts
from gandalf_explain.model import (
    HasGradients,
    Predictor,
)
from gandalf_explain.prediction.scorer import (
    MAX_BACKGROUND,
    MAX_REASONED_ROWS,
    AdaptingScorer,
    Reasons,
    Scorer,
    background_words,
    class_labels,
    explainer_named,
    meaning_of_reasons,
    on_device,
    reason_units,
    small_background,
)

_TYPED_CELLS = 2**21
_METHODS = (Game.name, *METHODS)


@dataclass(frozen=True)
class PredictionFile:
    """What `predict` wrote.

    Attributes
    ----------
    path : Path
        The file.
    rows : int
        How many rows it holds.
    columns : tuple of str
        Its columns, in order.
    notes : tuple of str
        How the table was read, and what the attributions mean.
    reason_units : str
        What the reasons' effects are measured in, if there are any.
    """

    path: Path
    rows: int
    columns: tuple[str, ...]
    notes: tuple[str, ...]
    reason_units: str = ""

    def frame(self) -> pd.DataFrame:
        """Read the whole file into memory."""
        if self.path.suffix.lower() != ".csv":
            return pd.read_parquet(self.path)
        kept = self.columns[: self.columns.index("prediction")]
        texts = [
            *kept,
            *(name for name in self.columns if re.fullmatch(r"reason_\d+(_value)?", name)),
        ]
        as_text = dict.fromkeys(texts, str)
        return pd.read_csv(self.path, dtype=as_text, keep_default_na=False, na_values=[""])


@plain_torch()
def predict(
    model: Any,
    table: Any,
    out: str | PathLike[str],
    *,
    attributions: bool = False,
    reasons: int | None = None,
    positive_only: bool = False,
    background: Any = None,
    method: str = "gradient_shap",
    n_samples: int = 64,
    keep_columns: Iterable[str] = (),
    scheduler: cluster.Scheduler = None,
    device: str | None = None,
    random_state: Seed = 0,
    overwrite: bool = False,
    **read_options: Any,
) -> PredictionFile:
    """Write one row of predictions for each row of a table, in order, as CSV or Parquet.

    Parameters
    ----------
    model : model or path
        Any model that `shapley` takes, a report folder, or a model file of ours, XGBoost, LightGBM
        or CatBoost.
    table : DataFrame or path
        A frame, a file or a folder of Parquet parts. CSV and Parquet are streamed, so they may be
        of any length.
    out : str or path
        The file to write. Its ending chooses the format.
    attributions : bool, default False
        Add each column's contribution to each prediction.
    reasons : int, optional
        Add so many of each row's strongest reasons: the column, its value, and its Shapley value in
        probability or the target's own units.
    positive_only : bool, default False
        Give only reasons that push toward the positive class. From three classes up that is the
        predicted one, and for a quantity it is upward.
    background : DataFrame or path, optional
        Training rows that attributions and reasons are measured against. A GANDALF stores a summary
        of them, which serves by default. For reasons, over 100 are cut to 100 that resemble all.
    method : {"gradient_shap", "deep_lift", "shapley"}
        How attributions are computed. The first two are faster, and approximate the third.
    n_samples : int, default 64
        GradientSHAP's samples for each row. For Shapley values, the orders of the columns: two for
        each of at least 64 background rows.
    keep_columns : iterable of str
        Columns to copy from the table, such as its key. With `reasons`, by default those that look
        like identifiers, or a frame's own index.
    scheduler : str or distributed.Client, optional
        A Dask scheduler, whose workers then share the chunks of rows.
    device : str, optional
        "auto", "cpu" or a CUDA device. By default the estimator's own, and "auto" for a file.
    random_state : int, RandomState or None, default 0
        Fixes the samples of attributions and reasons.
    overwrite : bool, default False
        Replace `out` if it exists.
    **read_options
        The options of `read_table`. `missing_values` add to those that the model remembers.

    Returns
    -------
    PredictionFile

    Warns
    -----
    GandalfWarning
        If a column's range, gaps, levels or time zone differ from the training rows'.

    Examples
    --------
    >>> import tempfile
    >>> import gandalf_explain as ge
    >>> X, y, _ = ge.make_synthetic(n_rows=100, random_state=0)
    >>> model = ge.GandalfRegressor(n_members=1, max_epochs=1, random_state=0).fit(X, y)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     written = predict(model, X, f"{folder}/predictions.csv", keep_columns=["x1"])
    >>> written.rows, written.columns
    (100, ('x1', 'prediction'))
    """
    out, options = Path(out).expanduser(), read_options_of(read_options)
    check_destination(out, filter(None, map(as_path, (model, table, background))), overwrite)
    if method not in _METHODS:
        raise unknown_name("attribution method", method, _METHODS)
    if reasons is not None:
        reasons = check_count("reasons", reasons)
    elif positive_only:
        raise InputError("--positive-only chooses among reasons. Add --reasons 3 or such.")
    if background is not None and not (attributions or reasons):
        raise InputError("A background serves explanations only. Add --attributions or --reasons.")
    device = device or ("auto" if as_path(model) else None)
    model, seed = open_model(model), resolve_seed(random_state)
    keep = [keep_columns] if isinstance(keep_columns, str) else list(map(str, keep_columns))
    source = _Source(LaterTable(model, table, background, options, keep), keep, bool(reasons))
    predictor, known, rows = _predictor(model, source.table, bool(attributions or reasons))
    explainer, wanted, notes = None, None, source.table.notes
    if attributions:
        explainer = explainer_named(predictor, method, rows, n_samples, seed)
        notes.append(
            f"Attributions are by {explainer.name}, in {predictor.target.units}, against "
            f"{background_words(explainer.background, background is None)}."
        )
    if reasons:
        count = min(reasons, len(predictor.codebook.schema.used))
        wanted = Reasons(count, positive_only, small_background(predictor, rows), seed)
        notes.append(meaning_of_reasons(predictor, wanted, background is None))
    device = device or (model.device if isinstance(predictor, HasGradients) else "cpu")
    scorer = Scorer(predictor, class_labels(model, predictor), explainer, wanted, device)
    names = distinct_names([*source.kept_names, *scorer.names])
    work = scorer if source.table.predictor else AdaptingScorer(scorer, model, known, rows)
    with closing(_frames(source, scorer, work, names, scheduler)) as frames:
        write_frames(out, frames, overwrite)
    for note in source.departures.notes() if source.departures else ():
        warn(note)
    units = reason_units(predictor) if reasons else ""
    return PredictionFile(out, source.rows, tuple(names), tuple(notes), units)


class _Source:
    """A table read once. Each chunk's kept columns and cells wait until its results are back."""

    def __init__(self, table: LaterTable, keep: list[str], with_key: bool) -> None:
        self.table, with_key = table, with_key and not keep
        self._keep = table.keys() if with_key else list(dict.fromkeys(keep))
        index = getattr(table.table, "index", None)
        own_index = index is not None and not index.equals(pd.RangeIndex(len(index)))
        self._index_names: list[str] = []
        if with_key and not self._keep and index is not None and own_index:
            self._index_names = ["row" if name is None else str(name) for name in index.names]
        self.kept_names = [*self._keep, *self._index_names]
        self.waiting: deque[tuple[pd.DataFrame, pd.DataFrame]] = deque()
        self.departures = table.codebook.departures() if table.predictor else None
        self.rows = 0

    def chunks(self, size: int) -> Iterator[Any]:
        """Each chunk's values or, for another library's model, its cells.

        Cells are typed in slices of one size, so that what is refused does not depend on `size`.
        """
        table = self.table
        for cells, kept in table.slices(
            max(1, _TYPED_CELLS // len(table.schema.names)), self._keep
        ):
            kept = kept.index.to_frame() if self._index_names else kept
            if self.departures:
                shown = table.codebook.typed(cells)
                cells = table.codebook.encode(shown)
                self.departures.add(cells.numpy(), shown)
            else:
                shown = as_frame(cells)
            for first in range(0, len(shown), size):
                part = np.arange(first, min(first + size, len(shown)))
                self.waiting.append((kept.iloc[part], shown.iloc[first : first + size]))
                yield take_rows(cells, part)  # A copy, since a view would travel with the rest.
                self.rows += len(part)

    def expected_rows(self) -> int | None:
        """Known beforehand for a frame and for Parquet."""
        if not isinstance(table := self.table.table, Path):
            return len(table)
        if not table.is_dir() and table.suffix.lower() not in (".parquet", ".pq"):
            return None
        try:
            return sum(parquet.read_metadata(part).num_rows for part in parquet_parts(table))
        except (OSError, pa.ArrowException):  # Reading it will give the reason.
            return None


def _frames(
    source: _Source, scorer: Scorer, work: Any, names: list[str], scheduler: cluster.Scheduler
) -> Generator[pd.DataFrame, None, None]:
    results = cluster.ordered_map(work, source.chunks(scorer.chunk_rows), scheduler)
    with closing(results), progress.counting("Predicting rows", source.expected_rows()) as advance:
        for scored in results:
            kept, shown = source.waiting.popleft()
            if scorer.reasons:
                scored[-2:] = _reason_columns(shown, *scored[-2:])
            columns = [*(cells.array for _, cells in kept.items()), *scored]
            yield pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)
            advance(len(scored[0]))


def _reason_columns(cells: pd.DataFrame, columns: np.ndarray, effects: np.ndarray) -> Iterator[Any]:
    """Each reason's column, value and effect. A value comes from the table, so any level shows."""
    names = np.array([*cells.columns, None], dtype=object)
    texts = np.full((len(cells), len(names)), None, dtype=object)
    for at in np.unique(columns[columns >= 0]):
        rows = np.flatnonzero((columns == at).any(axis=1))
        texts[rows, at] = [cell_as_text(cell) for cell in cells.iloc[rows, at].array]
    for chosen, effect in zip(columns.T, effects.T, strict=True):
        yield from (names[chosen], texts[np.arange(len(cells)), chosen], effect)


def _predictor(model: Any, table: LaterTable, explains: bool) -> tuple[Predictor, Any, Any]:
    """The model on the CPU, and its background: as cells, and as the predictor takes it."""
    known = table.known
    if known is not None and not len(known):
        raise InputError("The background has no rows. Pass some training rows.")
    if explains and known is None and not hasattr(table.predictor, "background"):
        raise InputError(
            "This model stores no background to explain its predictions against. Pass training "
            "rows with --background."
        )
    if table.predictor is not None:
        return on_device(table.predictor, torch.device("cpu")), known, known
    if known is None:
        return adapt(model, next(table.slices(MAX_REASONED_ROWS))[0]).predictor, None, None
    if len(known) > MAX_BACKGROUND:
        known = take_rows(known, np.random.default_rng(0).permutation(len(known))[:MAX_BACKGROUND])
    adapted = adapt(model, known, known)
    return adapted.predictor, known, adapted.values(known)

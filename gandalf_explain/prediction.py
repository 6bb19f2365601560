"""Predictions and attributions for a table of any length, written one chunk of rows at a time."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import parquet
from torch import Tensor

from gandalf_explain.core import cluster, progress
from gandalf_explain.core.devices import Seed, plain_torch, resolve_device, resolve_seed
from gandalf_explain.core.errors import InputError, check_count, unknown_name, warn
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.missing import MissingValues
from gandalf_explain.data.table import ReadOptions, iter_chunks, load_table
from gandalf_explain.explainers.blocks import background_values
from gandalf_explain.explainers.gradients import METHODS, Method
from gandalf_explain.explainers.shapley import Game, by_output
from gandalf_explain.gandalf.estimators import load_model
from gandalf_explain.gandalf.predictor import GandalfPredictor, gandalf_predictor
from gandalf_explain.io.export import check_destination, write_frames
from gandalf_explain.io.frames import as_frame, distinct_names
from gandalf_explain.io.structured import parquet_parts
from gandalf_explain.model import log_probabilities

_CHUNK_CELLS = 2**20
# Explaining is slow. Shorter chunks keep the progress moving and every worker busy.
_MAX_EXPLAINED_ROWS = 4_096
_TYPED_CELLS = 2**21
_METHODS = (Game.name, *METHODS)
# For Shapley values each row draws its own part of the background.
_MAX_BACKGROUND, _MIN_DRAWS = 10_000, 64


@dataclass(frozen=True)
class Scorer:
    """Holds CPU tensors only, so it can be sent anywhere; `device` is resolved where it runs.

    `labels` are the user's classes, in the order of their columns.
    """

    predictor: GandalfPredictor
    labels: np.ndarray | None
    method: Method | Game | None
    device: str

    @property
    def names(self) -> list[str]:
        names = ["prediction"]
        if self.labels is not None:
            names += [f"probability_{label}" for label in self.labels]
        if self.method is None:
            return names
        columns = self.predictor.codebook.schema.used
        stems = ["output", "base_value", *(f"attribution_{column}" for column in columns)]
        endings = [f"_{name}" for name in self.predictor.target.output_classes] or [""]
        return names + [stem + ending for stem in stems for ending in endings]

    @property
    def chunk_rows(self) -> int:
        rows = max(1, _CHUNK_CELLS // max(len(self.names), len(self.predictor.codebook.names)))
        return min(rows, _MAX_EXPLAINED_ROWS) if self.method else rows

    def __call__(self, values: Tensor) -> list[np.ndarray]:
        """The columns in `names`, for a chunk's values."""
        device = resolve_device(self.device)
        predictor, values = self.predictor.to(device), values.to(device)
        if self.method is None:
            return self._predictions(predictor.exact_raw(values).cpu())
        background = self.method.background.to(device)
        method = replace(self.method, predictor=predictor, background=background)
        with progress.showing(False):
            result = method.explain(values)
        used = [column.used for column in predictor.codebook.schema.columns]
        parts = result.outputs, result.base_values, result.values[:, used]
        raw, base, attributions = (part.reshape(len(values), -1) for part in parts)
        return [*self._predictions(torch.from_numpy(raw)), *raw.T, *base.T, *attributions.T]

    def _predictions(self, raw: Tensor) -> list[np.ndarray]:
        if self.labels is None:
            return [self.predictor.target.decode(raw[:, 0].numpy())]
        logs = log_probabilities(raw).numpy()[:, self.predictor.target.encode(self.labels)]
        return [self.labels[logs.argmax(axis=1)], *np.exp(logs).T]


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
    """

    path: Path
    rows: int
    columns: tuple[str, ...]
    notes: tuple[str, ...]


@plain_torch()
def predict(
    model: Any,
    table: Any,
    out: str | PathLike[str],
    *,
    attributions: bool = False,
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
    model : estimator or path
        A fitted estimator, a model file or a report folder.
    table : DataFrame or path
        A frame, a file or a folder of Parquet parts. CSV and Parquet are streamed, so they may be
        of any length.
    out : str or path
        The file to write. Its ending chooses the format.
    attributions : bool, default False
        Add each column's contribution to each prediction.
    background : DataFrame or path, optional
        Training rows that attributions are measured against. By default the summary of them that
        the model stores.
    method : {"gradient_shap", "deep_lift", "shapley"}
        How attributions are computed. The first two are faster, and approximate the third.
    n_samples : int, default 64
        GradientSHAP's samples for each row. For Shapley values, the orders of the columns: two for
        each of at least 64 background rows.
    keep_columns : iterable of str
        Columns to copy from the table, such as its key.
    scheduler : str or distributed.Client, optional
        A Dask scheduler, whose workers then share the chunks of rows.
    device : str, optional
        "auto", "cpu" or a CUDA device. By default the estimator's own, and "auto" for a file.
    random_state : int, RandomState or None, default 0
        Fixes the attributions' samples.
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
    out, options = Path(out).expanduser(), _read_options(read_options)
    check_destination(out, filter(None, map(_path, (table, background))), overwrite)
    if method not in _METHODS:
        raise unknown_name("attribution method", method, _METHODS)
    if background is not None and not attributions:
        raise InputError("A background serves attributions only. Add --attributions.")
    if _path(model):
        model, device = load_model(model, "cpu"), device or "auto"
    predictor = gandalf_predictor(model).to(torch.device("cpu"))
    source = _Source(predictor.codebook, table, options, keep_columns)
    explainer = None
    if attributions:
        rows = source.whole(background) if _path(background) else background
        explainer = _explainer(predictor, method, rows, n_samples, resolve_seed(random_state))
        source.notes.append(_meaning(explainer, stored=background is None))
    scorer = Scorer(predictor, getattr(model, "classes_", None), explainer, device or model.device)
    names = distinct_names([*source.keep, *scorer.names])
    with closing(_frames(source, scorer, names, scheduler)) as frames:
        write_frames(out, frames, overwrite)
    for note in source.departures.notes():
        warn(note, stacklevel=2)
    return PredictionFile(out, source.rows, tuple(names), tuple(source.notes))


class _Source:
    """A table read once. Each chunk's kept columns wait in `kept` until its results are back."""

    def __init__(
        self, codebook: Codebook, table: Any, options: ReadOptions, keep: Iterable[str]
    ) -> None:
        self._missing = MissingValues.of(options.missing_values)
        codebook = replace(codebook, schema=codebook.schema.with_missing(self._missing))
        self._codebook, self._options = codebook, options
        self._table = _path(table) or as_frame(table)
        # Left out of the schema, a column that the model does not use is kept as it is written.
        self._schema = codebook.schema.select(codebook.schema.used)
        self.keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(map(str, keep)))
        self.kept: deque[pd.DataFrame] = deque()
        self.departures = codebook.departures()
        self.notes: list[str] = []
        self.rows = 0

    def whole(self, other: Any) -> pd.DataFrame:
        """The model's columns of another file."""
        return load_table(other, self._options, schema=self._schema).frame[list(self._schema.names)]

    def chunks(self, size: int) -> Iterator[Tensor]:
        """Each chunk's values.

        Cells are typed in slices of one size, so that what is refused does not depend on `size`.
        """
        for rows in self._slices(max(1, _TYPED_CELLS // len(self._codebook.names))):
            typed = self._codebook.typed(rows[list(self._schema.names)])
            values = self._codebook.encode(typed)
            self.departures.add(values.numpy(), typed)
            kept = rows[self.keep]
            for first in range(0, len(rows), size):
                chunk = values[first : first + size].clone()  # A view would travel with the rest.
                self.kept.append(kept.iloc[first : first + size])
                yield chunk
                self.rows += len(chunk)

    def _slices(self, size: int) -> Iterator[pd.DataFrame]:
        table, schema = self._table, self._schema
        if isinstance(table, Path):
            return iter_chunks(
                table, schema, self._options, size, carry=self.keep, notes=self.notes
            )
        schema.require(table.columns)
        self._missing.require(table.columns)
        if absent := [name for name in self.keep if name not in table]:
            raise unknown_name("column", absent[0], table.columns)
        if table.empty:
            raise InputError("The table has no rows. Pass at least one.")
        return (table.iloc[first : first + size] for first in range(0, len(table), size))

    def expected_rows(self) -> int | None:
        """Known beforehand for a frame and for Parquet."""
        if not isinstance(self._table, Path):
            return len(self._table)
        if not self._table.is_dir() and self._table.suffix.lower() not in (".parquet", ".pq"):
            return None
        try:
            return sum(parquet.read_metadata(part).num_rows for part in parquet_parts(self._table))
        except (OSError, pa.ArrowException):  # Reading it will give the reason.
            return None


def _frames(
    source: _Source, scorer: Scorer, names: list[str], scheduler: cluster.Scheduler
) -> Generator[pd.DataFrame, None, None]:
    results = cluster.ordered_map(scorer, source.chunks(scorer.chunk_rows), scheduler)
    with closing(results), progress.counting("Predicting rows", source.expected_rows()) as advance:
        for scored in results:
            kept = [cells.array for _, cells in source.kept.popleft().items()]
            yield pd.DataFrame(dict(zip(names, [*kept, *scored], strict=True)), copy=False)
            advance(len(scored[0]))


def _explainer(
    predictor: GandalfPredictor, method: str, rows: Any, n_samples: int, seed: int
) -> Method | Game:
    if method != Game.name:
        return Method.of(predictor, method, rows, n_samples, seed)
    background = by_output(predictor, background_values(predictor, rows, _MAX_BACKGROUND, seed))
    draws = max(_MIN_DRAWS, check_count("n_samples", n_samples) // 2)
    return Game(predictor, background, n_samples, seed, draws=draws)


def _meaning(method: Method | Game, stored: bool) -> str:
    kind = "stand-in rows stored with the model" if stored else "background rows"
    return (
        f"Attributions are by {method.name}, in {method.predictor.target.units}, against "
        f"{len(method.background):,} {kind}."
    )


def _read_options(given: dict[str, Any]) -> ReadOptions:
    known = [field.name for field in fields(ReadOptions)]
    if unknown := sorted(given.keys() - known):
        raise unknown_name("option", unknown[0], known)
    return ReadOptions(**given)


def _path(given: Any) -> Path | None:
    return Path(given).expanduser() if isinstance(given, str | PathLike) else None

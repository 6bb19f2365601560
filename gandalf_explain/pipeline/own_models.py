"""The user's own models in a report: on its rows and values, but fed the user's own cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from gandalf_explain.adapters.base import Adapter, Labelled, TablePredictor, spaced
from gandalf_explain.adapters.fit_checks import check_fit, check_offsets, checked_rows, reads_sparse
from gandalf_explain.adapters.native_table import OwnRows, blanked, joined, with_spellings
from gandalf_explain.core.errors import InputError, counted, listed, warn
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.samples import Rows
from gandalf_explain.data.split import Origin, Split
from gandalf_explain.data.target import Target, Task, in_order
from gandalf_explain.model import log_probabilities, predict_raw
from gandalf_explain.pipeline.labelled import LabelledTable, read_labelled
from gandalf_explain.pipeline.options import TableOptions

# Gaussian noise reaches about so many standard deviations from a column's mean.
_NOISE_REACH = 5.5
_PROBED_ROWS = 200
_MIN_CHANCE = 1e-9


def _own_cells(table: LabelledTable) -> pd.DataFrame:
    """The columns beside the target as the user has them, or would have on reading the file."""
    cells = table.cells.drop(columns=table.target).reset_index(drop=True)
    if not table.source:
        return cells
    return pd.DataFrame({name: _as_read(column, table) for name, column in cells.items()})


def _as_read(cells: pd.Series, table: LabelledTable) -> pd.Series:
    """A text file has no dtypes: whole numbers and booleans become such, and blanks missing."""
    if cells.dtype.kind in "OU" and cells.dtype != "category":
        if table.schema[cells.name].parsed_as == "number":
            cells = table.frame[cells.name].reset_index(drop=True)
        else:
            cells = cells.mask(cells == "")
            text = cells.dropna().astype(str)
            if text.str.fullmatch(r"0|-?[1-9]\d{0,14}").all():
                cells = cells.astype(np.float64)
            elif len(text) == len(cells) and text.str.lower().isin(["true", "false"]).all():
                cells = text.str.lower() == "true"
    whole = cells.dtype == np.float64 and ((cells % 1 == 0) & (cells.abs() < 2**53)).all()
    return cells.astype(np.int64) if whole else cells


def _columns(adapter: Adapter, table: LabelledTable) -> list[str]:
    """A model that names no columns may lack those left out on request, or all those set aside."""
    names = [name for name in table.schema.names if name != table.target]
    if table.target in (adapter.features or ()):
        raise InputError(
            f"{table.target!r} is one of the inputs of the model {adapter.name!r}. Name its "
            "target instead."
        )
    return adapter.columns(names, [table.withheld, set(names) - set(table.schema.used)])


def read_for(
    every: Sequence[Adapter],
    own: Sequence[Adapter],
    table: Any,
    target: str,
    options: TableOptions,
    trained: Origin | None,
) -> LabelledTable:
    """Read a table with the task of `every` model, keeping each column that an `own` one reads."""
    stated = next((adapter.task for adapter in every if adapter.task), None)
    options = replace(options, task=options.task or stated)
    found = read_labelled(table, target, options, None, trained)
    readers = _set_aside_but_read(own, found)
    task = options.task or _probed_task(own, found)
    if not readers and task == options.task:
        return found
    kinds = {**(options.columns or {}), **dict.fromkeys(readers, "keep")}
    found = read_labelled(table, target, replace(options, columns=kinds, task=task), None, trained)
    notes = (
        f"{column!r} would be set aside, but the model {name!r} reads it, so every model gets it."
        for column, name in readers.items()
    )
    return replace(found, notes=(*found.notes, *notes))


def _set_aside_but_read(adapters: Sequence[Adapter], table: LabelledTable) -> dict[str, str]:
    """The columns that typing set aside although a model reads them, each with that model."""
    aside = set(table.schema.names) - {*table.schema.used, *table.withheld}
    found: dict[str, str] = {}
    for adapter in adapters if aside else ():
        if not adapter.is_fitted:
            read = [name for name, used in adapter.named_columns.items() if used and name in aside]
        elif read := [name for name in _columns(adapter, table) if name in aside]:
            cells = _sample(adapter, table)
            constant = cells[read].iloc[[0] * len(cells)]
            read = adapter.depends_on(cells, constant, table.template)
        found = dict.fromkeys(read, adapter.name) | found
    return found


def _sample(adapter: Adapter, table: LabelledTable) -> pd.DataFrame:
    cells = adapter.cast(_own_cells(table)[_columns(adapter, table)])
    return cells.iloc[spaced(len(cells), 20_000)]


def _probed_task(adapters: Sequence[Adapter], table: LabelledTable) -> Task | None:
    """For models that state no task: one number a row cannot stand for more than two classes."""
    if adapters and table.y.dtype.kind in "iuf" and len(Target.fit(table.y).classes) > 2:
        cells = _sample(adapters[0], table).iloc[:_PROBED_ROWS]
        several = adapters[0].own_output(cells, table.template)[1].shape[1] > 1
        return None if several else "regression"
    return None


@dataclass(frozen=True)
class InOwnUnits:
    """A regressor that was trained on a transformed target, and predicts the target itself.

    Attributes
    ----------
    regressor_ : estimator
        The trained model, whose own predictions are in `target.units`.
    target : Target
    """

    regressor_: Any
    target: Target

    @property
    def feature_names_in_(self) -> Any:
        return self.regressor_.feature_names_in_

    def predict(self, X: Any) -> np.ndarray:
        """One quantity for each row of a table, in the target's own units."""
        return self.target.decode(np.asarray(self.regressor_.predict(X), dtype=np.float64))


@dataclass(frozen=True)
class OwnTable:
    """The table's rows and then any test table's: the user's `cells`, and the report's `parts`."""

    main: LabelledTable
    cells: pd.DataFrame
    parts: Sequence[Rows]
    codebook: Codebook
    target: Target
    split: Split

    @classmethod
    def of(
        cls,
        tables: Sequence[tuple[LabelledTable, Rows]],
        codebook: Codebook,
        target: Target,
        split: Split,
    ) -> "OwnTable":
        """Its parts are the given rows, with a trace of the spellings that typing lost."""
        cells, plain = _stacked([_own_cells(table) for table, _ in tables]), [r for _, r in tables]
        own = OwnRows(cells, torch.cat([rows.values for rows in plain]), codebook, None)
        values = with_spellings(own).split([len(rows) for rows in plain])
        parts = [replace(rows, values=each) for rows, each in zip(plain, values, strict=True)]
        return cls(tables[0][0], cells, parts, codebook, target, split)

    @cached_property
    def rows(self) -> Rows:
        return Rows(torch.cat([p.values for p in self.parts]), torch.cat([p.y for p in self.parts]))

    @cached_property
    def _typed(self) -> pd.DataFrame:
        return self.codebook.frame(self.rows.values)

    def train(self, adapter: Adapter, seed: int) -> tuple[Adapter, pd.DataFrame]:
        """A clone that is trained on the report's rows and columns, and its table."""
        wanted = {*self.codebook.schema.used, *adapter.named_columns}
        columns = [self.main.schema[name] for name in self.cells if name in wanted]
        own = {c.name: blanked(self.cells[c.name], c.missing_values, c.decimal) for c in columns}
        cells = adapter.training_cells(pd.DataFrame(own), self._typed)
        parts = (self._labelled(cells, at) for at in (self.split.train, self.split.validation))
        return replace(adapter, model=adapter.fit(next(parts), next(parts), seed)), cells

    def _labelled(self, cells: pd.DataFrame, positions: np.ndarray) -> Labelled:
        y, classes, weights = self.rows.y.numpy()[positions], self.target.classes, self.main.weights
        codes = y
        if classes:
            codes = np.array([in_order(classes).index(label) for label in classes])[y]
            y = pd.Series(classes).to_numpy()[y]
        return Labelled(
            cells.iloc[positions], y, codes, None if weights is None else weights[positions]
        )

    def predictor(
        self, adapter: Adapter, device: torch.device, trained_on: pd.DataFrame | None = None
    ) -> TablePredictor:
        """The model over the report's values, after every check that it is read rightly."""
        brought = trained_on is None
        if brought and len(self.parts) > 1 and getattr(adapter.model, "origin_", None) is None:
            _check_unseen(adapter.name, *self.parts)
        cells = self.cells if trained_on is None else trained_on
        columns = _columns(adapter, self.main) if brought else list(cells.columns)
        template = self.main.template if brought else None
        own = OwnRows(cells, self.rows.values, self.codebook, template)
        rows = checked_rows(self.rows, device)

        def bound(adapter: Adapter, real_only: bool = False) -> TablePredictor:
            found = adapter.predictor(own, columns, self.target, device, real_only)
            # A clone was trained on the report's scale, but a fitted model knows only its own.
            return replace(found, outputs=replace(found.outputs, rescale=brought))

        found = bound(adapter)
        if brought and (sparse := adapter.as_if_sparse()) is not None:
            other = replace(found, adapter=sparse)
            found = other if reads_sparse(adapter.name, found, other, rows) else found
        if not _takes_noise(found, rows):
            found = bound(found.adapter, real_only=True)
            warn(
                f"The model {adapter.name!r} fails on numbers that the table does not hold, so in "
                "place of Gaussian noise it gets the nearest real cell."
            )
        _check_choices(found, rows)
        if found.caveat:
            warn(found.caveat)
        if brought:
            check_fit(adapter.name, found, rows, found.outputs.assumed)
        if brought and (link := adapter.open_link):
            check_offsets(adapter.name, found, rows, log_link=link == "log")
        return found


def _stacked(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A test table may lack the columns that are set aside."""
    if len(parts) == 1:
        return parts[0]
    main, test = parts
    absent = main.iloc[[0] * len(test)]
    return pd.DataFrame({n: joined(main[n], test.get(n, absent[n])) for n in main.columns})


def _check_unseen(name: str, table: Rows, test: Rows) -> None:
    """Refuse a test table that lies within the table, unless rows repeat that often by chance."""
    known, held_out = (
        pd.util.hash_pandas_object(pd.DataFrame(np.c_[rows.values, rows.y]), index=False)
        for rows in (table, test)
    )
    repeating = (known.duplicated(keep=False).sum() + 1) / (len(known) + 1)
    if held_out.isin(known).all() and repeating ** len(held_out) < _MIN_CHANCE:
        raise InputError(
            f"Every test row is also in the table, where the model {name!r} may have trained on "
            "it, so none can be called held out. Give as the table only the training rows."
        )


def _takes_noise(predictor: TablePredictor, rows: Rows) -> bool:
    """A logarithm in a Pipeline, say, cannot take the negative numbers that noise brings."""
    values = rows.values[spaced(len(rows), _PROBED_ROWS)]
    mean = rows.values.nanmean(dim=0)
    reach = _NOISE_REACH * (rows.values - mean).square().nanmean(dim=0).sqrt()
    kept = values.new_tensor(predictor.codebook.is_categorical).bool()
    extremes = [torch.where(kept, values, mean + sign * reach) for sign in (-1, 1)]
    try:
        predict_raw(predictor, torch.cat(extremes))
    except InputError:
        return False
    return True


def _check_choices(predictor: TablePredictor, rows: Rows) -> None:
    """Accuracy counts the likeliest class, so that must be the one that the model picks."""
    adapter = predictor.adapter
    if not predictor.target.is_classification or adapter.labels is None:
        return
    encoded = predictor.encode(rows.values)
    if (chosen := adapter.call(adapter.choices, predictor.table(encoded))) is None:
        return
    labels: Any = np.asarray(adapter.labels)[list(predictor.outputs.order)]
    shares = log_probabilities(predictor.raw(encoded)).exp().cpu().numpy()
    picked = (shares * (np.ravel(chosen)[:, None] == labels)).sum(axis=1)
    if count := int((picked < shares.max(axis=1) - 1e-6).sum()):
        raise InputError(
            f"For {counted(count, 'row')}, the predict of the model {adapter.name!r} does not pick "
            f"the likeliest of {listed(adapter.labels)} by its predict_proba, as with a tuned "
            "threshold. To explain and score its probabilities, pass model.predict_proba instead."
        )

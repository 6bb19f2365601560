"""What an adapter says about its kind of model, and the `Predictor` that follows from that."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gandalf_explain.adapters.native_table import OwnRows, Restorer, as_given
from gandalf_explain.adapters.outputs import (
    Outputs,
    both_sides,
    checked_numbers,
    own_target,
    read_outputs,
    require_finite,
)
from gandalf_explain.core.devices import callers_defaults, ran_on
from gandalf_explain.core.errors import InputError, keeping_warnings, listed
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.target import Target, Task
from gandalf_explain.model import log_probabilities, predict_raw

_MAX_CHECKED_ROWS = 1_000
_MAX_ALTERED_ROWS = 100
_TOLERANCE = 1e-4
_OWN_ROWS = "These are rows as you gave them: check that its own prediction works on them."
_MIXED_ROWS = (
    "It was given rows with cells from other rows or from Gaussian noise, which can make a count "
    "negative or a code unknown. For removal curves, removal='marginal' uses only real cells."
)
_UNSTABLE = (
    "a row's prediction changes from call to call, or with the other rows, their order or their "
    "index. Fix its random draws, and compute nothing from the batch."
)


def comes_from(model: Any, library: str) -> bool:
    """Whether the model's class, or a parent of it, is that library's. Nothing is imported."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


@dataclass(frozen=True)
class Adapter:
    """One kind of model. A subclass gives `accepts` and `predict`, and what else it knows.

    `name` is the model's in messages. With `by_choice`, a classifier's output only marks the class
    that it picks, which need not be the likeliest one.
    """

    model: Any
    name: str
    by_choice: bool = False

    library: ClassVar[str] = ""

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return comes_from(model, cls.library)

    @classmethod
    def default_name(cls, model: Any) -> str:
        return cls.library or getattr(model, "__name__", type(model).__name__)

    @classmethod
    def read(cls, path: Path, start: bytes) -> Any:
        """The model in a file that begins with `start`, or None if it is not of this kind."""
        return None

    @property
    def is_fitted(self) -> bool:
        return True

    @property
    def task(self) -> Task | None:
        """None if the model does not say."""
        return None

    @property
    def labels(self) -> Sequence[Any] | None:
        """The classes in the order of the outputs, if the model names them."""
        return None

    @property
    def features(self) -> Sequence[str] | None:
        """The columns that the model was trained on, if it names them."""
        return None

    @property
    def width(self) -> int | None:
        """The number of those columns, if it is known."""
        return None

    @property
    def device(self) -> str:
        """Where the model itself runs."""
        return "cpu"

    def coded(self, columns: Sequence[str]) -> Collection[str]:
        """Those of the model's columns that it reads as categories, even if they hold numbers."""
        return ()

    def cast(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The model's columns in the types that it was trained on. This runs once."""
        return cells

    def table(self, cells: pd.DataFrame, template: Any) -> Any:
        """Cast columns as the kind of table that the model takes. This runs for every batch."""
        return as_given(cells, template)

    def predict(self, table: Any) -> Any:
        """The model's own prediction: a quantity, or its classes' probabilities."""
        raise NotImplementedError

    def margins(self, table: Any) -> Any:
        """A classifier's logits, or None. They are used only if they agree with `predict`."""
        return None

    def choices(self, table: Any) -> Any:
        """The labels that a classifier picks, or None if it only gives probabilities."""
        return None

    def output(self, table: Any) -> Any:
        labels = self.labels
        if self.by_choice and labels is not None and (chosen := self.choices(table)) is not None:
            return np.ravel(chosen)[:, None] == np.asarray(labels)
        with callers_defaults():
            return self.predict(table)

    @property
    def named_columns(self) -> Mapping[str, bool]:
        """The columns that an unfitted model asks for by name, and whether it then uses each."""
        return {}

    def training_cells(self, cells: pd.DataFrame, typed: pd.DataFrame) -> pd.DataFrame:
        """The table for an unfitted model, from the user's cells and the report's typed ones."""
        return cells

    def fit(self, train: "Labelled", validation: "Labelled", seed: int) -> Any:
        """A trained clone of an unfitted model."""
        raise InputError(f"The model {self.name!r} is not fitted. Train it first.")

    def as_if_sparse(self) -> "Adapter | None":
        """The model as it reads a sparse matrix, or None if that makes no difference to it."""
        return None

    @property
    def open_link(self) -> str | None:
        """The link on whose scale the model could take a base margin that it has not been given."""
        return None

    def with_offset(self, column: str) -> "Adapter":
        """A model with an `open_link`, and with that column as its base margin."""
        raise NotImplementedError

    def columns(self, names: Sequence[str], spare: Sequence[Collection[str]] = ()) -> list[str]:
        """The model's columns among `names`, in its order.

        A model that names none reads them all, less the first of the `spare` sets that fits.
        """
        if self.features is None:
            choices = [[name for name in names if name not in left] for left in ((), *spare)]
            if found := next((c for c in choices if self.width in (None, len(c))), None):
                return found
            raise InputError(
                f"The model {self.name!r} was trained on {self.width:,} unnamed columns, but the "
                f"table has {len(names):,}. Pass the same columns in the same order."
            )
        # LightGBM writes a space in a name as an underscore.
        known = {name.replace(" ", "_"): name for name in names} | {name: name for name in names}
        if not (lacking := [name for name in self.features if name not in known]):
            return [known[name] for name in self.features]
        if list(names) == [f"x{at}" for at in range(len(self.features))]:
            return list(names)
        raise InputError(
            f"The model {self.name!r} was trained on {listed(lacking)}, which the table lacks. "
            "Pass the table as the model reads it, or a Pipeline that includes its encoding."
        )

    def predictor(
        self,
        rows: OwnRows,
        columns: Sequence[str],
        target: Target | None = None,
        device: torch.device | None = None,
        real_only: bool = False,
    ) -> "TablePredictor":
        """The model as a function of the rows' values, checked against its own predictions.

        `device` is where values will lie. With `real_only`, the model gets no made-up number.
        """
        cells = self.cast(rows.cells[list(columns)])
        restorer = Restorer.fit(cells, rows, columns if real_only else self.coded(columns))
        risky = (
            at[spaced(len(at), _MAX_ALTERED_ROWS)] for at in restorer.altered(cells, rows.values)
        )
        checked = np.unique(np.concatenate([spaced(len(cells)), *risky]))
        returned, own = self.own_output(cells.iloc[checked], rows.template)
        labels = self.labels_of(returned)
        target = target or own_target(own.shape[1], self.task, labels, rows.y)
        outputs = read_outputs(self.name, own, self.task, labels, target)
        found = self.assemble(
            TablePredictor(
                self, rows.codebook, outputs, restorer, rows.template, own.shape[1], device
            )
        )
        if outputs.scale == "probability" and not self.by_choice:
            found = found.with_margins(self.table(cells.iloc[checked], rows.template), own)
        found.verify(cells.iloc[checked], rows.values[checked], outputs.raw(own))
        by_probability = found.outputs.scale == "probability" and not self.by_choice
        return replace(found, saturates=by_probability and bool((both_sides(own) == 0).any()))

    def assemble(self, predictor: "TablePredictor") -> "TablePredictor":
        """A place to swap in a predictor that needs no table."""
        return predictor

    def labels_of(self, returned: Any) -> Sequence[Any] | None:
        return self.labels

    def own_output(self, cells: pd.DataFrame, template: Any) -> tuple[Any, Tensor]:
        """What the model returns for cast cells, as it is and as checked numbers."""
        returned = self.call(self.output, self.table(cells.copy(), template), _OWN_ROWS)
        numbers = checked_numbers(self.name, returned, len(cells))
        return returned, require_finite(self.name, numbers, _OWN_ROWS)

    def call(self, method: Callable[[Any], Any], table: Any, remedy: str = _MIXED_ROWS) -> Any:
        with self.naming_failure(remedy):
            return method(table)

    @contextmanager
    def naming_failure(self, remedy: str) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            cause = str(error).partition("Stack trace:")[0].strip().rstrip(".")
            raise InputError(
                f"The model {self.name!r} raised {type(error).__name__}: {cause[:500]}. {remedy}"
            ) from error

    def depends_on(self, cells: pd.DataFrame, other: pd.DataFrame, template: Any) -> list[str]:
        """The columns of `other` that change a prediction when they replace those of `cells`."""
        before, other = self.own_output(cells, template)[1], other.set_axis(cells.index)

        def changes(columns: dict[str, pd.Series]) -> bool:
            return not agree(self.own_output(cells.assign(**columns), template)[1], before)

        if changes({}):
            return []
        return [n for n in other if not other[n].equals(cells[n]) and changes({n: other[n]})]


@dataclass(frozen=True)
class Labelled:
    """Rows to train an estimator on. `codes` number the classes in their sorted order."""

    X: pd.DataFrame
    y: np.ndarray
    codes: np.ndarray
    weights: np.ndarray | None

    def __add__(self, other: "Labelled") -> "Labelled":
        y, codes = np.concatenate([self.y, other.y]), np.concatenate([self.codes, other.codes])
        weights = None if self.weights is None else np.concatenate([self.weights, other.weights])
        return Labelled(pd.concat([self.X, other.X]), y, codes, weights)


def spaced(rows: int, most: int = _MAX_CHECKED_ROWS) -> np.ndarray:
    """The positions of at most `most` rows, from the first to the last."""
    return np.linspace(0, rows - 1, min(rows, most)).astype(np.int64)


def agree(ours: Tensor, own: Tensor) -> bool:
    """Equal but for float32's rounding."""
    slack = _TOLERANCE * float(own.max() - own.min())
    return torch.allclose(ours.cpu(), own.cpu(), rtol=1e-5, atol=slack + 1e-12)


@dataclass(frozen=True)
class TablePredictor:
    """Calls the model on tables like the user's. `width` is the number of its outputs."""

    adapter: Adapter
    codebook: Codebook
    outputs: Outputs
    restorer: Restorer
    template: Any
    width: int
    values_device: torch.device | None
    uses_margins: bool = False
    saturates: bool = False

    @property
    def caveat(self) -> str:
        """What the reader of raw outputs should be told, if anything."""
        return self.saturates * (
            f"The model {self.adapter.name!r} gives some rows a probability of exactly 0 or 1, "
            "whose log-odds are cut off at 36 in size and can outweigh all others. Calibrate it, "
            "or explain its probability with shapley(output='probability')."
        )

    @property
    def target(self) -> Target:
        return self.outputs.target

    @property
    def device(self) -> torch.device:
        return self.values_device or torch.device("cpu")

    @property
    def model_device(self) -> str:
        return self.adapter.device

    @property
    def input_columns(self) -> Tensor:
        return torch.tensor(self.restorer.positions, dtype=torch.long, device=self.device)

    def encode(self, values: Tensor) -> Tensor:
        return values[:, self.restorer.positions]

    def table(self, encoded: Tensor) -> Any:
        return self.adapter.table(self.restorer(encoded), self.template)

    def raw(self, encoded: Tensor) -> Tensor:
        adapter = self.adapter
        if not len(encoded):
            return encoded.new_empty(0, self.target.n_outputs, dtype=torch.float64)
        ran_on(adapter.device)
        method = adapter.margins if self.uses_margins else adapter.output
        # The user's own rows have had their warnings, and those about made-up rows mislead.
        with warnings.catch_warnings(action="ignore"), keeping_warnings():
            returned = adapter.call(method, self.table(encoded))
        numbers = checked_numbers(adapter.name, returned, len(encoded), self.width)
        raw = self.outputs.raw(require_finite(adapter.name, numbers, _MIXED_ROWS))
        if self.outputs.rescale and self.target.transform:
            remedy = f"That is as {self.target.units}: choose another --target-transform, or none."
            require_finite(adapter.name, raw, remedy)
        return raw.to(encoded.device)

    def with_margins(self, table: Any, probabilities: Tensor) -> "TablePredictor":
        """Margins keep their precision where a probability rounds to 0 or 1."""
        if (returned := self.adapter.call(self.adapter.margins, table, _OWN_ROWS)) is None:
            return self
        margins = checked_numbers(self.adapter.name, returned, len(probabilities))
        logits = replace(self.outputs, scale="logit")
        if max(margins.shape[1], 2) != len(logits.order) or not self._same(
            logits.raw(margins), self.outputs.raw(probabilities)
        ):
            return self
        return replace(self, outputs=logits, width=margins.shape[1], uses_margins=True)

    def _same(self, ours: Tensor, own: Tensor) -> bool:
        if not self.target.is_classification:
            return agree(ours, own)
        shares = [log_probabilities(raw.cpu()).exp() for raw in (ours, own)]
        return torch.allclose(shares[0], shares[1], rtol=0, atol=_TOLERANCE)

    def verify(self, cells: pd.DataFrame, values: Tensor, own: Tensor) -> None:
        """The rows go in reverse and in two batches, so that a model that minds is found out."""
        parts = values.flip(0).to(self.device).tensor_split([len(values) // 3])
        ours = torch.cat([predict_raw(self, part) for part in parts]).flip(0)
        if self._same(ours, own):
            return
        adapter, restored = self.adapter, self.restorer(values[:, self.restorer.positions])
        lost = adapter.depends_on(cells, restored, self.template)
        raise InputError(
            f"The model {adapter.name!r} cannot be explained as it predicts: "
            + (self._lost(lost) if lost else _UNSTABLE)
        )

    def _lost(self, names: list[str]) -> str:
        if aside := [name for name in names if name in self.restorer.fixed]:
            return (
                f"it reads {listed(aside)}, which the report leaves out. Give such a column to "
                "--keep and not to --drop, or train the model without it."
            )
        return (
            f"it tells apart cells of {listed(names)} that are read here as one, such as two ways "
            "to write a missing cell. Give them one spelling and train it again."
        )

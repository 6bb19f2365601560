"""A table as one tensor, a number per cell, and back."""

import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gandalf_explain.core.errors import GandalfWarning, InputError
from gandalf_explain.data.schema import Schema
from gandalf_explain.io.frames import as_frame

_EPOCH = pd.Timestamp("1970-01-01")
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Codebook:
    """Maps tables to *values*: a float64 tensor of rows × columns, in the schema's order.

    A number stands in its own units and a date in days since 1970. A category is its position in
    `levels`, or `len(levels[name])` when training never saw it. A missing cell is NaN, and so is
    every cell of a column that is set aside.
    """

    schema: Schema
    levels: dict[str, tuple[str, ...]]

    @classmethod
    def fit(cls, typed: pd.DataFrame, schema: Schema) -> "Codebook":
        """Learn the levels of a typed table's categories."""
        levels = {
            column.name: tuple(sorted(map(str, typed[column.name].dropna().unique())))
            for column in schema.columns
            if column.used and column.kind in ("categorical", "boolean")
        }
        return cls(schema, levels)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.schema.columns)

    @cached_property
    def is_categorical(self) -> tuple[bool, ...]:
        return tuple(name in self.levels for name in self.names)

    def typed(self, table: Any, widen: bool = True) -> pd.DataFrame:
        """The table's columns in this order and these types. Bare arrays go by position."""
        frame = as_frame(table)
        if not hasattr(table, "columns"):
            if frame.shape[1] != len(self.names):
                raise InputError(
                    f"The array has {frame.shape[1]} columns, but the model was fitted on "
                    f"{len(self.names)}. Pass the same columns, or a DataFrame with their names."
                )
            frame = frame.set_axis(list(self.names), axis=1)
        return self.schema.apply(frame, widen)

    def values(self, table: Any, device: torch.device | str = "cpu", warn: bool = False) -> Tensor:
        """Encode a table, raw or typed. With `warn`, count unseen levels in a warning."""
        typed = self.typed(table)
        cells = np.full((len(self.names), len(typed)), np.nan)
        for position, column in enumerate(self.schema.columns):
            if column.used:
                cells[position] = self._numbers(typed[column.name])
        values = torch.from_numpy(cells).T
        if warn and (note := self.unseen_note(values)):
            warnings.warn(note, GandalfWarning, stacklevel=3)
        return values.to(device)

    def _numbers(self, cells: pd.Series) -> np.ndarray:
        if (levels := self.levels.get(str(cells.name))) is not None:
            codes = pd.Index(levels, dtype=object).get_indexer(cells.cat.categories)
            lookup = np.append(np.where(codes < 0, len(levels), codes), np.nan)
            return lookup[cells.cat.codes.to_numpy()]
        if cells.dtype.kind == "M":
            cells = (cells.dt.as_unit("us") - _EPOCH) / _DAY
        return cells.to_numpy(dtype=np.float64, na_value=np.nan)

    def unseen_counts(self, values: Tensor) -> Counter[str]:
        """For each column that has any, the cells whose level training never saw."""
        counts = {
            name: int((values[:, position] == len(self.levels[name])).sum())
            for position, name in enumerate(self.names)
            if name in self.levels
        }
        return +Counter(counts)

    def unseen_note(self, values: Tensor) -> str:
        return describe_unseen(self.unseen_counts(values))

    def frame(self, values: Tensor) -> pd.DataFrame:
        """The typed table behind some values. Unseen levels come back missing."""
        cells = values.cpu().numpy()
        return pd.DataFrame(
            {name: self.decode(name, cells[:, at]) for at, name in enumerate(self.names)}
        )

    def decode(self, name: str, numbers: np.ndarray) -> Any:
        """One column's values as numbers, dates or a Categorical."""
        if (levels := self.levels.get(name)) is not None:
            codes = np.where(numbers < len(levels), numbers, -1).astype(np.int64)
            return pd.Categorical.from_codes(codes, categories=list(levels))
        if self.schema[name].kind == "date":
            return pd.to_datetime(np.round(numbers * 86_400_000), unit="ms")
        return numbers

    def to_dict(self) -> dict[str, Any]:
        return {"schema": self.schema.to_dict(), "levels": self.levels}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Codebook":
        levels = {name: tuple(levels) for name, levels in saved["levels"].items()}
        return cls(Schema.from_dict(saved["schema"]), levels)


def describe_unseen(counts: Counter[str]) -> str:
    """A sentence that counts cells whose level training never saw; empty without any."""
    found = ", ".join(f"{name!r} ({count:,} cells)" for name, count in counts.items())
    return found and f"Levels not seen in training are treated as rare ones: {found}."

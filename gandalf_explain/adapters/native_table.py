"""The table of a model from another library: to values, and back to the form the model knows.

Nothing is parsed or set aside here, since such a model may read any column in any way.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gandalf_explain.core.errors import InputError, listed
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.schema import Column, Schema
from gandalf_explain.io.frames import as_frame

_LARGEST_EXACT_WHOLE = 2**53
_EPOCH = pd.Timestamp("1970-01-01")
_MICROSECOND = pd.Timedelta(microseconds=1)


@dataclass(frozen=True)
class _Numbers:
    dtype: Any

    def encode(self, cells: pd.Series) -> np.ndarray:
        return cells.to_numpy(dtype=np.float64, na_value=np.nan)

    def decode(self, numbers: np.ndarray) -> pd.Series:
        if self.dtype.kind in "iu":
            limits = np.iinfo(getattr(self.dtype, "numpy_dtype", self.dtype))
            numbers = numbers.round().clip(limits.min, min(limits.max, _LARGEST_EXACT_WHOLE))
        cells = pd.Series(numbers)
        return (cells if isinstance(self.dtype, np.dtype) else _nullable(cells)).astype(self.dtype)


@dataclass(frozen=True)
class _Times:
    dtype: Any

    def encode(self, cells: pd.Series) -> np.ndarray:
        return (
            (pd.to_datetime(cells, utc=True).dt.tz_localize(None) - _EPOCH) / _MICROSECOND
        ).array

    def decode(self, numbers: np.ndarray) -> pd.Series:
        times = pd.Series(numbers.round().astype("datetime64[us]"))
        if (zone := getattr(self.dtype, "tz", None)) is not None:
            times = times.dt.tz_localize("UTC").dt.tz_convert(zone)
        return times.astype(self.dtype)


@dataclass(frozen=True)
class _Levels:
    """Any cells at all, each coded as the position of an equal one in `examples`."""

    examples: pd.Series

    def encode(self, cells: pd.Series) -> np.ndarray:
        both = pd.concat([self.examples, cells], ignore_index=True)
        return pd.factorize(both, use_na_sentinel=False)[0][len(self.examples) :]

    def decode(self, numbers: np.ndarray) -> pd.Series:
        return self.examples.take(numbers.astype(np.int64)).reset_index(drop=True)


_Coding = _Numbers | _Times | _Levels


@dataclass(frozen=True)
class NativeTable:
    """Codes the columns of `template`, the table that the user gave, and restores its form."""

    template: Any
    codings: dict[str, _Coding]

    @classmethod
    def fit(cls, table: Any, background: Any, categorical: Collection[int] = ()) -> "NativeTable":
        """Learn from both tables. Number columns at the `categorical` positions are codes."""
        frame = as_frame(table)
        others = _matching(background, list(frame.columns))
        codings = {
            name: _coding(frame[name], others[name], position in categorical)
            for position, name in enumerate(frame.columns)
        }
        return cls(table, codings)

    @cached_property
    def codebook(self) -> Codebook:
        """The columns' names and kinds. Values come from `values`, not from this."""
        levels = {
            name: tuple(map(str, coding.examples))
            for name, coding in self.codings.items()
            if isinstance(coding, _Levels)
        }
        columns = (Column(n, "categorical" if n in levels else "numeric") for n in self.codings)
        return Codebook(Schema(tuple(columns)), levels)

    def values(self, table: Any) -> Tensor:
        """Encode either of the tables that this was fitted on."""
        frame = _matching(table, list(self.codings))
        cells = [coding.encode(frame[name]) for name, coding in self.codings.items()]
        return torch.from_numpy(np.array(cells, dtype=np.float64)).T

    def restore(self, values: Tensor) -> Any:
        """Values as the template's kind of table, with its labels and dtypes."""
        cells = zip(self.codings.items(), values.cpu().numpy().T, strict=True)
        frame = pd.DataFrame({name: coding.decode(column) for (name, coding), column in cells})
        if isinstance(self.template, pd.DataFrame):
            return frame.set_axis(self.template.columns, axis=1)
        if type(self.template).__module__.startswith("polars"):
            return type(self.template)(frame).cast(self.template.schema)
        if isinstance(self.template, np.ndarray):
            return frame.to_numpy(dtype=self.template.dtype)
        return frame.to_numpy() if isinstance(self.template, list | tuple) else frame


def _matching(table: Any, names: list[str]) -> pd.DataFrame:
    frame = as_frame(table)
    if not hasattr(table, "columns") and frame.shape[1] == len(names):
        return frame.set_axis(names, axis=1)
    if absent := [name for name in names if name not in frame.columns]:
        raise InputError(f"The background lacks {listed(absent)}. Give it the columns of X.")
    return frame


def _coding(cells: pd.Series, others: pd.Series, is_code: bool) -> _Coding:
    dtype = cells.dtype
    if dtype.kind == "M" and not isinstance(dtype, pd.ArrowDtype) and not is_code:
        return _Times(dtype)
    if dtype.kind in "iuf" and others.dtype.kind not in "iuf" and others.notna().any():
        raise InputError(
            f"The column {cells.name!r} holds numbers in X but {others.dtype} in the background. "
            "Give both the same dtypes."
        )
    both = pd.concat([cells, others], ignore_index=True)
    if dtype.kind in "iuf" and not is_code:
        if dtype.kind == "f" or both.dtype.kind == "f":
            return _Numbers(dtype if dtype.kind == "f" else both.dtype)
        if not (both.abs() > _LARGEST_EXACT_WHOLE).any():
            return _Numbers(dtype)
    examples = both.drop_duplicates().reset_index(drop=True)
    if isinstance(dtype, pd.CategoricalDtype) and examples.dtype != dtype:
        added = pd.Index(examples.dropna()).difference(dtype.categories, sort=False)
        examples = examples.astype(cells.cat.add_categories(added).dtype)
    return _Levels(examples)


def _nullable(cells: pd.Series) -> pd.Series:
    return cells.astype(pd.Float64Dtype()).mask(cells.isna())

"""The table of a model from another library: to values, and back to the cells the model knows.

Nothing is parsed or set aside here, since such a model may read any column in any way.
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from gandalf_explain.core.errors import InputError, listed
from gandalf_explain.data.codebook import Codebook, days
from gandalf_explain.data.columns import Column, Kind, convert
from gandalf_explain.data.levels import natural_order
from gandalf_explain.data.missing import without_codes
from gandalf_explain.data.schema import Schema, infer_schema
from gandalf_explain.data.zones import Times, localised
from gandalf_explain.io.frames import as_frame, distinct_names

_MAX_EXACT_WHOLE = 2**53
# Too small a step to change a level's code in float32, or a time's millisecond.
_SPELLING_STEP = 2.0**-32


@dataclass(frozen=True)
class OwnRows:
    """The user's cells beside their values, row for row.

    `cells` may have columns that the codebook lacks. `template` is the table as the user gave it,
    for its type and labels. `y` is the target, where that may name a model's classes.
    """

    cells: pd.DataFrame
    values: Tensor
    codebook: Codebook
    template: Any
    y: Any = None


@dataclass(frozen=True)
class NativeTable:
    """Gives values to the cells of any table, by rules that a cell's neighbours do not affect.

    A level is its position among the background's. One that the background lacks is the number
    of levels plus a fraction, which comes from its text. Times are on the clock of their column's
    zone in `zones`, if it has one.
    """

    kinds: dict[str, Kind]
    levels: dict[str, pd.Index]
    ordered: Collection[str] = ()
    zones: dict[str, str] = field(default_factory=dict)

    @classmethod
    def fit(cls, cells: pd.DataFrame, known: int, coded: Collection[str]) -> "NativeTable":
        """The first `known` rows are the background. Numbers in `coded` columns are levels."""
        kinds = {name: _kind(column, name in coded) for name, column in cells.items()}
        names = [name for name, kind in kinds.items() if kind == "categorical"]
        levels = {name: _levels(cells[name].iloc[:known]) for name in names}
        ordered = [n for n in names if _is_ordered(cells[n]) or _implied_order(levels[n])]
        zones = {n: Times.of(cells[n]).zone() for n, kind in kinds.items() if kind == "date"}
        return cls(kinds, levels, ordered, zones)

    @cached_property
    def codebook(self) -> Codebook:
        """The columns' names and kinds. Values come from `values`, not from this."""
        labels = {name: tuple(distinct_names(levels)) for name, levels in self.levels.items()}
        columns = tuple(
            Column(n, kind, order=labels[n] if n in self.ordered else (), zone=self.zones.get(n))
            for n, kind in self.kinds.items()
        )
        return Codebook(Schema(columns), labels)

    def frame(self, table: Any) -> pd.DataFrame:
        return _matching(table, list(self.kinds))

    def values(self, table: Any) -> Tensor:
        """Encode rows of the tables that this was fitted on."""
        frame = self.frame(table)
        values = np.empty((len(self.kinds), len(frame)))
        for numbers, (name, cells) in zip(values, frame.items(), strict=True):
            if name in self.levels:
                numbers[:] = _codes(cells, self.levels[name])
            elif self.kinds[name] == "date":
                numbers[:] = _clock_days(cells, self.zones.get(name) or "UTC")
            else:
                numbers[:] = cells.to_numpy(dtype=np.float64, na_value=np.nan)
        return torch.from_numpy(values).T


def _clock_days(cells: pd.Series, zone: str) -> np.ndarray:
    """An hour that occurs twice keeps a trace of its second time, which a model can tell apart."""
    moments = pd.to_datetime(cells, utc=True).dt.tz_convert(zone)
    first = localised(moments.dt.tz_localize(None).to_numpy(), zone)
    return days(moments) + _SPELLING_STEP * (first != pd.DatetimeIndex(moments))


def blanked(cells: pd.Series, codes: tuple[str, ...], decimal: str | None = None) -> pd.Series:
    """Without its missing-value codes. NumPy's whole numbers become floats, as in `read_csv`."""
    found = without_codes(cells, codes, decimal)
    whole = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu"
    if whole and found.hasnans and not (found.abs() > _MAX_EXACT_WHOLE).any():
        return found.astype(np.float64)
    return found


def _kind(cells: pd.Series, coded: bool) -> Kind:
    if cells.dtype == object and not all(map(pd.api.types.is_hashable, cells)):
        raise InputError(
            f"The column {cells.name!r} holds lists or other containers. Turn them into text or "
            "tuples, or spread them over several columns."
        )
    if coded:
        return "categorical"
    if cells.dtype.kind == "M" and not isinstance(cells.dtype, pd.ArrowDtype):
        return "date"
    exact = cells.dtype.kind in "iu" and not (cells.abs() > _MAX_EXACT_WHOLE).any()
    return "numeric" if exact or cells.dtype.kind == "f" else "categorical"


def _levels(cells: pd.Series) -> pd.Index:
    """In the order that a category has or their names imply, or else with numbers first."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        distinct = cells.cat.remove_unused_categories().cat.categories.tolist()
    else:
        distinct = cells.dropna().drop_duplicates().tolist()
        distinct.sort(key=lambda c: (0, c) if isinstance(c, int | float) else (1, str(c)))
    if not _is_ordered(cells):
        distinct = list(_implied_order(distinct)) or distinct
    return pd.Index(distinct, dtype=object, tupleize_cols=False)


def _is_ordered(cells: pd.Series) -> bool:
    return bool(getattr(cells.dtype, "ordered", False))


def _implied_order(levels: Collection[Any]) -> tuple[str, ...]:
    return natural_order(list(levels)) if all(isinstance(each, str) for each in levels) else ()


def _codes(cells: pd.Series, levels: pd.Index) -> np.ndarray:
    seen, distinct = pd.factorize(cells)
    distinct = pd.Index(distinct.tolist(), dtype=object, tupleize_cols=False)
    codes = levels.get_indexer(distinct).astype(np.float64)
    for at in np.flatnonzero(codes < 0):
        digest = hashlib.blake2b(ascii(distinct[at]).encode(), digest_size=8).digest()
        codes[at] = len(levels) + int.from_bytes(digest) / 2**65
    return np.append(codes, np.nan)[seen]


def dense_frame(table: Any) -> pd.DataFrame:
    return as_frame(table.toarray() if scipy.sparse.issparse(table) else table)


def _matching(table: Any, names: list[str]) -> pd.DataFrame:
    frame = dense_frame(table)
    if not hasattr(table, "columns") and frame.shape[1] == len(names):
        return frame.set_axis(names, axis=1)
    if absent := [name for name in names if name not in frame.columns]:
        raise InputError(f"The background lacks {listed(absent)}. Give it the columns of X.")
    return frame[names]


def stacked(background: Any, X: Any) -> pd.DataFrame:
    """The background's rows and then those of `X`, in the columns and dtypes of `X`."""
    frame = dense_frame(X)
    if background is None:
        return frame
    others = _matching(background, list(frame.columns))
    for name, cells in frame.items():
        dtype = getattr(others[name].dtype, "categories", others[name]).dtype
        foreign = dtype.kind not in "iuf" and others[name].notna().any()
        if cells.dtype.kind in "iuf" and foreign and cells.notna().any():
            raise InputError(
                f"The column {name!r} holds numbers in X but {others[name].dtype} in the "
                "background. Give both the same dtypes."
            )
    return pd.DataFrame({name: joined(others[name], cells) for name, cells in frame.items()})


def joined(first: pd.Series, second: pd.Series) -> pd.Series:
    """Two parts of a column as one, in the dtype of the second where that holds both."""
    if first.dtype == second.dtype:
        return pd.concat([first, second], ignore_index=True)
    both = pd.concat([first.astype(object), second.astype(object)], ignore_index=True)
    for part in (second, first):
        if isinstance(part.dtype, pd.CategoricalDtype):
            added = pd.Index(both.dropna().unique()).difference(part.cat.categories, sort=False)
            return both.astype(part.cat.add_categories(added).dtype)
    if second.dtype.kind == first.dtype.kind and second.dtype.kind in "fM":
        return both.astype(second.dtype)
    return both.infer_objects()


def as_given(frame: pd.DataFrame, template: Any) -> Any:
    """Some of the template's columns as its kind of table, under its labels.

    An array of whole numbers does not round the fractions that a background brings.
    """
    if isinstance(template, pd.DataFrame):
        positions = pd.Index(distinct_names(template.columns)).get_indexer(frame.columns)
        return frame.set_axis(template.columns[positions], axis=1)
    if type(template).__module__.startswith("polars"):
        return type(template)(frame).cast({name: template.schema[name] for name in frame})
    if scipy.sparse.issparse(template):
        return type(template)(_as_array(frame, template.dtype))
    if isinstance(template, np.ndarray):
        return _as_array(frame, template.dtype)
    if isinstance(template, Tensor):
        cells = torch.tensor(frame.to_numpy())
        widened = cells.is_floating_point() and not template.is_floating_point()
        return cells.to(template.device, torch.float32 if widened else template.dtype)
    return frame.to_numpy() if isinstance(template, list | tuple) else frame


def template_of(X: Any, background: Any) -> Any:
    """`X`; a Polars frame with fractions allowed in the columns where its background has them."""
    if not type(X).__module__.startswith("polars") or not isinstance(background, type(X)):
        return X
    whole = [name for name, dtype in X.schema.items() if dtype.is_integer()]
    return X.cast({n: t for n, t in background.schema.items() if n in whole and t.is_float()})


def _as_array(frame: pd.DataFrame, dtype: np.dtype) -> np.ndarray:
    widened = dtype.kind in "iub" and any(each.kind == "f" for each in frame.dtypes)
    return frame.to_numpy(dtype=np.float64 if widened else dtype)


def as_numbers(cells: pd.Series) -> pd.Series | None:
    """Numbers and booleans, also where they are written as text. Anything else gives None."""
    if cells.dtype.kind in "iufb":
        return cells
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind not in "OU":
        return None
    if pd.api.types.infer_dtype(cells) in ("boolean", "empty"):
        return cells.astype("boolean").astype(np.float64)
    (column,) = infer_schema(cells.to_frame()).columns
    if column.parsed_as != "number":
        return None
    return pd.Series(np.asarray(convert(cells, column)), cells.index)


@dataclass(frozen=True)
class Numbers:
    """Cells that are their own values. `missing` is the user's number for a gap, often NaN."""

    dtype: Any
    missing: float

    def __call__(self, values: np.ndarray) -> pd.Series:
        if not np.isnan(self.missing):
            values = np.where(np.isnan(values), self.missing, values)
        if self.dtype.kind in "iu":
            limits = np.iinfo(getattr(self.dtype, "numpy_dtype", self.dtype))
            values = values.round().clip(limits.min, min(limits.max, _MAX_EXACT_WHOLE))
        if isinstance(self.dtype, np.dtype):
            return pd.Series(values.astype(self.dtype, copy=False), copy=False)
        return pd.Series(pd.arrays.FloatingArray(values, np.isnan(values))).astype(self.dtype)


@dataclass(frozen=True)
class Lookup:
    """The real cell whose value is nearest. `cells` has one for each knot, then one for a gap."""

    knots: np.ndarray
    cells: pd.Series

    @cached_property
    def edges(self) -> np.ndarray:
        return self.knots[:-1] / 2 + self.knots[1:] / 2

    def __call__(self, values: np.ndarray) -> pd.Series:
        gap = len(self.knots) if len(self.cells) > len(self.knots) else -1
        positions = np.where(np.isnan(values), gap, self.edges.searchsorted(values))
        taken = pd.api.extensions.take(self._array, positions, allow_fill=True)
        return pd.Series(taken, dtype=taken.dtype, copy=False)

    @cached_property
    def _array(self) -> Any:
        return self.cells.to_numpy() if isinstance(self.cells.dtype, np.dtype) else self.cells.array


Decoder = Numbers | Lookup


def fit_decoder(cells: pd.Series, values: np.ndarray, real_only: bool) -> Decoder:
    """The way back from a column's values. With `real_only`, it never makes up a number.

    Where several cells share a value, the commonest stands for them.
    """
    known = ~np.isnan(values)
    gap = _commonest(cells, np.flatnonzero(~known))
    if cells.dtype.kind in "iuf" and not real_only:
        numbers = cells.to_numpy(dtype=np.float64, na_value=np.nan)
        if np.array_equal(numbers[known], values[known]):
            return Numbers(cells.dtype, numbers[gap[0]] if gap else np.nan)
    pairs = pd.DataFrame({"value": values, "cell": _identities(cells)})[known]
    counts = pairs.groupby(["value", "cell"])["cell"].transform("size")
    chosen = pairs.assign(count=-counts).sort_values(["value", "count"]).drop_duplicates("value")
    return Lookup(chosen["value"].to_numpy(), cells.take([*chosen.index, *gap]))


def _identities(cells: pd.Series) -> np.ndarray:
    return pd.factorize(cells)[0]


def _commonest(cells: pd.Series, positions: np.ndarray) -> list[int]:
    """The position of the commonest of these cells, if there are any."""
    identities = _identities(cells.take(positions)) + 1
    return positions[identities == np.bincount(identities, minlength=1).argmax()][:1].tolist()


def with_spellings(rows: OwnRows) -> Tensor:
    """The values, with a trace of the cell behind each level that typing merged or never saw.

    The report's own models read only a code's whole part, so they predict as before.
    """
    values = rows.values.clone()
    for at, name in enumerate(rows.codebook.names):
        if name in rows.codebook.levels and name in rows.cells:
            pairs = pd.DataFrame({"value": values[:, at], "cell": _identities(rows.cells[name])})
            ranks = pairs.value_counts().groupby(level="value").cumcount().rename("rank")
            steps = pairs.join(ranks, on=["value", "cell"])["rank"].to_numpy() * _SPELLING_STEP
            values[:, at] += torch.tensor(steps)
    return values


@dataclass(frozen=True)
class Restorer:
    """Turns the values at `positions` into a model's columns, in its order and dtypes.

    A column that has no values always holds its `fixed` cell.
    """

    names: Sequence[str]
    positions: list[int]
    decoders: dict[str, Decoder]
    fixed: pd.DataFrame

    @classmethod
    def fit(cls, cells: pd.DataFrame, rows: OwnRows, real_only: Collection[str]) -> "Restorer":
        """`cells` are the model's columns of `rows`."""
        codebook, values = rows.codebook, rows.values.cpu().numpy()
        at = {name: codebook.names.index(name) for name in cells if name in codebook.schema.used}
        exact = {*real_only, *codebook.levels}
        decoders = {n: fit_decoder(cells[n], values[:, at[n]], n in exact) for n in at}
        fixed = cells.iloc[:1].drop(columns=list(at))
        return cls(list(cells.columns), list(at.values()), decoders, fixed)

    def __call__(self, values: Tensor) -> pd.DataFrame:
        # Always a copy, since a model may write into its table.
        by_column = values.T.cpu().clone(memory_format=torch.contiguous_format).numpy()
        pairs = zip(self.decoders.items(), by_column, strict=True)
        columns = {name: decode(numbers) for (name, decode), numbers in pairs}
        for name, cell in self.fixed.items():
            columns[name] = cell.repeat(len(values)).reset_index(drop=True)
        return pd.DataFrame({name: columns[name] for name in self.names}, copy=False)

    def altered(self, cells: pd.DataFrame, values: Tensor) -> Iterator[np.ndarray]:
        """For each column, the rows whose own cell does not come back."""
        for (name, decode), at in zip(self.decoders.items(), self.positions, strict=True):
            restored = decode(values[:, at].numpy())
            if not restored.equals(own := cells[name].reset_index(drop=True)):
                yield np.flatnonzero(
                    np.not_equal(*_identities(joined(restored, own)).reshape(2, -1))
                )
        for name in self.fixed:
            identities = _identities(cells[name])
            yield np.flatnonzero(identities != identities[0])


@dataclass(frozen=True)
class TensorRestorer:
    """A `Restorer` for a model that reads only numbers, which stays on the device."""

    columns: Tensor
    missing: Tensor
    lookups: dict[int, tuple[Tensor, Tensor]]

    @classmethod
    def fit(cls, restorer: Restorer, device: torch.device) -> "TensorRestorer":
        """A column that has no values takes those of any other, and looks up its one cell."""
        at = dict(zip(restorer.decoders, restorer.positions, strict=True))
        missing, lookups = np.full(len(restorer.names), np.nan), {}
        for index, name in enumerate(restorer.names):
            decoder = restorer.decoders.get(name) or Lookup(np.empty(0), restorer.fixed[name])
            if isinstance(decoder, Numbers):
                missing[index] = decoder.missing
                continue
            cells = decoder.cells.to_numpy(dtype=np.float64, na_value=np.nan)
            missing[index] = np.append(cells, np.nan)[len(decoder.knots)]
            edges, numbers = (torch.tensor(a, device=device) for a in (decoder.edges, cells))
            lookups[index] = edges, numbers
        columns = torch.tensor([at.get(name, 0) for name in restorer.names], device=device)
        return cls(columns, torch.tensor(missing, device=device), lookups)

    def __call__(self, values: Tensor) -> Tensor:
        numbers = values.to(self.columns.device)[:, self.columns]
        gaps = numbers.isnan()
        for index, (edges, cells) in self.lookups.items():
            numbers[:, index] = cells[torch.searchsorted(edges, numbers[:, index].contiguous())]
        return torch.where(gaps, self.missing, numbers)

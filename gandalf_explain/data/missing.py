"""Codes such as -999 that stand for a missing value: removing those named, and spotting others."""

import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gandalf_explain.core.errors import InputError, unknown_name
from gandalf_explain.io.cells import Cells, among, matching, plain
from gandalf_explain.io.numbers import read_numbers

_NINES = re.compile(r"-9(\.9+)?|-?9+[6-9](\.9+)?|-?(7{2,}|8{2,})|-?9\.9{2,}")
_LIMITS = {2.0**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)}
_NO_DATES = (
    *("0001-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01"),
    *("1901-01-01", "1970-01-01", "2099-12-31", "2999-12-31", "9999-12-31"),
)
_MAX_CODES = 4
_MIN_CELLS = 5
_MANY_VALUES = 10


@dataclass(frozen=True)
class MissingValues:
    """The user's codes as text: those for every column, and those for one."""

    everywhere: tuple[str, ...] = ()
    by_column: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, given: Any) -> "MissingValues":
        """From a code, a mapping from columns to a code or several, or a list of either."""
        if isinstance(given, cls):
            return given
        if isinstance(given, pd.Series) and given.index.inferred_type == "string":
            given = given.to_dict()
        everywhere: list[str] = []
        by_column: list[tuple[str, str]] = []
        for entry in _several(given):
            if isinstance(entry, Mapping):
                by_column += [(str(n), _text(c)) for n, its in entry.items() for c in _several(its)]
            else:
                everywhere.append(_text(entry))
        return cls(tuple(everywhere), tuple(by_column))

    def __bool__(self) -> bool:
        return bool(self.everywhere or self.by_column)

    def codes(self, column: str, known: Iterable[str] = ()) -> tuple[str, ...]:
        """A column's codes, after any that it is `known` to have."""
        own = (code for name, code in self.by_column if name == column)
        return tuple(dict.fromkeys((*known, *self.everywhere, *own)))

    def require(self, columns: Iterable[str]) -> None:
        names = list(columns)
        if absent := [name for name, _ in self.by_column if name not in names]:
            raise unknown_name("column", absent[0], names)


def _several(given: Any) -> list[Any]:
    if given is None:
        return []
    return (
        list(given)
        if pd.api.types.is_list_like(given) and not isinstance(given, Mapping)
        else [given]
    )


def _text(code: Any) -> str:
    if not pd.api.types.is_scalar(code):
        raise InputError(
            f"The missing value {code!r} is no number or text. Give a list such as [-999], or "
            "codes by column such as {'age': [0]}."
        )
    text = str(code).strip()
    return text.removesuffix(".0") if isinstance(code, numbers.Real) else text


def holds_code(source: pd.Series, codes: tuple[str, ...], decimal: str | None = None) -> np.ndarray:
    """Which cells hold one of the codes, however a number is written: -200 is also `-200,0`."""
    source, listed = plain(source), pd.Series(codes, dtype=object)
    if source.dtype.kind == "M":
        dates = listed[listed.str.match(r"\d{4}-\d\d-\d\d")]
        moments = [np.datetime64(pd.Timestamp(date).tz_localize(None), "s") for date in dates]
        return np.isin(source.dt.tz_localize(None).to_numpy().astype("datetime64[s]"), moments)
    written = Cells.of(listed)
    wanted = written.spread(read_numbers(written, None)[0], np.nan)
    if source.dtype.kind in "iuf":
        kind = np.float32 if str(source.dtype).lower() == "float32" else np.float64
        return np.isin(source.to_numpy(dtype=kind, na_value=np.nan), wanted.astype(kind))
    cells = Cells.of(source)
    found = np.isin(read_numbers(cells, decimal if decimal in (".", ",") else None)[0], wanted)
    # With leading zeros, 007 is a label and not the number 7.
    found = (found & ~matching(cells.text, r"^0\d")) | among(cells.text, codes)
    return cells.spread(found, False)


def without_codes(
    source: pd.Series, codes: tuple[str, ...], decimal: str | None = None
) -> pd.Series:
    """The column with the cells that hold one of the codes missing."""
    if not codes or not (found := holds_code(source, codes, decimal)).any():
        return source
    source = plain(source)
    if source.dtype.kind in "iub":  # As floats, long codes would merge.
        source = source.convert_dtypes()
    source = source.mask(found)
    return source.cat.remove_unused_categories() if source.dtype == "category" else source


def suspected_codes(cells: np.ndarray) -> dict[float, int]:
    """Values at either end of some numbers that look like codes, each with its count of cells."""
    values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    found: dict[float, int] = {}
    for end in (1, -1, 1):  # A code at one end can hide how far one at the other stands apart.
        values, counts = values[::end], counts[::end]
        suspect = len(values) > 2 and (counts[:_MAX_CODES].max() > 1 or _looks_like_code(values[0]))
        sizes = range(min(_MAX_CODES, len(values) - 2) if suspect else 0, 0, -1)
        size = next((size for size in sizes if _are_codes(values, counts, size)), 0)
        found |= zip(values[:size].tolist(), counts[:size].tolist(), strict=True)
        values, counts = values[size:][::end], counts[size:][::end]
    if len(values) > _MANY_VALUES and 0 < (top := counts.argmax()) < len(values) - 1:
        # Among the other values, a code shows only by being far commoner than any of them.
        code, runner_up = float(values[top]), np.partition(counts, -2)[-2]
        if (code == -1 or _looks_like_code(code)) and counts[top] >= 10 * runner_up:
            found[code] = int(counts[top])
    return dict(sorted(found.items()))


def suspected_dates(days: np.ndarray) -> dict[str, int]:
    """The earliest or latest of some dates, if it is one that programs write for none."""
    values, counts = np.unique(days[np.isfinite(days)], return_counts=True)
    found = {}
    for end, next_to, other in ((0, 1, -1), (-1, -2, 0)) if len(values) > 2 else ():
        date = str(np.datetime64(int(values[end] // 1), "D"))
        gap, span = abs(values[end] - values[next_to]), abs(values[other] - values[next_to])
        if date in _NO_DATES and (gap > span or counts[end] >= _MIN_CELLS * np.median(counts)):
            found[date] = int(counts[end])
    return found


def code_text(code: float) -> str:
    """The shortest text that gives the number back, also one that was stored in 32 bits."""
    narrow = abs(code) < 1e38 and code % 1 != 0 and float(np.float32(code)) == code
    return _text(np.float32(code) if narrow else code)


def _are_codes(values: np.ndarray, counts: np.ndarray, size: int) -> bool:
    """Whether the first `size` of the sorted values, which may descend, are no measurements."""
    codes, rest, others = values[:size], values[size:], counts[size:]
    cells = sum(counts[:size].tolist())
    alike = all(map(_looks_like_code, codes.tolist()))
    negative = max(codes) < 0 <= min(rest[0], rest[-1]) and not (codes % 1).any()
    if not (alike or (cells >= _MIN_CELLS and (negative or size == 1))):
        return False
    gap, span = abs(rest[0] - codes[-1]), abs(rest[-1] - rest[0])
    total, step = int(counts.sum()), float(np.median(np.abs(np.diff(rest))))
    many = len(rest) >= _MANY_VALUES
    # Many times as common as the values next to it, which a long tail's last values are not.
    spike = cells >= _MIN_CELLS and cells >= 5 * np.median(others[:_MANY_VALUES])
    if alike:
        if gap > span and (cells >= _MIN_CELLS or np.abs(codes).min() >= 99):
            return True
        if many and spike and gap > 5 * step:
            return True
    apart = (gap > 2 * step and (many or gap > span)) or (many and spike)
    if negative and apart and cells >= _MIN_CELLS:
        return bool(counts[:size].min() > 1)
    if size > 1 or not (many and spike):
        return False
    if codes[0] == 0:
        # Zero is often a true amount, so the others must keep well away from it.
        low, high = np.abs(rest[np.searchsorted(others.cumsum() / others.sum(), [0.25, 0.75])])
        away = low > 2.5 * (high - low) and gap > max(high - low, 2 * step)
        return bool(away and 10 * cells < total)
    return bool(gap > span and cells >= 0.005 * total)


def _looks_like_code(value: float) -> bool:
    """Nines such as -9, 98 and 999.9, minus whole hundreds, or the most that a type can hold."""
    limit = abs(value) in _LIMITS or abs(value) >= 1e30
    return limit or (value < 0 and value % 100 == 0) or bool(_NINES.fullmatch(code_text(value)))

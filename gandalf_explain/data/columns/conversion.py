"""A column's cells in the type that its description gives."""

from typing import Any

import numpy as np
import pandas as pd

from gandalf_explain.data.columns.booleans import boolean_words, read_booleans
from gandalf_explain.data.columns.cells import Cells, plain
from gandalf_explain.data.columns.column import FEW_WORDS, Column, counted
from gandalf_explain.data.columns.dates import (
    NO_DATE,
    dates_from_numbers,
    find_order,
    naive,
    read_dates,
)
from gandalf_explain.data.columns.numbers import read_clock, read_numbers
from gandalf_explain.errors import InputError, warn

_FEWEST_STRAYS_TO_REFUSE = 5


def convert(source: pd.Series, column: Column, widen: bool = True) -> Any:
    """The cells as float64, naive timestamps or a Categorical of text.

    Without `widen`, numbers that NumPy already holds stay as they are.
    """
    source = plain(source)
    if column.parsed_as == "level":
        levels = Cells.of(source).levels()
        # As a categorical, an identifier would pass for a category when it is typed again.
        return np.asarray(levels, dtype=object) if column.kind in ("identifier", "text") else levels
    if column.parsed_as == "boolean":
        return read_booleans(Cells.of(source), column.booleans)
    if column.parsed_as == "date":
        return _dates(source, column)
    return _numbers(source, column, widen)


def as_floats(source: pd.Series) -> np.ndarray:
    if isinstance(source.dtype, np.dtype):
        return source.to_numpy(dtype=np.float64)
    return source.to_numpy(dtype=np.float64, na_value=np.nan)


def _numbers(source: pd.Series, column: Column, widen: bool) -> Any:
    if source.dtype.kind in "iufb":
        numbers = as_floats(source)
    else:
        cells = Cells.of(source)
        parsed = parse_numbers(cells, column)
        _report_strays(cells, np.isnan(parsed), column, "numbers")
        numbers = cells.spread(parsed, np.nan)
    if (infinite := np.isinf(numbers)).any():
        return np.where(infinite, np.nan, numbers)
    narrow = isinstance(source.dtype, np.dtype) and source.dtype.kind in "iuf"
    return source if source.dtype == np.float64 or (narrow and not widen) else numbers


def parse_numbers(cells: Cells, column: Column) -> np.ndarray:
    """A number for each text. Columns of 0 and 1 may come back as false and true."""
    if column.parsed_as == "clock":
        clock = read_clock(cells)
        return np.where(np.isnan(clock), read_numbers(cells, column.decimal)[0], clock)
    numbers = read_numbers(cells, column.decimal, column.unit)[0]
    if np.isnan(numbers[cells.meant]).all() and (words := boolean_words(cells)):
        truth = read_booleans(cells, words).set_categories(words).codes
        numbers[cells.codes[truth >= 0]] = truth[truth >= 0]
    return numbers


def _dates(source: pd.Series, column: Column) -> np.ndarray:
    if source.dtype.kind == "M":
        return naive(source).copy()
    cells = Cells.of(source)
    parsed = parse_dates(cells, column.date_order or find_order(cells, None))
    _report_strays(cells, np.isnat(parsed), column, "dates")
    return cells.spread(parsed, NO_DATE)


def parse_dates(cells: Cells, order: str | None) -> np.ndarray:
    """A date for each text of a column known to hold dates, so that numbers count too."""
    dates = read_dates(cells, order)
    if (unread := np.isnat(dates) & cells.meant).any():
        return np.where(unread, dates_from_numbers(read_numbers(cells, None)[0]), dates)
    return dates


def _report_strays(cells: Cells, unread: np.ndarray, column: Column, what: str) -> None:
    strays = unread & cells.meant
    count, rows = cells.rows(strays), len(cells.codes)
    usual = column.has_strays * (2 * column.stray_share * rows + _FEWEST_STRAYS_TO_REFUSE)
    if count <= usual or not column.used:
        return
    cause = (
        f"The column {column.name!r} should hold {what}, but has {cells.examples(strays)} in "
        f"{counted(count, 'cell')}."
    )
    # In a sorted table, a word that training knew may fill a whole chunk.
    familiar = column.has_strays and strays.sum() <= FEW_WORDS
    if count >= _FEWEST_STRAYS_TO_REFUSE and 2 * count > rows and not familiar:
        raise InputError(f"{cause} Check that it is the column that the model was fitted on.")
    warn(f"{cause} They count as missing.", stacklevel=2)

"""Finding the table in a text file or sheet: its header, and the rows that are not data."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gandalf_explain.core.errors import InputError, listed
from gandalf_explain.io.cells import MISSING_WORDS, Cells, among
from gandalf_explain.io.frames import distinct_names
from gandalf_explain.io.limits import check_cell, check_columns
from gandalf_explain.io.options import Reading

SAMPLED_ROWS = 200
UNNAMED = "Unnamed: "

_VALUE = re.compile(r"[-+−($€£¥ ]*\.?\d[-+\d.,:/'’ \xa0\u202fTZeE]*[%$€£) ]*|[-+]?inf")
_PLACEHOLDER = re.compile(r"(?i)[a-z]|(x|v|f|var|col|column|field|unnamed:)[ _]?\d+")
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|[%$€£°].{0,2}|[kmcµn]?[gmlswv]\d?(/\w{1,3})?|h|min|eur|usd|gbp|years?|days?"
    r"|<\w+>|(u?int|[iuf])(8|16|32|64)|str|bool(ean)?|varchar|double|bigint|datetime\[.*|timestamp_.*"
)
_RULE = re.compile(r"[-=+:| ]+")
_ROW_COUNT = re.compile(r"(\(|only showing top )?[\d,]+ (rows?|records?)\b")
_REMARK = re.compile(rf"#(?!\w*\d\w*$)|```|{_ROW_COUNT.pattern}|[^\W\d][^:]*: ")
_JUDGED_COLUMNS = 100
_MAX_TITLE_ROWS = 5
MAX_FOOTER_ROWS = 10
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|totale|sum|summe|gesamt\w*|итого|合计|合計):?")


@dataclass(frozen=True)
class Row:
    """A row that is not empty: its number in the file, from 1, and its trimmed cells."""

    number: int
    cells: Sequence[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def at(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


@dataclass(frozen=True)
class Header:
    """The names as written, and the number of the first row after them."""

    labels: Sequence[str]
    data_start: int

    def names(self, width: int) -> list[str]:
        check_columns(width)
        check_cell(max(map(len, self.labels), default=0), "of the header")
        labels = [*self.labels, *[""] * width][:width]
        return distinct_names(
            unicodedata.normalize("NFC", label) or f"{UNNAMED}{position}"
            for position, label in enumerate(labels)
        )


def find_header(rows: Sequence[Row], reading: Reading) -> Header:
    """The header among a file's first rows."""
    rows = [row for row in rows if not all(map(_RULE.fullmatch, row.filled))]
    asked = reading.options.header_row
    if not rows and not asked:
        raise InputError("The file is empty. Export the table again.")
    if asked == 0:
        width = max(len(row.cells) for row in rows)
        return Header([f"x{position}" for position in range(width)], rows[0].number)
    body = _Body.of(rows)
    if asked is None and (joined := _two_levels(rows, body, reading)):
        return joined
    at = _detect(rows, body) if asked is None else _position(rows, asked)
    if at and asked is None:
        reading.note(f"The header is row {rows[at].number}; --header-row names another.")
    if at + 1 < len(rows) and body.is_labels(rows[at + 1]) and body.may_skip(rows[at + 1]):
        reading.note(f"Row {rows[at + 1].number} holds units or labels, and was left out.")
        return Header(rows[at].cells, _after(rows, at + 1))
    return Header(rows[at].cells, _after(rows, at))


def _after(rows: Sequence[Row], at: int) -> int:
    return rows[at + 1].number if at + 1 < len(rows) else 2**62


def _position(rows: Sequence[Row], number: int) -> int:
    for at, row in enumerate(rows):
        if row.number == number:
            return at
    raise InputError(f"--header-row is {number}, but that row is empty. Count the rows from 1.")


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date rather than a name."""
    return _VALUE.fullmatch(cell) is not None


def is_remark(filled: Sequence[str]) -> bool:
    """Whether a row is a comment, a count of rows or a line such as `Source: a survey`."""
    return len(filled) == 1 and _REMARK.match(filled[0].strip()) is not None


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_value(cell) and cell.lower() not in MISSING_WORDS


@dataclass(frozen=True)
class _Body:
    """What the later rows of the sample hold: which columns are values, and which words repeat."""

    numeric: list[int]
    words: dict[int, set[str]]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "_Body":
        later = rows[max(1, len(rows) // 2) :]
        width = min(_JUDGED_COLUMNS, max((len(row.cells) for row in later), default=0))
        columns = {at: [row.at(at) for row in later] for at in range(width)}
        words = {at: list(filter(_is_word, cells)) for at, cells in columns.items()}
        numeric = [at for at in columns if sum(map(is_value, columns[at])) > 2 * len(words[at])]
        return cls(numeric, {at: set(words[at]) for at in columns if at not in numeric})

    def is_labels(self, row: Row) -> bool:
        """Words where the data have numbers, and none of the data's own words."""
        above = [row.at(at) for at in self.numeric]
        return any(map(_is_word, above)) and not any(map(is_value, above)) and not self.knows(row)

    def knows(self, row: Row) -> bool:
        return any(row.at(at) in words for at, words in self.words.items())

    def may_skip(self, row: Row) -> bool:
        """One word above one column of numbers may be a stray in a real row."""
        return _is_units(row) or sum(_is_word(row.at(at)) for at in self.numeric) > 1


def _two_levels(rows: Sequence[Row], body: _Body, reading: Reading) -> Header | None:
    """Names that need the row above them, as in a pivot table: `price mean` and `price max`."""
    for at in range(min(_MAX_TITLE_ROWS, len(rows) - 2)):
        upper, lower, third = rows[at : at + 3]
        above = [upper.at(position) for position in range(len(lower.cells))]
        spread = list(accumulate(above, _own_or_left))
        pairs = list(zip(spread, lower.cells, strict=True))
        groups = [group for group, name in pairs if group and name]
        names = [" ".join(pair).strip() for pair in pairs]
        if len(set(groups)) == len(groups) or any(map(is_value, groups)) or _is_units(lower):
            continue
        # pandas gives the names of the index a third row.
        keys = spread.index(groups[0])
        has_keys = not any(third.cells[keys:]) and not body.knows(lower)
        repeats = len(set(lower.filled)) < len(lower.filled) and body.is_labels(lower)
        if has_keys:
            names[:keys] = map(third.at, range(keys))
        if (has_keys or repeats) and len(set(filter(None, names))) == len([*filter(None, names)]):
            reading.note(f"The names join rows {upper.number} and {lower.number}.")
            return Header(names, _after(rows, at + 1 + has_keys))
    return None


def _own_or_left(left: str, own: str) -> str:
    return own or left


def _detect(rows: Sequence[Row], body: _Body) -> int:
    width = sorted(len(row.filled) for row in rows)[len(rows) * 3 // 4]
    at = next((at for at, row in enumerate(rows) if _could_name(row, width, body)), 0)
    while at + 1 < len(rows) and body.is_labels(below := rows[at + 1]):
        if _is_units(below):
            break
        if not _is_above_header(rows[at], below, body):
            _refuse_two_headers(rows[at], below, body)
            break
        at += 1
    _refuse_no_header(rows[at], body)
    return at


def _could_name(row: Row, width: int, body: _Body) -> bool:
    if len(row.filled) == width - 1 == 1 and not row.at(0):  # Above an index and one column.
        return True
    is_caption = len(row.filled) == 2 and row.filled[0].endswith(":") and width > 2
    is_detail = len(row.filled) == 2 < width and any(map(is_value, row.filled))
    return 2 * len(row.filled) > width and not is_caption and not is_detail


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row.filled if cell != "-"]
    letters = all(len(cell) == 1 and cell.isalpha() for cell in cells) and len(cells) > 2
    return not letters and 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)


def _is_above_header(row: Row, below: Row, body: _Body) -> bool:
    distinct, distinct_below = len(set(row.filled)), len(set(below.filled))
    if row.filled[0].startswith("#") and distinct <= distinct_below:
        return True
    if not body.may_skip(below):
        return distinct + (not row.at(0)) < distinct_below and len(row.filled) < len(below.filled)
    if distinct != distinct_below:
        return distinct < distinct_below
    return below.number > row.number + 1 or all(map(_PLACEHOLDER.fullmatch, row.filled))


def _refuse_two_headers(row: Row, below: Row, body: _Body) -> None:
    if body.may_skip(below) and len(set(below.filled)) == len(set(row.filled)):
        raise InputError(
            f"Row {row.number} ({listed(row.filled, 3)}) and row {below.number} "
            f"({listed(below.filled, 3)}) could each hold the column names. Pass "
            f"--header-row {row.number} or --header-row {below.number}."
        )


def _refuse_no_header(row: Row, body: _Body) -> None:
    above = [row.at(at) for at in body.numeric if row.at(at)]
    if not above or any(map(_is_word, above)) or not any(map(is_value, above)):
        return
    if not body.knows(row) and (_is_series(above) or len(body.words) > len(above)):
        return
    raise InputError(
        f"Row {row.number} holds {listed(row.filled, 3)}, which look like data rather than column "
        f"names. Pass --header-row {row.number} if they are names, or --header-row 0 to call the "
        "columns x0, x1..."
    )


def _is_series(labels: list[str]) -> bool:
    """Years, positions, days or wavelengths in order can be names."""
    if all(label.isdecimal() and len(label) < 10 for label in labels):
        steps = {int(right) - int(left) for left, right in pairwise(labels)}
        if steps <= {1}:
            return True
    keys = [(len(label.partition(".")[0]), label) for label in labels]
    return len(keys) > 7 and all(left < right for left, right in pairwise(keys))


def without_filler(block: pa.Table, labels: list[str], reading: Reading) -> pa.Table:
    """The block without empty rows, and without the header again, as in files joined end to end."""
    filler = _rows_of(block, [""] * block.num_columns) & (not reading.every_row)
    if block.num_columns > 1:
        filler |= _rows_of(block, labels) & any(not is_value(label) for label in labels)
    return block.filter(pa.array(~filler)) if filler.any() else block


def _rows_of(block: pa.Table, cells: list[str]) -> np.ndarray:
    same = np.ones(block.num_rows, dtype=bool)
    for column, cell in zip(block.columns, cells, strict=False):
        text = pc.utf8_trim_whitespace(column.combine_chunks())
        same &= among(text, (cell, "\ufeff" + cell))
        if not same.any():
            break
    return same


def footer_rows(frame: pd.DataFrame, reading: Reading) -> int:
    """How many of the last rows are totals and remarks, or empty rows above those."""
    count = 0
    for at in range(min(MAX_FOOTER_ROWS, len(frame) - 1)):
        label = _footer_label(frame, len(frame) - 1 - at, reading)
        if label is None:
            break
        if label:
            reading.note(f"The row {label[:40]!r} below the data was left out.")
        if label or count:
            count = at + 1
    return count


def _footer_label(frame: pd.DataFrame, row: int, reading: Reading) -> str | None:
    """The first cell of a total or a remark, "" for an empty row, and None for data."""
    cells = (("" if pd.isna(cell) else str(cell).strip()) for cell in frame.iloc[row])
    filled = [(position, cell) for position, cell in enumerate(cells) if cell]
    if not filled:
        return ""
    position, label = filled[0]
    alone = len(filled) == 1 and position == 0
    is_phrase = alone and frame.shape[1] > 2 and " " in label
    is_count = alone and _ROW_COUNT.match(label)
    # pandas' word for a margin may as well be a level among the few rows of a later table.
    sums = _TOTAL.fullmatch(label) or (label == "All" and not reading.every_row)
    is_total = sums and all(is_value(cell) for _, cell in filled[1:])
    if is_value(label) or not (is_phrase or is_count or is_total):
        return None
    above = Cells.of(frame.iloc[:row, position])
    # Below words, a few more may be the key of a row that has no values yet.
    is_key = is_phrase and reading.every_row and not is_remark([label])
    if is_key and any(map(_is_word, above.text[-SAMPLED_ROWS:].to_pylist())):
        return None
    # A word that the rows above hold too is one of the column's levels.
    return None if among(above.text, (label,)).any() else label


def without_unnamed_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame without columns that have neither a name nor a value."""
    unnamed = [name for name in frame.columns if name.startswith(UNNAMED)]
    blank = [name for name in unnamed if (Cells.of(frame[name]).codes < 0).all()]
    return frame.drop(columns=blank) if blank else frame

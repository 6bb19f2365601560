"""CSV and its relatives."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gandalf_explain.core.errors import counted
from gandalf_explain.io.cells import BLANKS, MISSING_WORDS, among, matching
from gandalf_explain.io.dialect import (
    Dialect,
    find_dialect,
    open_text,
    read_lines,
    text_blocks,
    usual_width,
)
from gandalf_explain.io.header import (
    MAX_FOOTER_ROWS,
    SAMPLED_ROWS,
    Header,
    Row,
    find_header,
    footer_rows,
    without_filler,
    without_unnamed_blanks,
)
from gandalf_explain.io.limits import MAX_CELL_BYTES, check_cell, check_cells, check_columns
from gandalf_explain.io.numbers import UNSETTLED
from gandalf_explain.io.options import Locale, Reading, unshown_decimal

_SAMPLED_CHARACTERS = 2**20
_SAMPLED_CELLS = 50_000
_DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\n])"?\n')


@dataclass(frozen=True)
class _Layout:
    dialect: Dialect
    header: Header
    names: list[str]


def read_delimited(path: Path, reading: Reading) -> pd.DataFrame:
    """The whole table. Columns of plain numbers are converted block by block, to save memory."""
    layout = _find_layout(path, reading)
    parts: dict[str, list[np.ndarray | pa.Array]] = {name: [] for name in layout.names}
    verbatim = set(reading.verbatim)
    rows = 0
    for block in _blocks(path, layout, reading):
        check_cells(rows := rows + block.num_rows, len(parts))
        for name, cells in _converted(block, verbatim, reading).items():
            parts[name].append(cells)
    # A column whose first word came late needs the text of its earlier blocks again.
    if late := [n for n in parts if n in verbatim and rows and isinstance(parts[n][0], np.ndarray)]:
        parts |= {name: [] for name in late}
        for block in _blocks(path, layout, reading):
            for name in late:
                parts[name].append(block[name].combine_chunks())
    frame = pd.DataFrame({name: _joined(parts.pop(name)) for name in layout.names}, copy=False)
    return without_unnamed_blanks(frame)


def stream_delimited(path: Path, reading: Reading) -> Iterator[pd.DataFrame]:
    for block in _blocks(path, _find_layout(path, reading), reading):
        columns = _converted(block, set(reading.verbatim), reading)
        yield pd.DataFrame({name: _joined([cells]) for name, cells in columns.items()}, copy=False)


def _find_layout(path: Path, reading: Reading) -> _Layout:
    with open_text(path, reading) as file:
        sample = read_lines(file, _SAMPLED_CHARACTERS)
    separator, first = reading.options.separator, max(1, reading.options.header_row or 0)
    if declared := _DECLARED_SEPARATOR.match(sample):
        separator, first = separator or declared[1], max(2, first)
    sample = "".join(sample.split("\n", first - 1)[first - 1 :])
    dialect = find_dialect(sample, separator)
    rows = dialect.rows(sample, SAMPLED_ROWS, first)
    check_columns(usual_width(rows))
    header = find_header(rows, reading)
    data = [row for row in rows if row.number >= header.data_start]
    header = _with_row_names(header, data, dialect, sample)
    names = header.names(len(header.labels))
    reading.locale = _habits(data[: max(2, _SAMPLED_CELLS // len(names))], len(names), dialect)
    return _Layout(dialect, header, names)


def _with_row_names(header: Header, data: list[Row], dialect: Dialect, sample: str) -> Header:
    """R writes no name above its row names, so that its header is one cell short."""
    longer = all(len(row.cells) == len(header.labels) + 1 for row in data)
    distinct = len({row.cells[0] for row in data}) == len(data)
    # Unquoted decimal commas lengthen rows too, and must be refused.
    trusted = dialect.separator != "," or f"\n{dialect.quote}" in sample
    if longer and distinct and trusted and any(row.cells[-1] for row in data):
        return Header(["", *header.labels], header.data_start)
    return header


def _habits(data: list[Row], width: int, dialect: Dialect) -> Locale:
    columns = [[cell for row in data if (cell := row.at(at))] for at in range(width)]
    texts = [pa.array(cells, pa.large_string()) for cells in columns]
    usual = {",": ".", ";": UNSETTLED}.get(dialect.separator) or unshown_decimal(texts)
    return Locale.of_texts(texts).otherwise(Locale(usual))


def _blocks(path: Path, layout: _Layout, reading: Reading) -> Iterator[pa.Table]:
    """The table's rows as text. The last few wait until it is known whether they are a footer."""
    waiting, left_out = None, 0
    with open_text(path, reading) as file:
        start = layout.header.data_start
        for _ in islice(file, start - 1):
            pass
        for lines in text_blocks(file, start, layout.dialect, layout.names, reading):
            block = without_filler(lines, list(layout.header.labels))
            left_out += lines.num_rows - block.num_rows
            if waiting is None or min(waiting.num_rows, block.num_rows) <= MAX_FOOTER_ROWS:
                waiting = block if waiting is None else pa.concat_tables([waiting, block])
                continue
            yield waiting
            waiting = block
    if left_out:
        reading.note(f"Left out: {counted(left_out, 'row')}, empty or repeating the header.")
    if waiting is not None and waiting.num_rows:
        yield waiting.slice(0, waiting.num_rows - footer_rows(waiting.to_pandas(), reading))


def _converted(
    block: pa.Table, verbatim: set[str], reading: Reading
) -> dict[str, np.ndarray | pa.Array]:
    """Each column as numbers or else as text, in which case its name joins `verbatim`."""
    decimal = reading.options.decimal or reading.locale.decimal
    columns = {}
    for name, chunks in zip(block.column_names, block.columns, strict=True):
        text = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if len(text) and text.nbytes > MAX_CELL_BYTES:
            check_cell(pc.max(pc.binary_length(text)).as_py(), f"of the column {name!r}")
        numbers = None if name in verbatim else _plain_numbers(text, decimal)
        if numbers is None:
            verbatim.add(name)
        columns[name] = text if numbers is None else numbers
    return columns


def _plain_numbers(text: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The cells as floats, if the typing rules could not read them any other way."""
    if decimal != "." and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    if decimal == ",":
        text = pc.replace_substring(text, ",", ".")
    numbers = _cast(text) if pc.min(pc.binary_length(text)).as_py() else None
    if numbers is None:
        text = pc.utf8_trim_whitespace(text)
        blank = among(text, BLANKS)
        missing = blank | among(pc.ascii_lower(text), MISSING_WORDS)
        text = pc.if_else(pa.array(missing), None, text)
        numbers = None if missing.all() and not blank.all() else _cast(text)
    return None if numbers is None or _may_be_codes(text, numbers) else numbers


def _cast(text: pa.Array) -> np.ndarray | None:
    try:
        text[:20].cast(pa.float64())  # Failing on every cell is slow, so fail on the first few.
        return np.array(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def _may_be_codes(text: pa.Array, numbers: np.ndarray) -> bool:
    if (np.floor(numbers) < numbers).any():
        return False
    zeros = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    suspects = pc.or_(zeros, pa.array(np.abs(numbers) >= 2**53))
    return bool(matching(text.filter(suspects), r"^(?:0\d+|\d{16,})$").any())


def _joined(parts: list[np.ndarray | pa.Array]) -> np.ndarray | pd.arrays.ArrowExtensionArray:
    if parts and isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return pd.arrays.ArrowExtensionArray(pa.chunked_array(parts, pa.string()))

"""How a text file encodes, separates and quotes its cells, and its rows as blocks of text.

charset-normalizer names the encoding. Arrow parses a regular block, and Python's `csv` any other:
Arrow cannot fill a short row, and pandas fills it without a word. `csv.Sniffer`, which pandas uses,
is misled by titles and decimal commas and never reports a tie, so the separator is chosen here.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from gandalf_explain.core.errors import InputError, listed
from gandalf_explain.io.header import Row, is_value
from gandalf_explain.io.limits import CHUNK_BYTES, MAX_CELL_BYTES, check_cell
from gandalf_explain.io.options import Reading

# The likeliest first, since a few words fit several code pages equally well.
_ENCODINGS = [
    *("utf_8", "cp1252", "cp1250", "cp1251", "cp1253", "cp1256", "cp874", "cp932", "gb18030"),
    *("cp949", "big5", "utf_16", "utf_32", "utf_16_le", "utf_16_be"),
]
_CONTROLS = re.compile(r"[\x01-\x08\x0e-\x19]")
_SEPARATORS = ",;\t|"
_ANY_SEPARATOR = re.compile(r"[;\t|\"]|,(?! )")
_ESCAPED_QUOTE = re.compile(r'\\"[^,;\t|\n"]')
_SINGLE_QUOTED = re.compile(r"'[^'\n]*'([,;\t| ]+'[^'\n]*')+\s*\n")
_JUDGED_ROWS = 100
_JUDGED_CELLS = 30
BLOCK_CHARACTERS = 2**23
_LONGEST_LINE = 16 * MAX_CELL_BYTES
_CHARACTERS_PER_COLUMN = 2**14
# Arrow reserves addresses for the whole block once a column, which a memory cap counts.
_MAX_RESERVED_BYTES = 2**30


def open_text(path: Path, reading: Reading) -> TextIO:
    """The file as text with `\\n` line ends and no byte-order mark."""
    reading.encoding = reading.options.encoding or reading.encoding or _encoding(path, reading)
    with path.open(encoding=reading.encoding) as file:
        start = file.read(4096)
    if len(_CONTROLS.findall(start)) > 0.02 * len(start):
        raise _not_text()
    text = path.open(encoding=reading.encoding)
    text.read(1 if start.startswith("\ufeff") else 0)
    return text


def _encoding(path: Path, reading: Reading) -> str:
    # Tables are far from prose, so the library's bound on oddness is raised.
    matches = from_bytes(
        _beyond_ascii(path), threshold=3, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    if not matches:
        raise _not_text()
    best = min(
        matches, key=lambda m: (m.encoding != "utf_8", m.chaos, _ENCODINGS.index(m.encoding))
    )
    if best.encoding != "utf_8" and not best.bom:
        reading.note(
            f"The file is not UTF-8 and was read as {best.encoding}. --encoding names another one."
        )
    return best.encoding


def _beyond_ascii(path: Path) -> bytes:
    """The first whole lines that are more than plain ASCII, which can come late in a long file."""
    with path.open("rb") as file:
        while lines := file.read(CHUNK_BYTES) + file.readline():
            if not lines.isascii() or b"\0" in lines:
                # In UTF-16 a line's last byte may be half a character.
                return lines.removesuffix(b"\n") if len(lines) % 2 else lines
    return b""


def _not_text() -> InputError:
    return InputError(
        "The file is not text, and in no other format that can be read. Export the table as CSV, "
        "or name its encoding with --encoding."
    )


class OpenQuoteError(InputError):
    """The text ends inside a quoted cell."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    escape: str | None = None

    def records(
        self, text: str, first_line: int = 1, *, strict: bool = False, most: int | None = None
    ) -> list[tuple[int, list[str]]]:
        """The records, each with the number of the line that it starts on."""
        reader = csv.reader(
            io.StringIO(text),
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )
        records, line = [], first_line
        try:
            with _cell_limit():
                for cells in islice(reader, most):
                    records.append((line, cells))
                    line = first_line + reader.line_num
        except csv.Error as error:
            raise _explained(error, line) from error
        return records

    def rows(self, text: str, most: int, first_line: int = 1) -> list[Row]:
        records = self.records(text, first_line, most=most)
        rows = (Row(line, [cell.strip() for cell in cells]) for line, cells in records)
        return [row for row in rows if row.filled]


@contextmanager
def _cell_limit() -> Iterator[None]:
    before = csv.field_size_limit(MAX_CELL_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _explained(error: csv.Error, line: int) -> InputError:
    if "field limit" in str(error):
        check_cell(MAX_CELL_BYTES + 1, f"on line {line:,}")
    kind = OpenQuoteError if "end of data" in str(error) else InputError
    return kind(
        f"A quotation mark on line {line:,} is not closed where its cell ends. Close it, and "
        "write a quotation mark inside a quoted cell twice."
    )


def find_dialect(sample: str, separator: str | None) -> Dialect:
    quote = "'" if _SINGLE_QUOTED.match(sample) and separator != "'" else '"'
    escaped = _ESCAPED_QUOTE.search(sample)
    plain = Dialect(separator or ",", quote, "\\" if escaped and separator != "\\" else None)
    if separator is not None:
        return plain
    present = [replace(plain, separator=mark) for mark in _SEPARATORS if mark in sample]
    ranked = sorted(((_fit(d, sample), d) for d in present), key=lambda pair: -pair[0])
    if not ranked or ranked[0][0] == 0:
        return _without_marks(plain, sample)
    if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
        first, second = (dialect.separator for _, dialect in ranked[:2])
        raise InputError(
            f"The rows split equally well at {first!r} and at {second!r}. "
            "Name the separator with --separator."
        )
    return ranked[0][1]


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells. Of equals the largest, since titles are short."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _fit(dialect: Dialect, sample: str) -> float:
    """High when the rows are equally long and no other separator is left inside the cells."""
    try:
        rows = dialect.rows(sample, _JUDGED_ROWS)
    except InputError:  # With the wrong separator a whole wide row is one overlong cell.
        return 0
    split = [row for row in rows if len(row.cells) > 1]
    width = usual_width(split)
    regular = [row for row in split if len(row.cells) == width]
    if not regular or _is_one_column(rows, split, dialect):
        return 0
    cells = [cell for row in regular for cell in row.cells[:_JUDGED_CELLS]]
    clean = sum(_is_whole(cell) for cell in cells) / len(cells)
    return (len(regular) + len(split)) / len(rows) * (0.5 + clean)


def _is_whole(cell: str) -> bool:
    return not _ANY_SEPARATOR.search(cell) or (is_value(cell) and cell.count(",") == 1)


def _is_one_column(rows: list[Row], split: list[Row], dialect: Dialect) -> bool:
    """One name above numbers with decimal commas, or above text with an occasional mark."""
    numbers = dialect.separator == "," and all(is_value(",".join(row.cells)) for row in split)
    late = split[-1] is not rows[-1] and 2 * len(split) < len(rows)
    return len(rows[0].cells) == 1 and (numbers or late)


def _without_marks(plain: Dialect, sample: str) -> Dialect:
    """Spaces if they give even rows with numbers in them, or else a single column."""
    spaced = replace(plain, separator=" ")
    rows = spaced.rows(sample, _JUDGED_ROWS)
    widths = {len(row.filled) for row in rows[len(rows) // 2 :]}
    even = len(widths) == 1 and widths != {1} and len(rows[-1].filled) - len(rows[0].filled) < 2
    if even and len(rows[0].filled) > 1 and any(map(is_value, rows[-1].filled)):
        return spaced
    return replace(plain, separator="\x1f")


def read_lines(file: TextIO, characters: int) -> str:
    """About so many characters, up to the end of a line, without NUL padding or DOS's end mark."""
    text, rest = file.read(characters), file.readline(_LONGEST_LINE)
    if len(rest) == _LONGEST_LINE:
        raise InputError(
            f"A line is longer than the limit of {_LONGEST_LINE:,} characters. Shorten its cells, "
            "and check that the file has one row a line."
        )
    return (text + rest).replace("\0", "").removesuffix("\x1a")


def text_blocks(
    file: TextIO, line: int, dialect: Dialect, names: list[str], reading: Reading
) -> Iterator[pa.Table]:
    """Blocks from the file's position, which is the start of `line`."""
    size = min(4 * BLOCK_CHARACTERS, max(BLOCK_CHARACTERS, len(names) * _CHARACTERS_PER_COLUMN))
    text = read_lines(file, size)
    while text:
        try:
            block = _parse(text, line, dialect, names, reading)
        except OpenQuoteError:
            if not (more := read_lines(file, MAX_CELL_BYTES)):
                raise
            text += more
            continue
        yield block
        line += text.count("\n")
        text = read_lines(file, size)


def _parse(text: str, line: int, dialect: Dialect, names: list[str], reading: Reading) -> pa.Table:
    quoted = dialect.quote in text
    unpaired = bool(dialect.escape) or (quoted and text.count(dialect.quote) % 2 == 1)
    padded = dialect.separator == " " or (
        quoted and f" {dialect.quote}" in text and _pads(text, dialect)
    )
    too_wide = len(names) * len(text) > _MAX_RESERVED_BYTES
    if not (unpaired or padded or too_wide) and dialect.separator.isascii():
        try:
            return _parse_regular(text.encode(), dialect, names)
        except pa.ArrowInvalid:
            pass
    records = dialect.records(text, line, strict=unpaired)
    rows = [row for at, cells in records if (row := _fitted(at, cells, len(names), reading))]
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pa.table([pa.array(cells, pa.string()) for cells in columns], names=names)


def _pads(text: str, dialect: Dialect) -> bool:
    """Whether a space stands between a separator and an opening quote, which Arrow misreads."""
    return any(f"{mark} {dialect.quote}" in text for mark in (dialect.separator, " ", "\n")) or (
        text.startswith(f" {dialect.quote}")
    )


def _parse_regular(content: bytes, dialect: Dialect, names: list[str]) -> pa.Table:
    return arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator, quote_char=dialect.quote, newlines_in_values=True
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )


def _fitted(line: int, cells: list[str], width: int, reading: Reading) -> list[str] | None:
    """The cells of a row at the table's width, or None for a line that is not a row."""
    if len(cells) == width:
        return cells
    if not (filled := [cell for cell in cells if cell.strip()]):
        return None
    if any(cell.strip() for cell in cells[width:]):
        raise InputError(
            f"Line {line:,} has {len(cells):,} cells ({listed((c[:40] for c in filled), 4)}), but "
            f"the header has {width:,}. Put quotes around cells that hold the separator, or "
            "check --separator and --header-row."
        )
    if len(cells) == 1 and (width > 2 or cells[0].startswith(("#", "```"))):
        _note_once(reading, "Lines with no separator were left out", line)
        return None
    if len(cells) < width:
        _note_once(reading, "Rows with too few cells were filled with missing ones", line)
    return [*cells, *[""] * (width - len(cells))][:width]


def _note_once(reading: Reading, what: str, line: int) -> None:
    if not any(note.startswith(what) for note in reading.notes):
        reading.note(f"{what}; the first is line {line:,}.")

"""Formats that name their own columns: Parquet, Feather, JSON and ARFF.

Arrow reads Parquet and Feather, a batch at a time so that the limits hold. Its data sets are not
used for folders: they put part 10 before part 2, and turn the partition `code=01` into 1.
JSON goes through `json` and `pandas.json_normalize`, since Arrow refuses a column of mixed types
and `pandas.read_json` rounds long codes. ARFF is parsed here: SciPy takes no strings or sparse
rows, and liac-arff no dates or row weights.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset, feather, parquet

from gandalf_explain.core.errors import InputError
from gandalf_explain.io.dialect import open_text
from gandalf_explain.io.frames import distinct_names
from gandalf_explain.io.limits import MAX_SHEET_CELLS, check_cells, check_columns, check_unpacked
from gandalf_explain.io.options import Reading

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_BATCH_CELLS = 2**21
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

_BATCH_RECORDS = 20_000
_BETWEEN_RECORDS = re.compile(r"(?:[\s\0\x1a]++|(?://|#|```).*+)*+")
# Beside a gap whole numbers become floats, in which long codes would merge.
_JSON = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 16 else digits)

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)")
_CELL = re.compile(rf"(?:^|,)\s*+((?:{_QUOTED})(?=\s*(?:,|$))|[^,]*)\s*")
_SPARSE_CELL = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]+)")
_WEIGHT = re.compile(r",\s*\{[\d.]+\}$")
_NUMERIC = ("numeric", "real", "integer")


def parquet_parts(path: Path) -> list[Path]:
    """The file itself, or the parts in a folder and its subfolders.

    As in Arrow and Spark, a name that starts with `.` or `_` is no data.
    """
    if not path.is_dir():
        return [path]
    found = (
        part
        for part in path.rglob("*")
        if part.suffix.lower() in (".parquet", ".pq")
        and not part.is_dir()
        and not any(map(_is_hidden, part.relative_to(path).parts))
    )
    if not (parts := sorted(found, key=_natural_order)):
        raise InputError(f"{str(path)!r} is a folder with no Parquet files. Name a table's file.")
    return parts


def partition_of(part: Path, data_set: Path) -> dict[str, str | None]:
    """The cells that all rows of a part share, from folders named `column=value`."""
    pairs = (name.split("=", 1) for name in part.relative_to(data_set).parts[:-1] if "=" in name)
    return {
        unquote(column): None if value == _NULL_PARTITION else unquote(value)
        for column, value in pairs
    }


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _natural_order(path: Path) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in path.parts]


def read_parquet(path: Path, reading: Reading) -> pd.DataFrame:
    parts = parquet_parts(path)
    packed = sum(part.stat().st_size for part in parts)
    files = [parquet.read_metadata(part) for part in parts]
    _note_subfolders(path, parts, reading)
    check_cells(sum(file.num_rows for file in files), files[0].num_columns)
    check_unpacked(sum(map(_unpacked_size, files)), packed)
    tables = (table for part in parts for table in _part_tables(part, path, whole=True))
    return _to_pandas(_columns(pa.concat_tables(tables, promote_options="permissive")))


def stream_parquet(path: Path, reading: Reading) -> Iterator[pd.DataFrame]:
    parts = parquet_parts(path)
    _note_subfolders(path, parts, reading)
    for part in parts:
        yield from map(_to_pandas, map(_columns, _part_tables(part, path, whole=False)))


def _note_subfolders(path: Path, parts: list[Path], reading: Reading) -> None:
    if deeper := sum(len(part.relative_to(path).parts) > 1 for part in parts):
        reading.note(f"Parquet files read: {len(parts):,}, of which {deeper:,} in subfolders.")


def _part_tables(part: Path, data_set: Path, whole: bool) -> Iterator[pa.Table]:
    shared = partition_of(part, data_set)
    for table in _parquet_tables(part, whole):
        for name, cell in shared.items():
            if name not in table.column_names:
                cells = pa.repeat(pa.scalar(cell, pa.string()), len(table))
                table = table.append_column(name, cells)
        yield table


def _unpacked_size(file: parquet.FileMetaData) -> int:
    """The bytes of all pages, and the least that cells and list entries would take as text."""
    groups = [file.row_group(at) for at in range(file.num_row_groups)]
    lists = [at for at in range(file.num_columns) if file.schema.column(at).max_repetition_level]
    entries = sum(group.column(at).num_values for group in groups for at in lists)
    cells = file.num_rows * file.num_columns
    return max(sum(group.total_byte_size for group in groups), 2 * (cells + entries))


def _parquet_tables(path: Path, whole: bool) -> Iterator[pa.Table]:
    """Batches of rows. Text is measured as a dictionary, before its repeats are written out."""
    schema = parquet.read_schema(path)
    check_columns(len(schema))
    texts = [field.name for field in schema if _is_text(field.type)]
    size, packed = 0, path.stat().st_size
    with parquet.ParquetFile(
        path, read_dictionary=texts, pre_buffer=False, buffer_size=2**16
    ) as file:
        rows = max(1024, _BATCH_CELLS // max(1, len(schema)))
        if not file.metadata.num_rows:
            yield schema.empty_table()
        for batch in file.iter_batches(rows, use_threads=False):
            size = size * whole + sum(_written_out(batch[name]) for name in texts)
            check_unpacked(size, packed)
            yield pa.Table.from_batches([batch]).cast(schema)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _written_out(cells: pa.DictionaryArray) -> int:
    return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0


def read_feather(path: Path, reading: Reading) -> pd.DataFrame:
    return _to_pandas(_columns(_feather_table(path)))


def _feather_table(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        if file.read(4) == b"FEA1":  # The first version, which is never compressed.
            return feather.read_table(path, memory_map=False)
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        check_columns(len(reader.schema))
        rows = dataset.dataset(path, format="ipc").count_rows(use_threads=False)
        check_cells(rows, len(reader.schema))
        batches, size = [], 0
        for at in range(reader.num_record_batches):
            batches.append(reader.get_batch(at))
            check_unpacked(size := size + batches[-1].nbytes, file.size())
    return pa.Table.from_batches(batches, reader.schema)


def _columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """A named pandas index stays, as a column. An unnamed one is no data."""
    table.validate(full=True)
    columns = zip(distinct_names(table.column_names), table.columns, strict=True)
    return {name: cells for name, cells in columns if not _PANDAS_INDEX.fullmatch(name)}


def _to_pandas(columns: dict[str, pa.ChunkedArray]) -> pd.DataFrame:
    """Empties `columns` on the way, so that the table is never in memory twice."""
    return pd.DataFrame({name: _series(columns.pop(name)) for name in list(columns)}, copy=False)


def _series(cells: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_integer(cells.type) and cells.null_count:  # As floats, long codes would merge.
        return pd.Series(pd.arrays.ArrowExtensionArray(cells))
    return cells.to_pandas(date_as_object=False, use_threads=False)


def read_json(path: Path, reading: Reading) -> pd.DataFrame:
    """One row a record. A nested object gives columns such as `address.city`."""
    with open_text(path, reading) as file:
        records = _records(file.read())
    frames: list[pd.DataFrame] = []
    names: set[str] = set()
    while batch := list(islice(records, _BATCH_RECORDS)):
        check_columns(len(set().union(*batch)))
        frames.append(pd.json_normalize(batch).dropna(how="all"))
        names.update(frames[-1])
        check_cells(sum(map(len, frames)), len(names))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _records(text: str) -> Iterator[dict[str, Any]]:
    """The objects in the text, whether they follow each other or stand in a list."""
    end = 0
    while (gap := _BETWEEN_RECORDS.match(text, end)) and (start := gap.end()) < len(text):
        try:
            value, end = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"Line {error.lineno:,} is not valid JSON ({error.msg}, at character "
                f"{error.colno}). Write one object a line, or one list of objects."
            ) from error
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                line = text.count("\n", 0, start) + 1
                raise InputError(
                    f"Line {line:,} holds {str(item)[:40]}, not a JSON object. Write each row as "
                    '{"column": value, ...}.'
                )
            yield item


def read_arff(path: Path, reading: Reading) -> pd.DataFrame:
    with open_text(path, reading) as file:
        numbered = ((number, line.strip()) for number, line in enumerate(file, 1))
        lines = ((number, line) for number, line in numbered if line and line[0] != "%")
        names, kinds = zip(*_attributes(lines), strict=True)
        # What a sparse row means by leaving a cell out.
        zeros = [_cells(kind.strip("{}"))[0] if kind[0] == "{" else "0" for kind in kinds]
        rows = []
        for number, line in lines:
            rows.append(_row(number, _WEIGHT.sub("", line), zeros))
            check_cells(len(rows), len(zeros), 4 * MAX_SHEET_CELLS)
    columns = zip(distinct_names(names), kinds, zip(*rows, strict=True), strict=False)
    return pd.DataFrame({name: _typed(cells, kind) for name, kind, cells in columns})


def _typed(cells: tuple[str | None, ...], kind: str) -> pd.Series:
    text = pd.Series(cells, dtype=object)
    if kind[0] == "{":
        return text.astype("category")
    numbers = pd.to_numeric(text, errors="coerce")
    is_numeric = kind.lower().startswith(_NUMERIC) and numbers.count() == text.count()
    return text.astype(float) if is_numeric else text


def _attributes(lines: Iterator[tuple[int, str]]) -> list[tuple[str, str]]:
    attributes: list[tuple[str, str]] = []
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            check_columns(len(attributes))
            return attributes
        if (match := _ATTRIBUTE.match(line)) and not match[2].lower().startswith("relational"):
            attributes.append((_unquoted(match[1]) or "?", match[2]))
        elif not line.lower().startswith("@relation"):
            raise InputError(
                f"Line {number:,} of the ARFF header, {line[:60]!r}, is not a numeric, nominal, "
                "string or date attribute. Mend it, or export the table as CSV."
            )
    raise InputError("The ARFF file has no @data line, so it may be cut short. Fetch it again.")


def _row(number: int, line: str, zeros: list[str | None]) -> list[str | None]:
    if line.startswith("{"):
        given = {int(at): _unquoted(cell) for at, cell in _SPARSE_CELL.findall(line)}
        cells = [given.pop(at, zero) for at, zero in enumerate(zeros)] + list(given.values())
    else:
        cells = _cells(line)
    if len(cells) != len(zeros):
        raise InputError(
            f"Line {number:,} has {len(cells):,} cells, but the ARFF header declares "
            f"{len(zeros):,} attributes. Mend or remove the line."
        )
    return cells


def _cells(line: str) -> list[str | None]:
    return [_unquoted(cell) for cell in _CELL.findall(line)]


def _unquoted(cell: str) -> str | None:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(['\"\\%])", r"\1", cell[1:-1])
    return None if cell == "?" else cell

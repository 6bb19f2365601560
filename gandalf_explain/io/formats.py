"""Opening a file with the reader for its content, whatever its name says."""

import difflib
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from gandalf_explain.core.errors import InputError
from gandalf_explain.io.arff import read_arff
from gandalf_explain.io.columnar import (
    parquet_parts,
    partition_of,
    read_feather,
    read_parquet,
    stream_parquet,
)
from gandalf_explain.io.delimited import read_delimited, stream_delimited
from gandalf_explain.io.options import Reading
from gandalf_explain.io.records import read_records
from gandalf_explain.io.streams import CHUNK_BYTES, first_bytes, open_text, rereadable, unpacked
from gandalf_explain.io.workbook import read_workbook

Reader = Callable[[Path, Reading], pd.DataFrame]

_BINARY: dict[tuple[bytes, ...], Reader] = {
    (b"PAR1\x15",): read_parquet,
    (b"ARROW1\0", b"FEA1\0"): read_feather,
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): read_workbook,
}
_FOREIGN = {
    (b"%PDF",): "a PDF",
    (b"SQLite format",): "an SQLite database",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a Python pickle",
    (b"\x93NUMPY",): "a NumPy file",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<HTML", b"<?xml", b"<table"): "HTML or XML",
    (b"version https://git-lfs",): "a Git LFS pointer to a file that was not fetched",
}
_ARFF = re.compile(r"(?i)(?:\s*+%.*+)*+\s*+@(?:relation|attribute)\s")
_JSON = re.compile(r'(?:\s*+(?://|#|```).*+)*+\s*(?:\[\s*)?\{\s*["}]')
_STREAMS: dict[Reader, Callable[[Path, Reading], Iterator[pd.DataFrame]]] = {
    read_delimited: stream_delimited,
    read_parquet: stream_parquet,
}


def read_file(path: Path, reading: Reading) -> tuple[pd.DataFrame, str]:
    """The file's table, not yet typed, and the SHA-256 of the file."""
    with _explaining(path), rereadable(path) as source, _content(source) as content:
        return _reader(content, reading)(content, reading), _digest(source)


def stream_file(path: Path, reading: Reading) -> Iterator[pd.DataFrame]:
    """The table in parts of any size. Formats other than CSV and Parquet come as one."""
    with _explaining(path), rereadable(path) as source, _content(source) as content:
        reader = _reader(content, reading)
        stream = _STREAMS.get(reader)
        yield from stream(content, reading) if stream else [reader(content, reading)]


@contextmanager
def _content(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield path
    else:
        with unpacked(path) as content:
            yield content


def _reader(path: Path, reading: Reading) -> Reader:
    reader = read_parquet if path.is_dir() else _binary_reader(path) or _text_reader(path, reading)
    if reading.options.sheet is not None and reader is not read_workbook:
        reading.note("--sheet was ignored, because the file is not a workbook.")
    return reader


def _binary_reader(path: Path) -> Reader | None:
    start = first_bytes(path)
    for marks, what in _FOREIGN.items():
        if start.startswith(marks):
            raise InputError(f"The file is {what}. Export the table as CSV, Parquet or xlsx.")
    return next((reader for marks, reader in _BINARY.items() if start.startswith(marks)), None)


def _text_reader(path: Path, reading: Reading) -> Reader:
    with open_text(path, reading) as file:
        start = file.read(2**18)
    if _ARFF.match(start):
        return read_arff
    return read_records if _JSON.match(start) else read_delimited


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in parquet_parts(path):
        if shared := partition_of(part, path):
            digest.update(ascii(shared).encode())
        with part.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into a message that names the file."""
    if not _exists(path):
        raise _not_found(path)
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {path.name}. {error}") from error
    except BaseException as error:
        # The workbook parser's panics are not Exceptions.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"Cannot read {path.name}. {_cause(error)}") from error


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return True  # Opening it gives the reason.


def _not_found(path: Path) -> InputError:
    if re.match(r"(https?|s3|gs|ftp):/", path.as_posix()):
        return InputError(f"{str(path)!r} is an address. Download the table and pass its file.")
    nearest = difflib.get_close_matches(path.name, (p.name for p in path.parent.glob("*")), n=1)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else "Check the path."
    return InputError(f"There is no file {str(path)!r}. {remedy}")


def _cause(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "It does not fit in memory. Keep a sample of its rows, or fewer columns."
    if isinstance(error, UnicodeError):
        return f"Its text cannot be decoded ({error}). Name its encoding with --encoding."
    if isinstance(error, OSError) and error.errno and error.strerror:
        return f"{error.strerror}. Check its permissions, and the room in the temporary folder."
    detail = " ".join(str(error).split())[:200] or type(error).__name__
    return f"It is damaged, cut short or encrypted ({detail}). Export or fetch it again."

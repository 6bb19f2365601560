"""A file's bytes and text: unpacked within the limits, and decoded."""

import bz2
import codecs
import gzip
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TextIO

import pyarrow as pa
from charset_normalizer import from_bytes

from gandalf_explain.core.errors import InputError, listed
from gandalf_explain.io.limits import check_unpacked
from gandalf_explain.io.options import Reading

CHUNK_BYTES = 2**22
_MAX_LAYERS = 3
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_CODECS: dict[tuple[bytes, ...], Callable[[BinaryIO], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
    (b"\x28\xb5\x2f\xfd",): lambda file: pa.input_stream(file, compression="zstd"),
    (b"\x04\x22\x4d\x18",): lambda file: pa.input_stream(file, compression="lz4"),
}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LATIN_PAGES = ["cp1252", "cp1250", "cp1254", "cp1257", "mac_roman", "cp850"]
_OTHER_PAGES = [
    "cp1251",
    "cp1253",
    "cp1255",
    "cp1256",
    "cp874",
    "cp932",
    "cp949",
    "gb18030",
    "big5",
]
_FOREIGN_WORD = re.compile(rb"[A-Za-z]*[\x80-\xff][\x40-\x7b\x7d-\xff]*")
_NO_ASCII_SIGNS = bytes.maketrans(b"@[\\]^_`{}~\x7f", b" " * 11)
_UNLIKE_WESTERN = re.compile(
    r"[\ufffdýþðÝÞÐŸ]|[^\W\d_][^\w\s’´–—°®™…·/€]+[^\W\d_]|[³¹£¥¯ºª][a-zà-ÿ]|[ìò][a-zà-ÿ]"
)
_CONTROLS = re.compile(r"[\x01-\x08\x0e-\x19]")
_SAMPLED_WORDS = 2000


def first_bytes(path: Path, count: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """The path itself, or a temporary copy of what a pipe holds."""
    if not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with path.open("rb") as pipe, (copy := Path(folder, "piped")).open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The path itself, or a temporary file with what it holds."""
    packed = path.stat().st_size
    with ExitStack() as stack:
        for _ in range(_MAX_LAYERS):
            source = stack.enter_context(path.open("rb"))
            if (content := _content(first_bytes(path), source, stack)) is None:
                break
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
            with path.open("wb") as file:
                while chunk := content.read(CHUNK_BYTES):
                    check_unpacked(file.tell() + len(chunk), min(packed, source.tell()))
                    file.write(chunk)
        yield path


def _content(start: bytes, source: BinaryIO, stack: ExitStack) -> Any:
    for marks, opener in _CODECS.items():
        if start.startswith(marks):
            return stack.enter_context(opener(source))
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = stack.enter_context(zipfile.ZipFile(source))
        if _WORKBOOK_PARTS.isdisjoint(archive.namelist()):
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
            return stack.enter_context(archive.open(_only_table(names)))
    if start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start[:257]:
        tar = stack.enter_context(tarfile.TarFile(fileobj=source))
        return tar.extractfile(_only_table([member.name for member in tar if member.isfile()]))
    return None


def _only_table(names: list[str]) -> str:
    skipped = (".", "readme", "licen")
    tables = [name for name in names if not PurePosixPath(name).name.lower().startswith(skipped)]
    if len(tables) != 1:
        raise InputError(
            f"The archive holds {listed(tables) or 'no table'}, and one file was expected. "
            "Unpack it and pass the table's own file."
        )
    return tables[0]


def open_text(path: Path, reading: Reading) -> TextIO:
    """The file as text with `\\n` line ends and no byte-order mark."""
    encoding = reading.encoding = (
        reading.options.encoding or reading.encoding or _detect(path, reading)
    )
    errors = "strict" if reading.options.encoding or encoding in ("utf-16", "utf-32") else "replace"
    with path.open(encoding=encoding, errors=errors) as file:
        start = file.read(4096)
    if len(_CONTROLS.findall(start)) > 0.02 * len(start):
        raise InputError(
            "The file is not text, and not a workbook, Parquet or Feather. Export the table as "
            "CSV, or name its encoding with --encoding."
        )
    text = path.open(encoding=encoding, errors=errors)
    text.read(1 if start.startswith("\ufeff") else 0)
    return text


def _detect(path: Path, reading: Reading) -> str:
    start = first_bytes(path)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    if not (sample := _not_utf8(path)):
        return "utf-8"
    if start.startswith(codecs.BOM_UTF8) or _nearly_utf8(sample):
        reading.note("Some bytes are not UTF-8 and were read as �. --encoding names another one.")
        return "utf-8"
    encoding = _code_page(sample)
    reading.note(f"The file is not UTF-8 and was read as {encoding}. --encoding names another one.")
    return encoding


def _not_utf8(path: Path) -> bytes:
    """The first stretch of the file that is not valid UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    previous = b""
    with path.open("rb") as file:
        while True:
            chunk = file.read(CHUNK_BYTES)
            try:
                decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError:
                return previous + chunk
            if not chunk:
                return b""
            previous = previous if chunk.isascii() else chunk


def _nearly_utf8(sample: bytes) -> bool:
    text = sample.decode(errors="replace")
    beyond_ascii = len(text) - len(text.encode("ascii", errors="ignore"))
    return 4 * text.count("\ufffd") < beyond_ascii


def _code_page(sample: bytes) -> str:
    """Ask the detector about the words alone: among digits it has too little to go on."""
    words = list(dict.fromkeys(_FOREIGN_WORD.findall(sample)))[:_SAMPLED_WORDS]
    text = b" ".join(words)
    foreign = sum(byte > 127 for byte in text)
    latin = foreign < 4 or foreign < 0.55 * len(b"".join(words))
    pages = _LATIN_PAGES if latin else _OTHER_PAGES
    if latin and _reads_as_western(text):
        return "cp1252"
    matches = from_bytes(text, cp_isolation=pages, threshold=1.0, preemptive_behaviour=False)
    best = matches.best()
    return best.encoding if best else "cp1252"


def _reads_as_western(text: bytes) -> bool:
    """The commonest code page wins unless it puts symbols or rare letters inside words."""
    return not _UNLIKE_WESTERN.search(text.translate(_NO_ASCII_SIGNS).decode("cp1252", "replace"))

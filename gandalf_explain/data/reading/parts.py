"""The files of a Parquet data set, and the columns that its folders' names hold."""

import re
from pathlib import Path
from urllib.parse import unquote

from gandalf_explain.errors import InputError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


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

"""JSON Lines, and JSON files that hold one list of records."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from gandalf_explain.core.errors import InputError
from gandalf_explain.io.cells import plain
from gandalf_explain.io.dialect import BLOCK_CHARACTERS, read_lines
from gandalf_explain.io.limits import check_cells
from gandalf_explain.io.options import Reading
from gandalf_explain.io.streams import open_text

_BATCH_ROWS = 20_000
_COMMENTS = ("//", "#", "```")


def read_records(path: Path, reading: Reading) -> pd.DataFrame:
    """One row a record. A nested object gives columns such as `address.city`."""
    frames: list[pd.DataFrame] = []
    names: set[str] = set()
    with open_text(path, reading) as file:
        records = map(_flat, _records(file))
        while batch := list(islice(records, _BATCH_ROWS)):
            names.update(*batch)
            check_cells(len(frames) * _BATCH_ROWS + len(batch), len(names))
            frame = pd.DataFrame(batch, dtype=object).dropna(how="all")
            frames.append(frame.apply(_compact))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _compact(cells: pd.Series) -> pd.Series:
    """Floats in an array of their own. Whole numbers stay exact, since they may be codes."""
    return plain(cells) if pd.api.types.infer_dtype(cells) == "floating" else cells


def _records(file: TextIO) -> Iterator[dict[str, Any]]:
    text, first = read_lines(file, BLOCK_CHARACTERS), 1
    if text.lstrip().startswith("["):
        yield from (_record(item, "An entry of the list") for item in _load(text + file.read(), 1))
        return
    while text:
        for number, line in enumerate(text.split("\n"), first):
            if line.strip() and not line.lstrip().startswith(_COMMENTS):
                yield _record(_load(line, number), f"Line {number:,}")
        text, first = read_lines(file, BLOCK_CHARACTERS), first + text.count("\n")


def _load(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {first_line + error.lineno - 1:,} is not valid JSON ({error.msg}, at character "
            f"{error.colno}). Write one object a line, or one list of objects."
        ) from error


def _record(item: Any, where: str) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise InputError(
            f"{where} is {str(item)[:40]}, not a JSON object. Write each row as "
            '{"column": value, ...}.'
        )
    return item


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": cell for inner, cell in _flat(value).items()}
        else:
            flat[key] = value
    return flat

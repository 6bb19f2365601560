"""The paper's benchmark tables, from OpenML or from a local folder.

scikit-learn's `fetch_openml` is not used: it cannot be pointed at another server, waits without a
time limit, and does not hand over the file, whose hash names the table in a study's cache.
"""

import hashlib
import json
import numbers
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import pandas as pd

from gandalf_explain.core import progress
from gandalf_explain.core.errors import InputError, unknown_name
from gandalf_explain.data.table import load_table
from gandalf_explain.io.atomic import PathLike, replacing, write_bytes

OPENML = "https://www.openml.org"
_TIMEOUT_SECONDS = 30
_PAUSES_SECONDS = (0.5, 1.0, 2.0)  # before each new attempt
# OpenML answers 412 to every error of its own, with one of these codes if the fault is the id's.
_ID_FAULTS = {"111": "OpenML has no table {}. Check the id.", "112": "OpenML table {} is private."}
_ERROR_CODE = re.compile(r'code(?:"\s*:\s*"?|>)(\d+)')
_ENDINGS = (".csv.gz", ".csv", ".parquet", ".arff")
_REMEDY = "Pass a folder that holds the table, or try again with a connection."


class _PassingError(InputError):
    """A failure of the server or the connection, which another attempt may not meet."""


@dataclass(frozen=True)
class _Entry:
    """`coded` names the categories that a CSV copy holds as numbers."""

    openml_id: int | None
    coded: tuple[str, ...] = ()


# The Tabular Benchmark's tables, then TabSurvey's, which the paper does not take from OpenML.
TABLES = {
    "ailerons": _Entry(44137),
    "albert": _Entry(45035),
    "allstate": _Entry(45046),
    "bioresponse": _Entry(45019),
    "covertype_cat": _Entry(44159),
    "cpu_act": _Entry(44132),
    "default_credit_cat": _Entry(45036, ("SEX",)),
    "eye_movements_cat": _Entry(44157, ("P1stFixation", "P2stFixation", "nextWordRegress")),
    "heloc": _Entry(45026),
    "higgs": _Entry(44129),
    "jannis": _Entry(45021),
    "mercedes_benz": _Entry(44061, ("X3", "X4", "X6")),
    "miniboone": _Entry(44128),
    "pol": _Entry(44122),
    "road_safety": _Entry(45038),
    "superconduct": _Entry(44148),
    "topo_2_1": _Entry(45041),
    "yprop_4_1": _Entry(45032),
    "adult": _Entry(None),
    "california_housing": _Entry(None),
    "covertype_full": _Entry(None),
    "higgs_full": _Entry(None),
}


@dataclass(frozen=True)
class PublicTable:
    """A public table, typed and in the file's row order.

    Attributes
    ----------
    name : str
        The table's name, or its OpenML id if it is not one of the paper's.
    X : pandas.DataFrame
        The features, without the row ids and the columns that OpenML marks as ignored.
    y : pandas.Series
        The target.
    sha256 : str
        The hash of the file that was read.
    """

    name: str
    X: pd.DataFrame
    y: pd.Series
    sha256: str


def load_public(
    table: str | int,
    folder: PathLike | None = None,
    *,
    cache: PathLike | None = None,
    server: str = OPENML,
) -> PublicTable:
    """Load one of the paper's tables by name, or any OpenML table by id.

    Parameters
    ----------
    table : str or int
        A name such as ``"pol"``, or an OpenML id.
    folder : path, optional
        Read the file of that name here, such as ``pol.csv.gz``, and fetch nothing. The target is
        the file's last column.
    cache : path, optional
        Where a download is kept, so that it is fetched once. By default
        ``~/.cache/gandalf-explain``.
    server : str, optional
        The address of an OpenML server.

    Returns
    -------
    PublicTable
        The features `X`, the target `y`, the `name` and the file's `sha256`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import gandalf_explain as ge
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "pol.csv").write_text("f5,f6,label\\n1.5,2,P\\n3,4.5,N\\n")
    ...     table = ge.load_public("pol", folder)
    >>> list(table.X), list(table.y)
    (['f5', 'f6'], ['P', 'N'])
    """
    name, entry = _look_up(table)
    if folder is not None:
        return _read(name, _local_file(name, Path(folder).expanduser()), entry.coded)
    if entry.openml_id is None:
        raise InputError(
            f"The table {name!r} has no OpenML id here. "
            f"Pass a folder that holds {name}.csv.gz, with the target as its last column."
        )
    path, description = _cached(entry.openml_id, _cache_folder(cache, server), server)
    aside = [*_names(description, "row_id_attribute"), *_names(description, "ignore_attribute")]
    target = next(iter(_names(description, "default_target_attribute")), None)
    return _read(name, path, (), target, aside)


def _look_up(table: str | int) -> tuple[str, _Entry]:
    if isinstance(table, numbers.Integral) or str(table).isdecimal():
        known = (item for item in TABLES.items() if item[1].openml_id == int(table))
        return next(known, (str(table), _Entry(int(table))))
    if table not in TABLES:
        raise unknown_name("public table", table, TABLES)
    return str(table), TABLES[str(table)]


def _local_file(name: str, folder: Path) -> Path:
    for ending in _ENDINGS:
        if (path := folder / f"{name}{ending}").is_file():
            return path
    cause = "has no" if folder.is_dir() else "does not exist, so it has no"
    raise InputError(
        f"The folder {str(folder)!r} {cause} {name}{' or '.join(_ENDINGS)}. "
        "Put the table there, or name no folder to fetch it from OpenML."
    )


def _read(
    name: str,
    path: Path,
    coded: tuple[str, ...],
    target: str | None = None,
    aside: Sequence[str] = (),
) -> PublicTable:
    loaded = load_table(path, kinds=dict.fromkeys(coded, "categorical"), target=target)
    if target is None:  # only now is the last column's name known
        return _read(name, path, coded, loaded.frame.columns[-1], aside)
    features = [column for column in loaded.frame if column != target and column not in aside]
    return PublicTable(name, loaded.frame[features], loaded.frame[target], loaded.sha256)


def _cache_folder(cache: PathLike | None, server: str) -> Path:
    """Ids mean nothing across servers, so each has a folder."""
    if cache is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "gandalf-explain"
    return Path(cache).expanduser() / urlsplit(server).netloc.replace(":", "-")


def _cached(openml_id: int, folder: Path, server: str) -> tuple[Path, dict[str, Any]]:
    """A copy that is missing or damaged is fetched."""
    path, described = folder / f"{openml_id}.arff", folder / f"{openml_id}.json"
    try:
        description = json.loads(described.read_bytes())
        if _md5(path) == description["md5_checksum"]:
            return path, description
    except (OSError, ValueError, KeyError, TypeError):
        pass
    progress.announce(f"Fetching OpenML table {openml_id}")
    for pause in (*_PAUSES_SECONDS, None):
        try:
            description = _download(openml_id, path, server)
            break
        except _PassingError:
            if pause is None:
                raise
            time.sleep(pause)
    write_bytes(described, json.dumps(description).encode())
    return path, description


def _download(openml_id: int, path: Path, server: str) -> dict[str, Any]:
    description = _describe(openml_id, server)
    with replacing(path) as temporary, temporary.open("wb") as file:
        with _fetching(description["url"], openml_id) as response:
            shutil.copyfileobj(response, file)
        file.flush()
        if _md5(temporary) != description["md5_checksum"]:
            raise _PassingError(
                f"OpenML table {openml_id} arrived damaged: its checksum differs. {_REMEDY}"
            )
    return description


def _describe(openml_id: int, server: str) -> dict[str, Any]:
    with _fetching(f"{server.rstrip('/')}/api/v1/json/data/{openml_id}", openml_id) as response:
        answer = response.read()
    try:
        description = json.loads(answer)["data_set_description"]
        return {**description, **{key: str(description[key]) for key in ("url", "md5_checksum")}}
    except (ValueError, KeyError, TypeError):
        raise _PassingError(
            f"{server} did not answer as OpenML does, but with {answer[:40]!r}. {_REMEDY}"
        ) from None


@contextmanager
def _fetching(url: str, openml_id: int) -> Iterator[Any]:
    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError(f"Table {openml_id} is said to be at {url!r}, which is no web address.")
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            yield response
    except HTTPError as error:
        raise _refusal(error, openml_id) from None
    except (OSError, HTTPException) as error:
        raise _PassingError(
            f"Table {openml_id} is not in the cache and could not be fetched from "
            f"{urlsplit(url).netloc} ({error}). This machine may be offline. {_REMEDY}"
        ) from None


def _refusal(error: HTTPError, openml_id: int) -> InputError:
    code = ""
    with error, suppress(OSError, HTTPException):
        if found := _ERROR_CODE.search(error.read(4096).decode(errors="replace")):
            code = found[1]
    if error.code == 412 and code in _ID_FAULTS:
        return InputError(_ID_FAULTS[code].format(openml_id))
    cause = "The server may be overloaded or down."
    if error.code == 412 and not code:
        cause = f"Either it is failing, or it has no table {openml_id}."
    return _PassingError(
        f"OpenML refused table {openml_id} ({error}{code and f', code {code}'}). {cause} "
        "Try again later, or pass a folder that holds the table."
    )


def _names(description: dict[str, Any], key: str) -> list[str]:
    """OpenML gives several columns as a list or with commas."""
    given = description.get(key) or []
    return given.split(",") if isinstance(given, str) else list(given)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()

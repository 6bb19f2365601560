"""Replacing many files in a folder as one step.

No file system renames several files at once, and the folder itself cannot be exchanged, because
the user's files live in it. So the new files are first written in full, and the earlier ones are
linked into a journal. Only then do the renames run, with Ctrl-C and polite kills held back. If
one fails, the journal undoes the rest. If the process dies among them, the journal stays: readers
find the earlier files in it, and the next writer puts them back.
"""

import json
import os
import re
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gandalf_explain.io.atomic import flush_to_disk

JOURNAL = ".gandalf-undo"

_STAGING_PREFIX = ".gandalf-staging-"
_ADDED = "added.json"
_ABANDONED_SECONDS = 3600
# Lists of names come from files, so they must not be able to point anywhere else.
_OWN_NAME = re.compile(
    r"report\.html|results\.json|model\.safetensors|xgboost\.ubj|held_out\.parquet"
    r"|figures/[a-z0-9_-]+\.(svg|png)|tables/[a-z0-9_-]+\.csv"
)
_HELD_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def own_names(names: Iterable[object]) -> list[str]:
    """The names that a report could have written."""
    return [name for name in names if isinstance(name, str) and _OWN_NAME.fullmatch(name)]


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden place inside `folder`, and so on its file system, that is gone afterwards."""
    place = folder / f"{_STAGING_PREFIX}{secrets.token_hex(4)}"
    place.mkdir(parents=True)
    try:
        yield place
    finally:
        shutil.rmtree(place, ignore_errors=True)


def swap_in(folder: Path, staged: Path, names: list[str], stale: list[str]) -> None:
    """Move `names` from `staged` to `folder` in order and delete `stale`: all of it, or none."""
    for name in names:
        flush_to_disk(staged / name)
        (folder / name).parent.mkdir(exist_ok=True)
    with staging(folder) as journal:
        _record(folder, journal, [*names, *stale])
        with _signals_held():
            journal.rename(folder / JOURNAL)
            try:
                _apply(folder, staged, names, stale)
                (folder / JOURNAL).rename(journal)
            except BaseException:
                undo_unfinished(folder)
                raise


def _record(folder: Path, journal: Path, names: list[str]) -> None:
    added = [name for name in names if not os.path.lexists(folder / name)]
    (journal / _ADDED).write_text(json.dumps(added), encoding="utf-8")
    flush_to_disk(journal / _ADDED)
    for name in set(names) - set(added):
        (journal / name).parent.mkdir(exist_ok=True)
        duplicate(folder / name, journal / name)


def duplicate(source: Path, copy: Path) -> None:
    try:
        os.link(source, copy, follow_symlinks=False)
    except (OSError, NotImplementedError):  # memory sticks and network drives have no links
        shutil.copy2(source, copy, follow_symlinks=False)


def _apply(folder: Path, staged: Path, names: list[str], stale: list[str]) -> None:
    for name in names:
        (staged / name).replace(folder / name)
    for name in stale:
        (folder / name).unlink(missing_ok=True)


def undo_unfinished(folder: Path) -> None:
    """Put back what an unfinished swap replaced. It can itself be interrupted and run again."""
    journal = folder / JOURNAL
    if not journal.is_dir():
        return
    for name in own_names(path.relative_to(journal).as_posix() for path in journal.rglob("*")):
        (journal / name).replace(folder / name)
    for name in _added(journal):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(journal)


def _added(journal: Path) -> list[str]:
    try:
        return own_names(json.loads((journal / _ADDED).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return []


def settled_path(folder: Path, name: str) -> Path:
    """Where to read `name` from, so that an unfinished swap shows the earlier files only."""
    journal = folder / JOURNAL
    unsettled = (journal / name).exists() or (journal.is_dir() and name in _added(journal))
    return (journal if unsettled else folder) / name


def remove_abandoned(folder: Path) -> None:
    """Delete what killed runs staged. A recent place may belong to a run that is still going."""
    for place in folder.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError):
            if time.time() - place.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(place)


@contextmanager
def _signals_held() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    # A handler that Python did not install cannot be put back, so it stays.
    handlers = {n: handler for n in _HELD_SIGNALS if (handler := signal.getsignal(n)) is not None}
    for number in handlers:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for held in received:
            signal.raise_signal(held)

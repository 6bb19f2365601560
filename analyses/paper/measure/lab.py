"""Where units of work get their tables and keep their results."""

import hashlib
import inspect
import json
import platform
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import gandalf_explain as ge
from analyses.paper.budgets import Budget
from analyses.paper.measure.folds import Fold, make_fold
from analyses.paper.quoted import QUOTED
from gandalf_explain.core.devices import resolve_device
from gandalf_explain.io.atomic import write_bytes

# The name of a table of results -> its rows.
Numbers = dict[str, list[dict[str, Any]]]
Result = dict[str, Any]

_LIBRARIES = ("torch", "xgboost", "optuna", "captum", "scikit-learn", "pandas", "numpy")
_DECIDING = ("data", "kernels", "gandalf", "adapters", "explainers", "evaluation", "tuning")
_table = lru_cache(maxsize=12)(ge.load_public)


@dataclass(frozen=True)
class Unit:
    """`work(lab, table, split, **options)`. Units with a lower `turn` run first."""

    work: Callable[..., Numbers]
    table: str
    split: int
    options: dict[str, Any]
    turn: float = field(compare=False, default=0.0)

    def __str__(self) -> str:
        return f"{self.work.__name__} {self.table} {self.split} {self.options}"


@dataclass(frozen=True)
class Lab:
    """`data` is a folder of tables, or None for OpenML."""

    budget: Budget
    data: Path | None
    cache: Path
    device: str = "auto"

    def fold(self, table: str, split: int) -> Fold:
        loaded = _table(table, self.data)
        rows = loaded.X
        if (most := self.budget.most_rows) and len(rows) > most:
            rows = rows.sample(most, random_state=0)
        return make_fold(table, split, rows, loaded.y.loc[rows.index])

    def sha256(self, table: str) -> str | None:
        """None for a synthetic table."""
        return _table(table, self.data).sha256 if table in QUOTED.index else None

    def path(self, table: str, split: int, details: Any, suffix: str) -> Path:
        """A file named for all that decides its content: code, versions, data and settings."""
        budget, device = self.budget, resolve_device(self.device).type
        facts = [self.sha256(table), budget.most_rows, budget.model, device, details]
        name = _digest([json.dumps(facts, sort_keys=True).encode()])
        return self.cache / _code_digest() / f"{table}-{split}-{name}{suffix}"

    def kept(self, unit: Unit) -> Result | None:
        path = self._path_of(unit)
        return json.loads(path.read_bytes()) if path.exists() else None

    def keep(self, unit: Unit, result: Result) -> None:
        write_bytes(self._path_of(unit), json.dumps(result).encode())

    def run(self, unit: Unit, wait: bool = True) -> Result | None:
        """The unit's result. Without `wait`, None while another process works on it."""
        lock = self._path_of(unit).with_suffix(".lock")
        lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(lock).acquire(blocking=wait)
        except Timeout:
            return None
        with held:
            if (result := self.kept(unit)) is None:
                self.keep(unit, result := self._measure(unit))
        return result

    def _measure(self, unit: Unit) -> Result:
        started = time.process_time()
        numbers = unit.work(self, unit.table, unit.split, **unit.options)
        return {"numbers": numbers, "cpu_seconds": time.process_time() - started}

    def _path_of(self, unit: Unit) -> Path:
        details = [unit.work.__name__, _source_digest(inspect.getfile(unit.work)), unit.options]
        return self.path(unit.table, unit.split, details, ".json")


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"gandalf-explain": ge.__version__, "python": platform.python_version(), **libraries}


@cache
def _code_digest() -> str:
    """Covers the toolkit's computing code, so a changed default never meets an old result."""
    package, here = Path(ge.__file__).parent, Path(__file__)
    files = [file for name in _DECIDING for file in sorted((package / name).rglob("*.py"))]
    files += [here.with_name(name) for name in ("folds.py", "models.py", "trees.py")]
    return _digest([json.dumps(versions()).encode(), *(file.read_bytes() for file in files)])


@cache
def _source_digest(file: str) -> str:
    return _digest([Path(file).read_bytes()])


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]

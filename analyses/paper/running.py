"""Running the studies' units, and saving their numbers with a record of the run."""

import json
import multiprocessing
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pandas as pd

from analyses.paper.measure.lab import Lab, Result, Unit, versions
from analyses.paper.studies import COLUMNS, Study
from gandalf_explain.core import progress
from gandalf_explain.core.cluster import Scheduler, ordered_map
from gandalf_explain.core.devices import resolve_device
from gandalf_explain.io.atomic import write_bytes


def run_units(
    lab: Lab, studies: Iterable[Study], scheduler: Scheduler = None, jobs: int = 1
) -> None:
    """Processes that share a cache share the work: each first passes over what another holds."""
    units = {str(unit): unit for study in studies for unit in study.units(lab.budget)}
    for wait in (False, True):
        due = sorted((u for u in units.values() if lab.kept(u) is None), key=lambda u: u.turn)
        results = _spread(partial(_run_quietly, lab, wait), due, scheduler, jobs)
        for count, (unit, result) in enumerate(zip(due, results, strict=True), 1):
            if result is not None:
                lab.keep(unit, result)  # a worker's cache may be on another machine
                progress.announce(f"{count}/{len(due)} {unit}: {result['cpu_seconds']:.1f} s")


def save_numbers(lab: Lab, study: Study, folder: Path) -> None:
    """Write the finished units' numbers. With none, an earlier run's files stay as they are."""
    units = list(study.units(lab.budget))
    finished = [(unit, result) for unit in units if (result := lab.kept(unit))]
    if not finished:
        return
    for name in study.numbers:
        text = _gathered(name, finished).to_csv(index=False, float_format="%.6g")
        write_bytes(folder / f"{name}.csv", text.encode())
    tables = dict.fromkeys(unit.table for unit, _ in finished)
    record = {
        "budget": asdict(lab.budget),
        "units": {"finished": len(finished), "planned": len(units)},
        "seeds": {t: sorted({u.split for u, _ in finished if u.table == t}) for t in tables},
        "data_sha256": {table: digest for table in tables if (digest := lab.sha256(table))},
        "versions": versions(),
        "device": f"{resolve_device(lab.device).type} ({platform.machine()})",
        "cpu_seconds": round(sum(result["cpu_seconds"] for _, result in finished)),
    }
    write_bytes(folder / "run.json", json.dumps(record, indent=1).encode() + b"\n")


def _spread(
    work: Callable[[Unit], Result | None], units: list[Unit], scheduler: Scheduler, jobs: int
) -> Iterator[Result | None]:
    if scheduler is not None or min(jobs, len(units)) <= 1:
        yield from ordered_map(work, units, scheduler)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as processes:
        try:
            yield from processes.map(work, units)
        finally:
            processes.shutdown(cancel_futures=True)


def _run_quietly(lab: Lab, wait: bool, unit: Unit) -> Result | None:
    with progress.showing(False):
        return lab.run(unit, wait)


def _gathered(name: str, finished: list[tuple[Unit, Result]]) -> pd.DataFrame:
    rows = pd.DataFrame(
        {"table": unit.table, "split": unit.split, **row}
        for unit, result in finished
        for row in result["numbers"].get(name, ())
    )
    return rows.reindex(columns=[*dict.fromkeys(["table", "split", *COLUMNS[name], *rows])])

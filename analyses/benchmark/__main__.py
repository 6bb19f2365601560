"""Run every measurement and write the page. This process stays small: it imports no torch."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from analyses.benchmark import page, plan
from analyses.benchmark.isolation import call
from analyses.benchmark.plan import Findings, Plan, Workload
from gandalf_explain import InputError
from gandalf_explain.io import atomic


class Bench:
    """Runs each measurement in a new process, so that its peak memory is its own."""

    def __init__(self, sizes: Plan, device: str, folder: str) -> None:
        self._sizes, self._folder = sizes, folder
        self.found = Findings(sizes, self._alone("timing:describe_machine", device))
        self._device = self.found.machine.device

    def compare(self, work: Workload, data: Path | None) -> None:
        self.found.shapes[work.table] = self._alone("tables:prepare", work, data)
        if sets_targets := work is self._sizes.workloads[0]:
            self._train_in_turns(work)
        else:
            self._time_both("training", "training", work)
        for method in ("gradient_shap", "deep_lift"):
            self._time_both(method, "attribution", work, method=method)
            if sets_targets:
                arguments = work, self._sizes.repeats, self._device, method
                timing = self._alone("timing:time_batched_peer", *arguments)
                self.found.timings[work.table, method, "batched peer"] = timing
        self._time_both("ablation", "ablation", work)
        self._keep_best_rate()

    def report(self, table: str) -> None:
        arguments = f"{table}.parquet", self._sizes.effort, self._device
        self.found.reports[table] = self._alone("limits:run_report", *arguments)

    def find_limits(self) -> None:
        found, rows = self.found, self._sizes.large_rows
        found.growth = self._alone("limits:growth", self._sizes, self._device)
        for method in ("gradient_shap", "deep_lift"):
            for count in (rows // 10, rows):
                found.extra_bytes[method, count] = self._alone("limits:extra_bytes", method, count)
        if self._device == "cuda":
            found.large_gpu_seconds = self._alone("limits:large_gpu_seconds", rows)
        self._alone("tables:write_synthetic_csv", rows, "large.csv")
        capped = "large.csv", "quick", "cpu", plan.MEMORY_CAP
        found.large_report = self._alone("limits:run_report", *capped)
        found.heavy_in_help = self._alone("limits:heavy_in_help")

    def _keep_best_rate(self) -> None:
        """One reading may fall in a slow moment, and would inflate every share of it."""
        again = self._alone("timing:describe_machine", self._device)
        self.found.machine = max(self.found.machine, again, key=lambda machine: machine.rate)

    def _train_in_turns(self, work: Workload) -> None:
        """Training lasts long enough for a machine's speed to drift, so the sides take turns."""
        runs: list[tuple[str, str, dict[str, int]]] = [
            ("training", "peer", {}),
            ("training", "ours", {}),
            ("members", "ours", {"members": plan.MANY_MEMBERS}),
        ]
        for _ in range(self._sizes.repeats):
            for step, side, options in runs:
                timing = self._alone("timing:time_training", side, work, 1, self._device, **options)
                if earlier := self.found.timings.get((work.table, step, side)):
                    timing = replace(timing, repeats=earlier.repeats + timing.repeats)
                self.found.timings[work.table, step, side] = timing

    def _time_both(self, step: str, timer: str, work: Workload, **options: Any) -> None:
        for side in ("peer", "ours"):
            arguments = side, work, self._sizes.repeats, self._device
            timing = self._alone(f"timing:time_{timer}", *arguments, **options)
            self.found.timings[work.table, step, side] = timing

    def _alone(self, function: str, *arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = process.submit(call, self._folder, function, arguments, options).result()
        given = [getattr(each, "table", each) for each in (*arguments, *options.values())]
        words = " ".join(each for each in given if isinstance(each, str))
        print(f"{time.perf_counter() - start:5.0f} s  {function} {words}", file=sys.stderr)
        return result


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    sizes = plan.SMOKE if options.smoke else plan.FULL
    out = options.out or Path("out/speed-smoke.md" if options.smoke else "reports/speed.md")
    atomic.check_writable(out)
    for name in plan.THREAD_VARIABLES:
        os.environ.pop(name, None)
        if options.threads:
            os.environ[name] = str(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(sizes, options.device, folder)
        for work in sizes.workloads:
            bench.compare(work, options.data and options.data.resolve())
            if work.table != "synthetic":
                bench.report(work.table)
        bench.find_limits()
    atomic.write_bytes(out, page.markdown(bench.found).encode())
    print(page.targets_table(bench.found), f"Written to {out}", sep="\n\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m analyses.benchmark", description=page.TITLE)
    parser.add_argument("--data", type=Path, help="a folder of the tables; by default OpenML")
    parser.add_argument("--out", type=Path, help="the page to write; by default reports/speed.md")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--threads", type=int, help="for both sides; by default PyTorch chooses")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that it runs")
    return parser


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)

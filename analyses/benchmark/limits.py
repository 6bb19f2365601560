"""What this toolkit needs as tables grow, and what its commands cost from start to end."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch

import gandalf_explain as ge
from analyses.benchmark import ours, plan
from analyses.benchmark.plan import Plan, ReportRun
from analyses.benchmark.tables import Table, synthetic
from analyses.benchmark.timing import peak_bytes, timed
from gandalf_explain.gandalf.settings import training_plan
from gandalf_explain.gandalf.training import Examples, Trainer

_COMMAND = (sys.executable, "-m", "gandalf_explain")
_MODEL = "growth"


def growth(sizes: Plan, device: str) -> dict[str, float]:
    """How many times as long ten times the rows take. Saves a model for `extra_bytes`."""
    rows = synthetic(10 * sizes.scaled_explained_rows)
    model = ours.fit(Table(rows, rows, rows), 1, device)
    ours.save(model, _MODEL)

    @cache
    def trainer(count: int) -> Trainer:
        cells = torch.randn(count, plan.SYNTHETIC_COLUMNS, device=device)
        network = ge.GandalfNetwork(**model.network_.arguments, random_state=0).to(device)
        examples = Examples(cells, cells[:, 0].clone(), torch.ones_like(cells[:, 0]))
        return Trainer(network, examples, training_plan(model, count), [0])

    def explain(method: str, count: int) -> Any:
        background = rows.head(plan.PAIRED_BACKGROUND)
        return ours.attribution(model, method, rows.head(count), background)[0]()

    tenfold = partial(_tenfold, repeats=sizes.repeats)
    found = {"training": tenfold(lambda n: trainer(n).run_epoch(0), sizes.scaled_training_rows)}
    for method in ("gradient_shap", "deep_lift"):
        found[method] = tenfold(partial(explain, method), sizes.scaled_explained_rows)
    return found


def _tenfold(work: Callable[[int], object], rows: int, repeats: int) -> float:
    """Ten small runs last as long as the large one, and so meet as much of the machine's noise."""

    def ratio() -> float:
        before, _ = timed(partial(work, rows), 5)
        (large,), _ = timed(partial(work, 10 * rows), 1)
        after, _ = timed(partial(work, rows), 5)
        return large / mean(before + after)

    work(rows)
    return median(ratio() for _ in range(repeats))


def extra_bytes(method: str, rows: int) -> int:
    """On the CPU: the peak resident memory less that before the call and the result's arrays."""
    model = ours.load(_MODEL, "cpu")
    X = _noise(model, rows)
    explain = getattr(ge, method)
    options = {"n_samples": 2, "random_state": 0} if method == "gradient_shap" else {}
    before = psutil.Process().memory_info().rss
    result = explain(model, X, X.head(2), **options)
    arrays = (part for part in vars(result).values() if isinstance(part, np.ndarray))
    return peak_bytes() - before - sum(array.nbytes for array in arrays)


def large_gpu_seconds(rows: int) -> float:
    model = ours.load(_MODEL, "cuda")
    X = _noise(model, rows)
    work, _ = ours.attribution(model, "gradient_shap", X, X.head(plan.SAMPLED_BACKGROUND))
    return timed(work, 2)[0][-1]


def _noise(model: Any, rows: int) -> pd.DataFrame:
    cells = np.random.default_rng(0).standard_normal((model.n_features_in_, rows), np.float32)
    return pd.DataFrame(cells.T, columns=model.feature_names_in_, copy=False)


def run_report(path: str, effort: str, device: str, cap: int | None = None) -> ReportRun:
    """Run the command. `cap` limits its address space, which is stricter than resident memory."""
    out = Path(f"report of {path}")
    flags = ["--target", plan.TARGET, "--out", str(out), "--device", device]
    flags += [] if effort == "default" else [f"--{effort}"]
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (cap, cap)) if cap else None
    # Every thread reserves address space that it never uses.
    env = os.environ | dict.fromkeys(plan.THREAD_VARIABLES if cap else (), "2")
    start = time.perf_counter()
    run = subprocess.run(
        [*_COMMAND, "report", path, *flags], capture_output=True, preexec_fn=limit, env=env
    )
    seconds, peak = time.perf_counter() - start, peak_bytes(resource.RUSAGE_CHILDREN)
    if run.returncode:
        print(run.stderr.decode()[-2_000:], file=sys.stderr)
        return ReportRun(seconds, peak, {})
    results = json.loads((out / "results.json").read_bytes())
    return ReportRun(seconds, peak, {part: results[part] for part in ("data", "scores", "run")})


def heavy_in_help() -> tuple[str, ...]:
    """Which of torch and pandas `--help` imports."""
    command = [sys.executable, "-X", "importtime", *_COMMAND[1:], "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    return tuple(name for name in ("torch", "pandas") if name in imported)

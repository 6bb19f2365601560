"""Timing one step of one side. Each call has a process to itself."""

import platform
import resource
import sys
import time
from collections.abc import Callable
from importlib import import_module, metadata
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from analyses.benchmark import plan
from analyses.benchmark.plan import Machine, Timing, Workload
from analyses.benchmark.tables import Table
from gandalf_explain.evaluation.ablation import Steps

_PACKAGES = ("gandalf-explain", "torch", "pytorch_tabular", "captum", "pandas")
_PRODUCT_SIZES = {"cpu": 2_048, "cuda": 8_192}
_WARM_UP_ROWS = 2 * plan.BATCH


def timed(work: Callable[[], Any], repeats: int) -> tuple[tuple[float, ...], Any]:
    """The seconds of each repeat, and the last result."""
    seconds, result = [], None
    for _ in range(repeats):
        result, start = None, time.perf_counter()
        result = work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return tuple(seconds), result


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def describe_machine(device: str) -> Machine:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    size = _PRODUCT_SIZES[device]
    square = torch.ones(size, size, device=device)
    seconds, _ = timed(lambda: square @ square, 8)
    name = torch.cuda.get_device_name() if device == "cuda" else _processor()
    versions = {"Python": platform.python_version()} | {p: metadata.version(p) for p in _PACKAGES}
    return Machine(name, device, torch.get_num_threads(), 2 * size**3 / min(seconds), versions)


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def forward_flop(columns: int) -> int:
    """The matrix products of a row's forward pass. A backward pass to the inputs costs as much."""
    head = sum(a * b for a, b in pairwise([columns, *plan.HEAD, 1]))
    return 2 * (plan.STAGES * 3 * columns * 2 * columns + head)


def time_training(side: str, work: Workload, repeats: int, device: str, **options: int) -> Timing:
    """`options` go to the side's `fit`. The peer's model is saved for the other steps."""
    tool, table = _tool(side), Table.load(work.table)
    tool.fit(table.head(_WARM_UP_ROWS), 1, device, **options)
    seconds, model = timed(lambda: tool.fit(table, work.epochs, device, **options), repeats)
    peak, score = peak_bytes(), table.score(table.test, tool.predict(model, table.test))
    if side == "peer":
        tool.save(model, work.table)
    passes = (
        work.epochs * options.get("members", 1) * (3 * len(table.train) + len(table.validation))
    )
    return Timing(seconds, peak, score, passes * forward_flop(len(table.columns)))


def time_attribution(
    side: str, work: Workload, repeats: int, device: str, method: str, **options: int
) -> Timing:
    tool, table = _tool(side), Table.load(work.table)
    model, rows = tool.load(work.table, device), table.test.head(work.explained_rows)
    sampled = method == "gradient_shap"
    background = table.train.head(plan.SAMPLED_BACKGROUND if sampled else plan.PAIRED_BACKGROUND)
    np.random.seed(0)  # noqa: NPY002  Captum draws from the global generator.
    tool.attribution(model, method, rows.head(10), background)[0]()
    attribute, error = tool.attribution(model, method, rows, background, **options)
    seconds, result = timed(attribute, repeats)
    passes = len(rows) * (2 * plan.SAMPLES if sampled else len(background) + 1)
    return Timing(seconds, peak_bytes(), error(result), passes * forward_flop(len(table.columns)))


def time_batched_peer(work: Workload, repeats: int, device: str, method: str) -> Timing:
    """Captum at the batch size that suits it best."""
    tried = (
        time_attribution("peer", work, repeats, device, method, batch=rows)
        for rows in plan.PEER_BATCHES
    )
    return min(tried, key=lambda timing: timing.seconds)


def time_ablation(side: str, work: Workload, repeats: int, device: str) -> Timing:
    tool, table = _tool(side), Table.load(work.table)
    model, rows = tool.load(work.table, device), table.test.head(work.ablation_rows)
    ranking = table.ranking()
    tool.predict(model, rows)
    seconds, area = timed(lambda: tool.ablation_area(model, table, rows, ranking), repeats)
    passes = len(rows) * 2 * (len(Steps(len(ranking)).removed) - 1)
    return Timing(seconds, peak_bytes(), area, passes * forward_flop(len(ranking)))


def _tool(side: str) -> Any:
    return import_module(f"analyses.benchmark.{side}")

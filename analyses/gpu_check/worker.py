"""Run every task in a worker process, which is replaced after a failure.

A CUDA error spoils its process, and a kernel that hangs cannot be interrupted from inside it.
"""

import multiprocessing
import pkgutil
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache

from analyses.gpu_check.plan import Failure, Findings, Setup, Task


@cache
def _simulation() -> ExitStack:
    """It lasts as long as the worker does."""
    stack = ExitStack()
    stack.enter_context(pkgutil.resolve_name("tests.simulated_cuda:simulated_cuda")())
    return stack


def _work(task: Task, setup: Setup) -> tuple[object, list[str]]:
    if setup.rehearsal:
        _simulation()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = pkgutil.resolve_name(task.target)(setup, *task.arguments)
    return result, list(dict.fromkeys(str(each.message) for each in caught))


def run(
    tasks: Iterable[Task], findings: Findings, seconds: float, save: Callable[[], object]
) -> None:
    """Fill `findings` within so many seconds, and `save` after each task."""
    end, worker = time.monotonic() + seconds, None
    others = set(multiprocessing.active_children())
    for task in tasks:
        print(task.name, file=sys.stderr, flush=True)
        if (limit := min(task.seconds, end - time.monotonic())) <= 0:
            findings.results[task.name] = Failure("There was no time left for it.")
            save()
            continue
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            outcome = worker.submit(_work, task, findings.setup).result(limit)
            findings.results[task.name], findings.warnings[task.name] = outcome
        except Exception as error:
            traceback.print_exc()
            late = isinstance(error, TimeoutError)
            cause = f"Stopped after {limit:.0f} s." if late else f"{type(error).__name__}: {error}"
            findings.results[task.name], worker = Failure(cause), None
            _stop(others)
        save()
    _stop(others)


def _stop(others: set[multiprocessing.process.BaseProcess]) -> None:
    for process in set(multiprocessing.active_children()) - others:
        process.kill()
        process.join(5)

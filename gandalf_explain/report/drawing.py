"""Helper processes that draw a report's figures on idle cores, some before the run has ended.

Only the command starts them. They save time and decide nothing: a figure that they have not
begun, fail at or warn about is drawn by the caller, with the same bytes. Unlike the workers of
`multiprocessing`, they never run the caller's script, print nothing on Ctrl-C, and end by
themselves when the caller is killed.
"""

import gc
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from queue import SimpleQueue
from typing import Any, TypeVar

from joblib import cpu_count

from gandalf_explain.core import progress

T = TypeVar("T")
Plot = Callable[..., Any]

# Each takes about 150 MB, and with more the page takes longer than the figures do.
_MAX_HELPERS = 3
_helpers: ContextVar["_Helpers | None"] = ContextVar("drawing_helpers", default=None)


@contextmanager
def helpers() -> Iterator[None]:
    """Inside the block, figures are shared with a process on each spare core."""
    started = _Helpers(count) if (count := _spare_cores()) else None
    token = _helpers.set(started)
    try:
        yield
    finally:
        _helpers.reset(token)
        if started:
            started.stop()


def _spare_cores() -> int:
    return min(cpu_count() - 1, _MAX_HELPERS)


def ahead(plots: Iterable[tuple[str, Plot]]) -> None:
    """Start on figures that will probably be wanted. Without helpers, `plots` is not read."""
    if running := _helpers.get():
        # A failure will recur when the report is drawn, and by then the results are saved.
        with suppress(Exception):
            running.begin(dict(plots))


class Figures:
    """The helpers work through these from the first on, and the caller later from the last."""

    def __init__(self, plots: Mapping[str, Plot]) -> None:
        running = _helpers.get()
        self._plots, self._begun = plots, running.begin(plots) if running else {}

    def finish(self, render: Callable[[Plot], T]) -> dict[str, T]:
        plots, begun, drawn = self._plots, self._begun, {}
        with progress.counting("Drawing", len(plots)) as advance:
            for name in reversed(list(plots)):
                if name not in begun or begun[name].cancel():
                    drawn[name] = render(plots[name])
                    advance(1)
            for name in plots:
                if name not in drawn:
                    drawn[name] = begun[name].result() or render(plots[name])
                    advance(1)
        return {name: drawn[name] for name in plots}


class _Helpers:
    """A figure is known by its pickle, so one that was begun early is used only if unchanged."""

    def __init__(self, count: int) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._threads = ThreadPoolExecutor(count, "gandalf-drawing")
        self._begun: dict[bytes, Future[Any]] = {}
        # They import from where this process does, and so not from the user's folder.
        paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
        for _ in range(count):
            with suppress(OSError):  # such as a limit on the number of processes
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | paths | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                )
                self._processes.append(process)
                self._idle.put(process)

    def begin(self, plots: Mapping[str, Plot]) -> dict[str, Future[Any]]:
        """These take the place of all earlier ones."""
        requests = {}
        for name, plot in plots.items() if self._processes else ():
            with suppress(pickle.PicklingError, AttributeError, TypeError):  # a lambda, say
                requests[name] = pickle.dumps(plot)
        kept = {request: future for request, future in self._begun.items() if not future.cancel()}
        self._begun = {
            request: kept.get(request) or self._threads.submit(self._ask, request)
            for request in dict.fromkeys(requests.values())
        }
        return {name: self._begun[request] for name, request in requests.items()}

    def _ask(self, request: bytes) -> Any:
        process = self._idle.get()
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except Exception:
            process.kill()
            return None
        finally:
            self._idle.put(process)

    def stop(self) -> None:
        for process in self._processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            with suppress(OSError), process:  # closes its pipes, which may be broken
                pass


def _serve() -> None:
    """A helper's life: answer each request on standard input with a picture, or with None."""
    requests, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    from gandalf_explain import plots
    from gandalf_explain.plots.picture import render

    # All that figures need is loaded now, while the caller is still loading too.
    import_module("gandalf_explain.report.sections")
    for name in dir(plots):
        getattr(plots, name)
    gc.freeze()
    if sys.platform != "win32":
        os.nice(10)  # The computing comes first, and its threads wait for one another.
    while True:
        request, picture = pickle.load(requests), None
        with warnings.catch_warnings(record=True) as warned, suppress(Exception):
            picture = render(pickle.loads(request))
        pickle.dump(None if warned else picture, answers)
        answers.flush()


if __name__ == "__main__":
    gc.set_threshold(20_000)  # as in the command
    with suppress(EOFError):  # the caller is gone
        _serve()

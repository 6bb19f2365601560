"""The commands that make a report."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from gandalf_explain.io import atomic
from gandalf_explain.report import drawing
from gandalf_explain.report.folder import TakenError, check_destination, kept_aside

_DEMO_TARGET = "diagnosis"
_JOURNAL = "tuning.jsonl"


def make_report(
    table: Any, target: str, out: Path, overwrite: bool, row_values: bool = True, **options: Any
) -> None:
    with _started(out, overwrite):
        _explain_and_save(table, target, out, overwrite, row_values, options)


@contextmanager
def _started(out: Path, overwrite: bool) -> Iterator[None]:
    """Load the libraries, which takes one core for seconds, and prepare on the others meanwhile."""
    # First, so that a folder that cannot be written is refused before torch has loaded.
    check_destination(out, overwrite)
    with drawing.helpers():
        gc.disable()  # Loading makes no garbage.
        try:
            from gandalf_explain.kernels.ahead import compiling_ahead

            with compiling_ahead():
                import_module("gandalf_explain.pipeline")
        finally:
            gc.freeze()
            gc.enable()
        yield


def _explain_and_save(
    table: Any, target: str, out: Path, overwrite: bool, row_values: bool, options: dict[str, Any]
) -> None:
    from gandalf_explain.core.progress import announce
    from gandalf_explain.pipeline import explain

    if "truth" in options:
        from gandalf_explain.cli.synth import read_truth

        options["truth"] = read_truth(options["truth"])
    if "tune" in options:
        journal = options["tune_journal"] = out.expanduser() / _JOURNAL
        grew = atomic.changed(journal)
        resume = f"The same command resumes the search from {str(journal)!r}."
        atomic.watch(lambda: resume if grew() else "")
    report = explain(table, target, **options)
    announce("Drawing the report")
    try:
        page = report.save(out, overwrite, row_values=row_values)
    except TakenError:
        raise kept_aside(out, lambda place: report.save(place, row_values=row_values)) from None
    print(f"{report.summary()}\n\nReport: {page}")


def make_demo(out: Path, overwrite: bool, **options: Any) -> None:
    with _started(out, overwrite):
        from sklearn.datasets import load_breast_cancer

        data = load_breast_cancer(as_frame=True)
        table = data.data.assign(**{_DEMO_TARGET: data.target_names[data.target]})
        options["positive_class"] = "malignant"
        _explain_and_save(table, _DEMO_TARGET, out, overwrite, True, options)

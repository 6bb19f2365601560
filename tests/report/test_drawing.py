"""Helper processes may save time, but the files are those that one process would write."""

import subprocess
import sys
import warnings
from concurrent.futures import wait
from functools import partial

import pytest

from gandalf_explain import plots
from gandalf_explain.core.errors import InputError
from gandalf_explain.plots.picture import render
from gandalf_explain.report import drawing
from tests.plots import examples


@pytest.fixture
def helpers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "_spare_cores", lambda: 1)
        with drawing.helpers():
            started = drawing._helpers.get()
            yield started
    assert all(process.returncode is not None for process in started._processes)


def finished(helpers, early, late=None):
    """The figures after the helper has had its turn, and those that were left to the caller."""
    drawing.ahead(early.items())
    wait(helpers._begun.values())
    own, late = [], late or early
    drawn = drawing.Figures(late).finish(lambda plot: own.append(plot) or render(plot))
    return drawn, [name for name, plot in late.items() if plot in own]


def heatmap(member):
    return partial(plots.stage_heatmap, examples.masks(examples.AWKWARD), member=member)


def warning_plot():
    warnings.warn("Seen by the user", stacklevel=1)
    return plots.training_curve(examples.history())


def test_a_helper_draws_the_same_bytes_and_only_unchanged_figures_are_kept(helpers):
    early = {"same": heatmap(1), "changed": heatmap(1)}
    late = {"same": heatmap(1), "changed": heatmap(2), "lambda": lambda: heatmap(1)()}
    drawn, own = finished(helpers, early, late)
    assert "same" not in own and "lambda" in own and list(drawn) == list(late)
    assert drawn["same"] == drawn["lambda"] != drawn["changed"] == render(heatmap(2))


def test_errors_and_warnings_reach_the_caller(helpers):
    with pytest.raises(InputError, match="9"):
        finished(helpers, {"bad": heatmap(9)})
    with pytest.warns(UserWarning, match="Seen by the user"):
        finished(helpers, {"warns": warning_plot})


def test_the_work_of_a_helper_that_died_is_done_by_the_caller(helpers):
    helpers._processes[0].kill()
    drawn, own = finished(helpers, {"curve": partial(plots.training_curve, examples.history())})
    assert own == ["curve"] and drawn["curve"].png.startswith(b"\x89PNG")


def test_a_helper_ends_when_its_caller_is_gone_and_loads_only_what_drawing_needs():
    command = [sys.executable, "-X", "importtime", "-m", drawing.__name__]
    done = subprocess.run(command, input="", capture_output=True, text=True, check=True)
    loaded = {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}
    assert "matplotlib" in loaded and not loaded & {"torch", "sklearn", "scipy.stats"}

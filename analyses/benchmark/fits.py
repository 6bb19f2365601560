"""Fitting the leaderboard's tables with the defaults and as `--quick` does, beside the release."""

import json
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

from analyses.benchmark.commands import sources
from analyses.benchmark.run import Measurement, Run
from analyses.leaderboard import fits as leaderboard

_SCRIPT = Path(__file__).with_name("fit_once.py")
_MASKINGS = {"ours": "all", "release": "gates"}


def measure(run: Run) -> None:
    for at, (name, source) in enumerate(leaderboard.TABLES.items()):
        if run.data and run.plan.fits and (run.data / source.file).exists():
            run.measure(name, partial(_turn, run.data, source, at))


def _turn(data: Path, source: leaderboard.Source, at: int, lacking: int) -> Measurement:
    task, found = leaderboard.Task.read(data, source, 0), Measurement()
    shared = task.estimator().get_params()
    shared = {name: shared[name] for name in ("columns", "device", "random_state", "verbose")}
    for side in sorted(_MASKINGS, reverse=(at + lacking) % 2 == 1):
        quick = leaderboard.effort_settings(task, _MASKINGS[side], "quick")
        efforts = {"default": shared, "quick": shared | quick}
        # `-P` keeps this folder's modules from hiding the libraries'.
        printed = subprocess.check_output(
            [sys.executable, "-P", "-W", "ignore", _SCRIPT],
            input=pickle.dumps((task.X, task.y, source.regression, efforts)),
            env=os.environ | {"PYTHONPATH": str(sources()[side])},
        )
        for effort, seconds in json.loads(printed).items():
            found.seconds[f"{side}, {effort}"] = [seconds]
    return found

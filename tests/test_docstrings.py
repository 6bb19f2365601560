import doctest

import matplotlib.pyplot
import numpy as np
import pandas as pd
import pytest

import gandalf_explain as ge

PUBLIC = {name: getattr(ge, name) for name in ge.__all__ if name != "plots"}
PUBLIC |= {f"plots.{name}": getattr(ge.plots, name) for name in ge.plots.__all__}
NAMES = PUBLIC | {"ge": ge, "np": np, "pd": pd}
EXAMPLES = [
    found
    for name, public in PUBLIC.items()
    for found in doctest.DocTestFinder().find(public, name, globs=NAMES)
    if found.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs_and_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    told = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    runner.run(example, out=told.append)
    matplotlib.pyplot.close("all")
    assert not told, "".join(told)

import doctest
import inspect
import re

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


def sections(public):
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(public.__doc__), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs_and_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    told = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    runner.run(example, out=told.append)
    matplotlib.pyplot.close("all")
    assert not told, "".join(told)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_its_sections(name):
    public = PUBLIC[name]
    found = sections(public)
    if inspect.isclass(public):
        assert issubclass(public, Exception) or found.keys() & {"Parameters", "Attributes"}
        return
    assert "Returns" in found
    headings = re.findall(r"^(\S.*?)(?: :.*)?$", found["Parameters"], flags=re.M)
    described = set(re.findall(r"\w+", " ".join(headings)))
    assert set(inspect.signature(public).parameters) - described == set()

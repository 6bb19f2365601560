"""Time one fit for each group of settings, by whichever version of the package is on the path."""

import json
import multiprocessing
import pickle
import sys
import time
from typing import Any

from gandalf_explain import GandalfClassifier, GandalfRegressor


def seconds(X: Any, y: Any, regression: bool, settings: dict[str, Any]) -> float:
    model = (GandalfRegressor if regression else GandalfClassifier)(**settings)
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


if __name__ == "__main__":
    *table, efforts = pickle.load(sys.stdin.buffer)
    # Each fit is the first of its process, and so pays for whatever is compiled on first use.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        found = {name: pool.apply(seconds, (*table, each)) for name, each in efforts.items()}
    print(json.dumps(found))

"""Writing a synthetic table with its truth beside it, and reading that truth back."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gandalf_explain.core.errors import InputError, listed
from gandalf_explain.data.synthetic import Truth, make_synthetic
from gandalf_explain.io import atomic
from gandalf_explain.io.export import write_csv

_COPY = "copy of "


def write_synthetic(kind: str, out: Path, overwrite: bool, **options: Any) -> None:
    truth_file = out.with_name(f"{out.stem}.truth.csv")
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out is {str(out)!r}. Give a name that ends in .csv or .parquet.")
    for path in (out, truth_file):
        atomic.check_writable(path)
        if path.exists() and not overwrite:
            raise InputError(f"{str(path)!r} exists. Choose another --out, or pass --overwrite.")
    X, y, truth = make_synthetic(kind, **options)
    table = pd.concat([X, y], axis=1)
    with (
        atomic.replacing(truth_file) as truth_place,
        atomic.replacing(out, overwrite) as table_place,
    ):
        if out.suffix.lower() == ".csv":
            write_csv(table, table_place)
        else:
            table.to_parquet(table_place, index=False)
        write_csv(truth.frame(), truth_place)
    print(f"Wrote {len(table):,} rows to {out}; the column to predict is {y.name!r}.")
    print(f"Informative: {listed(truth.informative, 20)}. For report --truth: {truth_file}")


def read_truth(path: Path) -> Truth:
    try:
        roles = pd.read_csv(path, dtype=str, keep_default_na=False).set_index("column")["role"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{str(path)!r} is not a truth file ({error}). Give the .truth.csv that synth wrote."
        ) from None
    return Truth(
        kind=path.name,
        informative=tuple(roles.index[roles == "informative"]),
        noise=tuple(roles.index[roles == "noise"]),
        weights=(),
        copies={str(c): r.removeprefix(_COPY) for c, r in roles.items() if r.startswith(_COPY)},
        signal=np.empty(0),
        row_relevance=None,
    )

"""Any model as a `Predictor`: one module for each kind of model, and one line in `ADAPTERS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.exceptions import NotFittedError
from torch import Tensor

from gandalf_explain.adapters.base import Adapter
from gandalf_explain.adapters.catboost import CatBoostAdapter
from gandalf_explain.adapters.function import FunctionAdapter
from gandalf_explain.adapters.gandalf import GandalfAdapter
from gandalf_explain.adapters.lightgbm import LightGBMAdapter
from gandalf_explain.adapters.native_table import NativeTable, OwnRows, stacked, template_of
from gandalf_explain.adapters.sklearn import SklearnAdapter
from gandalf_explain.adapters.torch import TorchAdapter
from gandalf_explain.adapters.xgboost import XGBoostAdapter
from gandalf_explain.core.errors import InputError
from gandalf_explain.io.atomic import PathLike
from gandalf_explain.io.frames import as_frame, distinct_names
from gandalf_explain.model import Predictor

# The first that accepts a model takes it.
ADAPTERS: list[type[Adapter]] = [
    GandalfAdapter,
    XGBoostAdapter,
    LightGBMAdapter,
    CatBoostAdapter,
    TorchAdapter,
    SklearnAdapter,
    FunctionAdapter,
]

_FIRST_BYTES = 512


class NotFitted(InputError, NotFittedError):
    """Also the error that scikit-learn's users catch."""


def adapter_for(model: Any, name: str | None = None, by_choice: bool = False) -> Adapter:
    for kind in ADAPTERS:
        if kind.accepts(model):
            return kind(model, name or kind.default_name(model), by_choice)
    what = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
    raise InputError(
        f"The model{f' {name!r}' if name else ''} is {what}, which cannot predict from a table. "
        "Pass a GANDALF, a scikit-learn estimator or Pipeline, an XGBoost, LightGBM or CatBoost "
        "model, a torch module, or a function of a DataFrame."
    )


def read_model_file(path: PathLike, name: str) -> Any:
    """Open a library's own model file, whatever it is called. No code in a file is ever run."""
    path = Path(path).expanduser()
    about = f"The file of the model {name!r}, {str(path)!r},"
    try:
        start = b""
        if not path.is_dir():
            with path.open("rb") as file:
                start = file.read(_FIRST_BYTES)
        model = next((m for kind in ADAPTERS if (m := kind.read(path, start)) is not None), None)
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{about} needs {error.name}. Run: pip install {error.name}") from None
    except Exception as error:  # Each library has its own.
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{about} cannot be read ({cause}). Check it, or save it again.") from None
    if model is None:
        raise InputError(
            f"{about} is not a model file of XGBoost, LightGBM, CatBoost or gandalf-explain. A "
            "pickle is never opened, since it can run any code: write the file with the model's "
            "save_model, or load it yourself and pass it to explain(models=...)."
        )
    return model


@dataclass(frozen=True)
class Adapted:
    """A model with the way from its tables to values.

    `values(table)` is rows × columns on the predictor's device, and `frame(table)` holds the cells
    to show, under the user's index. Both take `X`, the background, or some rows of either. `caveat`
    is a warning for whoever reports raw outputs, or empty.
    """

    name: str
    predictor: Predictor
    values: Callable[[Any], Tensor]
    frame: Callable[[Any], pd.DataFrame]
    caveat: str = ""


def adapt(
    model: Any,
    X: Any,
    background: Any = None,
    *,
    name: str | None = None,
    probabilities: bool = True,
    y: Any = None,
) -> Adapted:
    """Any fitted model as a function of values, checked against its own predictions.

    A cell's value depends only on that cell and the background. A level that the background lacks
    is the number of levels plus a fraction below a half.

    Without `probabilities`, a classifier's raw output need only mark the class that it picks.
    `y` names the classes of a model that only numbers them.
    """
    adapter = adapter_for(model, name, by_choice=not probabilities)
    if not adapter.is_fitted:
        raise NotFitted(f"The model {adapter.name!r} is not fitted yet. Train it first.")
    names = distinct_names(getattr(X, "columns", ()))
    if isinstance(adapter, GandalfAdapter) and not adapter.reads_by_position(names):
        return _own_model(adapter, X, background)
    cells = stacked(background, X)
    if cells.empty:
        raise InputError("The table to explain has no rows. Pass at least one.")
    columns = adapter.columns(list(cells.columns))
    known = len(cells) if background is None else len(cells) - _rows(X)
    table = NativeTable.fit(cells, known, adapter.coded(columns))
    predictor = adapter.predictor(
        OwnRows(cells, table.values(cells), table.codebook, template_of(X, background), y), columns
    )

    def values(rows: Any) -> Tensor:
        return table.values(rows).to(predictor.device)

    return Adapted(adapter.name, predictor, values, table.frame, predictor.caveat)


def _rows(table: Any) -> int:
    return int(table.shape[0]) if hasattr(table, "shape") else len(as_frame(table))


def _own_model(adapter: GandalfAdapter, X: Any, background: Any) -> Adapted:
    """To an estimator a tensor holds cells, as in `predict`. Only a bare predictor takes values."""
    predictor = adapter.own_predictor
    codebook, bare = predictor.codebook, predictor is adapter.model

    def values(rows: Any) -> Tensor:
        if bare and isinstance(rows, Tensor):
            return rows.to(predictor.device)
        return codebook.values(rows, predictor.device, warn=rows is X or rows is not background)

    def frame(rows: Any) -> pd.DataFrame:
        is_values = bare and isinstance(rows, Tensor)
        return codebook.frame(rows) if is_values else codebook.typed(rows, widen=False)

    return Adapted(adapter.name, predictor, values, frame)

"""Which models a report has, under which names and in which order."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from gandalf_explain.adapters import adapter_for, read_model_file
from gandalf_explain.adapters.base import Adapter
from gandalf_explain.adapters.xgboost_trees import at_best_round, booster_of
from gandalf_explain.core.errors import InputError, listed, unknown_name
from gandalf_explain.results.scores import Scores

_MAX_NAME_LENGTH = 40
# In results.json, a model's name is a key beside these.
_RESERVED = ("gandalf", "naive", "metric", *(field.name for field in fields(Scores)))


@dataclass(frozen=True)
class Lineup:
    """`names` has every model, the primary one first. `own` are fed the user's own cells.

    `baseline` is the user's XGBoost where it is read tree by tree; otherwise it is among `own`.
    """

    names: tuple[str, ...]
    own: tuple[Adapter, ...] = ()
    baseline: Any = None
    train: bool = True

    @property
    def has_baseline(self) -> bool:
        return self.baseline is not None or any(each.name == "xgboost" for each in self.own)

    @property
    def adapters(self) -> tuple[Adapter, ...]:
        """Of `own` and the baseline."""
        trees = () if self.baseline is None else (adapter_for(self.baseline, "xgboost"),)
        return (*self.own, *trees)


def line_up(
    ours: Sequence[str],
    models: Mapping[str, Any] | None,
    primary: str | None,
    train: bool,
    baseline: Any,
    base_margin: str | Mapping[str, str] | None,
    has_gandalf: bool,
) -> Lineup:
    """`ours` name the models that a report trains, unless the user brings one in its place."""
    if models is not None and not isinstance(models, Mapping):
        raise InputError("Give models with names, such as models={'mine': model}.")
    brought = {"gandalf": has_gandalf, "xgboost": baseline is not None}
    ours = [name for name in ours if train or brought.get(name)]
    models = models or {}
    _check_names(list(models), ours)
    names = [*models, *ours]
    if not names:
        raise InputError(
            "With --no-train, there is no model to explain. Add one with --compare NAME=FILE "
            "(models= in Python)."
        )
    if primary is not None and primary not in names:
        raise unknown_name("model", primary, names)
    own = [adapter_for(_opened(model, name), name) for name, model in models.items()]
    if baseline is not None:
        booster_of(baseline)
        own.append(adapter_for(baseline, "xgboost"))
    own = _with_offsets(own, base_margin)
    if baseline is not None:
        trees = own.pop()
        if not _trees_add_up(trees):
            own, baseline = [*own, _at_best_round(trees)], None
    names.sort(key=lambda name: name != primary)
    return Lineup(tuple(names), tuple(own), baseline, train)


def _check_names(names: Sequence[Any], ours: Sequence[str]) -> None:
    taken = {name.casefold() for name in (*ours, *_RESERVED)}
    for name in names:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InputError(f"A model is named {name!r}. Give each a name in plain text.")
        if len(name) > _MAX_NAME_LENGTH:
            raise InputError(
                f"The name {name!r} is too long for figures. Keep to {_MAX_NAME_LENGTH} characters."
            )
        if name.casefold() in taken:
            raise InputError(
                f"The name {name!r} is already taken in the report. Call your model something "
                f"else, such as {f'my_{name}'!r}."
            )
        taken.add(name.casefold())


def _opened(model: Any, name: str) -> Any:
    return read_model_file(model, name) if isinstance(model, str | os.PathLike) else model


def _with_offsets(own: list[Adapter], columns: str | Mapping[str, str] | None) -> list[Adapter]:
    if columns is None:
        return own
    able = [each.name for each in own if each.is_fitted and each.open_link]
    if not isinstance(columns, Mapping):
        columns = dict.fromkeys(able, columns)
    if not columns or set(columns) - set(able):
        raise InputError(
            "A base margin is for a fitted XGBoost, LightGBM or CatBoost of yours with one output: "
            f"here {listed(able) or 'none'}. For any other model, pass a function that adds it."
        )
    return [
        each.with_offset(str(columns[each.name])) if each.name in columns else each for each in own
    ]


def _trees_add_up(baseline: Any) -> bool:
    """Whether the sum of the trees is the prediction, so that TreeSHAP explains it."""
    own_predict = type(baseline.model).predict.__module__.startswith("xgboost.")
    return own_predict and baseline.link != "log" and baseline.offset is None


def _at_best_round(baseline: Adapter) -> Adapter:
    """A wrapper stops there by itself."""
    if booster_of(baseline.model) is not baseline.model:
        return baseline
    return replace(baseline, model=at_best_round(baseline.model, tell=True))

"""The user's XGBoost as the baseline, read tree by tree for its importances and TreeSHAP."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
import xgboost
from torch import Tensor

from gandalf_explain.adapters.fit_checks import check_fit, check_offsets, checked_rows, reads_sparse
from gandalf_explain.adapters.xgboost_device import PlacedBooster, settled_device, wanted_device
from gandalf_explain.core.errors import InputError, listed, warn
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.columns import Column, convert
from gandalf_explain.data.samples import Rows
from gandalf_explain.data.target import Target, in_order

_TRUTH = {"false": "0", "true": "1"}
# Under these, the sum of the trees is the quantity that GANDALF's attributions add up to.
_QUANTITY_OBJECTIVES = (
    *("reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror"),
    *("reg:quantileerror", "reg:squaredlogerror"),
)
_CLASS_OBJECTIVES = ("binary:logistic", "multi:softprob", "multi:softmax", "reg:logistic")


@dataclass(frozen=True)
class TreeInputs:
    """`columns` holds each feature's column; one that no tree splits on may have any.

    `lookups` gives, by feature, the booster's number for each level and then for an unseen one.
    It is NaN where that number cannot be known.
    """

    columns: Tensor
    lookups: dict[int, Tensor]
    missing: float

    def __call__(self, values: Tensor) -> Tensor:
        cells = values[:, self.columns].clamp(-3e38, 3e38).float()
        for feature, lookup in self.lookups.items():
            codes = cells[:, feature]
            cells[:, feature] = torch.where(codes.isnan(), codes, lookup[codes.nan_to_num().long()])
        return cells.masked_fill_(cells == self.missing, torch.nan)

    def to(self, device: torch.device) -> "TreeInputs":
        lookups = {feature: lookup.to(device) for feature, lookup in self.lookups.items()}
        return replace(self, columns=self.columns.to(device), lookups=lookups)

    def check(self, codebook: Codebook, values: Tensor) -> None:
        for feature, lookup in self.lookups.items():
            column = int(self.columns[feature])
            codes = values[:, column].cpu()
            if count := int(lookup[codes[~codes.isnan()].long()].isnan().sum()):
                raise InputError(
                    f"In {count:,} rows, {codebook.names[column]!r} has a level that only one of "
                    "the two models was trained on. Spell levels as the baseline knows them, "
                    "leave those rows out, or train both models on the same rows."
                )


def match_inputs(
    booster: xgboost.Booster,
    trees: Sequence[dict[str, Any]],
    codebook: Codebook,
    names: Sequence[str],
    missing: float | None,
) -> TreeInputs:
    """Find every feature that `trees` split on, by name or, failing names, by position."""
    features = _feature_names(booster, names)
    types, stored = booster.feature_types or ["q"] * len(features), stored_levels(booster)
    columns, lookups = [0] * len(features), {}
    splits = _split_codes(trees)
    _require([features[feature] for feature in splits], codebook)
    for feature, split_codes in splits.items():
        column = codebook.schema[features[feature]]
        columns[feature] = codebook.names.index(column.name)
        _check_kind(column, types[feature])
        if (levels := codebook.levels.get(column.name)) is None:
            continue
        if types[feature] == "c" and booster.feature_names:
            lookup = _as_codes(column, levels, stored[feature], split_codes)
        else:
            lookup = [*_as_numbers(column, levels), np.nan]
        lookups[feature] = torch.tensor(lookup, dtype=torch.float32)
    return TreeInputs(torch.tensor(columns), lookups, np.nan if missing is None else float(missing))


def _feature_names(booster: xgboost.Booster, names: Sequence[str]) -> Sequence[str]:
    if booster.feature_names:
        return booster.feature_names
    if booster.num_features() != len(names):
        raise InputError(
            f"The baseline was trained on {booster.num_features():,} unnamed columns, but the "
            f"table has {len(names):,}. Pass the same columns in the same order, or set "
            "its booster's feature_names."
        )
    return names


def stored_levels(booster: xgboost.Booster) -> dict[int, Any]:
    """XGBoost keeps the levels behind its codes from release 3.1 on."""
    found: dict[int, Any] = defaultdict(lambda: None)
    if "c" in (booster.feature_types or ()):
        categories = booster.get_categories(export_to_arrow=True)
        if not categories.empty():
            found.update(enumerate(levels for _, levels in categories.to_arrow()))
    return found


def _split_codes(trees: Sequence[dict[str, Any]]) -> dict[int, set[int]]:
    """Each feature that a tree splits on, with the category codes that its splits name."""
    named: dict[int, set[int]] = defaultdict(set)
    for tree in trees:
        features = np.array(tree["split_indices"])
        for feature in np.unique(features[np.array(tree["left_children"]) >= 0]):
            named.setdefault(int(feature), set())
        runs = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
        for node, first, size in zip(*runs, strict=True):
            named[int(features[node])].update(tree["categories"][first : first + size])
    return dict(sorted(named.items()))


def _require(features: Sequence[str], codebook: Codebook) -> None:
    if lacking := [name for name in features if name not in codebook.schema.used]:
        raise InputError(
            f"The baseline uses {listed(lacking)}, which the table lacks or which was set aside. "
            "Pass the table as the baseline reads it, after any one-hot or other encoding, and "
            "use --keep for a column that was set aside."
        )


def _check_kind(column: Column, feature_type: str) -> None:
    is_category = column.kind in ("categorical", "boolean")
    if feature_type == "c" and not is_category:
        raise InputError(
            f"The baseline reads {column.name!r} as a category, but here it is {column.kind}. "
            "Pass it to --categorical."
        )
    if not is_category and column.parsed_as != "number":
        raise InputError(
            f"The baseline reads {column.name!r} as a number, but here it holds dates or times. "
            "Pass the numbers that the baseline was trained on, with --numeric."
        )


def _as_codes(
    column: Column, levels: Sequence[str], stored: Any, split_codes: set[int]
) -> list[float]:
    """The booster's code for each of `levels`, then for an unseen one."""
    if stored is None:
        raise InputError(
            f"The baseline does not record which level of {column.name!r} each of its codes "
            "means. Train it on a DataFrame with XGBoost 3.1 or later."
        )
    theirs = intact_levels(column.name, levels, stored)
    ours = pd.Series(convert(theirs, column)).astype(object)
    known, merged = set(levels), ours.isna() | ours.duplicated(keep=False)
    if split_codes.intersection(np.flatnonzero(merged).tolist()):
        raise InputError(
            f"The baseline tells apart levels of {column.name!r} that are read here as one, or as "
            f"missing: {listed(theirs[merged])}. Clean or rename them and train it again."
        )
    codes = {level: code for code, level in enumerate(ours.tolist()) if level in known}
    # Levels that no split names all go the same way, so one more code can stand for them.
    other = len(ours) if split_codes <= set(codes.values()) else np.nan
    return [*(codes.get(level, other) for level in levels), other]


def intact_levels(name: str, levels: Sequence[str], stored: pa.Array) -> pd.Series:
    """XGBoost 3.1 and 3.2 count a level's characters as bytes, which garbles all but ASCII.

    Such a record still holds each level's length and the start of all the levels run together.
    """
    if not pa.types.is_string(stored.type):
        return stored.to_pandas()
    pieces = stored.view(pa.binary()).to_pylist()
    spellings = {level.encode() for level in levels}
    if all(piece.isascii() or piece in spellings for piece in pieces):
        return stored.to_pandas()
    text, found = b"".join(pieces).decode(errors="ignore"), list[str]()
    for length in map(len, pieces):
        start, text = text[:length], text[length:]
        rest = (each for each in levels if len(each) == length and each not in found)
        fitting = [start] if len(start) == length else [e for e in rest if e.startswith(start)]
        if len(fitting) != 1:
            raise InputError(
                f"XGBoost has garbled the baseline's record of the levels of {name!r}, as "
                "it does with letters outside ASCII. Give them ASCII names and train it again."
            )
        found += fitting
    return pd.Series(found)


def _as_numbers(column: Column, levels: Sequence[str]) -> list[float]:
    try:
        return [float(_TRUTH.get(level.lower(), level)) for level in levels]
    except ValueError:
        raise InputError(
            f"The baseline reads {column.name!r} as a number, but it holds {listed(levels, 3)}. "
            "Pass the codes that the baseline was trained on."
        ) from None


@dataclass(frozen=True)
class AdoptedXGBoost:
    """A copy of the user's booster. `mixing` turns its margins into the target's outputs."""

    codebook: Codebook
    target: Target
    booster: xgboost.Booster
    inputs: TreeInputs
    mixing: Tensor
    booster_device: str = "cpu"

    @property
    def device(self) -> torch.device:
        return self.mixing.device

    @property
    def input_columns(self) -> Tensor:
        return self.inputs.columns

    def encode(self, values: Tensor) -> Tensor:
        return self.inputs(values)

    @cached_property
    def _placed(self) -> PlacedBooster:
        types = self.booster.feature_types
        # Its own levels need not be on record, so any category counts as having many.
        levels = math.inf if "c" in (types or ()) else 0
        return PlacedBooster(self.booster, self.booster_device, types, levels)

    def raw(self, encoded: Tensor) -> Tensor:
        return self._placed.margins(encoded).view(len(encoded), len(self.mixing)) @ self.mixing

    def contributions(self, encoded: Tensor) -> Tensor:
        """TreeSHAP in the target's units: rows × (inputs, then the base value) × outputs."""
        return self._placed.contributions(encoded).mT @ self.mixing


def adopt_xgboost(
    model: Any,
    codebook: Codebook,
    target: Target,
    device: torch.device,
    rows: Rows,
    names: Sequence[str] | None = None,
) -> AdoptedXGBoost:
    """Take over a fitted `XGBClassifier`, `XGBRegressor` or `Booster`, which is left unchanged.

    `rows` show whether the model reads the table and numbers the classes as assumed. `names` are
    the table's columns in order, for a model that was trained on a bare array.
    """
    whole = booster_of(model)
    booster = at_best_round(whole, tell=whole is model)
    learner = json.loads(booster.save_raw("json"))["learner"]
    mixing = _mixing(learner, target).to(device)
    missing = getattr(model, "missing", None)
    trees = _trees(learner)
    inputs = match_inputs(whole, trees, codebook, names or codebook.names, missing)
    booster.feature_names = None
    booster.set_param({"device": (wanted := wanted_device(device))})
    inputs.check(codebook, rows.values)
    used = settled_device(booster, wanted)
    adopted = AdoptedXGBoost(codebook, target, booster, inputs.to(device), mixing, used)
    sample, sparse = checked_rows(rows, device), replace(adopted.inputs, missing=0.0)
    if "c" not in (booster.feature_types or ()) and reads_sparse(
        "xgboost", adopted, replace(adopted, inputs=sparse), sample
    ):
        adopted = replace(adopted, inputs=sparse)
    check_fit("xgboost", adopted, sample, assumed_order=True)
    check_offsets("xgboost", adopted, sample, log_link=False)
    _check_scales(adopted, trees, sample.values)
    return adopted


def booster_of(model: Any) -> xgboost.Booster:
    if not isinstance(model, xgboost.Booster | xgboost.XGBModel):
        raise InputError(
            f"The baseline is a {type(model).__name__}. Pass a fitted XGBClassifier, XGBRegressor "
            "or Booster. Any other model goes in as models={'mine': model}."
        )
    try:
        booster = model if isinstance(model, xgboost.Booster) else model.get_booster()
        booster.num_features()
    except ValueError:
        raise InputError(
            f"The baseline, a {type(model).__name__}, is not fitted. Train it first."
        ) from None
    return booster


def at_best_round(booster: xgboost.Booster, tell: bool) -> xgboost.Booster:
    best, rounds = booster.attr("best_iteration"), booster.num_boosted_rounds()
    if best is None or int(best) + 1 >= rounds:
        return booster.copy()
    if tell:
        message = (
            f"The baseline is explained at its best round, {int(best) + 1} of {rounds}, as "
            f"predict(iteration_range=(0, {int(best) + 1})) uses it. To keep all, pass booster[:]."
        )
        warn(message)
    return booster[: int(best) + 1]


def _trees(learner: dict[str, Any]) -> list[dict[str, Any]]:
    ensemble = learner["gradient_booster"]
    if ensemble["name"] == "gblinear":
        raise InputError(
            "The baseline is linear (gblinear), so it has no trees. Pass it in models=."
        )
    trees: list[dict[str, Any]] = ensemble.get("gbtree", ensemble)["model"]["trees"]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        raise InputError(
            "The baseline has multi_strategy='multi_output_tree', for which XGBoost has no "
            "TreeSHAP. Pass it in models=, or train it with 'one_output_per_tree'."
        )
    return trees


def _mixing(learner: dict[str, Any], target: Target) -> Tensor:
    """Margins × outputs. XGBoost numbers the classes; they are taken to be in sorted order."""
    classes = _checked_class_count(learner, target)
    if not target.is_classification:
        return torch.ones(1, 1, dtype=torch.float64)
    logits = torch.eye(classes, dtype=torch.float64)[_codes(target)]
    if not learner["objective"]["name"].startswith("multi:"):
        logits = logits[1:]
    return logits[:, 1:] - logits[:, :1] if classes == 2 else logits - 1 / classes


def _codes(target: Target) -> np.ndarray:
    return target.encode(np.array(in_order(target.classes), dtype=object))


def _checked_class_count(learner: dict[str, Any], target: Target) -> int:
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    known = _CLASS_OBJECTIVES if target.is_classification else _QUANTITY_OBJECTIVES
    if objective not in known:
        raise InputError(
            f"The baseline has the objective {objective!r}, so its trees do not add up to the "
            f"{target.units} that this {target.task} explains. Train it with {known[0]!r} "
            f"or {known[1]!r}, change --task, or pass it in models=."
        )
    if int(shape["num_target"]) > 1:
        raise InputError(
            f"The baseline predicts {shape['num_target']} outputs at once. "
            f"Train one for {target.name!r} alone."
        )
    classes = max(2, int(shape["num_class"]))
    if target.is_classification and classes != len(target.classes):
        raise InputError(
            f"The baseline knows {classes} classes, but {target.name!r} has "
            f"{len(target.classes)}: {listed(target.classes)}. Pass the table it was trained on."
        )
    return classes


def _check_scales(adopted: AdoptedXGBoost, trees: list[dict[str, Any]], values: Tensor) -> None:
    """If no split on a column divides its cells, the model knew it in other units."""
    cells = adopted.encode(values).cpu().numpy()
    lowest, highest = cells.min(axis=0), cells.max(axis=0)
    split, dividing = set[int](), set[int]()
    for tree in trees:
        numeric = (np.array(tree["left_children"]) >= 0) & (np.array(tree["split_type"]) == 0)
        features = np.array(tree["split_indices"])[numeric]
        cuts = np.array(tree["split_conditions"])[numeric].astype(np.float32)
        split.update(features)
        # A column with gaps has no range here, and so passes: a split may set just its gaps apart.
        dividing.update(features[~((cuts <= lowest[features]) | (cuts > highest[features]))])
    columns = adopted.input_columns[sorted(split - dividing)].tolist()
    if names := [adopted.codebook.names[column] for column in columns]:
        message = (
            f"All the baseline's splits on {listed(names)} lie outside the table's values. If it "
            "was trained on scaled, recoded or reordered columns, pass that table."
        )
        warn(message)

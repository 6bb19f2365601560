"""The column to predict: its task, its classes and their codes."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from gandalf_explain.core.errors import InputError, listed, unknown_name

Task = Literal["classification", "regression"]
Label = str | int | float | bool

MAX_WHOLE_NUMBER_CLASSES = 20
MAX_CLASSES = 200


@dataclass(frozen=True)
class Target:
    """What a model predicts.

    `classes` holds the user's labels. With two of them the positive class is the last, and the
    raw output is its log-odds. With more there is one centred logit a class.
    """

    name: str
    task: Task
    classes: tuple[Label, ...] = ()

    @classmethod
    def fit(cls, y: Any, task: str | None = None, positive_class: Label | None = None) -> "Target":
        """Describe `y`. Text, booleans and a few whole numbers mean classes unless `task` says."""
        name = "target" if getattr(y, "name", None) is None else str(y.name)
        labels = _labels(y).dropna()
        if task not in (None, "classification", "regression"):
            raise unknown_name("task", task, ("classification", "regression"))
        if labels.dtype.kind in "mM":
            raise InputError(f"The target {name!r} holds dates. Convert it to a number of days.")
        if labels.empty:
            raise InputError(f"The target {name!r} is empty in every row. Choose another column.")
        if (task or _infer_task(labels)) == "classification":
            return cls(name, "classification", _classes(name, labels, positive_class))
        if positive_class is not None:
            raise InputError(
                f"A positive class ({positive_class!r}) was named, but {name!r} is a regression "
                "target. Leave it out, or pass --task classification."
            )
        return cls(name, "regression")

    @property
    def is_classification(self) -> bool:
        return self.task == "classification"

    @property
    def n_outputs(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def output_classes(self) -> tuple[str, ...]:
        """Names for the class axis, which results have from three classes up."""
        return tuple(map(str, self.classes)) if self.n_outputs > 1 else ()

    @property
    def units(self) -> str:
        """What the raw output, and so every attribution, is measured in."""
        if not self.is_classification:
            return self.name
        if self.n_outputs == 1:
            return f"log-odds of {self.name} = {self.classes[-1]}"
        return "centred logit"

    @property
    def description(self) -> str:
        """The task that was chosen, in words."""
        text = f"Target {self.name}: {self.task}"
        if self.classes:
            text += f" with {len(self.classes)} classes ({listed(self.classes)})"
        if len(self.classes) == 2:
            text += f"; {self.classes[-1]!r} is the positive class"
        return text

    def encode(self, y: Any) -> np.ndarray:
        """Positions in `classes` (int64), or the numbers themselves (float64)."""
        labels = _labels(y)
        if missing := int(labels.isna().sum()):
            raise InputError(
                f"The target {self.name!r} is missing (NaN or infinity) in {missing:,} rows. "
                "Leave those rows out."
            )
        return self._codes(labels) if self.is_classification else self._numbers(labels)

    def _codes(self, labels: pd.Series) -> np.ndarray:
        positions = {str(label): code for code, label in enumerate(self.classes)}
        seen, distinct = pd.factorize(labels)
        # False equals 0 as a key, and some libraries report a boolean target's classes as 0 and 1.
        equal = {label: code for code, label in enumerate(self.classes)}
        codes = [positions.get(str(v), equal.get(v, -1)) for v in map(_plain, distinct)]
        if unknown := [_plain(v) for v, code in zip(distinct, codes, strict=True) if code < 0]:
            raise InputError(
                f"The target {self.name!r} holds {listed(unknown)}, but the model knows only "
                f"{listed(self.classes)}. Leave those rows out or train on all classes."
            )
        return np.array(codes, dtype=np.int64)[seen]

    def _numbers(self, labels: pd.Series) -> np.ndarray:
        numbers = pd.to_numeric(labels, errors="coerce")
        if numbers.isna().any():
            raise InputError(
                f"Regression needs numbers, but the target {self.name!r} holds "
                f"{listed(labels[numbers.isna()].unique(), 3)}. Use --task classification."
            )
        return np.array(numbers, dtype=np.float64)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Target":
        return cls(saved["name"], saved["task"], tuple(saved["classes"]))


def has_label(y: Any) -> np.ndarray:
    """Which rows have a usable target."""
    return _labels(y).notna().to_numpy()


def in_order(labels: Iterable[Label]) -> list[Label]:
    """Labels as scikit-learn sorts them; in a mixture, numbers come before text."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def _labels(y: Any) -> pd.Series:
    """The labels in a NumPy dtype, with infinities missing."""
    if isinstance(y, pd.Series) and not isinstance(y.dtype, np.dtype):
        y = y.astype(object).where(y.notna(), np.nan)
    labels = pd.Series(np.asarray(y).ravel()).infer_objects()
    return labels.where(np.isfinite(labels)) if labels.dtype.kind == "f" else labels


def _plain(label: Any) -> Label:
    """A Python scalar, so that 3.0 and 3 are one class and JSON can hold it."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, Label) else str(label)


def _infer_task(labels: pd.Series) -> Task:
    if labels.dtype.kind not in "iuf":
        return "classification"
    distinct = labels.unique()
    few_whole = len(distinct) <= MAX_WHOLE_NUMBER_CLASSES and bool((distinct % 1 == 0).all())
    return "classification" if few_whole else "regression"


def _classes(name: str, labels: pd.Series, positive: Label | None) -> tuple[Label, ...]:
    by_text = {str(label): label for label in map(_plain, labels.unique())}
    classes = in_order(by_text.values())
    if len(classes) == 1:
        raise InputError(
            f"The target {name!r} has one class only, {classes[0]!r}, so there is nothing to "
            "learn. Add rows of another class or choose another column."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The target {name!r} has {len(classes):,} classes ({listed(classes, 3)}); the limit "
            f"is {MAX_CLASSES}. Merge rare classes, or use --task regression for a quantity."
        )
    if positive is None:
        return tuple(classes)
    if len(classes) > 2:
        raise InputError(
            f"A positive class ({positive!r}) needs a target with two classes, but {name!r} has "
            f"{len(classes)}. Leave it out: every class is explained."
        )
    if (key := str(_plain(positive))) not in by_text:
        raise unknown_name("class", positive, classes)
    return tuple(sorted(classes, key=lambda label: str(label) == key))

"""What the checks, the verdict and the column tests conclude."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Check:
    """One finding under a stable id, with the columns it concerns.

    `status` is ok, warning or skipped; for `masks` it is the verdict's. `title` is the question
    that the check asks, and `lead` opens its warning.
    """

    id: str
    status: str
    message: str
    columns: tuple[str, ...] = ()
    title: str = ""
    lead: str = ""


@dataclass(frozen=True)
class Criterion:
    """One line of a verdict's evidence: signal, ndcg, ablation or members.

    `passed` is None when it could not be measured. `finding` gives the figures in words.
    """

    id: str
    passed: bool | None
    value: float | None
    threshold: float | None
    finding: str


@dataclass(frozen=True)
class Verdict:
    """Whether the masks can be believed: supported, weak, unsupported or no_signal.

    `ranking` names the importance to use, and is None when none means anything.
    """

    status: str
    message: str
    ranking: str | None
    criteria: tuple[Criterion, ...]

    def check(self) -> Check:
        return Check("masks", self.status, self.message, title="Can the masks be believed?")

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame([asdict(criterion) for criterion in self.criteria])


@dataclass(frozen=True)
class ColumnGroup:
    """Columns that carry much the same information.

    `association` is the mean over their pairs, from 0 to 1. `joint_importance` is the mean
    magnitude of their summed attributions, and `separate_importance` each one's own. `joint_loss`
    is how much the loss rises when all take another row's values together, and `separate_loss`
    when each does alone.
    """

    columns: tuple[str, ...]
    association: float
    joint_importance: float
    separate_importance: tuple[float, ...]
    joint_loss: float
    separate_loss: tuple[float, ...]


@dataclass(frozen=True)
class ColumnGroups:
    """Groups of two or more columns, the most important first.

    `method` names the attribution behind the importances. `loss` is `log_loss`, or `r2` when a
    rise in loss is given as the fall in R².
    """

    groups: tuple[ColumnGroup, ...]
    threshold: float
    method: str
    loss: str

    def frame(self) -> pd.DataFrame:
        """One row for each column that is in a group."""
        names = ["group", "column", "importance", "loss"]
        joint = ["association", "joint_importance", "joint_loss"]
        rows = [
            (number, *own, group.association, group.joint_importance, group.joint_loss)
            for number, group in enumerate(self.groups, start=1)
            for own in zip(
                group.columns, group.separate_importance, group.separate_loss, strict=True
            )
        ]
        return pd.DataFrame(rows, columns=names + joint)


@dataclass(frozen=True)
class ColumnTests:
    """For each column, whether it adds predictive value given the others.

    `loss_increase` is the mean rise in held-out loss when the column is redrawn given the rest:
    in log loss, or as the fall in R² when `loss` is `r2`. `q_values` are the one-sided `p_values`
    adjusted so that selecting those at most `fdr` keeps the false-discovery rate at `fdr`.
    """

    columns: tuple[str, ...]
    loss: str
    loss_increase: np.ndarray
    standard_errors: np.ndarray
    p_values: np.ndarray
    q_values: np.ndarray
    fdr: float
    rows: int

    @property
    def selected(self) -> tuple[str, ...]:
        """The columns shown to add value, the largest increase first."""
        order = np.argsort(-self.loss_increase, kind="stable")
        return tuple(self.columns[at] for at in order if self.q_values[at] <= self.fdr)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "column": list(self.columns),
                "loss_increase": self.loss_increase,
                "standard_error": self.standard_errors,
                "p_value": self.p_values,
                "q_value": self.q_values,
                "selected": self.q_values <= self.fdr,
            }
        )

"""Validation losses under other settings. Test rows are not read, since defaults rest on these."""

import zlib
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, mean_squared_error

from analyses.paper.measure.folds import Fold
from analyses.paper.measure.lab import Lab, Numbers
from analyses.paper.measure.models import gandalf, unfitted_gandalf
from gandalf_explain.tuning.search import setting_importance
from gandalf_explain.tuning.space import gandalf_space
from gandalf_explain.tuning.trials import Outcome


def change_setting(lab: Lab, table: str, split: int, **change: Any) -> Numbers:
    name = ", ".join(f"{setting}={value}" for setting, value in change.items()) or "defaults"
    return {"losses": [{"change": name, "loss": _loss(lab, lab.fold(table, split), change)}]}


def sweep_architecture(lab: Lab, table: str, split: int, trials: int) -> Numbers:
    """Single networks with random stages, dropout and sparsity. Each table has its own draws."""
    fold = lab.fold(table, split)
    space = gandalf_space(unfitted_gandalf(lab, fold), ["learning_rate", "weight_decay"])
    rng = np.random.default_rng([zlib.crc32(table.encode()), split])
    outcomes = []
    for number in range(1, trials + 1):
        settings = space.settings({name: rng.random() for name in space.ranges})
        loss = _loss(lab, fold, settings | {"n_members": 1})
        outcomes.append(Outcome("gandalf", number, settings, "complete", loss, [], 0.0))
    shares = setting_importance(space, outcomes, split)
    return {
        "sweep": [{"trial": o.number, "loss": o.loss, **o.settings} for o in outcomes],
        "shares": [{"setting": name, "importance": share} for name, share in shares.items()],
    }


def _loss(lab: Lab, fold: Fold, settings: dict[str, Any]) -> float:
    model, (X, y) = gandalf(lab, fold, **settings), fold.validation
    if fold.is_classification:
        return float(log_loss(y, model.predict_proba(X)))
    return float(mean_squared_error(y, model.predict(X)))

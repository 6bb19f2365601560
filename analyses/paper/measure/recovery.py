"""Do the masks find the informative columns of a synthetic table?"""

from typing import Any

import pandas as pd

import gandalf_explain as ge
from analyses.paper.measure.lab import Lab, Numbers

_ROWS, _EXPLAINED_ROWS = 10_000, 200
_PAPER_SETTINGS: dict[str, Any] = {"n_stages": 6, "init_sparsity": 0.1}


def recover(lab: Lab, table: str, seed: int, epochs: int | None) -> Numbers:
    """GradientSHAP is the control: it shows whether the model itself uses the right columns."""
    rows = lab.budget.most_rows or _ROWS
    X, y, truth = ge.make_synthetic(
        table, n_informative=4, n_noise=4, n_rows=rows, random_state=seed
    )
    settings = lab.budget.model | _PAPER_SETTINGS
    settings.update(masking="gates", max_epochs=epochs)
    model = ge.GandalfRegressor(**settings, device=lab.device, random_state=seed, verbose=False)
    masks = ge.stage_masks(model.fit(X, y))
    shap = ge.gradient_shap(model, X.head(_EXPLAINED_ROWS), background=X, random_state=seed)
    rankings = {"mask": masks.importance(), "gradient_shap": shap.importance()}
    for member, totals in enumerate(masks.totals, 1):
        rankings[f"member {member}"] = pd.Series(totals, index=masks.columns)
    scores = ge.truth_scores(rankings, truth).frame().drop(columns="k")
    picture = masks.frame().query("member == 1").drop(columns="member")
    picture["informative"] = picture["column"].isin(truth.informative)
    return {
        "recovery": scores.to_dict("records"),
        "masks": picture.to_dict("records") if seed == 0 else [],
    }

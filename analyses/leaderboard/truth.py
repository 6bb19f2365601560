"""The default's stages and masks on synthetic tables, whose informative columns are known."""

import pandas as pd

import gandalf_explain as ge
from analyses.leaderboard.fits import Source, Task, measure
from analyses.markdown import frame_table

ROWS = 5_000
# Kind, informative columns, noise columns.
SYNTHETIC = [
    (kind, *shape)
    for shape in ((4, 4), (5, 45))
    for kind in ("linear", "quadratic", "interactions")
]
WIDE = ("quadratic", 10, 490)


def recover(kind: str, informative: int, noise: int, seed: int) -> dict[str, float]:
    """Whether the masks find the informative columns, and the R² beside XGBoost's."""
    shape = {"n_informative": informative, "n_noise": noise, "n_rows": ROWS}
    X, y, truth = ge.make_synthetic(kind, **shape, random_state=seed)  # type: ignore[arg-type]
    task = Task.of(X, y, Source("", regression=True), seed)
    model = task.estimator().fit(task.X, task.y)
    masks = ge.stage_masks(model).importance()
    useless = masks.drop(list(truth.informative))
    stages = ge.stage_masks(model).stages()["columns"].explode().dropna()
    is_informative = stages.isin(truth.informative)
    return {
        "enter_first": float(
            stages.index[is_informative].max() < stages.index[~is_informative].min()
        ),
        "first": float(masks[list(truth.informative)].min() > useless.max()),
        "noise_share": useless.sum(),
        "zero": (useless == 0).mean(),
        "r2": model.score(task.X_test, task.test.y),
        "xgboost_r2": measure(task, "XGBoost")["score"],
    }


def synthetic_section(runs: pd.DataFrame) -> list[str]:
    lines = [
        {
            "Target": kind,
            "Informative": f"{informative} of {informative + noise}",
            "All enter before any other": f"{int(own['enter_first'].sum())} of {len(own)} seeds",
            "They have the largest masks": f"{int(own['first'].sum())} of {len(own)} seeds",
            "Noise columns' share, at most": f"{own['noise_share'].max():.1%}",
            "Noise columns at zero": f"{own['zero'].mean():.0%}",
            "R²": round(own["r2"].mean(), 3),
            "XGBoost's R²": round(own["xgboost_r2"].mean(), 3),
        }
        for (informative, noise, kind), own in runs.groupby(["informative", "noise", "kind"])
    ]
    return [
        "## Known truth",
        f"The default model on synthetic regressions of {ROWS * 4 // 5:,} training rows. In "
        "`interactions` the target is x₁·x₂ + x₃·x₄, plus x₅ if there are five. To enter before "
        "another column is to enter at an earlier stage.",
        frame_table(pd.DataFrame(lines)),
    ]

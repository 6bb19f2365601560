"""The page's part on the 14 tables."""

import numpy as np
import pandas as pd

from analyses.leaderboard.fits import (
    DRAWS,
    EXPLAINED_ROWS,
    MAX_ROWS,
    MAX_TEST_ROWS,
    MODELS,
    TABLES,
    UNSEEN,
    VALIDATION_SHARE,
)
from analyses.markdown import frame_table
from gandalf_explain.core.errors import counted


def real_section(fits: pd.DataFrame) -> list[str]:
    whole = fits.groupby("split").size() == len(TABLES) * len(MODELS)
    fits = fits[fits["split"].map(whole)]
    wide = fits.pivot(index=["table", "split"], columns="model")
    logs = np.log(wide["loss"].div(wide["loss"]["XGBoost"], axis=0)).groupby("table").mean()
    logs = logs.loc[list(TABLES), list(MODELS)]
    score, ndcg = (
        wide[what].groupby("table").mean().loc[list(TABLES), list(MODELS)]
        for what in ("score", "ndcg")
    )
    first = wide.xs(0, level="split").loc[list(TABLES)]
    seconds, repeats = first["seconds"][list(MODELS)], first["repeatability"]["default"]
    rises = wide["rise"]["default"].groupby("table").max()
    stages = {"Repeatability": repeats.round(3), "Largest rise": rises.map("{:+z.1%}".format)}
    summary = {
        "Loss": np.exp(logs.mean()).round(3),
        "On the unseen four": np.exp(logs.loc[list(UNSEEN)].mean()).round(3),
        "Worst table": np.exp(logs.max()).round(3),
        "Score": score.mean().round(4),
        "Mask NDCG@5": ndcg.mean().round(3),
        "Lowest": ndcg.min().round(3),
        "CPU seconds": seconds.sum().round().astype(int),
    }
    main = [name for name in MODELS if "quick" not in name]

    def by_table(frame: pd.DataFrame) -> str:
        return frame_table(frame.rename_axis(index="Table", columns=None).reset_index())

    return [
        "## Against models trained here",
        f"{len(TABLES)} tables, with {counted(int(whole.sum()), 'random split')} of each. "
        "*Loss* is held-out log loss or squared error divided by XGBoost's, as a geometric mean. "
        "*Score* is mean accuracy or R². *CPU seconds* add up one fit a table.",
        frame_table(pd.DataFrame(summary).rename_axis("Model").reset_index()),
        "`default` is this toolkit's model, and `gates` the paper's. "
        "**Part of the default's lead is that it is an ensemble over folds**, while "
        "XGBoost, CatBoost and LightGBM are single models. `XGBoost, 7 folds` is an ensemble over "
        "the same folds, and so the like-for-like peer. `quick` is what `--quick` trains.",
        "### Method",
        f"A fifth of a table, up to {MAX_TEST_ROWS:,} rows, is held out. Every model gets the same "
        f"other rows, up to {MAX_ROWS:,}, to train and validate on. Nothing is tuned. XGBoost is "
        "the report's baseline. CatBoost and LightGBM have their own defaults, and keep their best "
        f"round on the same {VALIDATION_SHARE:.0%} of the rows as XGBoost and `gates` do.",
        "The default's settings were chosen on TabArena's training folds, and on rows that split 0 "
        f"does not hold out, of tables other than {', '.join(UNSEEN)}. Splits 1 and 2 hold out "
        "some of those rows. Prototypes of its design had been scored on all the tables, so those "
        "four are unseen by the settings, not by the design.",
        f"The masks are scored against sampled Shapley values of {EXPLAINED_ROWS} held-out rows, "
        f"each with {DRAWS} background rows of its own. No attribution has any part in training, "
        "but the settings were chosen with this score in view.",
        "Times are process CPU time on one thread of a shared machine, on split 0, with the models "
        "taking turns on each table. The trees' include predicting the held-out rows.",
        "### The default's stages",
        "*Repeatability* compares the heatmaps of two seeds on split 0. Each stage's masks are "
        "scaled to a sum of one, each column's mean over the stages is subtracted, and the cells "
        f"are correlated. Its mean is {repeats.mean():.3f}. Both fits have the same rows, and so "
        "the same order of columns: on other rows, columns that are nearly tied can swap. *Largest "
        "rise* is the most by which a stage's held-out loss exceeds that of the stage before it, "
        "on any split. Below zero, every stage improved.",
        by_table(pd.DataFrame(stages).loc[list(TABLES)]),
        "### Loss by table",
        by_table(np.exp(logs[main]).drop(columns="XGBoost").round(3)),
        "### Accuracy or R² by table",
        by_table(score[main].round(4)),
        "### Masks and time by table",
        by_table(
            ndcg[main[:2]]
            .round(3)
            .add_prefix("NDCG@5, ")
            .join(seconds[main[:3]].round(1).add_prefix("Seconds, "))
        ),
    ]

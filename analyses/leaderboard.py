"""The default GANDALF against the paper's and boosted trees, and whether its masks are true.

    OMP_NUM_THREADS=1 python -m analyses.leaderboard --data FOLDER

Each finished fit is a line of a CSV file beside the page, so an interrupted run resumes, and more
`--splits` or `--seeds` extend it. Delete those files to start again.
"""

import argparse
import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import gandalf_explain as ge
from analyses.markdown import frame_table
from gandalf_explain.adapters.xgboost_baseline import fit_xgboost
from gandalf_explain.core.errors import counted
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.samples import Rows
from gandalf_explain.data.target import Target
from gandalf_explain.explainers.shapley import Game, by_output
from gandalf_explain.gandalf.base import GandalfEstimator, labelled_rows
from gandalf_explain.gandalf.job import Folds
from gandalf_explain.gandalf.settings import training_plan
from gandalf_explain.model import log_probabilities, predict_raw
from gandalf_explain.pipeline.options import EFFORTS

MAX_ROWS, MAX_TEST_ROWS = 11_765, 5_000
VALIDATION_SHARE = 0.15
EXPLAINED_ROWS, DRAWS = 150, 16


@dataclass(frozen=True)
class Source:
    """A file. Without `target`, that is its last column."""

    file: str
    regression: bool = False
    target: str | None = None
    categories: tuple[str, ...] = ()


TABLES = {
    "california": Source("california_housing.csv.gz", regression=True),
    "electricity": Source("electricity_cat.csv.gz", categories=("day",)),
    "cpu_act": Source("cpu_act.csv.gz", regression=True),
    "covertype": Source("covertype_15120.csv.gz"),
    "adult": Source("adult.csv.gz"),
    "mercedes_benz": Source("mercedes_benz.csv.gz", True, categories=("X3", "X4", "X6")),
    "pol": Source("pol.csv.gz"),
    "magic_telescope": Source("magic_telescope.csv.gz"),
    "Telco": Source("raw/Telco-Customer-Churn.csv", target="Churn"),
    "titanic": Source("raw/titanic.csv", target="Survived"),
    "house_sales": Source("house_sales.csv.gz", regression=True),
    "eye_movements": Source("eye_movements_cat.csv.gz"),
    "heloc": Source("heloc.csv.gz"),
    "bike_sharing": Source("bike_sharing_hourly.csv.gz", regression=True),
}
# No setting was chosen with these in view.
UNSEEN = ("house_sales", "eye_movements", "heloc", "bike_sharing")
# Kind, informative columns, noise columns.
SYNTHETIC = [(kind, *shape) for shape in ((4, 4), (5, 45)) for kind in ("linear", "quadratic")]
WIDE = ("quadratic", 10, 490)


@dataclass(frozen=True)
class Task:
    """One split. `X` and `y` are the rows to learn from, which `train` and `validation` divide."""

    estimator: Callable[..., GandalfEstimator]
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    codebook: Codebook
    target: Target
    train: Rows
    validation: Rows
    test: Rows
    seed: int

    @classmethod
    def of(cls, X: pd.DataFrame, y: pd.Series, source: Source, seed: int) -> "Task":
        order = np.random.default_rng(seed).permutation(len(X))
        held, known = order[: len(X) // 5][:MAX_TEST_ROWS], order[len(X) // 5 :][:MAX_ROWS]
        kind = ge.GandalfRegressor if source.regression else ge.GandalfClassifier
        columns = dict.fromkeys(source.categories, "categorical")
        estimator = partial(kind, columns=columns, device="cpu", random_state=seed, verbose=False)
        rows = X.iloc[known], y.iloc[known]
        codebook, target, *parts = estimator()._prepared(*rows, None, None, VALIDATION_SHARE, seed)
        test = labelled_rows(codebook, target, X.iloc[held], y.iloc[held])
        return cls(estimator, *rows, X.iloc[held], codebook, target, parts[0], parts[1], test, seed)

    @classmethod
    def read(cls, data: Path, source: Source, seed: int) -> "Task":
        frame = ge.read_table(data / source.file)
        name = source.target or frame.columns[-1]
        return cls.of(frame.drop(columns=name), frame[name], source, seed)


# A fit returns its raw outputs on the test rows, or a GANDALF.
Fit = Callable[[Task], Tensor | GandalfEstimator]


def effort_settings(task: Task, masking: str, effort: str) -> dict[str, Any]:
    model, level = task.estimator(masking=masking), EFFORTS[effort]
    rows = len(task.X) if masking == "all" else len(task.train)
    epochs = math.ceil(level.epochs * training_plan(model, rows).epochs)
    return {"n_members": level.members, "max_epochs": epochs}


def gandalf(task: Task, masking: str, effort: str = "default") -> GandalfEstimator:
    model = task.estimator(masking=masking, **effort_settings(task, masking, effort))
    return model.fit(task.X, task.y)


def xgboost(task: Task, train: Rows | None = None, validation: Rows | None = None) -> Tensor:
    rows = train or task.train, validation or task.validation
    trees = fit_xgboost(
        task.codebook, task.target, *rows, seed=task.seed, device=torch.device("cpu")
    )
    return predict_raw(trees, task.test.values)


def xgboost_folds(task: Task) -> Tensor:
    """One XGBoost on each of the default GANDALF's folds."""
    rows = labelled_rows(task.codebook, task.target, task.X, task.y)
    folds = zip(*Folds.of(rows.y, VALIDATION_SHARE, task.seed).split(range(7)), strict=True)
    return torch.stack([xgboost(task, *map(rows.take, fold)) for fold in folds]).mean(dim=0)


def catboost(task: Task) -> Tensor:
    from catboost import CatBoostClassifier, CatBoostRegressor

    def frame(rows: Rows) -> pd.DataFrame:
        cells = _frame(task, rows)
        return cells.assign(**{name: cells[name].cat.codes for name in categories})

    categories = list(_frame(task, task.test).select_dtypes("category"))
    kind = CatBoostClassifier if task.target.is_classification else CatBoostRegressor
    model = kind(random_seed=task.seed, thread_count=1, verbose=False, allow_writing_files=False)
    checking = frame(task.validation), task.validation.y.numpy()
    options = {"cat_features": categories, "eval_set": checking, "early_stopping_rounds": 100}
    model.fit(frame(task.train), task.train.y.numpy(), **options)
    return _raw(model.predict(frame(task.test), prediction_type="RawFormulaVal"))


def lightgbm(task: Task) -> Tensor:
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    kind: Any = LGBMClassifier if task.target.is_classification else LGBMRegressor
    model = kind(random_state=task.seed, n_jobs=1, verbose=-1)
    checking = [(_frame(task, task.validation), task.validation.y.numpy())]
    stopping = [early_stopping(100, verbose=False)]
    model.fit(_frame(task, task.train), task.train.y.numpy(), eval_set=checking, callbacks=stopping)
    return _raw(model.predict(_frame(task, task.test), raw_score=True))


def _frame(task: Task, rows: Rows) -> pd.DataFrame:
    used = task.codebook.frame(rows.values)[list(task.codebook.schema.used)]
    return used.set_axis([f"x{at}" for at in range(used.shape[1])], axis=1)


def _raw(outputs: Any) -> Tensor:
    return torch.from_numpy(np.asarray(outputs, dtype=float).reshape(len(outputs), -1))


MODELS: dict[str, Fit] = {
    "default": partial(gandalf, masking="all"),
    "gates": partial(gandalf, masking="gates"),
    "XGBoost": xgboost,
    "XGBoost, 7 folds": xgboost_folds,
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "default, quick": partial(gandalf, masking="all", effort="quick"),
    "gates, quick": partial(gandalf, masking="gates", effort="quick"),
}


def measure(task: Task, name: str, explain: bool = True) -> dict[str, float]:
    """Held-out loss and score, the CPU time of fitting, and the masks' NDCG@5."""
    started = time.process_time()
    fitted = MODELS[name](task)
    found, y = {"seconds": time.process_time() - started, "ndcg": np.nan}, task.test.y
    raw = fitted if isinstance(fitted, Tensor) else fitted._raw(task.X_test)
    if explain and not isinstance(fitted, Tensor) and "quick" not in name:
        found["ndcg"] = mask_ndcg(fitted, task)
    if not task.target.is_classification:
        loss = float((raw[:, 0] - y).square().mean())
        return found | {"loss": loss, "score": 1 - loss / float(y.var(correction=0))}
    logs = log_probabilities(raw)
    accuracy = float((logs.argmax(dim=1) == y).double().mean())
    return found | {"loss": float(-logs[torch.arange(len(y)), y].mean()), "score": accuracy}


def mask_ndcg(model: GandalfEstimator, task: Task) -> float:
    predictor = model.predictor_
    background = by_output(predictor, predictor.codebook.values(task.X[:2_000]))
    game = Game(predictor, background, 2 * DRAWS, task.seed, draws=DRAWS)
    reference = game.explain(predictor.codebook.values(task.X_test[:EXPLAINED_ROWS])).importance()
    return ge.ndcg_at_k(reference, ge.stage_masks(model).importance(), 5)


def recover(kind: str, informative: int, noise: int, seed: int, members: int) -> dict[str, float]:
    """Whether the masks find the informative columns, and the R² beside XGBoost's."""
    shape = {"n_informative": informative, "n_noise": noise, "n_rows": 12_500}
    X, y, truth = ge.make_synthetic(kind, **shape, random_state=seed)  # type: ignore[arg-type]
    task = Task.of(X, y, Source("", regression=True), seed)
    model = task.estimator(n_members=members).fit(task.X, task.y)
    masks = ge.stage_masks(model).importance()
    useless = masks.drop(list(truth.informative))
    return {
        "first": float(masks[list(truth.informative)].min() > useless.max()),
        "noise_share": useless.sum(),
        "zero": (useless == 0).mean(),
        "r2": model.score(task.X_test, task.test.y),
        "xgboost_r2": measure(task, "XGBoost")["score"],
    }


def keep(file: Path, key: dict[str, Any], work: Callable[[], dict[str, float]]) -> None:
    """Add a line for `key`, unless the file has it."""
    if file.exists() and (pd.read_csv(file)[list(key)] == pd.Series(key)).all(axis=1).any():
        return
    line = pd.DataFrame([key | work()])
    line.to_csv(file, mode="a", header=not file.exists(), index=False, float_format="%.6g")


def run_split(data: Path, file: Path, split: int) -> None:
    for table, source in TABLES.items():
        task = Task.read(data, source, split)
        for model in MODELS:
            key = {"split": split, "table": table, "model": model}
            keep(file, key, partial(measure, task, model))


def run_synthetic(file: Path, seeds: int, members: int) -> None:
    for seed, shape in [*[(0, WIDE)] * bool(seeds), *product(range(seeds), SYNTHETIC)]:
        key = dict(zip(("kind", "informative", "noise"), shape, strict=True))
        work = partial(recover, *shape, seed, members)
        keep(file, key | {"seed": seed, "members": members}, work)


def real_section(fits: pd.DataFrame) -> list[str]:
    whole = fits.groupby("split").size() == len(TABLES) * len(MODELS)
    fits = fits[fits["split"].map(whole)]
    wide = fits.pivot(index=["table", "split"], columns="model")
    logs = np.log(wide["loss"].div(wide["loss"]["XGBoost"], axis=0)).groupby("table").mean()
    logs = logs.loc[list(TABLES), list(MODELS)]
    score, ndcg, seconds = (
        wide[what].groupby("table").mean().loc[list(TABLES), list(MODELS)]
        for what in ("score", "ndcg", "seconds")
    )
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
        f"{len(TABLES)} tables, with {counted(int(whole.sum()), 'random split')} of each. "
        "*Loss* is held-out log loss or squared error divided by XGBoost's, as a geometric mean. "
        "*Score* is mean accuracy or R². *CPU seconds* add up one fit a table.",
        frame_table(pd.DataFrame(summary).rename_axis("Model").reset_index()),
        "`default` is this toolkit's model, and `gates` the paper's, the default of release "
        "0.1.0. **Part of the default's lead is that it is an ensemble over folds**, while "
        "XGBoost, CatBoost and LightGBM are single models. `XGBoost, 7 folds` is an ensemble over "
        "the same folds, and so the like-for-like peer. `quick` is what `--quick` trains.",
        "## Method",
        f"A fifth of a table, up to {MAX_TEST_ROWS:,} rows, is held out. Every model gets the same "
        f"other rows, up to {MAX_ROWS:,}, to train and validate on. Nothing is tuned. XGBoost is "
        "the report's baseline. CatBoost and LightGBM have their own defaults, and keep their best "
        f"round on the same {VALIDATION_SHARE:.0%} of the rows as XGBoost and `gates` do.",
        "The default's settings were chosen on small tables and on rows that split 0 does not hold "
        f"out, of tables other than {', '.join(UNSEEN)}. Splits 1 and 2 hold out some of those "
        "rows. Its logit scaling and the work on its noise followed a look at split 0's results, "
        "and a prototype of its design had been scored on all the tables. So those four are "
        "unseen by the settings, not by the design.",
        f"The masks are scored against sampled Shapley values of {EXPLAINED_ROWS} held-out rows, "
        f"each with {DRAWS} background rows of its own. No attribution has any part in training, "
        "but the noise's settings were chosen with this score in view.",
        "Times are process CPU time on one thread of a shared machine, with the models taking "
        "turns on each table. The trees' include predicting the held-out rows. [The benchmark]"
        "(../speed.md) times the default beside release 0.1.0.",
        "## Loss by table",
        by_table(np.exp(logs[main]).drop(columns="XGBoost").round(3)),
        "## Accuracy or R² by table",
        by_table(score[main].round(4)),
        "## Masks and time by table",
        by_table(
            ndcg[main[:2]]
            .round(3)
            .add_prefix("NDCG@5, ")
            .join(seconds[main[:3]].round(1).add_prefix("Seconds, "))
        ),
    ]


def synthetic_section(runs: pd.DataFrame) -> list[str]:
    lines = [
        {
            "Target": kind,
            "Informative": f"{informative} of {informative + noise}",
            "Members": members,
            "They come first": f"{int(own['first'].sum())} of {len(own)} seeds",
            "Noise columns' share, at most": f"{own['noise_share'].max():.1%}",
            "Noise columns at zero": f"{own['zero'].mean():.0%}",
            "R²": round(own["r2"].mean(), 3),
            "XGBoost's R²": round(own["xgboost_r2"].mean(), 3),
        }
        for (informative, noise, kind, members), own in runs.groupby(
            ["informative", "noise", "kind", "members"]
        )
    ]
    return [
        "## Known truth",
        "The default's masks on synthetic regressions of 10,000 training rows.",
        frame_table(pd.DataFrame(lines)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder of real tables")
    parser.add_argument("--out", type=Path, default=Path("reports/leaderboard"))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=20, help="for each synthetic table")
    parser.add_argument("--members", type=int, default=7, help="on the synthetic tables")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    fits, truth = given.out / "fits.csv", given.out / "truth.csv"
    warnings.simplefilter("ignore", ge.GandalfWarning)
    for split in range(given.splits):
        run_split(given.data, fits, split)
    run_synthetic(truth, given.seeds, given.members)
    parts = ["# Leaderboard", *(real_section(pd.read_csv(fits)) if fits.exists() else [])]
    parts += synthetic_section(pd.read_csv(truth)) if truth.exists() else []
    parts.append(
        f"Made by `python -m analyses.leaderboard --data FOLDER --splits {given.splits} "
        f"--seeds {given.seeds}`."
    )
    (given.out / "README.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

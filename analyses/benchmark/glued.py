"""A report on a numeric table of two classes, from pytorch_tabular, XGBoost, Captum and SHAP.

This is the script that a user of those libraries would write. It uses nothing of this toolkit.
"""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import shap
import torch
from sklearn.metrics import accuracy_score, ndcg_score
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

from analyses.benchmark import peer, plan
from analyses.benchmark.plan import TARGET

PATIENCE = 15
CAPTUM_BATCH = 128
REMOVAL_ROWS, RANDOM_ORDERS = 1_000, 10
DEPENDENCE_PLOTS = 6
steps: dict[str, float] = {}


@contextmanager
def step(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    steps[name] = round(time.perf_counter() - start, 2)


def main(path: Path, target: str, out: Path, rows: int, background: int, epochs: int) -> None:
    out.mkdir()
    torch.manual_seed(0)
    table = pd.read_csv(path).rename(columns={target: TARGET})
    table[TARGET] = pd.factorize(table[TARGET], sort=True)[0]
    known, test = train_test_split(table, test_size=0.2, stratify=table[TARGET], random_state=0)
    train, validation = train_test_split(known, test_size=0.15, random_state=0)
    names = list(table.columns.drop(TARGET))

    with step("Training GANDALF"):
        model = peer.fit(train, validation, epochs, PATIENCE)
    with step("Training XGBoost"):
        trees = XGBClassifier(
            n_estimators=1_000,
            learning_rate=0.1,
            subsample=0.8,
            colsample_bytree=0.8,
            early_stopping_rounds=30,
        )
        stopping = [(validation[names], validation[TARGET])]
        trees.fit(train[names], train[TARGET], eval_set=stopping, verbose=False)

    network, explained = peer.Network(model), test[names].head(rows)
    x, pool = network.inputs(test), network.inputs(train.head(plan.SAMPLED_BACKGROUND))
    with step("Captum"):
        paired = pool[: plan.PAIRED_BACKGROUND]
        values = {
            method: network.attribute(method, x[:rows], baselines, CAPTUM_BATCH).numpy()
            for method, baselines in (("gradient_shap", pool), ("deep_lift", paired))
        }
    with step("SHAP"):
        permutations = shap.PermutationExplainer(
            lambda cells: network(torch.from_numpy(cells).float()).numpy(),
            pool[:background].numpy(),
            feature_names=names,
            seed=0,
        )
        of_network = permutations(x[:rows].numpy(), max_evals=2 * len(names) + 1, silent=True)
        of_network.data = explained.to_numpy()
        of_trees = shap.TreeExplainer(trees, train[names].head(background))(explained)
        values |= {"shapley": of_network.values, "xgboost_shapley": of_trees.values}
    importance = pd.DataFrame(
        {name: abs(each).mean(axis=0) for name, each in values.items()}, names
    )
    importance["mask"] = model.feature_importance().set_index("Features")["importance"]

    with step("Removing columns"):
        rng, x, y = np.random.default_rng(0), x[:REMOVAL_ROWS], test[TARGET][:REMOVAL_ROWS]
        noise = pool.mean(dim=0) + pool.std(dim=0) * torch.randn_like(x)
        orders = {f"random {n}": rng.permutation(len(names)) for n in range(RANDOM_ORDERS)}
        for ranking in ("shapley", "mask"):
            order = importance[ranking].to_numpy().argsort()
            orders |= {f"{ranking} MoRF": order[::-1], f"{ranking} LeRF": order}
        curves = {
            name: [
                np.mean((network.without(x, noise, order[:count].tolist()) > 0) == y)
                for count in range(len(names) + 1)
            ]
            for name, order in orders.items()
        }

    def save(name: str) -> None:
        plt.savefig(out / f"{name}.png", bbox_inches="tight")
        plt.close("all")

    with step("Drawing"):
        plt.switch_backend("agg")
        for name, explanation in (("gandalf", of_network), ("xgboost", of_trees)):
            for plot in (shap.plots.bar, shap.plots.beeswarm):
                plot(explanation, show=False)
                save(f"{name}_{plot.__name__}")
        for column in importance["shapley"].nlargest(DEPENDENCE_PLOTS).index:
            shap.plots.scatter(of_network[:, column], show=False)
            save(f"dependence_{column}")
        shap.plots.waterfall(of_network[0], show=False)
        save("waterfall")
        pd.DataFrame(curves).plot()
        save("removal")

    importance.to_csv(out / "importance.csv")
    scores = {
        "metric": "accuracy",
        "gandalf": accuracy_score(test[TARGET], peer.predict(model, test)),
        "xgboost": accuracy_score(test[TARGET], trees.predict(test[names])),
    }
    ndcg = ndcg_score([importance["shapley"]], [importance["mask"]], k=5)
    results = {"scores": scores, "ndcg": float(ndcg), "explained_rows": len(explained)}
    results |= {"figures": len([*out.glob("*.png")]), "steps": steps}
    (out / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rows", type=int, required=True, help="held-out rows to explain")
    parser.add_argument("--background", type=int, required=True, help="rows, for Shapley values")
    parser.add_argument("--epochs", type=int, default=60, help="at most")
    main(**vars(parser.parse_args()))

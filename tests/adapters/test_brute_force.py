"""Shapley values of every kind of model, against all coalitions through its own `predict`."""

import math

import numpy as np
import pandas as pd
import pytest

import gandalf_explain as ge
from tests.adapters.models import cat, fit, lgbm, one_hot, raw_of, xgb

TARGETS = {"quantity": "Fare", "two": "Survived", "three": "Pclass"}
ROWS, BACKGROUND = 2, 16


@pytest.fixture(scope="module")
def titanic(shared):
    """Ten columns beside any of the targets, with gaps in a number and in two categories."""
    table = pd.read_csv(shared / "data" / "raw" / "titanic.csv")
    table = table.assign(
        Pclass=table.Pclass - 1,
        Deck=table.Cabin.str[0],
        Title=table.Name.str.extract(r"(Mr|Mrs|Miss|Master)\.")[0].fillna("other"),
        Letters=table.Name.str.len(),
    ).drop(columns=["PassengerId", "Name", "Ticket", "Cabin"])
    return table.astype(dict.fromkeys(["Sex", "Embarked", "Deck", "Title"], "category"))


def gandalf(task):
    kind = ge.GandalfRegressor if task == "quantity" else ge.GandalfClassifier
    return kind(n_members=2, n_stages=2, max_epochs=5, random_state=0, verbose=False)


def function(task):
    def formula(rows):
        pull = rows.Age.fillna(40) / 20 * (rows.Sex == "male") - rows.Deck.notna() * rows.SibSp
        pull += np.sin(rows.Letters / 5) * rows.Title.isin(["Mr", "Miss"]) + rows.Parch.clip(0, 1)
        if task == "quantity":
            return pull.to_numpy()
        logits = np.c_[pull, 0 * pull, (rows.Embarked == "C") - pull**2 / 4]
        odds = np.exp(logits[:, : 2 if task == "two" else 3])
        return odds / odds.sum(axis=1, keepdims=True)

    return formula


def brute_force(predict, rows, background):
    """Rows × columns × outputs, from the definition. `predict` gives rows × outputs."""
    columns = rows.shape[1]
    coalitions = np.arange(2**columns)
    member = (coalitions[:, None] >> np.arange(columns) & 1).astype(bool)
    both = pd.concat([background, rows], ignore_index=True)
    weights = np.array([1 / (columns * math.comb(columns - 1, size)) for size in range(columns)])
    found = []
    for row in range(len(background), len(both)):
        donors = np.where(member[:, None], row, np.arange(len(background))[:, None])
        mixed = {n: both[n].array.take(donors[..., at].ravel()) for at, n in enumerate(both)}
        mixed = pd.DataFrame(mixed).astype(both.dtypes)
        worth = predict(mixed).reshape(len(member), len(background), -1).mean(axis=1)
        without = [coalitions[~member[:, at]] for at in range(columns)]
        found.append(
            [
                weights[member[others].sum(axis=1)] @ (worth[others + 2**at] - worth[others])
                for at, others in enumerate(without)
            ]
        )
    return np.array(found)


def distances(table, make, task, n_rows=ROWS, n_background=BACKGROUND):
    """For each output, the L1 distance of `shapley` at its defaults, as a share of the truth."""
    X, y = table.drop(columns=TARGETS[task]), table[TARGETS[task]]
    if make is cat:  # It takes no missing level.
        X = X.assign(**{n: X[n].cat.add_categories("?").fillna("?") for n in ("Deck", "Embarked")})
    model = make(task) if make is function else fit(make(task), X, y)
    own = model if make is function else getattr(model, "predict_proba", model.predict)
    rows, background = X[X.Age.isna()][:1], X.sample(n_background, random_state=0)
    rows = pd.concat([rows, X.sample(n_rows - 1, random_state=1)])

    def outputs(mixed):
        predicted = np.asarray(own(mixed), dtype=float)
        if task == "quantity":
            return predicted
        return np.c_[raw_of(predicted), predicted[:, 1:] if task == "two" else predicted]

    names = ["raw"] if task == "quantity" else ["raw", "probability"]
    exact = np.split(brute_force(outputs, rows, background), len(names), axis=2)
    found = (ge.shapley(model, rows, background, output=name).values for name in names)
    return {
        name: np.abs(ours.reshape(truth.shape) - truth).sum() / np.abs(truth).sum()
        for name, ours, truth in zip(names, found, exact, strict=True)
    }


@pytest.mark.filterwarnings("ignore:The table differs from the training rows")
@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("make", [gandalf, xgb, lgbm, cat, one_hot, function])
def test_values_are_within_five_percent_of_brute_force(titanic, make, task):
    assert max(distances(titanic, make, task).values()) < 0.05

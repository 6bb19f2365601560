import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import gandalf_explain as ge
from tests.adapters.tabular_stand_in import TabularModel

pytestmark = pytest.mark.filterwarnings("ignore:Levels not seen")

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "colour": rng.choice(["red", "green", "blue", None], 200),
        "size": rng.normal(50, 10, 200),
        "floor": rng.choice([10, 2, 0], 200),
        "age": rng.exponential(3, 200),
        "member": rng.random(200) < 0.5,
    }
)
NEW = X.assign(colour=X.colour.mask(X.age > 6, "pink"), floor=X.floor.mask(X.age < 1, 7))
PRICE = X["size"].rename("price")


@pytest.mark.parametrize("deep_head", [False, True])
@pytest.mark.parametrize("labels", [None, ["yes", "no"], [30, 4, 10]])
def test_it_predicts_as_the_original(labels, deep_head, tmp_path):
    y = pd.Series(np.resize(labels, 200), name="kind") if labels else PRICE
    original = TabularModel(X, y, deep_head)
    ge.from_pytorch_tabular(original).save(tmp_path / "model")
    model = ge.load_model(tmp_path / "model")
    found = model.predict_proba(NEW) if labels else model.predict(NEW)
    np.testing.assert_allclose(found, original.predict(NEW), atol=1e-5)
    assert not labels or list(model.classes_) == sorted(labels)
    assert ge.deep_lift(model, NEW[:10]).completeness_error() < 1e-4


@pytest.mark.parametrize("t", [[0.2, 0.9, 0.35], [-0.3, 0.0, 1e-6]])
def test_masks_use_the_learned_t_under_the_right_names(t):
    original = TabularModel(X, PRICE)
    units = original.model.backbone.gflus
    units.t.data[:, 0] = torch.tensor(t)
    owners = np.array(["size", "age", *np.repeat(["colour", "floor", "member"], 2)])
    expected = pd.DataFrame(units.masks().detach().numpy().T).groupby(owners).mean()
    model = ge.from_pytorch_tabular(original)
    masks = ge.stage_masks(model)
    np.testing.assert_allclose(
        masks[0].T, (expected / expected.sum()).loc[[*masks.columns]], atol=1e-6
    )
    np.testing.assert_allclose(model.predict(X), original.predict(X), atol=1e-5)


def test_attributions_go_to_the_only_column_that_the_original_reads():
    original = TabularModel(X, PRICE)
    inputs = original.model.embedding_layer
    inputs.normalizing_batch_norm[0].weight.data.zero_()
    for position in 0, 2:
        inputs.cat_embedding_layers[position].weight.data.zero_()
    found = ge.deep_lift(ge.from_pytorch_tabular(original), X[:20], X[:16]).importance()
    assert list(found[found > 1e-9].index) == ["floor"]


def test_the_default_background_resembles_the_training_rows():
    original = TabularModel(X, PRICE)
    base = ge.deep_lift(ge.from_pytorch_tabular(original), X[:1]).base_values[0]
    assert abs(base - original.predict(X).mean()) < 0.2 * original.predict(X).std()
    del original.datamodule.train_dataset
    with pytest.warns(ge.GandalfWarning, match="without its training rows"):
        model = ge.from_pytorch_tabular(original)
    np.testing.assert_allclose(model.predict(X), original.predict(X), atol=1e-5)


def test_a_clone_trains_the_same_architecture_afresh():
    model = ge.from_pytorch_tabular(TabularModel(X, PRICE, deep_head=True))
    network = clone(model).set_params(max_epochs=1).fit(X, PRICE).network_
    assert (network.n_members, network.gflu.n_stages, network.arguments["head"]) == (1, 3, [8])


@pytest.mark.parametrize(
    ("owner", "setting", "value"),
    [
        ("config", "continuous_feature_transform", "yeo-johnson"),
        ("config", "date_columns", [("day", "M", None)]),
        ("config", "target", ["price", "cost"]),
        ("hparams", "target_range", [(0, 1)]),
    ],
)
def test_other_preprocessing_is_refused_by_name(owner, setting, value):
    original = TabularModel(X, PRICE)
    owners = {"config": original.datamodule.config, "hparams": original.model.hparams}
    setattr(owners[owner], setting, value)
    with pytest.raises(ge.InputError, match=f"uses {setting}="):
        ge.from_pytorch_tabular(original)


def test_other_models_are_refused_by_name():
    scaled, other = TabularModel(X, PRICE), TabularModel(X, PRICE)
    vars(scaled.datamodule).update(
        do_target_transform=True, target_transform_template=StandardScaler()
    )
    other.model = torch.nn.Identity()
    for cause, original in {
        "target_transform=StandardScaler": scaled,
        "is a Identity": other,
        "activation GELU": TabularModel(X, PRICE, True, torch.nn.GELU),
        "'red ', 'red'|'red', 'red '": TabularModel(X.replace("blue", "red "), PRICE),
        "trained TabularModel": ge.GandalfRegressor(),
    }.items():
        with pytest.raises(ge.InputError, match=cause):
            ge.from_pytorch_tabular(original)


def test_a_network_that_computes_something_else_is_refused():
    original = TabularModel(X, PRICE)
    original.model.backbone.append(torch.nn.Tanh())
    with pytest.raises(ge.InputError, match="differ from the original's"):
        ge.from_pytorch_tabular(original)


def test_a_report_on_the_imported_model():
    original = TabularModel(X, PRICE)
    table = NEW.assign(price=original.predict(NEW))
    model = ge.from_pytorch_tabular(original)
    report = ge.explain(table[:140], "price", test=table[140:], model=model, effort="quick")
    assert report.results.scores.interval("gandalf", "r2").value == pytest.approx(1)
    assert "colour" in report._repr_html_()


@pytest.mark.skipif(
    not importlib.util.find_spec("pytorch_tabular"),
    reason="pytorch_tabular needs pandas 2, so `make bench` runs this check in its own environment",
)
def test_against_the_real_library():
    command = [sys.executable, "-m", "analyses.pytorch_tabular_import"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)

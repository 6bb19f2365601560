"""Objects with the attributes of a trained pytorch_tabular GANDALF, and a plain forward pass."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import LabelEncoder, StandardScaler
from torch import nn


class BatchNorm1d(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.BatchNorm1d(width))
        self[0].running_mean.normal_()
        self[0].running_var.uniform_(0.5, 2)
        self[0].weight.data.normal_()
        self[0].bias.data.normal_()


class Inputs(nn.Module):
    def __init__(self, n_numbers, slots):
        super().__init__()
        self.continuous_dim, self.batch_norm_continuous_input = n_numbers, True
        self.normalizing_batch_norm = BatchNorm1d(n_numbers)
        self.cat_embedding_layers = nn.ModuleList(nn.Embedding(count, 2) for count in slots)

    def forward(self, batch):
        pairs = zip(self.cat_embedding_layers, batch["categorical"].T, strict=True)
        numbers = self.normalizing_batch_norm(batch["continuous"])
        return torch.cat([numbers, *(table(slots) for table, slots in pairs)], dim=1)


class Units(nn.Module):
    n_stages, feature_sparsity, learnable_sparsity = 3, 0.3, True

    def __init__(self, width):
        super().__init__()
        self.n_features_in, self.dropout = width, nn.Dropout(0.1)
        self.W_in = nn.ModuleList(nn.Linear(2 * width, 2 * width) for _ in range(3))
        self.W_out = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(3))
        self.feature_masks = nn.Parameter(torch.rand(3, width))
        self.t = nn.Parameter(torch.tensor([[0.2], [0.9], [0.35]]))

    def masks(self):
        scores = self.feature_masks
        ramp = (scores - scores.amax(1, keepdim=True) + self.t.relu()).relu() + 1e-8
        return nn.functional.normalize(ramp * scores.exp(), p=1, dim=1)

    def forward(self, x):
        state = x
        for mask, gates, candidate in zip(self.masks(), self.W_in, self.W_out, strict=True):
            update, reset = gates(torch.cat([mask * x, state], 1)).sigmoid().chunk(2, 1)
            state = state.lerp(candidate(torch.cat([reset * state, x], 1)).tanh(), update)
        return state


class Holder(nn.Sequential):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            self.add_module(name, part)


class LinearHead(Holder):
    pass


class GANDALFModel(Holder):
    pass


class Offset(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.add_value = nn.Parameter(3 * torch.rand(outputs))

    def forward(self, x):
        return x + self.add_value


class TabularModel:
    """Float columns are continuous and all others categorical. The weights are random."""

    def __init__(self, X, y, deep_head=False, activation=nn.ReLU):
        numbers = list(X.select_dtypes(float))
        categories = [name for name in X if name not in numbers]
        mapping = {name: _mapping(X[name]) for name in categories}
        labels = None if y.dtype.kind == "f" else [LabelEncoder().fit(y)]
        config = SimpleNamespace(
            task="classification" if labels else "regression",
            target=[y.name],
            continuous_cols=numbers,
            categorical_cols=categories,
            date_columns=[],
            encode_date_columns=True,
            continuous_feature_transform=None,
            normalize_continuous_features=True,
        )
        self.datamodule = SimpleNamespace(
            config=config,
            scaler=StandardScaler().fit(X[numbers]),
            categorical_encoder=SimpleNamespace(_mapping=mapping),
            label_encoder=labels,
            do_target_transform=False,
        )
        scaled, slots = (part.numpy() for part in self._batch(X).values())
        self.datamodule.train_dataset = SimpleNamespace(continuous_X=scaled, categorical_X=slots)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            inputs = Inputs(len(numbers), [len(each) + 1 for each in mapping.values()])
            self.model = _network(inputs, y.nunique() if labels else 1, deep_head, activation)

    def _batch(self, X):
        data = self.datamodule
        slots = [
            [mapping["value"].to_dict().get(cell, 0) for cell in _filled(X[name])]
            for name, mapping in data.categorical_encoder._mapping.items()
        ]
        return {
            "continuous": torch.tensor(
                data.scaler.transform(X[data.config.continuous_cols])
            ).float(),
            "categorical": torch.tensor(np.array(slots, dtype=int).reshape(len(slots), len(X)).T),
        }

    @torch.no_grad()
    def predict(self, X):
        outputs = self.model(self._batch(X))
        return (outputs.softmax(dim=1) if outputs.shape[1] > 1 else outputs[:, 0]).numpy()


def _filled(cells):
    return [0 if pd.isna(cell) else cell for cell in cells]


def _mapping(cells):
    levels = list(dict.fromkeys(_filled(cells)))
    return pd.DataFrame({"value": range(1, len(levels) + 1)}, index=levels)


def _network(inputs, outputs, deep_head, activation):
    width = inputs.continuous_dim + 2 * len(inputs.cat_embedding_layers)
    layers = [nn.Linear(width, outputs)]
    if deep_head:
        layers[:0] = [BatchNorm1d(width), nn.Linear(width, width), activation(), nn.Dropout(0.2)]
    head = nn.Sequential(LinearHead(layers=nn.Sequential(*layers)), Offset(outputs))
    model = GANDALFModel(embedding_layer=inputs, backbone=Holder(gflus=Units(width)), head=head)
    model.hparams = SimpleNamespace(target_range=None)
    return model.eval()

"""The same work with pytorch_tabular and Captum, with their logging and checkpoints turned off."""

import logging
import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from captum.attr import DeepLiftShap, GradientShap
from pytorch_tabular import TabularModel
from pytorch_tabular.config import DataConfig, OptimizerConfig, TrainerConfig
from pytorch_tabular.models import GANDALFConfig
from scipy.integrate import trapezoid
from torch import Tensor, nn

import gandalf_explain as ge
from analyses.benchmark.plan import BATCH, HEAD, LEARNING_RATE, SAMPLES, STAGES, TARGET
from analyses.benchmark.tables import Table
from gandalf_explain.evaluation.ablation import Steps

# This module runs only in a process of its own.
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)


def fit(table: Table, epochs: int, device: str) -> Any:
    model = TabularModel(
        data_config=DataConfig(target=[TARGET], continuous_cols=table.columns),
        model_config=GANDALFConfig(
            "classification" if table.is_classification else "regression",
            gflu_stages=STAGES,
            head_config={"layers": "-".join(map(str, HEAD))},
            learning_rate=LEARNING_RATE,
        ),
        optimizer_config=OptimizerConfig("AdamW"),
        trainer_config=TrainerConfig(
            batch_size=BATCH,
            max_epochs=epochs,
            accelerator=device,
            devices=1,
            checkpoints=None,
            early_stopping=None,
            load_best=False,
            progress_bar="none",
            trainer_kwargs={"enable_model_summary": False, "num_sanity_val_steps": 0},
        ),
        verbose=False,
        suppress_lightning_logger=True,
    )
    model.fit(table.train, table.validation)
    return model


def save(model: Any, name: str) -> None:
    """For both sides, so that they explain the same function."""
    ge.from_pytorch_tabular(model, "cpu").save(f"{name}.safetensors")
    Path(f"{name}.pickle").write_bytes(pickle.dumps(model))


def load(name: str, device: str) -> Any:
    model = pickle.loads(Path(f"{name}.pickle").read_bytes())
    model.model.to(device).eval()
    return model


def predict(model: Any, rows: pd.DataFrame) -> np.ndarray:
    return model.predict(rows)[f"{TARGET}_prediction"].to_numpy()


class _RawOutput(nn.Module):
    """The network after its embedding layer, giving the target or the log-odds."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.network.compute_head(self.network.compute_backbone(x))["logits"]
        return outputs.diff(dim=1)[:, 0] if outputs.shape[1] == 2 else outputs[:, 0]


def attribution(
    model: Any, method: str, rows: pd.DataFrame, background: pd.DataFrame, batch: int = 0
) -> Any:
    """The work to time, and a function that gives the completeness error of its result."""
    network, x, b = _RawOutput(model.model), _inputs(model, rows), _inputs(model, background)

    def attribute(part: Tensor) -> Tensor:
        if method == "deep_lift":
            return DeepLiftShap(network).attribute(part, b).detach()
        return GradientShap(network).attribute(part, b, n_samples=SAMPLES).detach()

    def work() -> Tensor:
        return torch.cat([attribute(part) for part in x.split(batch or len(x))])

    @torch.no_grad()
    def error(values: Tensor) -> float:
        change = network(x) - network(b).mean()
        return float((values.sum(dim=1) - change).abs().mean() / change.abs().mean())

    return work, error


@torch.no_grad()
def _inputs(model: Any, rows: pd.DataFrame) -> Tensor:
    network, batches = model.model, model.datamodule.prepare_inference_dataloader(rows)
    numbers = torch.cat([batch["continuous"] for batch in batches]).to(network.device)
    return network.embed_input({"continuous": numbers, "categorical": numbers[:, :0]})


def ablation_area(model: Any, table: Table, rows: pd.DataFrame, ranking: pd.Series) -> float:
    """Both curves through `predict`. The two ends that they share are predicted once."""
    train, order = table.train[table.columns], list(ranking.sort_values(ascending=False).index)
    draws = np.random.default_rng(0).normal(train.mean(), train.std(), (len(rows), len(order)))
    noise = pd.DataFrame(draws, index=rows.index, columns=table.columns)

    def score(removed: list[str]) -> float:
        changed = rows.mask(np.broadcast_to(rows.columns.isin(removed), rows.shape), noise)
        return table.score(rows, predict(model, changed))

    counts = Steps(len(order)).removed
    first, last = score([]), score(order)
    morf = np.array([first, *(score(order[:n]) for n in counts[1:-1]), last])
    lerf = np.array([first, *(score(order[-n:]) for n in counts[1:-1]), last])
    return float(trapezoid(lerf - morf, counts / len(order)))

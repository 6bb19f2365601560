"""GANDALF by pytorch_tabular and its attributions by Captum, as fast as their options allow."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from captum.attr import DeepLiftShap, GradientShap
from pytorch_tabular import TabularModel
from pytorch_tabular.config import DataConfig, OptimizerConfig, TrainerConfig
from pytorch_tabular.models import GANDALFConfig
from torch import Tensor, nn

from analyses.benchmark.plan import BATCH, HEAD, LEARNING_RATE, SAMPLES, STAGES, TARGET

# This module runs only in a process of its own.
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)


def fit(train: pd.DataFrame, validation: pd.DataFrame, epochs: int, patience: int = 0) -> Any:
    """With `patience` it stops early and keeps its best epoch, for which it needs checkpoints."""
    watched = "valid_loss" if patience else None
    model = TabularModel(
        data_config=DataConfig(target=[TARGET], continuous_cols=list(train.columns.drop(TARGET))),
        model_config=GANDALFConfig(
            "classification" if train[TARGET].dtype.kind == "i" else "regression",
            gflu_stages=STAGES,
            head_config={"layers": "-".join(map(str, HEAD))},
            learning_rate=LEARNING_RATE,
        ),
        optimizer_config=OptimizerConfig("AdamW"),
        trainer_config=TrainerConfig(
            batch_size=BATCH,
            max_epochs=epochs,
            accelerator="cpu",
            devices=1,
            checkpoints=watched,
            early_stopping=watched,
            early_stopping_patience=patience,
            load_best=bool(patience),
            progress_bar="none",
            trainer_kwargs={"enable_model_summary": False, "num_sanity_val_steps": 0},
        ),
        verbose=False,
        suppress_lightning_logger=True,
    )
    model.fit(train, validation)
    return model


def predict(model: Any, rows: pd.DataFrame) -> np.ndarray:
    return model.predict(rows)[f"{TARGET}_prediction"].to_numpy()


class Network(nn.Module):
    """A fitted network after its embedding layer, giving the target or the log-odds."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.network, self._data = model.model.eval().requires_grad_(False), model.datamodule

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.network.compute_head(self.network.compute_backbone(x))["logits"]
        return outputs.diff(dim=1)[:, 0] if outputs.shape[1] == 2 else outputs[:, 0]

    def inputs(self, rows: pd.DataFrame) -> Tensor:
        batches = self._data.prepare_inference_dataloader(rows)
        numbers = torch.cat([batch["continuous"] for batch in batches])
        return self.network.embed_input({"continuous": numbers, "categorical": numbers[:, :0]})

    def attribute(self, method: str, x: Tensor, background: Tensor, batch: int) -> Tensor:
        """Captum, fed `batch` rows at a time."""
        sampled = method == "gradient_shap"
        captum = GradientShap(self) if sampled else DeepLiftShap(self)
        options = {"n_samples": SAMPLES} if sampled else {}
        parts = (captum.attribute(part, background, **options) for part in x.split(batch))
        return torch.cat([part.detach() for part in parts])

    def completeness_error(self, values: Tensor, x: Tensor, background: Tensor) -> float:
        change = self(x) - self(background).mean()
        return float((values.sum(dim=1) - change).abs().mean() / change.abs().mean())

    def without(self, x: Tensor, noise: Tensor, columns: Sequence[int]) -> np.ndarray:
        """The outputs with these columns taken from `noise`."""
        changed = x.clone()
        changed[:, columns] = noise[:, columns]
        return self(changed).numpy()

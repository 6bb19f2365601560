"""The XGBoost baseline, trained on the same rows and columns as GANDALF."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xgboost
from torch import Tensor

from gandalf_explain.core.errors import warn
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.samples import Rows, target_scale
from gandalf_explain.data.target import Target
from gandalf_explain.gandalf.encoder import date_cycles

DEFAULT_PARAMETERS: dict[str, Any] = {
    "learning_rate": 0.1,
    "max_depth": 6,
    "subsample": 0.8,
    "colsample_bytree": 0.8,
    "rounds": 1_000,
}
_PATIENCE = 30
_CHUNK_ROWS = 100_000
# Before XGBoost 3.3, TreeSHAP on a GPU sends rows down wrong branches past this many levels.
_MAX_GPU_LEVELS = 32
# Up to so many typical deviations from zero, float32 is finer than XGBoost's bins.
_MAX_DISTANCE = 2**14


@dataclass(frozen=True)
class XGBoostPredictor:
    """A booster cut to its best round, whose outputs are scaled back to the target's units.

    An input is its column minus `centres`, which spares float32 large offsets, or, where `periods`
    is above zero, a date's place within a year, week or day. Codes from `unseen` up are missing.
    """

    codebook: Codebook
    target: Target
    booster: xgboost.Booster
    input_columns: Tensor
    centres: Tensor
    periods: Tensor
    unseen: Tensor
    offset: float = 0.0
    scale: float = 1.0
    booster_device: str = "cpu"

    @property
    def device(self) -> torch.device:
        return self.input_columns.device

    def encode(self, values: Tensor) -> Tensor:
        encoded = values.new_empty(len(values), len(self.input_columns), dtype=torch.float32)
        for part, into in zip(values.split(_CHUNK_ROWS), encoded.split(_CHUNK_ROWS), strict=True):
            cells = part[:, self.input_columns]
            inputs = torch.where(self.unseen.isfinite(), cells.floor(), cells - self.centres)
            if any(column.kind == "date" for column in self.codebook.schema.columns):
                inputs = torch.where(self.periods > 0, cells % self.periods, inputs)
            into.copy_(inputs.clamp_(-1e38, 1e38).masked_fill_(cells >= self.unseen, torch.nan))
        return encoded

    def matrix(self, encoded: Tensor, kind: Any = xgboost.DMatrix, **more: Any) -> xgboost.DMatrix:
        categorical = self.codebook.is_categorical
        types = ["c" if categorical[at] else "q" for at in self.input_columns.tolist()]
        return kind(encoded.cpu().numpy(), feature_types=types, enable_categorical=True, **more)

    def raw(self, encoded: Tensor) -> Tensor:
        if self.booster_device == "cpu":
            margins = self.booster.inplace_predict(encoded.cpu().numpy(), predict_type="margin")
        else:
            margins = self._predict(self.booster, encoded, output_margin=True)
        raw = torch.tensor(margins).to(encoded.device, torch.float64)
        raw = raw.view(len(encoded), self.target.n_outputs)
        if self.target.n_outputs > 1:
            return raw - raw.mean(dim=1, keepdim=True)
        return raw * self.scale + self.offset

    def contributions(self, encoded: Tensor) -> Tensor:
        """TreeSHAP in the target's units: rows × (inputs, then the base value) × outputs."""
        levels = max(map(len, self.codebook.levels.values()), default=0)
        booster = self._cpu_booster if levels > _MAX_GPU_LEVELS else self.booster
        found = self._predict(booster, encoded, pred_contribs=True, strict_shape=True)
        parts = torch.tensor(found).to(encoded.device, torch.float64).mT * self.scale
        parts[:, -1] += self.offset
        return parts - parts.mean(dim=2, keepdim=True) if self.target.n_outputs > 1 else parts

    def _predict(self, booster: xgboost.Booster, encoded: Tensor, **options: Any) -> np.ndarray:
        """A GPU that is out of memory raises XGBoost's general error, not PyTorch's."""
        matrix = self.matrix(encoded)
        try:
            return booster.predict(matrix, **options)
        except xgboost.core.XGBoostError as error:
            if booster is self._cpu_booster:
                raise
            _warn_of_cpu(error)
        return self._cpu_booster.predict(matrix, **options)

    @cached_property
    def _cpu_booster(self) -> xgboost.Booster:
        if self.booster_device == "cpu":
            return self.booster
        booster = self.booster.copy()
        booster.set_param("device", "cpu")
        return booster


def fit_xgboost(
    codebook: Codebook,
    target: Target,
    train: Rows,
    validation: Rows,
    *,
    seed: int,
    device: torch.device,
    parameters: Mapping[str, Any] | None = None,
) -> XGBoostPredictor:
    """Boost until the validation loss stops falling. `parameters` are XGBoost's, and `rounds`."""
    blank = _untrained(codebook, target, train, device)
    settings = {**DEFAULT_PARAMETERS, **_objective(target), "seed": seed, **(parameters or {})}
    if device.type == "cuda" and xgboost.build_info().get("USE_CUDA"):
        torch.cuda.empty_cache()  # XGBoost cannot use the memory that PyTorch keeps in reserve.
        try:
            return _boost(blank, train, validation, settings | {"device": str(device)})
        except xgboost.core.XGBoostError as error:
            _warn_of_cpu(error)
    return _boost(blank, train, validation, settings | {"device": "cpu"})


def _warn_of_cpu(cause: object) -> None:
    # Without its clock time, a message that recurs is told once.
    first_line = re.sub(r"^\[[\d:]+\] ", "", str(cause)).partition("\n")[0]
    warn(f"XGBoost failed on the GPU and runs on the CPU: {first_line}")


def _boost(
    blank: XGBoostPredictor, train: Rows, validation: Rows, settings: dict[str, Any]
) -> XGBoostPredictor:
    def matrix(rows: Rows, **more: Any) -> xgboost.DMatrix:
        labels = ((rows.y - blank.offset) / blank.scale).cpu().numpy()
        if rows.weights is not None:
            more["weight"] = (rows.weights / rows.weights.mean()).cpu().numpy()
        encoded = blank.encode(rows.values.to(blank.device))
        return blank.matrix(encoded, xgboost.QuantileDMatrix, label=labels, **more)

    training, rounds = matrix(train), settings.pop("rounds")
    if len(validation):
        watched = [(matrix(validation, ref=training), "validation")]
        stopping: dict[str, Any] = {"evals": watched, "early_stopping_rounds": _PATIENCE}
        booster = xgboost.train(settings, training, rounds, verbose_eval=False, **stopping)
        booster = booster[: booster.best_iteration + 1]
    else:
        booster = xgboost.train(settings, training, min(rounds, 100))
    # XGBoost moves to the CPU by itself when it sees no GPU, as with too old a driver.
    used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if used == "cpu" != settings["device"]:
        _warn_of_cpu(f"it finds no {settings['device']}.")
    return replace(blank, booster=booster, booster_device=used)


def _objective(target: Target) -> dict[str, Any]:
    if not target.is_classification:
        return {"objective": "reg:squarederror"}
    if target.n_outputs == 1:
        return {"objective": "binary:logistic"}
    return {"objective": "multi:softprob", "num_class": target.n_outputs}


def _centre(cells: Tensor) -> float:
    """Zero wherever float32 allows, so that the saved booster reads the user's own numbers."""
    median = cells.nanmedian().nan_to_num()
    deviations = (cells - median).abs()
    typical = deviations.masked_fill(deviations == 0, torch.nan).nanmedian()
    return float(median) if median.abs() > _MAX_DISTANCE * typical else 0.0


def _untrained(
    codebook: Codebook, target: Target, train: Rows, device: torch.device
) -> XGBoostPredictor:
    inputs: list[tuple[float, float, float, float]] = []
    for at, column in enumerate(codebook.schema.columns):
        if column.name in codebook.levels:
            inputs.append((at, 0.0, 0.0, len(codebook.levels[column.name])))
        elif column.used:
            cells = train.values[:, at]
            inputs.append((at, _centre(cells), 0.0, np.inf))
            periods = date_cycles(cells.cpu().numpy()) if column.kind == "date" else []
            inputs += [(at, 0.0, period, np.inf) for period in periods]
    columns, centres, days, unseen = torch.tensor(inputs, dtype=torch.float64, device=device).T
    offset, scale = target_scale(target, train)
    return XGBoostPredictor(
        codebook, target, xgboost.Booster(), columns.long(), centres, days, unseen, offset, scale
    )

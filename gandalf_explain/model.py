"""One face for every fitted model, so that each measurement is written once."""

from typing import Protocol

import torch
from torch import Tensor

from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.target import Target


class Predictor(Protocol):
    """A fitted model as a function of a codebook's values.

    Encoding works cell by cell, so encoded tables can be mixed column by column through
    `input_columns` without encoding them again.
    """

    @property
    def codebook(self) -> Codebook: ...

    @property
    def target(self) -> Target: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def input_columns(self) -> Tensor:
        """For each encoded input, the position of the column it comes from."""

    def encode(self, values: Tensor) -> Tensor:
        """(rows, columns) → (rows, encoded inputs)."""

    def raw(self, encoded: Tensor) -> Tensor:
        """(rows, encoded inputs) → (rows, outputs) in float64, in `target.units`."""


def predict_raw(predictor: Predictor, values: Tensor) -> Tensor:
    return predictor.raw(predictor.encode(values))


def log_probabilities(raw: Tensor) -> Tensor:
    """(..., outputs) → (..., classes), in the order of `Target.classes`."""
    if raw.shape[-1] == 1:
        raw = torch.cat([torch.zeros_like(raw), raw], dim=-1)
    return raw.log_softmax(dim=-1)

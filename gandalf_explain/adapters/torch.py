"""A `torch.nn.Module` from rows × columns of numbers to a quantity, logits or probabilities."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gandalf_explain.adapters.base import Adapter, TablePredictor
from gandalf_explain.adapters.native_table import TensorRestorer, as_numbers
from gandalf_explain.core.errors import InputError, listed


class TorchAdapter(Adapter):
    """The module runs on its own device, in its own dtype, as in `eval()`."""

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, nn.Module)

    @cached_property
    def like(self) -> Tensor:
        """A tensor with the device and dtype of the module's input."""
        tensors = chain(self.model.parameters(), self.model.buffers())
        blank = torch.empty(0, dtype=torch.float32)
        return next((tensor for tensor in tensors if tensor.is_floating_point()), blank)

    @property
    def device(self) -> str:
        return str(self.like.device)

    def columns(self, names: Sequence[str], spare: Sequence[Collection[str]] = ()) -> list[str]:
        """A module does not say how many it takes, so it gets none that was left out on request."""
        return [name for name in names if not spare or name not in spare[0]]

    def cast(self, cells: pd.DataFrame) -> pd.DataFrame:
        numbers = {name: as_numbers(column) for name, column in cells.items()}
        if others := [name for name, column in numbers.items() if column is None]:
            raise InputError(
                f"The model {self.name!r} is a torch module, which takes only numbers, but "
                f"{listed(others)} holds other cells. Encode or drop such columns, or pass a "
                "function that encodes a DataFrame and calls the module."
            )
        return pd.DataFrame(numbers)

    def table(self, cells: pd.DataFrame, template: Any) -> Any:
        return torch.tensor(cells.to_numpy(dtype=np.float64, na_value=np.nan))

    def predict(self, table: Any) -> Any:
        with torch.no_grad(), _evaluating(self.model):
            return self.model(table.to(self.like.device, self.like.dtype))

    def assemble(self, predictor: TablePredictor) -> TablePredictor:
        placed = replace(predictor, values_device=predictor.values_device or self.like.device)
        return TensorPredictor(**{f.name: getattr(placed, f.name) for f in fields(placed)})


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True


@dataclass(frozen=True)
class TensorPredictor(TablePredictor):
    """Its encoded rows are the model's input, so no table is made and no row leaves the device."""

    @cached_property
    def _inputs(self) -> TensorRestorer:
        return TensorRestorer.fit(self.restorer, self.device)

    @property
    def input_columns(self) -> Tensor:
        return self._inputs.columns

    def encode(self, values: Tensor) -> Tensor:
        return self._inputs(values)

    def table(self, encoded: Tensor) -> Any:
        return encoded.clone()  # A module may write into its input.

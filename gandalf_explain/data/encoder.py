"""From a codebook's values to what the network reads, and which column each input belongs to."""

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor

_CLIP = 3.0
_CPU_CHUNK_CELLS, _GPU_CHUNK_CELLS = 2**18, 2**23


@dataclass(frozen=True)
class Encoder:
    """Values (rows, columns) → standardised numbers, then one slot for each embedded category.

    The numbers are, in order: numeric and date columns, missing indicators, the cycles of dates,
    and target-encoded categories. Each `*_columns` tensor holds positions in the codebook. All
    state is tensors, so it moves between devices and into a model file as it is.
    """

    number_columns: Tensor
    centre: Tensor
    spread: Tensor
    clipped: Tensor  # Whether each number is clipped smoothly.
    quantiles: Tensor  # Numbers × knots for the normal-quantile transform, or × 0.
    indicator_columns: Tensor
    cycle_columns: Tensor
    cycle_days: Tensor
    category_columns: Tensor
    n_levels: Tensor
    slots: Tensor  # For each category in turn: its levels' slots, the unseen one, the missing one.
    level_scores: Tensor  # Shaped like `slots` × outputs under target encoding, or × 0.
    mean: Tensor
    gain: Tensor

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device) -> "Encoder":
        return Encoder(**{name: tensor.to(device) for name, tensor in self.tensors().items()})

    @property
    def n_numbers(self) -> int:
        return len(self.mean)

    @property
    def embeds(self) -> bool:
        return self.level_scores.shape[1] == 0

    @property
    def input_columns(self) -> Tensor:
        """The column behind each encoded input."""
        categories = self.category_columns.repeat_interleave(max(1, self.level_scores.shape[1]))
        cycles = self.cycle_columns.repeat(2)
        return torch.cat([self.number_columns, self.indicator_columns, cycles, categories])

    def __call__(self, values: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        encoded = values.new_empty(len(values), len(self.input_columns), dtype=dtype)
        size = rows_at_a_time(values)
        for part, into in zip(values.split(size), encoded.split(size), strict=True):
            into[:, : self.n_numbers] = self.unstandardised(part).sub_(self.mean).mul_(self.gain)
            if self.embeds:
                into[:, self.n_numbers :] = self.slots[self.level_index(part)]
        return encoded

    def unstandardised(self, values: Tensor) -> Tensor:
        angles = 2 * math.pi * values[:, self.cycle_columns] / self.cycle_days
        parts = [
            self._scaled(values[:, self.number_columns]),
            values[:, self.indicator_columns].isnan(),
            torch.cat([angles.sin(), angles.cos()], dim=1).nan_to_num(0.0),
            self.level_scores[self.level_index(values)].flatten(1),
        ]
        return torch.cat(parts, dim=1)

    def level_index(self, values: Tensor) -> Tensor:
        """Where each category cell stands in `slots`."""
        codes = values[:, self.category_columns]
        runs = self.n_levels + 2
        return torch.where(codes.isnan(), runs - 1, codes).long() + runs.cumsum(0) - runs

    def _scaled(self, numbers: Tensor) -> Tensor:
        numbers = torch.where(numbers.isnan(), self.centre, numbers)
        if self.quantiles.shape[1]:
            return _normal_scores(numbers.T.contiguous(), self.quantiles).T
        scaled = numbers.sub_(self.centre).div_(self.spread).clamp_(-1e100, 1e100)
        return (scaled / _CLIP).square_().mul_(self.clipped).add_(1).rsqrt_().mul_(scaled)


def rows_at_a_time(values: Tensor) -> int:
    """Encoding makes many passes, which a CPU should make within its cache."""
    return max(1, (_CPU_CHUNK_CELLS if values.is_cpu else _GPU_CHUNK_CELLS) // values.shape[1])


def _normal_scores(numbers: Tensor, knots: Tensor) -> Tensor:
    """Interpolate ranks between knots; a value that fills several takes the middle one."""
    count = knots.shape[1]
    first = torch.searchsorted(knots, numbers)
    after = torch.searchsorted(knots, numbers, right=True)
    upper = first.clamp(1, count - 1)
    low, high = knots.gather(1, upper - 1), knots.gather(1, upper)
    between = upper - 1 + ((numbers - low) / (high - low)).nan_to_num(0.0).clamp(0, 1)
    rank = torch.where(after > first, (first + after - 1) / 2, between)
    return torch.special.ndtri((rank + 0.5) / count)

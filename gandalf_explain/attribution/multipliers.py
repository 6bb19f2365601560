"""The backward pass that GradientSHAP and DeepLIFT share. They differ only in their slopes.

Both average (x − b) ⊙ multiplier over pairs of a row x and a background row b. Pairs are worked in
tiles that fit the cache, laid out as samples × rows, so memory does not grow with either.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from gandalf_explain.devices import chunk_rows
from gandalf_explain.model.passes import Folded, Forward, Slopes, Walk

# Shorter runs of rows leave element-wise loops mostly overhead. A power of two is slower, since
# the features of a tile then compete for the same places in the cache.
_FEWEST_ROWS = 125
# A pass touches one stage of a tile at a time, so on a CPU a tile may be larger than a chunk.
_TILE_SCALE = 2


@dataclass(frozen=True)
class Tile:
    """`change` is x − b as members × inputs × samples × rows; `head` holds each ReLU's slopes."""

    change: Tensor
    head: Sequence[Tensor]
    stages: Callable[[int], Slopes]


class Pairs(Protocol):
    """A method's choice of pairs, and their slopes."""

    forward: Forward
    n_samples: int

    def tiles(self, x: Tensor, first_row: int, samples: int) -> Iterator[Tile]:
        """All samples for x (members × inputs × rows), at most `samples` at a time."""


def tile_shape(pairs: Pairs, rows: int) -> tuple[int, int]:
    """How many rows, and how many samples of each, to work on at once."""
    weights = pairs.forward.weights
    outputs = weights.head[-1][0].shape[1]
    stages = len(weights.stages) + 1
    bytes_per_pair = pairs.forward.bytes_per_row * (stages + outputs) // stages
    size = chunk_rows(weights.start.device, bytes_per_pair, _TILE_SCALE)
    rows = min(rows, size, max(_FEWEST_ROWS, size // pairs.n_samples))
    parts = -(-pairs.n_samples // (size // rows))
    return rows, -(-pairs.n_samples // parts)


def contributions(weights: Folded, tile: Tile) -> Tensor:
    """Members × inputs × outputs × samples × rows."""
    entries = _entries(weights, tile)
    _, into, signal = next(entries)
    multipliers = into @ signal
    for _, into, signal in entries:
        multipliers.baddbmm_(into, signal)
    return _times_change(multipliers, tile)


def entry_contributions(weights: Folded, tile: Tile) -> Iterator[tuple[int, Tensor]]:
    """The same for each entry: 0 is the start state, then each stage's gates and candidate."""
    for entry, into, signal in _entries(weights, tile):
        yield entry, _times_change(into @ signal, tile)


def _times_change(multipliers: Tensor, tile: Tile) -> Tensor:
    return multipliers.unflatten(2, (-1, *tile.change.shape[2:])).mul_(tile.change[:, :, None])


def _entries(weights: Folded, tile: Tile) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each place where x enters, with the weights it enters by and the signal that arrives."""
    signal = _through_head(weights, tile)
    walk = Walk(weights.stages, *signal.shape[2:])
    walk.signal.copy_(signal)
    for n, at_gates, at_candidate in walk.back(tile.stages):
        yield 2 * n + 1, weights.stages[n].gates_to_x, at_gates
        yield 2 * n + 2, weights.stages[n].candidate_to_x, at_candidate
    yield 0, weights.start.mT, walk.signal.flatten(2)


def _through_head(weights: Folded, tile: Tile) -> Tensor:
    """Members × hidden × outputs × pairs."""
    pairs = tile.change.shape[2] * tile.change.shape[3]
    *hidden, (last, _) = weights.head
    signal = (
        last.mT[..., None].expand(-1, -1, -1, pairs).clone(memory_format=torch.contiguous_format)
    )
    for (weight, _), slopes in zip(reversed(hidden), reversed(tile.head), strict=True):
        signal = (weight.mT @ signal.mul_(slopes).flatten(2)).unflatten(2, (-1, pairs))
    return signal

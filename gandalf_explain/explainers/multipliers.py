"""The backward pass that GradientSHAP and DeepLIFT share, and the multipliers of each.

Both average (x − b) ⊙ multiplier over pairs of a row x and a background row b. Pairs are worked in
tiles that fit the cache, laid out as samples × rows, so memory does not grow with either.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor

from gandalf_explain.core.devices import chunk_rows, generator_on, mix_bits, row_hashes
from gandalf_explain.gandalf.network import GandalfNetwork
from gandalf_explain.gandalf.passes import (
    BackwardPass,
    FoldedWeights,
    ForwardPass,
    Multipliers,
    head_backward,
)

# Shorter runs of rows leave element-wise loops mostly overhead. A power of two is slower, since
# the features of a tile then compete for the same places in the cache.
_MIN_ROWS = 125
# A pass touches one stage of a tile at a time, so on a CPU a tile may be larger than a chunk.
_TILE_SCALE = 2
_CACHED_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Tile:
    """`change` is x − b as members × inputs × samples × rows; `head` holds each ReLU's slopes.

    Where stages read through curves, x is the curves' outputs, and leads with a stage axis.
    """

    change: Tensor
    head: Sequence[Tensor]
    stages: Callable[[int], Multipliers]


class Pairs(Protocol):
    """A method's choice of pairs, and their slopes."""

    forward: ForwardPass
    n_samples: int
    background: Tensor

    def tiles(self, x: Tensor, values: Tensor, samples: int) -> Iterator[Tile]:
        """All samples for x, the `member_inputs` of these values, at most `samples` at a time."""


def tile_shape(pairs: Pairs, rows: int) -> tuple[int, int]:
    """How many rows, and how many samples of each, to work on at once."""
    weights = pairs.forward.weights
    outputs = weights.head[-1][0].shape[1]
    stages = len(weights.stages) + 1
    bytes_per_pair = pairs.forward.bytes_per_row * (stages + outputs) // stages
    size = chunk_rows(weights.start.device, bytes_per_pair, _TILE_SCALE)
    rows = min(rows, size, max(_MIN_ROWS, size // pairs.n_samples))
    parts = -(-pairs.n_samples // (size // rows))
    return rows, -(-pairs.n_samples // parts)


def contributions(weights: FoldedWeights, tile: Tile) -> Tensor:
    """Members × inputs × outputs × samples × rows."""
    entries = _entries(weights, tile)
    if tile.change.dim() == 5:
        total = None
        for entry, into, grad in entries:
            multipliers = into @ grad
            _, into, grad = next(entries)
            parts = _times_change(multipliers.baddbmm_(into, grad), tile.change[entry // 2])
            total = parts if total is None else total.add_(parts)
        assert total is not None
        return total
    _, into, grad = next(entries)
    multipliers = into @ grad
    for _, into, grad in entries:
        multipliers.baddbmm_(into, grad)
    return _times_change(multipliers, tile.change)


def entry_contributions(weights: FoldedWeights, tile: Tile) -> Iterator[tuple[int, Tensor]]:
    """The same for each entry: 0 is the start state, then each stage's gates and candidate."""
    for entry, into, grad in _entries(weights, tile):
        change = tile.change[(entry - 1) // 2] if tile.change.dim() == 5 else tile.change
        yield entry, _times_change(into @ grad, change)


def _times_change(multipliers: Tensor, change: Tensor) -> Tensor:
    return multipliers.unflatten(2, (-1, *change.shape[2:])).mul_(change[:, :, None])


def _entries(weights: FoldedWeights, tile: Tile) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each place where x enters, with the weights it enters by and the signal that arrives."""
    pairs = tile.change.shape[-2] * tile.change.shape[-1]
    last = weights.head[-1][0].mT[..., None].expand(-1, -1, -1, pairs)
    grad, *_ = head_backward(
        weights.head, last.clone(memory_format=torch.contiguous_format), tile.head
    )
    backward = BackwardPass(weights.stages, *grad.shape[2:])
    backward.grad.copy_(grad)
    for n, at_gates, at_candidate in backward.back(tile.stages):
        yield 2 * n + 1, weights.stages[n].gates_to_x, at_gates
        yield 2 * n + 2, weights.stages[n].candidate_to_x, at_candidate
    if tile.change.dim() == 4:
        yield 0, weights.start.mT, backward.grad.flatten(2)


class GradientShapPairs:
    """GradientSHAP: the gradient at b + α(x − b).

    A row's samples take one α from each of `n_samples` equal strata, and consecutive rows of the
    shuffled background. Where they start depends on the seed and the row's content alone, so
    any order of rows, and chunks, streams and workers, all give the same numbers.
    """

    def __init__(
        self, network: GandalfNetwork, background: Tensor, n_samples: int, seed: int
    ) -> None:
        self.forward, self.n_samples = ForwardPass(network, background.dtype, keep=True), n_samples
        # Drawn on the CPU, so that every device pairs the same rows.
        cpu = torch.device("cpu")
        order = torch.randperm(len(background), generator=generator_on(cpu, seed), device=cpu)
        self.background = background[order.to(background.device)]
        self._seed = seed

    def draws(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's first background row, and its α as samples × rows."""
        hashes = mix_bits(row_hashes(values.T) + self._seed)
        strata = torch.arange(self.n_samples, device=values.device)[:, None]
        alphas = (strata + ((hashes >> 32) % 1024 + 0.5) / 1024) / self.n_samples
        return hashes % len(self.background), alphas.to(self.background.dtype)

    def tiles(self, x: Tensor, values: Tensor, samples: int) -> Iterator[Tile]:
        start, alphas = self.draws(values)
        strata = torch.arange(self.n_samples, device=x.device)[:, None]
        for sample, alpha in zip(strata.split(samples), alphas.split(samples), strict=True):
            chosen = (start + sample) % len(self.background)
            encoded = self.background.index_select(0, chosen.flatten()).T.contiguous().T
            b = self.forward.network.member_inputs(encoded).unflatten(-1, chosen.shape)
            change = x[..., None, :] - b
            *hidden, _ = self.forward.layers(torch.addcmul(b, alpha, change).flatten(-2))
            head = [layer.gt_(0)[:, :, None] for layer in hidden]
            yield Tile(change, head, self.forward.trace.stages.__getitem__)


@dataclass(frozen=True)
class _Unit:
    """An activation at one end of the pairs. `anchor` is the derivative times a tiny number."""

    before: Tensor
    after: Tensor
    anchor: Tensor

    def secant(self, other: "_Unit") -> Tensor:
        """Δafter / Δbefore, which turns smoothly into the derivative where the ends coincide."""
        run, rise = self.before - other.before, self.after - other.after
        torch.addcmul(self.anchor, rise, run, out=rise)
        return _flat(rise.div_(torch.addcmul(run.new_full((), _tiny(run)), run, run, out=run)))


@dataclass(frozen=True)
class _StageEnd:
    """A stage at one end. The halves add up to the midpoints that the product rule needs."""

    gates: _Unit
    candidate: _Unit
    half_gates: Tensor
    half_state: Tensor
    half_gap: Tensor


class _Secants:
    """DeepLIFT's slopes for one stage: Δ(uv) = ū Δv + v̄ Δu, and secants for the activations."""

    def __init__(self, row: _StageEnd, base: _StageEnd) -> None:
        self._row, self._base = row, base
        self.update, self.reset = _flat(row.half_gates + base.half_gates).chunk(2, dim=1)
        self.state = _flat(row.half_state + base.half_state)

    def gap(self, out: Tensor) -> Tensor:
        paired = out[:, :, 0].unflatten(2, (-1, self._row.half_gap.shape[3]))
        torch.add(self._row.half_gap, self._base.half_gap, out=paired)
        return out

    def through_gates(self, grad: Tensor) -> None:
        grad.mul_(self._row.gates.secant(self._base.gates))

    def through_candidate(self, grad: Tensor) -> None:
        grad.mul_(self._row.candidate.secant(self._base.candidate))


_End = tuple[list[_StageEnd], list[_Unit]]


class DeepLiftPairs:
    """DeepLIFT: every row against every background row, each run forward only once."""

    def __init__(self, network: GandalfNetwork, background: Tensor) -> None:
        self.forward, self.n_samples = ForwardPass(network, background.dtype, True), len(background)
        self._for_background = ForwardPass(network, background.dtype, keep=True)
        self.background = background
        small = 2 * self.forward.bytes_per_row * len(background) <= _CACHED_BYTES
        self._base = lru_cache(maxsize=None if small else 0)(self._run_background)

    def _run_background(self, first: int, samples: int) -> tuple[Tensor, _End]:
        b = self.forward.network.member_inputs(self.background[first : first + samples])
        return b, _run(self._for_background, b, new_axis=3)

    def tiles(self, x: Tensor, values: Tensor, samples: int) -> Iterator[Tile]:
        row = _run(self.forward, x, new_axis=2)
        for first in range(0, self.n_samples, samples):
            b, base = self._base(first, samples)
            yield _tile(x[..., None, :] - b[..., None], row, base)


def _tile(change: Tensor, row: _End, base: _End) -> Tile:
    head = [unit.secant(other) for unit, other in zip(row[1], base[1], strict=True)]
    return Tile(change, head, lambda n: _Secants(row[0][n], base[0][n]))


def _run(forward: ForwardPass, x: Tensor, new_axis: int) -> _End:
    """One end's activations, with an axis added along which the other end's will broadcast."""

    def unit(before: Tensor, after: Tensor, derivative: Tensor) -> _Unit:
        return _Unit(*(t.unsqueeze(new_axis) for t in (before, after, derivative * _tiny(x))))

    *hidden, _ = forward.layers(x)
    stages, weights = [], forward.weights.stages
    for n, stage in enumerate(forward.trace.stages):
        gates, candidate = stage.flat_gates.clone(), stage.flat_candidate.clone()
        halves = (gates, stage.state[:, :, 0], (stage.candidate - stage.state)[:, :, 0])
        end = _StageEnd(
            unit(weights[n].gates @ stage.for_gates, gates, gates * (1 - gates)),
            unit(weights[n].candidate @ stage.for_candidate, candidate, 1 - candidate.square()),
            *((half / 2).unsqueeze(new_axis) for half in halves),
        )
        stages.append(end)
    return stages, [unit(layer, layer.relu(), (layer > 0).to(layer)) for layer in hidden]


def _tiny(like: Tensor) -> float:
    return torch.finfo(like.dtype).eps / 100


def _flat(paired: Tensor) -> Tensor:
    return paired.flatten(2)[:, :, None]

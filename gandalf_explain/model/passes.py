"""The fast forward and backward passes, shared by training, prediction and attribution.

Masks and biases are folded into the weights, so a stage takes two matrix products. Tensors are
members × features × rows, which keeps each gate contiguous. Tests hold both passes equal to the
plain modules under autograd.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from gandalf_explain.model.activations import Activations
from gandalf_explain.model.gflu import GFLU
from gandalf_explain.model.network import GandalfNetwork

Layer = tuple[Tensor, Tensor]


def fold_stages(gflu: GFLU, masks: Tensor | None) -> tuple[Tensor, Tensor]:
    """The gates' weights on [state; x; 1] and the candidate's on [x; 1; reset state].

    Both are members × stages × out × in. Without `masks`, the caller masks the inputs instead.
    """
    gates_x: Tensor = gflu.gates_x
    candidate_x: Tensor = gflu.candidate_x
    if masks is not None and gflu.masking == "gates":
        gates_x = gates_x * masks[:, :, None]
    elif masks is not None:
        gains = gflu.n_inputs * masks[:, :, None]
        gates_x, candidate_x = gates_x * gains, candidate_x * gains
    return (
        torch.cat([gflu.gates_h, gates_x, gflu.gates_bias[..., None]], dim=3),
        torch.cat([candidate_x, gflu.candidate_bias[..., None], gflu.candidate_h], dim=3),
    )


class StageWeights:
    """One stage's folded weights, and the transposed parts that carry a signal back."""

    def __init__(self, gates: Tensor, candidate: Tensor) -> None:
        width = candidate.shape[1]
        self.gates, self.candidate = gates, candidate
        self.gates_to_state, self.gates_to_x = gates.mT[:, :width], gates.mT[:, width:-1]
        self.candidate_to_state = candidate.mT[:, -width:]
        self.candidate_to_x = candidate.mT[:, : -width - 1]

    @classmethod
    def each(cls, gates: Tensor, candidate: Tensor) -> list["StageWeights"]:
        return [cls(*pair) for pair in zip(gates.unbind(1), candidate.unbind(1), strict=True)]


@dataclass(frozen=True)
class Folded:
    """A network's weights as it predicts: one members × out × in matrix a stage."""

    start: Tensor
    stages: Sequence[StageWeights]
    head: Sequence[Layer]

    @classmethod
    @torch.no_grad()
    def of(cls, network: GandalfNetwork, dtype: torch.dtype) -> "Folded":
        gates, candidate = fold_stages(network.gflu, network.gflu.masks())
        head = [(w.detach().to(dtype), b.detach().to(dtype)) for w, b in network.head_layers()]
        if network.n_outputs > 1:
            weight, bias = head[-1]
            head[-1] = weight - weight.mean(1, keepdim=True), bias - bias.mean(1, keepdim=True)
        start = network.gflu.start_weights().detach().to(dtype)
        return cls(start, StageWeights.each(gates.to(dtype), candidate.to(dtype)), head)


def run_head(head: Sequence[Layer], state: Tensor) -> list[Tensor]:
    outputs: list[Tensor] = []
    for weight, bias in head:
        outputs.append(torch.baddbmm(bias, weight, outputs[-1].relu() if outputs else state))
    return outputs


class Slopes(Protocol):
    """What the backward pass needs of one stage, each members × hidden × 1 × rows."""

    update: Tensor
    reset: Tensor
    state: Tensor

    def gap(self, out: Tensor) -> Tensor:
        """The candidate minus the state, written to `out`."""

    def through_gates(self, signal: Tensor) -> None:
        """Multiply in place by the slope of the sigmoids."""

    def through_candidate(self, signal: Tensor) -> None:
        """Multiply in place by the slope of the tanh."""


class Stage:
    """Views of one stage's activations. As `Slopes` they give the gradient."""

    def __init__(self, operands: Tensor, width: int) -> None:
        """`operands` is [state; x; 1; reset state], so that both products read one copy of x."""
        members, _, rows = operands.shape
        self.for_gates, self.for_candidate = operands[:, :-width], operands[:, width:]
        self._gates = Activations(operands, members, 2 * width, rows)
        self._candidate = Activations(operands, members, width, rows)
        self.flat_gates, self.flat_candidate = self._gates.values, self._candidate.values
        self.gates, self.candidate = self.flat_gates[:, :, None], self.flat_candidate[:, :, None]
        self.update, self.reset = self.gates.chunk(2, dim=1)
        self.state, self.reset_state = operands[:, :width, None], operands[:, -width:, None]

    def run(self, weights: StageWeights, next_state: Tensor) -> None:
        self._gates.sigmoid(weights.gates, self.for_gates)
        torch.mul(self.reset, self.state, out=self.reset_state)
        self._candidate.tanh(weights.candidate, self.for_candidate)
        torch.lerp(self.state, self.candidate, self.update, out=next_state)

    def gap(self, out: Tensor) -> Tensor:
        return torch.sub(self.candidate, self.state, out=out)

    def through_gates(self, signal: Tensor) -> None:
        torch.ops.aten.sigmoid_backward.grad_input(signal, self.gates, grad_input=signal)

    def through_candidate(self, signal: Tensor) -> None:
        torch.ops.aten.tanh_backward.grad_input(signal, self.candidate, grad_input=signal)


class Trace:
    """Reusable buffers for a forward pass. Unless `keep`, all stages share one set."""

    def __init__(self, weights: Sequence[StageWeights], rows: int, keep: bool) -> None:
        like, held = weights[0].candidate, len(weights) if keep else 1
        members, width, seen = like.shape
        self._weights, self.rows = weights, rows
        operands = like.new_empty(held, members, width + seen, rows)
        operands[:, :, seen - 1] = 1.0
        self._inputs = operands[:, :, width : seen - 1]
        views = [Stage(each, width) for each in operands]
        self.stages = views if keep else views * len(weights)
        last = like.new_empty(members, width, 1, rows)
        self._results = [*(stage.state for stage in self.stages[1:]), last]
        self._first, self._last = self.stages[0].state[:, :, 0], last[:, :, 0]

    def forward(self, start: Tensor, x: Tensor, kept: Tensor | None = None) -> Tensor:
        """The last state. `x` may lead with a stage axis; `kept` holds dropout's factors."""
        self._inputs.copy_(x)
        self._first.copy_(start)
        steps = zip(self._weights, self.stages, self._results, strict=True)
        for n, (weights, stage, result) in enumerate(steps):
            stage.run(weights, result)
            if kept is not None:
                result.mul_(kept[n])
        return self._last


class Walk:
    """Reusable buffers for a backward pass, each members × features × outputs × rows."""

    def __init__(self, weights: Sequence[StageWeights], outputs: int, rows: int) -> None:
        self._weights, like = weights, weights[0].candidate
        members, width, _ = like.shape
        self.signal, self._at_candidate, self._at_product = like.new_empty(
            3, members, width, outputs, rows
        )
        self._at_gates = like.new_empty(members, 2 * width, outputs, rows)
        self._gap = like.new_empty(members, width, 1, rows)

    def back(
        self, slopes: Callable[[int], Slopes], kept: Tensor | None = None
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Carry `signal` in place from the last state to the first.

        Yields each stage from the last, with the signals at its gates and its candidate before
        their activations, as members × features × (outputs · rows). The next overwrites them.
        """
        buffers = self.signal, self._at_gates, self._at_candidate, self._at_product
        signal, at_gates, at_candidate, at_product = buffers
        flat, flat_gates, flat_candidate, flat_product = (each.flatten(2) for each in buffers)
        at_update, at_reset = at_gates.chunk(2, dim=1)
        for n in reversed(range(len(self._weights))):
            weights, stage = self._weights[n], slopes(n)
            if kept is not None:
                signal.mul_(kept[n])
            torch.mul(signal, stage.gap(self._gap), out=at_update)
            signal.sub_(torch.mul(signal, stage.update, out=at_candidate))
            stage.through_candidate(at_candidate)
            torch.bmm(weights.candidate_to_state, flat_candidate, out=flat_product)
            torch.mul(at_product, stage.state, out=at_reset)
            stage.through_gates(at_gates)
            signal.addcmul_(at_product, stage.reset)
            flat.baddbmm_(weights.gates_to_state, flat_gates)
            yield n, flat_gates, flat_candidate


class Forward:
    """A network's predicting pass. With `keep`, `trace` holds every stage of the last call."""

    def __init__(self, network: GandalfNetwork, dtype: torch.dtype, keep: bool = False) -> None:
        self.network, self.weights, self._keep = network, Folded.of(network, dtype), keep
        self.trace = Trace(self.weights.stages, 0, keep)
        members, width, inputs = self.weights.start.shape
        stages = network.gflu.n_stages + 1 if keep else 2
        self.bytes_per_row = dtype.itemsize * members * stages * (5 * width + inputs)

    def layers(self, x: Tensor) -> list[Tensor]:
        """(members, inputs, rows) → each head layer's output before its ReLU."""
        weights = self.weights
        if self.trace.rows != x.shape[2]:
            self.trace = Trace(weights.stages, x.shape[2], self._keep)
        state = self.trace.forward(weights.start @ x, x)
        return run_head(weights.head, state)

    @torch.no_grad()
    def __call__(self, encoded: Tensor) -> Tensor:
        """(rows, encoded inputs) → (members, outputs, rows), before the target's scale."""
        return self.layers(self.network.member_inputs(encoded))[-1]

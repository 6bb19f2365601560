"""The fast forward and backward passes, shared by training, prediction and attribution.

Masks and biases are folded into the weights, so a stage takes two matrix products. Tensors are
members × features × rows, which keeps each gate contiguous. Tests hold both passes equal to the
plain modules under autograd.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from gandalf_explain.core.devices import THREAD_SHARE
from gandalf_explain.gandalf.gflu import GFLU
from gandalf_explain.gandalf.network import GandalfNetwork

_MINUS_ONE = torch.tensor(-1.0, device="cpu")
# PyTorch's element-wise loops take up to this many numbers in one vector step.
_VECTOR_STEP = 64
Layer = tuple[Tensor, Tensor]


class Activations:
    """A members × features × rows buffer, `values`, that each call refills.

    PyTorch's CPU sigmoid rounds in another way the numbers left over after a thread's last vector
    step, and training magnifies that. The buffer is padded so that none are left over: a number
    then rounds alike wherever it lies.
    """

    def __init__(self, like: Tensor, *shape: int) -> None:
        count = math.prod(shape)
        self._padded = like.new_empty(_without_leftovers(count))
        self._padded[count:] = 0.0
        self.values = self._padded[:count].view(shape)

    def sigmoid(self, weights: Tensor, x: Tensor, gain: int = 1) -> None:
        """σ(gain · weights @ x)."""
        self.values.baddbmm_(weights, x, beta=0, alpha=gain)
        self._padded.sigmoid_()

    def tanh(self, weights: Tensor, x: Tensor) -> None:
        """tanh(weights @ x). As 2σ(2a) − 1 it can take a CPU less than half the time."""
        if self.values.is_cpu and self.values.itemsize >= 4:
            self.sigmoid(weights, x, gain=2)
            torch.add(_MINUS_ONE, self.values, alpha=2, out=self.values)
        else:  # A GPU pays for each extra pass, and half precision for each extra rounding.
            torch.bmm(weights, x, out=self.values).tanh_()


def _without_leftovers(count: int) -> int:
    while True:
        threads = max(1, min(torch.get_num_threads(), math.ceil(count / THREAD_SHARE)))
        if not (missing := -count % (threads * _VECTOR_STEP)):
            return count
        count += missing


def fold_stages(gflu: GFLU, gains: Tensor | None) -> tuple[Tensor, Tensor]:
    """The gates' weights on [state; x; 1] and the candidate's on [x; 1; reset state].

    Both are members × stages × out × in. Without `gains`, the caller masks the inputs instead.
    """
    gates_x: Tensor = gflu.gates_x
    candidate_x: Tensor = gflu.candidate_x
    if gains is not None:
        gates_x = gates_x * gains[:, :, None]
        if gflu.masking == "all":
            candidate_x = candidate_x * gains[:, :, None]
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
class FoldedWeights:
    """A network's weights as it predicts: one members × out × in matrix a stage."""

    start: Tensor
    stages: Sequence[StageWeights]
    head: Sequence[Layer]

    @classmethod
    @torch.no_grad()
    def of(cls, network: GandalfNetwork, dtype: torch.dtype) -> "FoldedWeights":
        gates, candidate = fold_stages(network.gflu, network.gflu.gains())
        head = [(w.detach().to(dtype), b.detach().to(dtype)) for w, b in network.head_layers()]
        if network.n_outputs > 1:
            weight, bias = head[-1]
            head[-1] = weight - weight.mean(1, keepdim=True), bias - bias.mean(1, keepdim=True)
        start = network.gflu.start_weights().detach().to(dtype)
        return cls(start, StageWeights.each(gates.to(dtype), candidate.to(dtype)), head)


def head_forward(head: Sequence[Layer], state: Tensor) -> list[Tensor]:
    """Each layer's output before its ReLU, as members × features × rows."""
    outputs: list[Tensor] = []
    for weight, bias in head:
        outputs.append(torch.baddbmm(bias, weight, outputs[-1].relu() if outputs else state))
    return outputs


def head_backward(head: Sequence[Layer], grad: Tensor, relus: Sequence[Tensor]) -> list[Tensor]:
    """Carry `grad` from the last layer's input back to the state, through the ReLUs' multipliers.

    Returns the gradient at the state, and then at each hidden layer's output before its ReLU. All
    are members × features × outputs × rows, and the last is `grad` itself, overwritten.
    """
    grads = [grad]
    for (weight, _), multipliers in zip(reversed(head[:-1]), reversed(relus), strict=True):
        flat = grads[-1].mul_(multipliers).flatten(2)
        grads.append(torch.bmm(weight.mT, flat).unflatten(2, grad.shape[2:]))
    return grads[::-1]


class Multipliers(Protocol):
    """What the backward pass needs of one stage, each members × hidden × 1 × rows."""

    update: Tensor
    reset: Tensor
    state: Tensor

    def gap(self, out: Tensor) -> Tensor:
        """The candidate minus the state, written to `out`."""

    def through_gates(self, grad: Tensor) -> None:
        """Multiply in place by the slope of the sigmoids."""

    def through_candidate(self, grad: Tensor) -> None:
        """Multiply in place by the slope of the tanh."""


class Stage:
    """Views of one stage's activations. As `Multipliers` they give the gradient."""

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

    def through_gates(self, grad: Tensor) -> None:
        torch.ops.aten.sigmoid_backward.grad_input(grad, self.gates, grad_input=grad)

    def through_candidate(self, grad: Tensor) -> None:
        torch.ops.aten.tanh_backward.grad_input(grad, self.candidate, grad_input=grad)


class Trace:
    """Reusable buffers for a forward pass. Unless `keep`, all stages share one set."""

    def __init__(self, weights: Sequence[StageWeights], rows: int, keep: bool) -> None:
        like, held = weights[0].candidate, len(weights) if keep else 1
        members, width, seen = like.shape
        self._weights, self.rows = weights, rows
        operands = like.new_empty(held, members, width + seen, rows)
        operands[:, :, seen - 1] = 1.0
        self.inputs = operands[:, :, width : seen - 1]
        views = [Stage(each, width) for each in operands]
        self.stages = views if keep else views * len(weights)
        last = like.new_empty(members, width, 1, rows)
        self._results = [*(stage.state for stage in self.stages[1:]), last]
        self._first, self._last = self.stages[0].state[:, :, 0], last[:, :, 0]

    def state_after(self, stage: int) -> Tensor:
        """Members × hidden × rows, of the last call of a trace that keeps its stages."""
        return self._results[stage][:, :, 0]

    def forward(self, start: Tensor | None, x: Tensor | None, kept: Tensor | None = None) -> Tensor:
        """The last state, from `start` or from zero. `kept` holds dropout's factors.

        `x` may lead with a stage axis. Without it, the caller has filled `inputs`.
        """
        in_turn = x is not None and x.dim() == 4 and len(x) > len(self.inputs)
        if x is not None and not in_turn:
            self.inputs.copy_(x)
        self._first.zero_() if start is None else self._first.copy_(start)
        steps = zip(self._weights, self.stages, self._results, strict=True)
        for n, (weights, stage, result) in enumerate(steps):
            if x is not None and in_turn:
                self.inputs.copy_(x[n])
            stage.run(weights, result)
            if kept is not None:
                result.mul_(kept[n])
        return self._last


class BackwardPass:
    """Reusable buffers for a backward pass, each members × features × outputs × rows."""

    def __init__(self, weights: Sequence[StageWeights], outputs: int, rows: int) -> None:
        self._weights, like = weights, weights[0].candidate
        members, width, _ = like.shape
        self.grad, self._at_candidate, self._at_product = like.new_empty(
            3, members, width, outputs, rows
        )
        self._at_gates = like.new_empty(members, 2 * width, outputs, rows)
        self._gap = like.new_empty(members, width, 1, rows)

    def back(
        self, multipliers: Callable[[int], Multipliers], kept: Tensor | None = None
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Carry `grad` in place from the last state to the first.

        Yields each stage from the last, with the signals at its gates and its candidate before
        their activations, as members × features × (outputs · rows). The next overwrites them.
        """
        buffers = self.grad, self._at_gates, self._at_candidate, self._at_product
        grad, at_gates, at_candidate, at_product = buffers
        flat, flat_gates, flat_candidate, flat_product = (each.flatten(2) for each in buffers)
        at_update, at_reset = at_gates.chunk(2, dim=1)
        for n in reversed(range(len(self._weights))):
            weights, stage = self._weights[n], multipliers(n)
            if kept is not None:
                grad.mul_(kept[n])
            torch.mul(grad, stage.gap(self._gap), out=at_update)
            grad.sub_(torch.mul(grad, stage.update, out=at_candidate))
            stage.through_candidate(at_candidate)
            torch.bmm(weights.candidate_to_state, flat_candidate, out=flat_product)
            torch.mul(at_product, stage.state, out=at_reset)
            stage.through_gates(at_gates)
            grad.addcmul_(at_product, stage.reset)
            flat.baddbmm_(weights.gates_to_state, flat_gates)
            yield n, flat_gates, flat_candidate


class ForwardPass:
    """A network's predicting pass, through all stages or the first `stages`.

    With `keep`, `trace` holds every stage of the last call.
    """

    def __init__(
        self,
        network: GandalfNetwork,
        dtype: torch.dtype,
        keep: bool = False,
        stages: int | None = None,
    ) -> None:
        self.network, self._keep, weights = network, keep, FoldedWeights.of(network, dtype)
        self.weights = replace(weights, stages=weights.stages[:stages])
        self.trace = Trace(self.weights.stages, 0, keep)
        members, width, inputs = self.weights.start.shape
        held = network.gflu.n_stages + 1 if keep else 2
        read = 0 if network.curves is None else 2 * network.gflu.n_stages * inputs
        self.bytes_per_row = dtype.itemsize * members * (held * (5 * width + inputs) + read)

    def layers(self, x: Tensor) -> list[Tensor]:
        """`member_inputs` → each head layer's output before its ReLU."""
        weights = self.weights
        if self.trace.rows != x.shape[-1]:
            self.trace = Trace(weights.stages, x.shape[-1], self._keep)
        state = self.trace.forward(None if x.dim() == 4 else weights.start @ x, x)
        return head_forward(weights.head, state)

    @torch.no_grad()
    def __call__(self, encoded: Tensor) -> Tensor:
        """(rows, encoded inputs) → (members, outputs, rows), before the target's scale."""
        return self.layers(self.network.member_inputs(encoded))[-1]

"""The training loop. Members share only tensors: each has its own draws and best epoch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gandalf_explain.core.devices import chunk_rows, derive_seed, generator_on, in_chunks
from gandalf_explain.core.errors import InputError
from gandalf_explain.core.progress import track
from gandalf_explain.gandalf.batch import BatchPass, losses_and_gradients
from gandalf_explain.gandalf.masks import SMALLEST_T
from gandalf_explain.gandalf.network import GandalfNetwork
from gandalf_explain.gandalf.optimizer import CUDAGraphStep, FlatAdamW, ParamGroup
from gandalf_explain.gandalf.passes import ForwardPass
from gandalf_explain.results.run import TrainingHistory

EpochCallback = Callable[[int, float], None]

_WARM_UP_SHARE = 0.05
# Products round by their place in memory unless every member's rows start alike in it.
_ALIGNED_ROWS = 16
# The shares of training between which the noise of masking="all" fades.
# Masks are most faithful under full noise, so an epoch with less must have this much lower a loss.
_FADE_MUST_GAIN = 0.05
_FADE = (0.2, 0.35)


@dataclass(frozen=True)
class Examples:
    """Encoded rows with class codes or standardised targets, and weights that average one."""

    encoded: Tensor
    y: Tensor
    weights: Tensor

    def to(self, device: torch.device) -> "Examples":
        return Examples(self.encoded.to(device), self.y.to(device), self.weights.to(device))


@dataclass(frozen=True)
class Plan:
    """How to train. The noise of `masking="all"` fades to `final_noise` of itself midway."""

    epochs: int
    batch_size: int
    learning_rate: float
    mask_learning_rate: float
    weight_decay: float
    patience: int
    final_noise: float = 1.0
    mixed_precision: bool = False

    @property
    def settled(self) -> int:
        """The epoch from which patience counts: a member must get the chance of less noise."""
        return 0 if self.final_noise == 1 else math.ceil(_FADE[0] * self.epochs)

    def faded(self, epoch: int) -> float:
        """How far the noise has faded by the end of this epoch, from 0 to 1."""
        if self.final_noise == 1:
            return 0.0
        first, last = _FADE
        return min(1.0, max(0.0, ((epoch + 1) / self.epochs - first) / (last - first)))


class Trainer:
    """Runs epochs on the examples' device without reading anything back from it."""

    def __init__(
        self, network: GandalfNetwork, examples: Examples, plan: Plan, seeds: Sequence[int]
    ) -> None:
        self._network, self._examples, self._plan = network, examples, plan
        device, rows = examples.y.device, len(examples.y)
        # Equal batches, filled up with weightless rows: one shape, and no tiny last batch.
        self._steps = math.ceil(rows / plan.batch_size)
        size = math.ceil(rows / self._steps)
        self._row_weights = torch.cat([examples.weights / size, examples.weights.new_zeros(1)])
        size += -size % _ALIGNED_ROWS
        self._order = torch.full((len(seeds), size * self._steps), rows, device=device)
        self._generators = [generator_on(device, derive_seed(seed, 0)) for seed in seeds]
        dtype = torch.bfloat16 if plan.mixed_precision else examples.encoded.dtype
        self._pass = BatchPass(network, size, dtype)
        self.optimizer = FlatAdamW(_parameter_groups(network, plan))
        schedule = _schedule(plan.epochs * self._steps)
        self._all_factors = FlatAdamW.factors(schedule).to(examples.weights)
        self._factors = self._all_factors[0].clone()
        self._batch = self._order[:, :size].clone()
        self._loss = examples.weights.new_zeros(len(seeds))
        self._step = CUDAGraphStep(self._update, device)

    def run_epoch(self, epoch: int) -> Tensor:
        """Each member's mean training loss."""
        rows = len(self._examples.y)
        for order, generator in zip(self._order, self._generators, strict=True):
            order[:rows] = torch.randperm(rows, generator=generator, device=order.device)
        self._loss.zero_()
        gflu, faded = self._network.gflu, self._plan.faded(epoch)
        noise = gflu.noise * self._plan.final_noise**faded
        # Dealing rows out in turn spreads the weightless ones over the batches.
        for step, batch in enumerate(self._order.view(len(self._order), -1, self._steps).unbind(2)):
            self._batch.copy_(batch)
            self._factors.copy_(self._all_factors[epoch * self._steps + step])
            self._pass.draw(self._generators, noise)
            self._step()
            # Heavy noise also cuts weak but useful inputs, which get a second chance as it fades.
            if 0 < faded < 1:
                gflu.masks.keep_open()
        return self._loss / self._steps

    def _update(self) -> None:
        examples, shape = self._examples, self._batch.shape
        places = self._batch.flatten()
        rows = places.clamp_max(len(examples.y) - 1)
        weights = self._row_weights.index_select(0, places).view(shape)
        outputs = self._pass(examples.encoded.index_select(0, rows).unflatten(0, shape))
        losses, grads = losses_and_gradients(outputs, examples.y.index_select(0, rows).view(shape))
        gradients = self._pass.gradients(grads.mul_(weights[:, None]), self.optimizer.parameters)
        self.optimizer.step(gradients, self._factors)
        self._network.gflu.masks.t.data.clamp_(min=SMALLEST_T)
        self._loss += losses.mul_(weights).sum(dim=1)


def mean_losses(network: GandalfNetwork, examples: Examples) -> Tensor:
    """Each member's weighted mean loss as it predicts."""
    forward = ForwardPass(network, examples.encoded.dtype)
    size = chunk_rows(examples.y.device, forward.bytes_per_row)
    chunks = in_chunks(lambda part: forward(examples.encoded[part]), len(examples.y), size)
    outputs = torch.cat([chunk for _, chunk in chunks], dim=2)
    losses, _ = losses_and_gradients(outputs, examples.y.expand(len(outputs), -1))
    return (losses * examples.weights).mean(dim=1)


def train(
    network: GandalfNetwork,
    examples: Examples,
    validation: Examples | None,
    plan: Plan,
    seeds: Sequence[int],
    on_epoch: EpochCallback | None = None,
) -> TrainingHistory:
    """Train in place. With validation rows, each member keeps its best epoch."""
    trainer = Trainer(network, examples, plan, seeds)
    weights = trainer.optimizer.weights
    best_weights = weights.clone()
    losses = np.full((2, len(seeds), plan.epochs), np.nan)
    best_loss, best_epoch = np.full(len(seeds), np.inf), np.zeros(len(seeds), dtype=int)
    running = np.ones(len(seeds), dtype=bool)
    for epoch in track(range(plan.epochs), "Training GANDALF"):
        losses[0, running, epoch] = trainer.run_epoch(epoch).cpu().numpy()[running]
        improved = np.isfinite(losses[0, :, epoch])
        if validation is not None:
            losses[1, running, epoch] = mean_losses(network, validation).cpu().numpy()[running]
            judged = losses[1, :, epoch] * (1 + _FADE_MUST_GAIN * plan.faded(epoch))
            improved = judged < best_loss
            best_loss[improved] = judged[improved]
        for member in np.flatnonzero(improved):
            best_weights[member], best_epoch[member] = weights[member], epoch + 1
        if on_epoch:
            on_epoch(epoch, float(best_loss.mean()))
        running &= epoch + 1 - np.maximum(best_epoch, plan.settled) < plan.patience
        if not running.any():
            break
    if not best_epoch.all():
        raise InputError(
            f"Training diverged at the learning rate {plan.learning_rate}. Use a lower one."
        )
    trainer.optimizer.release(best_weights)
    name = "squared error" if examples.y.is_floating_point() else "log loss"
    trained, validated = losses[..., : epoch + 1]
    return TrainingHistory(name, trained, validated, tuple(best_epoch.tolist()))


def _schedule(steps: int) -> Tensor:
    """A linear warm-up, then a cosine decay, as shares of the full learning rate."""
    step = torch.arange(steps, dtype=torch.float64)
    warm_up = ((step + 1) / max(1.0, _WARM_UP_SHARE * steps)).clamp_max(1.0)
    return warm_up * (1 + torch.cos(math.pi * step / steps)) / 2


def _parameter_groups(network: GandalfNetwork, plan: Plan) -> list[ParamGroup]:
    return [
        ParamGroup(parameter, plan.mask_learning_rate, 0.0)
        if name.startswith("gflu.masks.")
        else ParamGroup(parameter, plan.learning_rate, plan.weight_decay)
        for name, parameter in network.named_parameters()
        if parameter.requires_grad and parameter.numel()
    ]

"""From labelled rows to a fitted GANDALF: encode, build the network, train."""

import math
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gandalf_explain.core import cluster, progress
from gandalf_explain.core.devices import derive_seed, ran_on, resolve_device, threads_for
from gandalf_explain.core.errors import InputError, counted, warn
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.samples import Rows, target_scale
from gandalf_explain.data.target import Target
from gandalf_explain.gandalf.curves import Basis, KnotEncoder, default_bins
from gandalf_explain.gandalf.encoder import Encoder, fit_encoder, sampled, with_target_encoding
from gandalf_explain.gandalf.gflu import MemberDraws, member_seeds
from gandalf_explain.gandalf.network import GandalfNetwork, join_members
from gandalf_explain.gandalf.predictor import GandalfPredictor, synthetic_background
from gandalf_explain.gandalf.settings import Settings, gflu_options, setting, training_plan
from gandalf_explain.gandalf.training import (
    EarlyStopping,
    EpochCallback,
    Examples,
    Plan,
    Trainer,
    Validated,
    best_logit_scale,
    member_outputs,
    train,
)
from gandalf_explain.results.run import TrainingHistory, join_histories

_WIDEST_EMBEDDING = 8
_COMMON_SHARE, _MAX_COMMON_ROWS = 0.03, 200
_FENCE_RANGES, _MIN_FENCED_ROWS = 5, 50
_MAX_RESIDUALS = 20_000
_MIN_LEVEL_ROWS = 2
# Capturing a CUDA graph fails if another thread trains meanwhile, as a Dask worker's may.
_GPU_TURN = threading.RLock()


Trained = tuple[GandalfNetwork, EarlyStopping]


@dataclass(frozen=True)
class Folds:
    """Each member validates on the next `size` rows of `order`, and trains on the others.

    The `common` rows validate all members and train none.
    """

    common: Tensor
    order: Tensor
    size: int

    @classmethod
    def of(cls, y: Tensor, share: float, seed: int) -> "Folds":
        """Any run of the order has each class, or each range of a quantity, in proportion."""
        rng, count = np.random.default_rng(derive_seed(seed, 3)), len(y)
        shuffled = rng.permutation(count)
        by_target = shuffled[np.argsort(y.numpy()[shuffled], kind="stable")]
        # Multiples of the golden ratio spread evenly, whichever run of them is taken.
        places = (rng.random() + np.arange(count) * (math.sqrt(5) - 1) / 2) % 1
        common = min(_MAX_COMMON_ROWS, int(_COMMON_SHARE * count))
        size = min(max(1, round(share * count) - common), count - common - 1)
        first, others = torch.from_numpy(by_target[places.argsort()]).tensor_split([common])
        return cls(first, others, size)

    def split(self, members: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The rows to train on and the rows to validate on, each members × rows."""
        turned = torch.stack([self.order.roll(-member * self.size) for member in members])
        held = torch.cat([self.common.expand(len(members), -1), turned[:, : self.size]], dim=1)
        return turned[:, self.size :], held


@dataclass(frozen=True)
class Job:
    """All that training needs, on the CPU. Any of the members can be trained from it anywhere.

    `basis` holds the training rows' shares of the embeddings' slots, or the curves' basis.
    `fences` bound the standardised target.
    """

    network_arguments: dict[str, Any]
    basis: Tensor | Basis
    examples: Examples
    validation: Examples | Folds | None
    plan: Plan
    seeds: Sequence[int]
    fences: tuple[float, float]

    def run(
        self, members: Sequence[int], device: torch.device, on_epoch: EpochCallback | None = None
    ) -> Trained:
        """Train the members with these numbers."""
        try:
            with _GPU_TURN if device.type == "cuda" else nullcontext():
                return self._train(members, device, on_epoch)
        except torch.OutOfMemoryError:
            raise InputError(
                f"Training {len(members)} members on {len(self.examples.y):,} rows does not fit "
                f"the memory of {device}. Use fewer members, stages or rows a batch, or "
                "--device cpu."
            ) from None
        except RuntimeError as error:
            if not self.plan.mixed_precision:
                raise
            warn(f"Mixed precision failed, so training starts again without it: {error}")
        plain = replace(self, plan=replace(self.plan, mixed_precision=False))
        return plain.run(members, device, on_epoch)

    def trainer(
        self, members: Sequence[int], device: torch.device
    ) -> tuple[Trainer, Examples | None]:
        """An untrained network's trainer, and the rows that validate it."""
        seeds = [self.seeds[member] for member in members]
        network = GandalfNetwork(
            **self.network_arguments, n_members=len(seeds), random_state=MemberDraws(seeds)
        )
        if isinstance(self.basis, Basis):
            assert network.curves is not None
            network.curves.start_training(self.basis)
        else:
            network.embeddings.normalise_under(self.basis)
        own_rows, validation = None, self.validation
        if isinstance(validation, Folds):
            own_rows, held = validation.split(members)
            own_rows, validation = own_rows.to(device), self.examples.take(held)
        trainer = Trainer(network.to(device), self.examples.to(device), self.plan, seeds, own_rows)
        return trainer, validation and validation.to(device)

    def _train(
        self, members: Sequence[int], device: torch.device, on_epoch: EpochCallback | None
    ) -> Trained:
        trainer, validation = self.trainer(members, device)
        network, batch = trainer.network, min(self.plan.batch_size, len(self.examples.y))
        ran_on(trainer.weights.device, "Training GANDALF")
        with threads_for(len(members) * 2 * network.gflu.hidden_width * batch, device):
            stopping = train(trainer, validation, on_epoch)
        (network.embeddings if network.curves is None else network.curves).settle()
        return network.eval(), stopping

    def run_spread(
        self, device: str, scheduler: cluster.Scheduler
    ) -> tuple[GandalfNetwork, TrainingHistory]:
        """The same, with the members shared among a cluster's workers."""
        ran_on("the cluster's workers", "Training GANDALF")
        with cluster.connect(scheduler) as client:
            if not self.plan.pooled or self.validation is None:
                network, records = self._run_shares(device, client)
                return network, join_histories([record.history() for record in records])
            # No worker sees the ensemble's loss, so each records every epoch, and all then train
            # again as far as the best one, unless that is the last.
            network, records = self._stopping_at(self.plan.epochs)._run_shares(device, client)
            history = self._stopped_together(records)
            if (best := history.best_epochs[0]) < self.plan.epochs:
                network, _ = self._stopping_at(best)._run_shares(device, client)
        return network, history

    def _stopping_at(self, epochs: int) -> "Job":
        return replace(self, plan=replace(self.plan, stop_at=epochs))

    def _stopped_together(self, records: Sequence[EarlyStopping]) -> TrainingHistory:
        stopping = EarlyStopping(len(self.seeds), self.plan, self.examples.y)
        trained = join_histories([record.history() for record in records]).train.T
        for losses, *parts in zip(trained, *(each.validated for each in records), strict=False):
            stopping.update(losses, Validated(*map(torch.cat, zip(*parts, strict=True))))
            if not stopping.running.any():
                break
        return stopping.history()

    def _run_shares(
        self, device: str, client: Any
    ) -> tuple[GandalfNetwork, Sequence[EarlyStopping]]:
        count = min(len(self.seeds), cluster.capacity(client))
        shares = [share.tolist() for share in np.array_split(np.arange(len(self.seeds)), count)]
        trained = cluster.ordered_map(partial(self._run_share, device), shares, client)
        networks, records = zip(*progress.track(trained, "Training GANDALF", count), strict=True)
        return join_members(networks), records

    def _run_share(self, device: str, members: list[int]) -> Trained:
        network, stopping = self.run(members, resolve_device(device))
        return network.cpu(), stopping


def fit_gandalf(
    codebook: Codebook,
    target: Target,
    rows: Rows,
    validation: Rows | None,
    settings: Settings,
    *,
    seed: int,
    device: str | torch.device,
    on_epoch: EpochCallback | None = None,
    scheduler: cluster.Scheduler = None,
    sample_weights: Tensor | None = None,
) -> tuple[GandalfPredictor, TrainingHistory]:
    """The rows lie on the CPU. `validation` decides only when to stop and how sure to be.

    Without it, early stopping under `masking="all"` gives each member a fold of `rows`. With a
    `scheduler`, each worker resolves `device` for itself, and `on_epoch` is not called.
    `sample_weights` are the rows' own, without class weights, and shape the stored background.
    """
    here = resolve_device(device, scheduler)
    encoder, job = prepare(codebook, target, rows, validation, settings, seed)
    if scheduler is None:
        network, stopping = job.run(range(len(job.seeds)), here, on_epoch)
        history = stopping.history()
    else:
        network, history = job.run_spread(str(device), scheduler)
    if network.curves is not None:
        (_soften_logits if target.is_classification else _restore_mean)(network.to(here), job)
    background = synthetic_background(rows.values, derive_seed(seed, 2), sample_weights).to(here)
    predictor = GandalfPredictor(codebook, target, encoder.to(here), network.to(here), background)
    return predictor, history


def _soften_logits(network: GandalfNetwork, job: Job) -> None:
    """The epoch that ranks rows best is often too sure of them."""
    validation = job.validation
    if isinstance(validation, Folds):
        _, held = validation.split(range(network.n_members))
        validation = job.examples.take(held[:, :_MAX_RESIDUALS])
    if validation is not None:
        network.output_scale = best_logit_scale(network, validation, job.plan)
        network.arguments["output_scale"] = network.output_scale


def _restore_mean(network: GandalfNetwork, job: Job) -> None:
    """Huber's loss pulls a skewed target's predictions toward its median. Add back what it cut."""
    y = job.examples.y
    tame = torch.nonzero((job.fences[0] < y) & (y < job.fences[1]))[:, 0]
    rows = job.examples.take(tame[:: math.ceil(len(tame) / _MAX_RESIDUALS)])
    outputs = member_outputs(network, rows.encoded.to(network.gflu.gates_x.device))
    errors = rows.y - outputs.mean(dim=0)[0].cpu()
    cut = errors - errors.clamp(-job.plan.huber, job.plan.huber)
    network.output_offset += network.output_scale * float(np.average(cut, weights=rows.weights))
    network.arguments["output_offset"] = network.output_offset


def target_fences(target: Target, rows: Rows) -> tuple[float, float]:
    """Beyond these a quantity is wild: many times the range of all rows but a few away."""
    if target.is_classification or len(rows) < _MIN_FENCED_ROWS:
        return -math.inf, math.inf
    ordered, few = rows.y.sort().values, max(2, len(rows) // 1000)
    low, high = float(ordered[few]), float(ordered[-1 - few])
    reach = _FENCE_RANGES * (high - low) or math.inf
    return low - reach, high + reach


def training_scale(target: Target, rows: Rows, settings: Settings) -> tuple[float, float]:
    """The offset and scale of the target that the network learns."""
    if settings.masking == "all" and not target.is_classification:
        rows = replace(rows, y=rows.y.clamp(*target_fences(target, rows)))
    return target_scale(target, rows)


def prepare(
    codebook: Codebook,
    target: Target,
    rows: Rows,
    validation: Rows | None,
    settings: Settings,
    seed: int,
) -> tuple[Encoder, Job]:
    curved = settings.masking == "all"
    rare = _MIN_LEVEL_ROWS if curved else None
    ran_on(rows.values.device, "Fitting the encoder")
    encoder = fit_encoder(codebook, rows.values, settings.number_transform, seed, rare)
    if curved:
        bins = int(settings.n_bins or default_bins(codebook, rows.values))
        encoder = KnotEncoder.of(encoder, sampled(rows.values, seed), bins)
    if settings.category_encoding == "target" and codebook.levels:
        encoder, encoded = with_target_encoding(encoder, rows.values, _outputs(target, rows), seed)
    else:
        encoded = encoder(rows.values)
    offset, scale = training_scale(target, rows, settings)
    low, high = target_fences(target, rows)
    fences = (low - offset) / scale, (high - offset) / scale
    if curved and (wild := int(((rows.y < low) | (rows.y > high)).sum())):
        warn(
            f"The target is far outside the others' range in {counted(wild, 'row')}, which "
            f"training holds within {low:.4g} to {high:.4g}. Check those rows."
        )

    def examples(labelled: Rows, inputs: Tensor) -> Examples:
        y = labelled.y if target.is_classification else ((labelled.y - offset) / scale).float()
        if y.is_floating_point() and curved:
            y = y.clamp(*fences)
        weights = torch.ones(len(y)) if labelled.weights is None else labelled.weights
        return Examples(inputs, y, (weights / weights.mean()).float())

    inputs, n_inputs, basis = _inputs(encoder, encoded)
    arguments = {
        **inputs,
        "n_outputs": target.n_outputs,
        "head": [int(width) for width in settings.head],
        "output_scale": scale,
        "output_offset": offset,
        **gflu_options(settings, n_inputs),
    }
    checking: Examples | Folds | None = None
    common = 0
    if validation:
        # One wild row would otherwise choose the epoch.
        tame = (low <= validation.y) & (validation.y <= high)
        validation = validation.take(tame) if tame.any() else validation
        checking = examples(validation, encoder(validation.values))
        common = 10 * _MAX_COMMON_ROWS if curved else 0
    elif curved and settings.early_stopping:
        checking = Folds.of(rows.y, settings.validation_fraction, seed)
        common = len(checking.common)
    plan = replace(
        training_plan(settings, len(rows)), noise_seed=derive_seed(seed, 4), common_rows=common
    )
    seeds = member_seeds(seed, setting(settings, "n_members"))
    return encoder, Job(arguments, basis, examples(rows, encoded), checking, plan, seeds, fences)


def _inputs(encoder: Encoder, encoded: Tensor) -> tuple[dict[str, Any], int, Tensor | Basis]:
    """The network's arguments about its inputs, their number in a stage, and the job's basis."""
    if isinstance(encoder, KnotEncoder):
        sizes = encoder.sizes()
        return {"n_numbers": 0, "curves": sizes}, len(sizes), Basis.of(encoder, encoded)
    shares = [torch.bincount(slots.long()) / len(slots) for slots in encoded.T[encoder.n_numbers :]]
    categories = [(len(each), _embedding_width(each)) for each in shares]
    widths = [width for _, width in categories]
    runs = [each.repeat(width) for each, width in zip(shares, widths, strict=True)]
    arguments = {"n_numbers": encoder.n_numbers, "categories": categories}
    return arguments, encoder.n_numbers + sum(widths), torch.cat([torch.zeros(0), *runs]).float()


def _embedding_width(shares: Tensor) -> int:
    filled = int((shares > 0).sum())
    return min(_WIDEST_EMBEDDING, max(1, math.ceil(math.log2(filled))))


def _outputs(target: Target, rows: Rows) -> Tensor:
    """The target as rows × outputs."""
    if target.n_outputs == 1:
        return rows.y[:, None].double()
    return torch.nn.functional.one_hot(rows.y, target.n_outputs).double()

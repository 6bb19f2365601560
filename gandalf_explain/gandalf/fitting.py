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
from gandalf_explain.core.devices import derive_seed, resolve_device, threads_for
from gandalf_explain.core.errors import InputError, warn
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.samples import Rows, target_scale
from gandalf_explain.data.target import Target
from gandalf_explain.gandalf.encoder import Encoder, fit_encoder, with_target_encoding
from gandalf_explain.gandalf.gflu import MemberDraws, member_seeds
from gandalf_explain.gandalf.network import GandalfNetwork, join_members
from gandalf_explain.gandalf.predictor import GandalfPredictor, synthetic_background
from gandalf_explain.gandalf.settings import Settings, gflu_options, training_plan
from gandalf_explain.gandalf.training import EpochCallback, Examples, Plan, train
from gandalf_explain.results.run import TrainingHistory, join_histories

_WIDEST_EMBEDDING = 8
# Capturing a CUDA graph fails if another thread trains meanwhile, as a Dask worker's may.
_GPU_TURN = threading.RLock()


@dataclass(frozen=True)
class Job:
    """All that training needs, on the CPU. Any of the members can be trained from it anywhere."""

    network_arguments: dict[str, Any]
    slot_shares: Tensor
    examples: Examples
    validation: Examples | None
    plan: Plan

    def run(
        self, seeds: Sequence[int], device: torch.device, on_epoch: EpochCallback | None = None
    ) -> tuple[GandalfNetwork, TrainingHistory]:
        """Train one member for each seed."""
        try:
            with _GPU_TURN if device.type == "cuda" else nullcontext():
                return self._train(seeds, device, on_epoch)
        except torch.OutOfMemoryError:
            raise InputError(
                f"Training {len(seeds)} members on {len(self.examples.y):,} rows does not fit the "
                f"memory of {device}. Use fewer members, stages or rows a batch, or --device cpu."
            ) from None
        except RuntimeError as error:
            if not self.plan.mixed_precision:
                raise
            warn(f"Mixed precision failed, so training starts again without it: {error}")
        plain = replace(self, plan=replace(self.plan, mixed_precision=False))
        return plain.run(seeds, device, on_epoch)

    def _train(
        self, seeds: Sequence[int], device: torch.device, on_epoch: EpochCallback | None
    ) -> tuple[GandalfNetwork, TrainingHistory]:
        network = GandalfNetwork(
            **self.network_arguments, n_members=len(seeds), random_state=MemberDraws(seeds)
        )
        network.embeddings.normalise_under(self.slot_shares, network.gflu.masking == "all")
        network.to(device)
        validation = self.validation and self.validation.to(device)
        examples, batch = self.examples.to(device), min(self.plan.batch_size, len(self.examples.y))
        with threads_for(len(seeds) * 2 * network.gflu.hidden_width * batch, device):
            history = train(network, examples, validation, self.plan, seeds, on_epoch)
        network.embeddings.settle()
        return network.eval(), history

    def run_spread(
        self, seeds: Sequence[int], device: str, scheduler: cluster.Scheduler
    ) -> tuple[GandalfNetwork, TrainingHistory]:
        """The same, with the members shared among a cluster's workers."""
        with cluster.connect(scheduler) as client:
            count = min(len(seeds), cluster.capacity(client))
            shares = [share.tolist() for share in np.array_split(np.array(seeds), count)]
            trained = cluster.ordered_map(partial(self._run_share, device), shares, client)
            networks, histories = zip(
                *progress.track(trained, "Training GANDALF", count), strict=True
            )
        return join_members(networks), join_histories(histories)

    def _run_share(self, device: str, seeds: list[int]) -> tuple[GandalfNetwork, TrainingHistory]:
        network, history = self.run(seeds, resolve_device(device))
        return network.cpu(), history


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
) -> tuple[GandalfPredictor, TrainingHistory]:
    """The rows lie on the CPU. Nothing is learned from `validation` but when to stop.

    With a `scheduler`, each worker resolves `device` for itself, and `on_epoch` is not called.
    """
    here = resolve_device(device, scheduler)
    encoder, job = prepare(codebook, target, rows, validation, settings, seed)
    seeds = member_seeds(seed, settings.n_members)
    if scheduler is None:
        network, history = job.run(seeds, here, on_epoch)
    else:
        network, history = job.run_spread(seeds, str(device), scheduler)
    background = synthetic_background(rows.values, derive_seed(seed, 2)).to(here)
    predictor = GandalfPredictor(codebook, target, encoder.to(here), network.to(here), background)
    return predictor, history


def prepare(
    codebook: Codebook,
    target: Target,
    rows: Rows,
    validation: Rows | None,
    settings: Settings,
    seed: int,
) -> tuple[Encoder, Job]:
    offset, scale = target_scale(target, rows)
    encoder = fit_encoder(codebook, rows.values, settings.number_transform, seed)
    if settings.category_encoding == "target" and codebook.levels:
        encoder, encoded = with_target_encoding(encoder, rows.values, _outputs(target, rows), seed)
    else:
        encoded = encoder(rows.values)

    def examples(labelled: Rows, inputs: Tensor) -> Examples:
        y = labelled.y if target.is_classification else ((labelled.y - offset) / scale).float()
        weights = torch.ones(len(y)) if labelled.weights is None else labelled.weights
        return Examples(inputs, y, (weights / weights.mean()).float())

    shares = [torch.bincount(slots.long()) / len(slots) for slots in encoded.T[encoder.n_numbers :]]
    categories = [(len(each), _embedding_width(each)) for each in shares]
    widths = [width for _, width in categories]
    arguments = {
        "n_numbers": encoder.n_numbers,
        "n_outputs": target.n_outputs,
        "categories": categories,
        "head": [int(width) for width in settings.head],
        "output_scale": scale,
        "output_offset": offset,
        **gflu_options(settings, encoder.n_numbers + sum(widths)),
    }
    runs = [each.repeat(width) for each, width in zip(shares, widths, strict=True)]
    return encoder, Job(
        arguments,
        torch.cat([torch.zeros(0), *runs]).float(),
        examples(rows, encoded),
        examples(validation, encoder(validation.values)) if validation else None,
        training_plan(settings, len(rows)),
    )


def _embedding_width(shares: Tensor) -> int:
    filled = int((shares > 0).sum())
    return min(_WIDEST_EMBEDDING, max(1, math.ceil(math.log2(filled))))


def _outputs(target: Target, rows: Rows) -> Tensor:
    """The target as rows × outputs."""
    if target.n_outputs == 1:
        return rows.y[:, None].double()
    return torch.nn.functional.one_hot(rows.y, target.n_outputs).double()

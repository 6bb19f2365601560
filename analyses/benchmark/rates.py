"""The forward pass and a training epoch, as shares of the machine's matrix-product rate."""

from functools import partial
from itertools import pairwise

import numpy as np
import torch

from analyses.benchmark import tables
from analyses.benchmark.run import Measurement, Run, Work, in_turns
from analyses.benchmark.tables import Table
from gandalf_explain import GandalfNetwork


def measure(run: Run) -> None:
    run.measure(run.plan.workloads[0].table, partial(_passes, run))


def _passes(run: Run, turns: int) -> Measurement:
    table, size = Table.load(run.plan.workloads[0], run.data), run.plan.product_size
    left, right, product = torch.rand(3, size, size)
    sides: dict[str, Work] = {
        "PyTorch": partial(torch.mm, left, right, out=product),
        "NumPy": partial(np.matmul, left.numpy(), right.numpy(), out=product.numpy()),
    }
    flop, members = dict.fromkeys(sides, 2.0 * size**3), {}
    rows = table.train.sample(run.plan.forward_rows, replace=True, random_state=0)
    for masking in ("gates", "all"):
        model = table.fit(masking=masking, max_epochs=run.plan.epochs)
        predictor = model.predictor_
        encoded = predictor.encode(predictor.codebook.values(rows)).float()
        sides[masking] = partial(predictor.raw, encoded)
        flop[masking] = len(rows) * forward_flop(model.network_)
        members[masking] = members["epoch"] = model.network_.n_members
    sides["epoch"], seen = tables.first_epoch(model, table.train)
    # The backward pass has two products for each of the forward pass: for weights and for inputs.
    flop["epoch"] = seen * 3 * forward_flop(model.network_, skip_masked=False)
    in_turns(sides, 1)
    found, _ = in_turns(sides, turns)
    found.facts = {"flop": flop, "members": members, "rows": len(rows), "size": size}
    return found


def forward_flop(network: GandalfNetwork, skip_masked: bool = True) -> int:
    """The operations of the matrix products that one row needs in all members.

    Training cannot skip a masked input, since it adds noise to it.
    """
    gflu = network.gflu
    width, inputs = gflu.hidden_width, gflu.n_inputs
    # Members × stages: the inputs that a stage's mask lets through.
    passed = (gflu.gains() != 0 if skip_masked else torch.ones_like(gflu.gains())).sum(dim=2)
    if gflu.masking == "all":
        # The first stage has no state to multiply, and so no use for its reset gate.
        first, later = 2 * passed[:, 0], 3 * (passed[:, 1:] + width)
    else:
        # The first state is a linear function of x, so its gates need one product with x.
        state = inputs + width if gflu.projection is not None else inputs
        first = torch.full_like(passed[:, 0], 3 * inputs + state)
        later = 2 * passed[:, 1:] + inputs + 3 * width
    widths = [width, *network.arguments["head"], network.n_outputs]
    head = network.n_members * sum(a * b for a, b in pairwise(widths))
    return 2 * (width * int(first.sum() + later.sum()) + head)

"""The whole GANDALF: embeddings, gated stages and a small head, for several members at once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from gandalf_explain.gandalf.curves import Curves
from gandalf_explain.gandalf.gflu import GFLU, MemberDraws, apply_each

# A level has to earn its effect, or a category with many levels would be learned by heart.
_START_SCALE = 0.3


class Embeddings(nn.Module):
    """(members, categories, rows) of slots → (members, embedded inputs, rows).

    All tables lie in one flat parameter, so one lookup serves any number of categories. Each
    embedded input owns a run of it, one entry a slot.
    """

    category: Tensor
    offset: Tensor
    owner: Tensor
    shares: Tensor | None

    def __init__(self, shapes: Sequence[tuple[int, int]], draws: MemberDraws) -> None:
        """`shapes` holds (slots, width) for each category."""
        super().__init__()
        category = [at for at, (_, width) in enumerate(shapes) for _ in range(width)]
        runs = torch.tensor([shapes[at][0] for at in category], dtype=torch.long)
        for name, index in (
            ("category", torch.tensor(category, dtype=torch.long)),
            ("offset", runs.cumsum(0) - runs),
            ("owner", torch.repeat_interleave(runs)),
            ("shares", None),
        ):
            self.register_buffer(name, index, persistent=False)
        size = int(runs.sum())
        self.weight = nn.Parameter(draws.stack(lambda rng: rng.normal(0, _START_SCALE, size)))

    @property
    def n_inputs(self) -> int:
        return len(self.category)

    def normalise_under(self, shares: Tensor) -> None:
        """Until `settle`, centre each input under the training shares of its slots.

        A slot that no training row fills then stands at the average level.
        """
        self.shares = shares

    def settle(self) -> None:
        """Make the normalised tables the weights."""
        self.weight.data = self.tables().detach().clone()
        self.shares = None

    def tables(self) -> Tensor:
        if self.shares is None:
            return self.weight
        return (self.weight - self._mean(self.weight)) * (self.shares > 0)

    def _mean(self, entries: Tensor) -> Tensor:
        assert self.shares is not None
        means = entries.new_zeros(len(entries), self.n_inputs)
        return means.index_add(1, self.owner, entries * self.shares).index_select(1, self.owner)

    def forward(self, slots: Tensor) -> Tensor:
        index = slots.long().index_select(1, self.category) + self.offset[:, None]
        return self.tables().gather(1, index.flatten(1)).view(index.shape)


class MemberLinear(nn.Module):
    """(rows, members, in) → (rows, members, out)."""

    def __init__(self, n_in: int, n_out: int, draws: MemberDraws) -> None:
        super().__init__()
        self.weight = draws.linear(n_in, n_out, n_in)
        self.bias = draws.linear(n_in, n_out)

    def forward(self, x: Tensor) -> Tensor:
        return apply_each(self.weight, x) + self.bias


class GandalfNetwork(nn.Module):
    """The whole GANDALF as a module: (rows, inputs) → (rows, outputs), the members' mean.

    The inputs are continuous, so any gradient method applies: first the numbers, which members
    share, then each member's embedded categories in turn. With `curves`, they are what the curves
    give, by member, stage and input. `embed` builds them.

    Parameters
    ----------
    n_numbers : int
        The number of numeric inputs.
    n_outputs : int, default 1
        Several outputs are centred logits.
    categories : sequence of (int, int)
        The number of slots and the embedding's width, for each category.
    curves : sequence of int
        In place of numbers and categories: each input's number of knots or slots. Every stage then
        reads every input through a curve of its own, which needs `masking="all"`.
    n_members : int, default 1
        Independent networks.
    head : sequence of int, default (32, 16)
        The widths of the ReLU layers that read the last state.
    output_scale, output_offset : float
        Bring the outputs to the target's units.
    stage_corrections : sequence of sequences of float
        For each nested stage but the last: a factor on its outputs, and then what to add to each.
    random_state : int, optional
        The seed of the first weights; by default they follow `torch.manual_seed`.
    **gflu_options
        Passed to `GFLU`.

    Examples
    --------
    >>> import torch
    >>> GandalfNetwork(5, n_outputs=3)(torch.zeros(10, 5)).shape
    torch.Size([10, 3])
    """

    def __init__(
        self,
        n_numbers: int,
        n_outputs: int = 1,
        *,
        categories: Sequence[tuple[int, int]] = (),
        curves: Sequence[int] = (),
        n_members: int = 1,
        head: Sequence[int] = (32, 16),
        output_scale: float = 1.0,
        output_offset: float = 0.0,
        stage_corrections: Sequence[Sequence[float]] = (),
        random_state: int | MemberDraws | None = None,
        **gflu_options: Any,
    ) -> None:
        super().__init__()
        self.n_numbers, self.n_outputs, self.n_members = n_numbers, n_outputs, n_members
        self.output_scale, self.output_offset = output_scale, output_offset
        self.stage_corrections = stage_corrections
        self.arguments: dict[str, Any] = {
            "n_numbers": n_numbers,
            "n_outputs": n_outputs,
            "categories": [list(shape) for shape in categories],
            **({"curves": list(curves)} if curves else {}),
            "n_members": n_members,
            "head": list(head),
            "output_scale": output_scale,
            "output_offset": output_offset,
            **({"stage_corrections": stage_corrections} if stage_corrections else {}),
            **gflu_options,
        }
        draws = MemberDraws.of(n_members, random_state)
        self.embeddings = Embeddings(categories, draws)
        n_inputs = len(curves) or n_numbers + self.embeddings.n_inputs
        self.gflu = GFLU(n_inputs, n_members=n_members, random_state=draws, **gflu_options)
        layers: list[nn.Module] = []
        for n_in, n_out in pairwise([self.gflu.hidden_width, *head, n_outputs]):
            layers += [MemberLinear(n_in, n_out, draws), nn.ReLU()]
        self.head = nn.Sequential(*layers[:-1])
        self.curves = Curves(curves, self.gflu.n_stages, draws) if curves else None

    def head_linears(self) -> list[MemberLinear]:
        return [layer for layer in self.head if isinstance(layer, MemberLinear)]

    def head_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Weights (members, out, in) and biases (members, out, 1)."""
        return [(layer.weight, layer.bias[..., None]) for layer in self.head_linears()]

    def member_inputs(self, encoded: Tensor) -> Tensor:
        """Encoded rows, (rows, ·) or (members, rows, ·), as each member's x: (members, x, rows).

        With curves, each stage has its own: (stages, members, x, rows).
        """
        if self.curves is not None:
            return self.curves(encoded if encoded.dim() == 3 else encoded[None])
        cells = encoded.mT.expand(self.n_members, -1, -1)
        if not self.embeddings.n_inputs:
            return cells
        embedded = self.embeddings(cells[:, self.n_numbers :]).to(cells.dtype)
        return torch.cat([cells[:, : self.n_numbers], embedded], dim=1)

    def embed(self, encoded: Tensor) -> Tensor:
        """Encoded rows → the inputs of `forward`."""
        if self.curves is not None:
            return self.member_inputs(encoded).permute(3, 1, 0, 2).flatten(1)
        embedded = self.member_inputs(encoded)[:, self.n_numbers :].flatten(0, 1)
        return torch.cat([encoded[:, : self.n_numbers], embedded.T], dim=1)

    def member_outputs(self, inputs: Tensor) -> Tensor:
        """(rows, inputs) → (rows, members, outputs), before the target's scale and offset."""
        return self.read_out(self.gflu(self._by_member(inputs)))

    def states(self, inputs: Tensor) -> list[Tensor]:
        """(rows, inputs) → (rows, members, hidden) after each stage."""
        return self.gflu.states(self._by_member(inputs))

    def _by_member(self, inputs: Tensor) -> Tensor:
        if self.curves is not None:
            return inputs.unflatten(1, (self.n_members, self.gflu.n_stages, -1))
        shared, own = inputs.tensor_split([self.n_numbers], dim=1)
        own = own.unflatten(1, (self.n_members, self.embeddings.n_inputs))
        return torch.cat([shared[:, None].expand(-1, self.n_members, -1), own], dim=2)

    def read_out(self, state: Tensor) -> Tensor:
        """The head's outputs for a state. With nested stages, any stage's state predicts."""
        outputs = self.head(state)
        return outputs - outputs.mean(dim=2, keepdim=True) if self.n_outputs > 1 else outputs

    def forward(self, inputs: Tensor) -> Tensor:
        return self.member_outputs(inputs).mean(dim=1) * self.output_scale + self.output_offset


def join_members(networks: Sequence[GandalfNetwork]) -> GandalfNetwork:
    """One network whose members are those of several that differ in nothing else."""
    n_members = sum(network.n_members for network in networks)
    arguments = {**networks[0].arguments, "n_members": n_members}
    joined = GandalfNetwork(**arguments, random_state=0)
    states = [network.state_dict() for network in networks]
    joined.load_state_dict({name: torch.cat([s[name] for s in states]) for name in states[0]})
    return joined.eval()

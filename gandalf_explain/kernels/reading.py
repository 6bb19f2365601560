"""How a tile of rows becomes the stages' inputs: as they are, or through the member's curves.

Curves are read one number at a time. Vector gathers are no faster, and on many CPUs much slower.
"""

from collections.abc import Callable

from gandalf_explain.kernels.builder import INDEX, Array, Value
from gandalf_explain.kernels.member import TILE, Member


class Reader:
    """`locate` takes a tile's cells once for all stages, and `read` gives one stage's inputs."""

    def __init__(self, member: Member) -> None:
        self.k, self.member = (k := member.k), member
        self._cells = k.buffer(TILE, member.room)
        if member.curved:
            self.entries = k.buffer(TILE, member.room, kind=INDEX)
            self._starts, self._sizes = k.array("starts", 1, INDEX), k.array("sizes", 1, INDEX)

    def locate(
        self, rows: Value, cells_of: Callable[[Value], Array], chances: Array | None = None
    ) -> None:
        """With `chances`, positions are rounded at random, which interpolates on average."""
        k = self.k
        for row in k.range(rows):
            cells, kept = cells_of(row), self._cells[row]
            for j in k.exact_lanes(self.member.inputs):
                if not self.member.curved:
                    kept[j] = cells[j]
                    continue
                position = (cells[j] > 0.0).where(cells[j], 0.0)
                position = position.at_most((self._sizes[j] - 1).to(k.real))
                lower = position.to(INDEX)
                between = kept[j] = position - lower.to(k.real)
                if chances is not None:
                    lower += (between > chances[row]).to(INDEX)
                self.entries[row, j] = lower + self._starts[j]

    def read(self, stage: Value, rows: Value, tables: Array | None, x: Array) -> None:
        """`tables` are the member's curves, with an entry to spare."""
        k, count = self.k, self.member.n_read[stage]
        if tables is None:
            for row in k.range(rows):
                for j in k.lanes(count):
                    x[row, j] = self._cells[row, j]
            return
        lows, highs = tables[stage], tables[stage].part(1)
        for at in k.range(count):
            own = self.member.read[stage, at]
            entries, between, into = self.entries.T[own], self._cells.T[own], x.T[at]
            for row in k.range(rows):
                low = lows[(entry := entries[row])]
                into[row] = between[row] * (highs[entry] - low) + low

    def read_noisily(
        self,
        stage: Value,
        rows: Value,
        table: Array,
        noise: tuple[Array, Value],
        offsets: Array,
        x: Array,
    ) -> None:
        """Training's `read` of rounded positions.

        `noise` is a run of draws, which a row reads from its offset on, and their factor.
        """
        draws, level = noise
        for at in self.k.range(self.member.n_read[stage]):
            own = self.member.read[stage, at]
            entries, drawn, into = self.entries.T[own], draws.part(self.k.whole(own)), x.T[at]
            for row in self.k.range(rows):
                into[row] = table[entries[row]] + level * drawn[offsets[row]]

    def add_at_entries(self, stage: Value, rows: Value, source: Array, table: Array) -> None:
        """The transpose of `read_noisily`. Rows go in turn, since they often share an entry."""
        count, read = self.member.n_read[stage], self.member.read[stage]
        for row in self.k.range(rows):
            entries, line = self.entries[row], source[row]
            for at in self.k.range(count):
                table[entries[read[at]]] += line[at]

"""The sums of many decision trees, and their TreeSHAP values, with the rows as bits.

A vector holds one bit for each row of a tile: bit j of lane l is row j × lanes + l. Each distinct
test is made once on the tile, and a few logical operations then send all its rows through a node.

`cells` is rows × features. A test sends a row left if the cell of its entry in `features` is below
its entry in `cuts`. The last tests instead send right the levels whose bits are set in their row of
`levels`, which ends in an unset bit. Missing cells go left where `missing_left` has all bits set.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from operator import add, mul, or_

import numpy as np
import torch

from gandalf_explain.kernels.builder import INDEX, Array, Lanes, Value, Variable
from gandalf_explain.kernels.runtime import Compiled, Kernel

# A row's way to its leaf is kept in a byte.
MAX_DEPTH = 8
_BITS = 32


def _gathered(table: Array, places: Value) -> Value:
    """A vector of the table's entries at a vector of places."""
    code = places.code
    zero, every = code.constant(0, table.kind, vector=True), code.constant(1, "i1", vector=True)
    addresses = places.made(f"getelementptr {table.kind}, {table.pointer}, {places}", "ptr")
    name = f"llvm.masked.gather.{zero.suffix}.v{code.n_lanes}p0"
    return zero.made(code.call(zero.type, name, addresses, code.constant(4, INDEX), every, zero))


class _Tile:
    """Some rows of `cells`, and for each test the bits of those that it sends `left`."""

    def __init__(self, k: Kernel) -> None:
        self._k, self.size, self.bits = k, _BITS * k.n_lanes, Lanes(k.constant(0))
        self._cells, self._n_rows = k.array("cells", 2), k.size("cells", 0)
        self.width, self.count = k.size("cells", 1), (self._n_rows + (self.size - 1)) / self.size
        self._features, self._n_tests = k.array("features", 1, INDEX), k.size("features", 0)
        self._cuts, self._n_cuts = k.array("cuts", 1), k.size("cuts", 0)
        self._levels = k.array("levels", 2, INDEX)
        self._last_level = (k.size("levels", 1) * _BITS - 1).to("float")
        self._missing_left = k.array("missing_left", 1, INDEX)
        self._columns, self._present = self.numbers(self.width), self.sets(self.width)
        self.left = self.sets(self._n_tests)

    def numbers(self, count: Value) -> Array:
        """Lines of a number a row. A spare vector puts them in different parts of the cache."""
        return self._k.buffer(count, self.size + self._k.n_lanes)

    def sets(self, count: Value | int) -> Array:
        """Lines of a bit a row, to be indexed with `bits`."""
        return self._k.buffer(count, self._k.n_lanes, kind=INDEX)

    def load(self, number: Value) -> tuple[Value, Value]:
        """Make all tests on one tile, and give its first row and its number of rows."""
        k, first = self._k, number * self.size
        rows = (self._n_rows - first).at_most(self.size)
        for row in k.range(rows):
            for feature in k.range(self.width):
                self._columns[feature, row] = self._cells[first + row, feature]
        for feature in k.range(self.width):
            self._present[feature, self.bits] = self._where(feature, lambda cell: cell.equals(cell))
        for test in k.range(self._n_cuts):
            self._make(test, self._cuts[test].__gt__)
        for test in k.range(self._n_tests, start=self._n_cuts):
            self._make(test, partial(self._is_not_among, self._levels[test - self._n_cuts]))
        return first, rows

    def _make(self, test: Value, goes_left: Callable[[Value], Value]) -> None:
        feature = self._features[test]
        left, present = self._where(feature, goes_left), self._present[feature, self.bits]
        self.left[test, self.bits] = (left & present) | (~present & self._missing_left[test])

    def _where(self, feature: Value, holds: Callable[[Value], Value]) -> Value:
        k = self._k
        found = Variable(k.constant(0, INDEX, vector=True))
        for start in k.range(_BITS, 8):
            cells = (self._columns[feature, Lanes((start + j) * k.n_lanes)] for j in range(8))
            bits = (holds(x).where(k.constant(1 << j, INDEX), 0) for j, x in enumerate(cells))
            found.value |= reduce(or_, bits) << start.to(INDEX)
        return found.value

    def _is_not_among(self, levels: Array, cell: Value) -> Value:
        last = self._last_level
        level = ((cell < last) & ~(cell < 0.0)).where(cell, last).to(INDEX)
        word = _gathered(levels, level >> 5)
        return ((word >> (level & 31)) & 1).equals(0)


@cache
def sums_kernel(depth: int) -> Compiled:
    """`cells` → `sums`, rows × outputs: `base` plus the trees, added in their order.

    The trees are complete, with node n above nodes 2n and 2n + 1. `nodes` names each one's test,
    `leaves` has the values, and `outputs` says to which output a tree adds.
    """
    k = Kernel(torch.float32)
    tile, sums = _Tile(k), k.array("sums", 2)
    base, n_outputs, outputs = k.array("base", 1), k.size("base", 0), k.array("outputs", 1, INDEX)
    nodes, leaves, n_trees = k.array("nodes", 2, INDEX), k.array("leaves", 2), k.size("nodes", 0)
    totals, reached, bits = tile.numbers(n_outputs), tile.sets(2 * 2**depth), tile.bits

    def turning_right(tree: Value, level: int) -> Value:
        turned = Variable(k.constant(0, INDEX, vector=True))
        for node in k.range(2 * 2**level, start=2**level):
            rows, left = reached[node, bits], tile.left[nodes[tree, node], bits]
            reached[2 * node, bits] = rows & left
            reached[2 * node + 1, bits] = right = rows & ~left
            turned.value |= right
        return turned.value

    for item in k.items(tile.count):
        first, rows = tile.load(item)
        for output in k.range(n_outputs):
            for lanes in k.lanes(tile.size):
                totals[output, lanes] = base[output]
        reached[1, bits] = -1
        for tree in k.range(n_trees):
            # A row's turns are the bits of its leaf's number. Four rows of a lane go together.
            turns = [turning_right(tree, level) for level in range(depth)][::-1]
            total, values = totals[outputs[tree]], leaves[tree]
            for j in k.range(8):
                parts = (((turn >> j.to(INDEX)) & 0x01010101) << n for n, turn in enumerate(turns))
                four = reduce(or_, parts)
                for byte in range(4):
                    total[Lanes((j + 8 * byte) * k.n_lanes)] += _gathered(
                        values, (four >> 8 * byte) & 0xFF
                    )
        for row in k.range(rows):
            for output in k.range(n_outputs):
                sums[first + row, output] = totals[output, row]
    return k.compile()


@cache
def tree_shap_kernel(depth: int) -> Compiled:
    """`cells` → `shap`, rows × outputs × features: path-dependent TreeSHAP.

    The leaves from `starts[n]` to `starts[n + 1]` add their `worths` to output n. The way to a leaf
    has `depth` steps, each with its test in `ways`, and in `turns` all bits set for a right turn.
    Steps on one feature share one of `depth` `seats`. A seat has its feature in `players`, and in
    `shares` the part z of the training rows that passes its steps; an empty seat's is 1.

    With p = 1 for a row that passes them and else 0, a leaf gives seat i its worth times
    (pᵢ − zᵢ) ∫₀¹ ∏ⱼ≠ᵢ (zⱼ (1 − t) + pⱼ t) dt, as each Shapley weight is the integral of
    some tᵏ (1 − t)ᵐ. The integrand is a polynomial, so Gauss's rule is exact.
    """
    k = Kernel(torch.float32)
    tile, shap, n_outputs = _Tile(k), k.array("shap", 3), k.size("shap", 1)
    starts, worths, shares = k.array("starts", 1, INDEX), k.array("worths", 1), k.array("shares", 2)
    ways, turns, seats, players = (
        k.array(name, 2, INDEX) for name in ("ways", "turns", "seats", "players")
    )
    totals, passing, bits = tile.numbers(tile.width), tile.sets(depth), tile.bits
    points, weights = np.polynomial.legendre.leggauss((depth + 1) // 2)
    rule = [(float(x + 1) / 2, float(w) / 2) for x, w in zip(points, weights, strict=True)]

    def add_leaf(leaf: Value, rows: Value) -> None:
        for seat in range(depth):
            passing[seat, bits] = -1
        for step in k.range(depth):
            left, turn = tile.left[ways[leaf, step], bits], turns[leaf, step]
            passing[seats[leaf, step], bits] &= (left & ~turn) | (~left & turn)
        z, worth = [shares[leaf, seat] for seat in range(depth)], worths[leaf]
        # The product is taken over all seats, so each seat's own factor is divided out again.
        failed = [[share * (1 - t) for t, _ in rule] for share in z]
        gains = [
            [
                worth * w * (1.0 - share) / (factor + t)
                for factor, (t, w) in zip(own, rule, strict=True)
            ]
            for share, own in zip(z, failed, strict=True)
        ]
        losses = [worth * (-w / (1 - t)) for t, w in rule]
        lines = [totals[players[leaf, seat]] for seat in range(depth)]
        for j in k.range(k.padded(rows) / k.n_lanes):
            bit = k.constant(1, INDEX) << j.to(INDEX)
            fails = [(passing[seat, bits] & bit).equals(0) for seat in range(depth)]
            products = [
                reduce(
                    mul, (f.where(own[q], own[q] + t) for f, own in zip(fails, failed, strict=True))
                )
                for q, (t, _) in enumerate(rule)
            ]
            loss = reduce(add, map(mul, products, losses))
            for line, fail, own in zip(lines, fails, gains, strict=True):
                line[Lanes(j * k.n_lanes)] += fail.where(loss, reduce(add, map(mul, products, own)))

    for item in k.items(tile.count * n_outputs):
        first, rows = tile.load(number := item / n_outputs)
        output = item - number * n_outputs
        for feature in k.range(tile.width):
            for lanes in k.lanes(tile.size):
                totals[feature, lanes] = 0.0
        for leaf in k.range(starts[output + 1], start=starts[output]):
            add_leaf(leaf, rows)
        for row in k.range(rows):
            for feature in k.range(tile.width):
                shap[first + row, output, feature] = totals[feature, row]
    return k.compile()

"""`Curves.tables` in training, and its gradient, for the inputs that a member's stages read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gandalf_explain.kernels.builder import INDEX, Lanes, Value, Variable
from gandalf_explain.kernels.member import Member

# For a normal variable, the standard deviation is this multiple of the mean absolute value.
ABSOLUTE_TO_DEVIATION = 1.25
TINY = 1e-6


@dataclass(frozen=True)
class _Curve:
    """One stage's curve of one input. Its first `n_knots` entries have ramps."""

    stage: Value
    input: Value
    first: Value
    size: Value
    n_knots: Value
    median: Value


class Tables:
    """`values` and their `gradient` are stages × entries, of the member that is loaded."""

    def __init__(self, member: Member) -> None:
        self.k, self.member = (k := member.k), member
        names = "heights", "ramps", "by_heights", "by_ramps", "by_gains"
        self._own = {name: k.array(name, 3) for name in names}
        self._runs = [k.array(name, 1, INDEX) for name in ("starts", "sizes", "n_knots", "medians")]
        self._mass, self._line = k.array("mass", 1), k.array("line", 1)
        shape = member.stages, k.size("heights", 2)
        self.values, self.gradient, self._centred = (k.buffer(*shape) for _ in range(3))
        self._scales = k.buffer(member.stages, member.inputs)

    def _curves(self) -> Iterator[_Curve]:
        k, member = self.k, self.member
        for stage in k.range(member.stages):
            for at in k.range(member.n_read[stage]):
                own = member.read[stage, at]
                yield _Curve(stage, own, *(k.whole(each[own]) for each in self._runs))

    def _entries(self, curve: _Curve) -> Iterator[Lanes]:
        for j in self.k.exact_lanes(curve.size):
            yield j + curve.first

    def _sum(self, curve: _Curve, term: Callable[[Lanes], Value]) -> Value:
        total = Variable(self.k.constant(0.0, vector=True))
        for j in self._entries(curve):
            total.value += term(j)
        return total.value.sum()

    def build(self, own: Value) -> None:
        for curve in self._curves():
            self._build(own, curve)

    def _build(self, own: Value, curve: _Curve) -> None:
        k, mass, stage = self.k, self._mass, curve.stage
        heights, ramps = (self._own[name][own, stage] for name in ("heights", "ramps"))
        centred, risen = self._centred[stage], Variable(k.constant(0.0))
        for j in self._entries(curve):
            centred[j] = self.gradient[stage, j] = 0.0
        after_knots = curve.first + curve.n_knots
        for entry in k.range(after_knots, start=curve.first):
            centred[entry] = risen.value = risen.value + ramps[entry]
        with k.when(curve.n_knots > 0):
            centred[after_knots] = centred[curve.median]
        for j in self._entries(curve):
            centred[j] += heights[j] + self._line[j]
        mean = self._sum(curve, lambda j: mass[j] * centred[j])
        for j in self._entries(curve):
            centred[j] = (mass[j] > 0.0).where(centred[j] - mean, 0.0)
        absolute = self._sum(curve, lambda j: mass[j] * abs(centred[j]))
        scale = self._scales[stage, curve.input] = 1.0 / (ABSOLUTE_TO_DEVIATION * absolute + TINY)
        factor = scale * self.member.gains[own, stage, curve.input]
        for j in self._entries(curve):
            self.values[stage, j] = centred[j] * factor

    def backward(self, own: Value) -> None:
        """Carry `gradient` to the heights, the ramps and the gains."""
        for curve in self._curves():
            self._backward(own, curve)

    def _backward(self, own: Value, curve: _Curve) -> None:
        k, mass, stage = self.k, self._mass, curve.stage
        by_heights, by_ramps, by_gains = (
            self._own[f"by_{name}"][own, stage] for name in ("heights", "ramps", "gains")
        )
        centred, gradient = self._centred[stage], self.gradient[stage]
        scale = self._scales[stage, curve.input]
        along = self._sum(curve, lambda j: gradient[j] * centred[j])
        by_gains[curve.input] = along * scale
        factor = scale * self.member.gains[own, stage, curve.input]
        by_sign = ABSOLUTE_TO_DEVIATION * along * scale
        for j in self._entries(curve):
            height = centred[j]
            sign = (height > 0.0).to(k.real) - (height < 0.0).to(k.real)
            found = factor * (gradient[j] - mass[j] * by_sign * sign)
            gradient[j] = (mass[j] > 0.0).where(found, 0.0)
        total = self._sum(curve, gradient.__getitem__)
        for j in self._entries(curve):
            by_heights[j] = gradient[j] = gradient[j] - mass[j] * total
        after_knots, later = curve.first + curve.n_knots, Variable(k.constant(0.0))
        with k.when(curve.n_knots > 0):
            gradient[curve.median] += gradient[after_knots]
        for step in k.range(curve.n_knots):
            entry = after_knots - 1 - step
            by_ramps[entry] = later.value = later.value + gradient[entry]

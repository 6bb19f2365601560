"""Writing a kernel: Python operators and `for` loops on these objects emit LLVM instructions.

A loop's body runs once in Python, to be recorded. Sizes are run-time values, so one compiled
kernel serves every model. Numba, which compiles through the same LLVM, takes seconds where this
takes tenths, and leaves it to the compiler whether a block of sums stays in vector registers.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

INT, INDEX = "i64", "i32"
BITS = {"i1": 1, "i32": 32, "i64": 64, "float": 32, "double": 64}
_COMPARISONS = {"lt": ("slt", "olt"), "gt": ("sgt", "ogt"), "eq": ("eq", "oeq")}


@dataclass(frozen=True, eq=False)
class Value:
    """A number of one `kind`, or a vector of them. Scalars broadcast against vectors."""

    code: "Function"
    kind: str
    name: str
    is_vector: bool = False

    @property
    def type(self) -> str:
        return f"<{self.code.n_lanes} x {self.kind}>" if self.is_vector else self.kind

    @property
    def is_real(self) -> bool:
        return self.kind in ("float", "double")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is not known until it runs. Use `where` or `when`.")

    def made(self, instruction: str, kind: str | None = None) -> "Value":
        """The result of an instruction, shaped like this value."""
        return self.code.emit(instruction, kind or self.kind, self.is_vector)

    def _binary(self, whole: str, real: str, *operands: Any) -> "Value":
        a, b = self.code.alike(*operands)
        return a.made(f"{real + ' contract' if a.is_real else whole} {a}, {b.name}")

    def __add__(self, other: Any) -> "Value":
        return self._binary("add", "fadd", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self._binary("sub", "fsub", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self._binary("sub", "fsub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self._binary("mul", "fmul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        """Whole numbers round toward zero."""
        return self._binary("sdiv", "fdiv", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self._binary("sdiv", "fdiv", other, self)

    def __mod__(self, other: Any) -> "Value":
        return self._binary("srem", "frem", self, other)

    def __lshift__(self, other: Any) -> "Value":
        return self._binary("shl", "", self, other)

    def __rshift__(self, other: Any) -> "Value":
        """Zeros come in from the left."""
        return self._binary("lshr", "", self, other)

    def __and__(self, other: Any) -> "Value":
        return self._binary("and", "", self, other)

    def __or__(self, other: Any) -> "Value":
        return self._binary("or", "", self, other)

    def __invert__(self) -> "Value":
        return self._binary("xor", "", self, -1)

    __radd__, __rmul__ = __add__, __mul__

    def _compared(self, how: str, other: Any) -> "Value":
        a, b = self.code.alike(self, other)
        whole, real = _COMPARISONS[how]
        return a.made(f"{'fcmp ' + real if a.is_real else 'icmp ' + whole} {a}, {b.name}", "i1")

    def __lt__(self, other: Any) -> "Value":
        return self._compared("lt", other)

    def __gt__(self, other: Any) -> "Value":
        return self._compared("gt", other)

    def equals(self, other: Any) -> "Value":
        return self._compared("eq", other)

    def where(self, yes: Any, no: Any) -> "Value":
        """`yes` where this comparison holds. One of the two must be a `Value`."""
        a, b = self.code.alike(yes, no, vector=self.is_vector)
        return a.made(f"select {self}, {a}, {b}")

    def at_least(self, low: Any) -> "Value":
        """NaN stays NaN, here and in `at_most`."""
        return (self < low).where(low, self)

    def at_most(self, high: Any) -> "Value":
        return (self > high).where(high, self)

    def to(self, kind: str) -> "Value":
        """A real number rounds toward zero, and a comparison becomes 0 or 1."""
        wanted = Value(self.code, kind, "", self.is_vector)
        if self.kind == "i1":
            how = "uitofp" if wanted.is_real else "zext"
        elif self.is_real or wanted.is_real:
            how = "fptosi" if self.is_real else "sitofp"
        else:
            how = "sext" if BITS[kind] > BITS[self.kind] else "trunc"
        return self.made(f"{how} {self} to {wanted.type}", kind)

    def bits_as(self, kind: str) -> "Value":
        wanted = Value(self.code, kind, "", self.is_vector)
        return self.made(f"bitcast {self} to {wanted.type}", kind)

    @property
    def suffix(self) -> str:
        """The type as the names of LLVM's intrinsics spell it."""
        own = f"{'f' if self.is_real else 'i'}{BITS[self.kind]}"
        return f"v{self.code.n_lanes}{own}" if self.is_vector else own

    def times_plus(self, factor: Any, term: Any) -> "Value":
        """Rounded once, where the CPU can."""
        operands = [self.code.alike(each, self)[0] for each in (self, factor, term)]
        return self.made(self.code.call(self.type, f"llvm.fmuladd.{self.suffix}", *operands))

    def frozen(self) -> "Value":
        """The same number, whose make-up LLVM then leaves alone."""
        return self.made(f"freeze {self}")

    def sqrt(self) -> "Value":
        return self.made(self.code.call(self.type, f"llvm.sqrt.{self.suffix}", self))

    def __abs__(self) -> "Value":
        return self.made(self.code.call(self.type, f"llvm.fabs.{self.suffix}", self))

    def sum(self) -> "Value":
        """Over a vector's lanes."""
        name, zero = f"llvm.vector.reduce.fadd.{self.suffix}", self.code.constant(0.0)
        call = self.code.call(self.kind, name, zero, self).replace("call", "call reassoc", 1)
        return self.code.emit(call, self.kind)


@dataclass(frozen=True)
class Lanes:
    """As an array's last index: one vector of consecutive elements from `first` on."""

    first: Value

    def __add__(self, other: Any) -> "Lanes":
        return Lanes(self.first + other)


@dataclass(frozen=True)
class Array:
    """Fewer indices than axes give a part. `Lanes` along a contiguous last axis give a vector."""

    pointer: Value
    kind: str
    strides: tuple[Any, ...]

    def _address(self, indices: Sequence[Any]) -> Value:
        code, found = self.pointer.code, self.pointer
        for axis, (index, stride) in enumerate(zip(indices, self.strides, strict=False)):
            offset = code.whole(index.first if isinstance(index, Lanes) else index) * stride
            start = code.settled(found) if axis else found
            found = code.emit(f"getelementptr {self.kind}, {start}, {offset}", "ptr")
        return found

    def part(self, *indices: Any) -> "Array":
        """The same axes, starting at these indices."""
        return replace(self, pointer=self.pointer.code.settled(self._address(indices)))

    @property
    def T(self) -> "Array":
        return replace(self, strides=self.strides[::-1])

    def __getitem__(self, index: Any) -> Any:
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) < len(self.strides):
            return replace(self.part(*indices), strides=self.strides[len(indices) :])
        code, address = self.pointer.code, self._address(indices)
        zero = code.constant(0, self.kind, isinstance(indices[-1], Lanes))
        if code.mask is None or not zero.is_vector:
            return zero.made(f"load {zero.type}, {address}, align 4")
        name, alignment = f"llvm.masked.load.{zero.suffix}.p0", code.constant(4, INDEX)
        return zero.made(code.call(zero.type, name, address, alignment, code.mask, zero))

    def __setitem__(self, index: Any, value: Any) -> None:
        indices = index if isinstance(index, tuple) else (index,)
        code, address = self.pointer.code, self._address(indices)
        value, _ = code.alike(value, code.constant(0, self.kind, isinstance(indices[-1], Lanes)))
        if code.mask is None or not value.is_vector:
            code.write(f"store {value}, {address}, align 4")
        else:
            name, alignment = f"llvm.masked.store.{value.suffix}.p0", code.constant(4, INDEX)
            code.write(code.call("void", name, value, address, alignment, code.mask))


class Variable:
    """A `value` that loops may change."""

    def __init__(self, first: Value) -> None:
        self._like, self._place = first, first.code.allocate(first.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._like.made(f"load {self._like.type}, {self._place}")

    @value.setter
    def value(self, new: Any) -> None:
        code = self._like.code
        code.write(f"store {code.alike(new, self._like)[0]}, {self._place}")


class Function:
    """The text of one LLVM function, whose real numbers are all "float" or all "double".

    With `steps_addresses`, LLVM searches for the best way to step through arrays in nested loops.
    For a whole kernel that would take seconds.
    """

    def __init__(self, real: str, vector_bits: int, steps_addresses: bool = False) -> None:
        self.real, self.vector_bits, self.steps_addresses = real, vector_bits, steps_addresses
        self.n_lanes = vector_bits // BITS[real]
        self.mask: Value | None = None
        self.others: dict[str, str] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def text(self, signature: str) -> str:
        width = f'"{self.vector_bits}"'
        attributes = f'nounwind "min-legal-vector-width"={width} "prefer-vector-width"={width}'
        head = f"define {signature} noinline {attributes} {{"
        return "\n".join([head, *self._entry, *self._lines, "}"])

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def write(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, instruction: str, kind: str, vector: bool = False) -> Value:
        result = Value(self, kind, f"%{self._fresh()}", vector)
        self.write(f"{result.name} = {instruction}")
        return result

    def allocate(self, type_: str) -> Value:
        place = Value(self, "ptr", f"%{self._fresh()}")
        self._entry.append(f"{place.name} = alloca {type_}")
        return place

    def call(self, returns: str, name: str, *arguments: Value) -> str:
        types = ", ".join(each.type for each in arguments)
        self.others.setdefault(name, f"declare {returns} @{name}({types})")
        return f"call {returns} @{name}({', '.join(map(str, arguments))})"

    def constant(self, number: float, kind: str | None = None, vector: bool = False) -> Value:
        kind = kind or (self.real if isinstance(number, float) else INT)
        name = str(number)
        if kind in ("float", "double"):
            # LLVM wants a double's bits, of a number that the type holds exactly.
            (held,) = struct.unpack(kind[0], struct.pack(kind[0], number))
            name = f"0x{struct.pack('>d', held).hex()}"
        return Value(self, kind, f"splat ({kind} {name})" if vector else name, vector)

    def whole(self, number: Any) -> Value:
        if not isinstance(number, Value):
            return self.constant(number, INT)
        return number if number.kind == INT else number.to(INT)

    def alike(self, a: Any, b: Any, vector: bool = False) -> tuple[Value, Value]:
        known = [each for each in (a, b) if isinstance(each, Value)]
        kind, vector = known[0].kind, vector or any(each.is_vector for each in known)
        return self._as(a, kind, vector), self._as(b, kind, vector)

    def _as(self, number: Any, kind: str, vector: bool) -> Value:
        if not isinstance(number, Value):
            return self.constant(number, kind, vector)
        if number.is_vector or not vector:
            return number
        type_ = f"<{self.n_lanes} x {kind}>"
        one = self.emit(f"insertelement {type_} poison, {number}, i32 0", kind, True)
        everywhere = f"<{self.n_lanes} x i32> zeroinitializer"
        return one.made(f"shufflevector {one}, {type_} poison, {everywhere}")

    def settled(self, address: Value) -> Value:
        return address if self.steps_addresses else address.frozen()

    def padded(self, count: Value) -> Value:
        """The next whole number of vectors."""
        return (count + (self.n_lanes - 1)) / self.n_lanes * self.n_lanes

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self._fresh(), self._fresh()
        self.write(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    @contextmanager
    def repeating(self) -> Iterator[str]:
        """Gives the instruction that jumps back to the start of the block."""
        top = self._fresh()
        self.write(f"br label %{top}\n{top}:")
        yield f"br label %{top}\n{self._fresh()}:"

    def range(self, stop: Any, step: Any = 1, start: Any = 0) -> Iterator[Value]:
        counter = Variable(self.whole(start))
        with self.repeating() as again, self.when((at := counter.value) < self.whole(stop)):
            yield at
            counter.value = at + step
            self.write(again)

    def lanes(self, count: Any) -> Iterator[Lanes]:
        """Whole vectors that cover `count` elements. The arrays must be padded for that."""
        for first in self.range(count, self.n_lanes):
            yield Lanes(first)

    def exact_lanes(self, count: Value) -> Iterator[Lanes]:
        """Lanes past `count` are read as zero, and are not written."""
        numbers = ", ".join(f"{INDEX} {lane}" for lane in range(self.n_lanes))
        for lanes in self.lanes(count):
            self.mask = Value(self, INDEX, f"<{numbers}>", True) < (count - lanes.first).to(INDEX)
            yield lanes
            self.mask = None

"""Vectors and pointers for Numba, as portable LLVM operations.

Numba vectorises simple loops by itself, but it will not keep a block of sums in registers, and its `exp`
is a library call. Nothing here names an instruction set: LLVM picks the instructions for the host.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Callable[..., Any] = extending.intrinsic  # callers do not pass an intrinsic's first argument
INT16, INT32, FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()


class Vector(types.Type):
    """`lanes` numbers that live in registers."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def _spread(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INT32(0))
    return _pick(builder, single, [0] * lanes)


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """An array's first element. Indexing a pointer costs no reference count and no wrap-around test."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def viewed(_: Any, start: Any, dtype: Any) -> Any:
    """The same address, as a pointer to another type."""
    kind = types.CPointer(dtype.dtype)
    return kind(start, dtype), lambda context, builder, __, values: builder.bitcast(
        values[0], context.get_value_type(kind)
    )


@intrinsic
def never_inline(_: Any) -> Any:
    """Keeps the calling function in one copy. LLVM would paste it into every caller and take twice as long."""
    return types.void(), lambda _, builder, __, ___: builder.function.attributes.add("noinline")


@intrinsic
def _advance(_: Any, start: Any, count: Any) -> Any:
    return start(start, types.intp), lambda _, builder, __, values: builder.gep(values[0], [values[1]])


@overload(operator.add, strict=False)
def _pointer_sum(start: Any, count: Any) -> Any:
    if isinstance(start, types.CPointer):
        return lambda start, count: _advance(start, count)
    return None


@intrinsic(prefer_literal=True)
def load(_: Any, source: Any, lanes: Any) -> Any:
    vector = Vector(source.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = context.get_value_type(vector)
        return builder.load(builder.bitcast(arguments[0], kind.as_pointer()), align=1, typ=kind)

    return vector(source, lanes), generate


@intrinsic
def store(_: Any, target: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.bitcast(arguments[0], arguments[1].type.as_pointer()), align=1)

    return types.void(target, vector), generate


@intrinsic(prefer_literal=True)
def filled(_: Any, value: Any, lanes: Any) -> Any:
    count = lanes.literal_value
    signature = Vector(types.float32, count)(types.float32, lanes)
    return signature, lambda _, builder, __, values: _spread(builder, values[0], count)


@intrinsic
def as_float(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], _like(arguments[0], FLOAT))

    return Vector(types.float32, vector.lanes)(vector), generate


def _lanewise(function: Any, emit: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda _, builder, __, values: emit(builder, *values)

    @overload(function, strict=False)
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None


_lanewise(operator.add, ir.IRBuilder.fadd)
_lanewise(operator.sub, ir.IRBuilder.fsub)
_lanewise(operator.mul, ir.IRBuilder.fmul)
_lanewise(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, values: _larger(builder, *values)


@intrinsic
def exp(_: Any, power: Any) -> Any:
    """e^power for a float32 or a vector of them, power ≤ 0, to a relative 4e-6.

    Below -60 the result is exactly 0, which keeps slow denormal numbers out of later products.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (value,) = arguments
        real, whole = value.type, _like(value, INT32)
        # Adding 1.5 · 2^23 rounds to a whole number n and leaves n + 127 in the low bits.
        shift = real(1.5 * 2**23 + 127)
        shifted = _multiply_add(builder, value, real(math.log2(math.e)), shift)
        n = builder.fsub(shifted, shift, flags=["contract"])  # a flag of its own, or fast-math cancels it
        rest = _multiply_add(builder, n, real(-math.log(2)), value)
        series = real(1 / math.factorial(6))
        for order in range(5, -1, -1):
            series = _multiply_add(builder, series, rest, real(1 / math.factorial(order)))
        two_to_n = builder.bitcast(builder.shl(builder.bitcast(shifted, whole), whole(23)), real)
        negligible = builder.fcmp_ordered("<", value, real(-60.0))
        return builder.select(negligible, real(0.0), builder.fmul(series, two_to_n))

    kind = power if isinstance(power, Vector) else types.float32
    return kind(kind), generate


@intrinsic
def nearest(_: Any, value: Any) -> Any:
    """The closest int32, in a form that vectorises."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        rint = builder.module.declare_intrinsic("llvm.rint", [FLOAT], ir.FunctionType(FLOAT, [FLOAT]))
        return builder.fptosi(builder.call(rint, arguments), INT32)

    return types.int32(types.float32), generate


def _add_pairs(builder: Any, sums: Any, pair: Any, pairs: Any) -> Any:
    """sums[i] + pair · pairs[i], spelled the way that LLVM knows as one dot-product instruction."""
    lanes = sums.type.count
    wide = ir.VectorType(INT32, 2 * lanes)
    left = builder.bitcast(_spread(builder, pair, lanes), ir.VectorType(INT16, 2 * lanes))
    right = builder.bitcast(pairs, ir.VectorType(ir.IntType(pairs.type.element.width // 2), 2 * lanes))
    return builder.add(sums, _alternate(builder, builder.mul(builder.sext(left, wide), builder.sext(right, wide))))


def _alternate(builder: Any, products: Any) -> Any:
    """The sums of neighbouring lanes."""
    return builder.add(*(_pick(builder, products, range(first, products.type.count, 2)) for first in (0, 1)))


def _byte_pairs(builder: Any, quad: Any, quads: Any) -> Any:
    """Unsigned bytes times signed bytes, summed in twos to int16s that saturate, as x86's instruction does."""
    lanes = quads.type.count
    narrow, wide = ir.VectorType(ir.IntType(8), 4 * lanes), ir.VectorType(INT32, 2 * lanes)
    left, right = builder.bitcast(_spread(builder, quad, lanes), narrow), builder.bitcast(quads, narrow)
    even, odd = (
        builder.mul(builder.sext(_pick(builder, right, places), wide), builder.zext(_pick(builder, left, places), wide))
        for places in (range(0, 4 * lanes, 2), range(1, 4 * lanes, 2))
    )
    sums = builder.add(even, odd)
    for test, bound in ((">", wide(-32768)), ("<", wide(32767))):
        sums = builder.select(builder.icmp_signed(test, sums, bound), sums, bound)
    return builder.trunc(sums, ir.VectorType(INT16, 2 * lanes))


def _add_bytes(builder: Any, sums: Any, quads: list[Any], vectors: list[Any]) -> Any:
    """Two steps of depth at once, which share the widening to 32 bits."""
    halves = builder.add(*(_byte_pairs(builder, *step) for step in zip(quads, vectors, strict=True)))
    return builder.add(sums, _alternate(builder, builder.sext(halves, _like(halves, INT32))))


@intrinsic(prefer_literal=True)
def tile(
    _: Any, rows: Any, lanes: Any, left: Any, row_step: Any, depth_step: Any, right: Any, right_step: Any, depth: Any
) -> Any:
    """A rows × lanes block of a matrix product, summed in registers and returned as a tuple of vectors.

    block[r][c] = Σ_k left[r · row_step + k · depth_step] · right[k · right_step + c]. Elements are float32,
    or two integers side by side: int16s in an int32, or on the right also int8s in an int16.
    A left of uint32s holds four unsigned bytes in each, to go with four signed ones; the depth must be even.
    """
    height, width = rows.literal_value, lanes.literal_value
    block = types.UniTuple(Vector(left.dtype, width), height)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        left_at, row_step, depth_step, right_at, right_step, depth = arguments[2:]
        row_type = context.get_value_type(block.dtype)
        right_type = context.get_value_type(Vector(right.dtype, width))
        sums = [cgutils.alloca_once_value(builder, row_type(None)) for _ in range(height)]
        starts = [builder.gep(left_at, [builder.mul(row_step, row_step.type(row))]) for row in range(height)]
        stride = depth.type(2 if left.dtype == types.uint32 else 1)
        with cgutils.for_range_slice(builder, depth.type(0), depth, stride) as (first, _):
            steps = [builder.add(first, depth.type(step)) for step in range(stride.constant)]
            addresses = (
                builder.bitcast(builder.gep(right_at, [builder.mul(k, right_step)]), right_type.as_pointer())
                for k in steps
            )
            vectors = [builder.load(address, align=1, typ=right_type) for address in addresses]
            for start, running in zip(starts, sums, strict=True):
                scalars = [builder.load(builder.gep(start, [builder.mul(k, depth_step)])) for k in steps]
                if left.dtype == types.float32:
                    added = _multiply_add(
                        builder, _spread(builder, scalars[0], width), vectors[0], builder.load(running)
                    )
                elif left.dtype == types.uint32:
                    added = _add_bytes(builder, builder.load(running), scalars, vectors)
                else:
                    added = _add_pairs(builder, builder.load(running), scalars[0], vectors[0])
                builder.store(added, running)
        return context.make_tuple(builder, block, [builder.load(total) for total in sums])

    return block(rows, lanes, left, types.intp, types.intp, right, types.intp, types.intp), generate


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (value,) = arguments
        while half := value.type.count // 2:
            value = builder.fadd(_pick(builder, value, range(half)), _pick(builder, value, range(half, 2 * half)))
        return builder.extract_element(value, INT32(0))

    return types.float32(vector), generate


@intrinsic
def hadamard(_: Any, vector: Any) -> Any:
    """The unnormalised Walsh-Hadamard transform of a vector's lanes."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (value,), lanes = arguments, range(vector.lanes)
        for bit in (1 << stage for stage in range(vector.lanes.bit_length() - 1)):
            signs = value.type([-1.0 if index & bit else 1.0 for index in lanes])
            value = _multiply_add(builder, value, signs, _pick(builder, value, (index ^ bit for index in lanes)))
        return value

    return vector(vector), generate

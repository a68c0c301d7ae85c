"""A vector of `LANES` floats for Numba, which LLVM lowers to whatever the processor has.

LLVM neither keeps blocks of accumulators in registers nor vectorizes gathers by itself, so the
kernels spell both out. Arrays are contiguous and count as flat, and nothing here checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from wellposed.kernels.cpu.jit import TARGET

LANES = 32 if "+avx512f" in TARGET[2].split(",") else 16  # two registers of float32
PAIRS = LANES // 2
FRACTION_BITS = 32  # of the fixed-point positions that the pair functions take

intrinsic: Any = extending.intrinsic  # callers leave out the first parameter
_i32, _i64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Vector[{dtype}]")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _constants(element: Any, values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(element, len(values)), values)


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(empty, scalar, _i32(0))
    return builder.shuffle_vector(first, empty, _constants(_i32, [0] * LANES))


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, n: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    element = context.get_value_type(array_type.dtype)
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(element, n).as_pointer())


def _call(builder: Any, name: str, vector: Vector, returns: Any, args: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    name = f"llvm.{name}.v{LANES}f{vector.dtype.bitwidth}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, name), args, **flags
    )


@intrinsic
def splat(_: Any, array: Any, value: Any) -> Any:
    """`value` in every lane, in the precision of `array`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[1])

    return Vector(array.dtype)(array, array.dtype), build


@intrinsic
def element(_: Any, array: Any, index: Any) -> Any:
    """array[index], without Python's test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], 1)
        return builder.extract_element(builder.load(pointer, align=1), _i32(0))

    return array.dtype(array, types.int64), build


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """array[start : start + LANES]."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, args[0], args[1], LANES), align=1)

    return Vector(array.dtype)(array, types.int64), build


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """array[start : start + LANES] = vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, args[0], args[1], LANES), align=1)

    return types.void(array, types.int64, vector), build


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "sqrt", vector, args[0].type, args)

    return vector(vector), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = args[0].type.element(0)
        return _call(
            builder, "vector.reduce.fadd", vector, zero.type, [zero, *args], fastmath=["reassoc"]
        )

    return vector.dtype(vector), build


def _define(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])  # a * b + c fuses

        return a(a, b), build

    @overload(python_operator)
    def _overload(a, b):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        if isinstance(a, Vector) and a == b:
            return lambda a, b: lanewise(a, b)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


# Linear interpolation at the PAIRS fixed-point positions start + k·step. Lanes 2k and 2k + 1
# belong to the two neighbors of position k.


def _pair_pointers(context: Any, builder: Any, array_type: Any, args: Any) -> Any:
    array, position, step = args[:3]
    for _ in range(PAIRS):
        index = builder.ashr(position, _i64(FRACTION_BITS))
        yield _pointer(context, builder, array_type, array, index, 2)
        position = builder.add(position, step)


@intrinsic
def pair_weights(_: Any, array: Any, start: Any, step: Any) -> Any:
    """(1 − f, f) for the fractional part f of each position."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real = context.get_value_type(array.dtype)
        first, stride = (_broadcast(builder, builder.trunc(arg, _i32)) for arg in args[1:])
        counts = _constants(_i32, (lane // 2 for lane in range(LANES)))
        fraction = builder.add(first, builder.mul(stride, counts))  # wraps around at 1
        fraction = builder.xor(fraction, _constants(_i32, [-1, 0] * PAIRS))  # ~f is 1 − f
        fraction = builder.lshr(fraction, _constants(_i32, [1] * LANES))  # clears the sign
        unit = _constants(real, [2.0 ** (1 - FRACTION_BITS)] * LANES)
        return builder.fmul(builder.sitofp(fraction, unit.type), unit)

    return Vector(array.dtype)(array, types.int64, types.int64), build


@intrinsic
def load_pairs(_: Any, array: Any, start: Any, step: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.load(p, align=1) for p in _pair_pointers(context, builder, array, args)]
        while len(parts) > 1:
            both = _constants(_i32, range(2 * parts[0].type.count))
            halves = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.shuffle_vector(a, b, both) for a, b in halves]
        return parts[0]

    return Vector(array.dtype)(array, types.int64, types.int64), build


@intrinsic
def add_to_pairs(_: Any, array: Any, start: Any, step: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for k, pointer in enumerate(_pair_pointers(context, builder, array, args)):
            pair = builder.shuffle_vector(args[3], args[3], _constants(_i32, [2 * k, 2 * k + 1]))
            builder.store(builder.fadd(builder.load(pointer, align=1), pair), pointer, align=1)

    return types.void(array, types.int64, types.int64, vector), build

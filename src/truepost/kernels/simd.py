"""Teaches Numba the functions of `lanes`. Its own vectoriser gains little on rows this short."""

import operator
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, overload, register_model, type_callable

from truepost.kernels.lanes import MAX_BLOCKS, OPEN_LANES, add_up, lanes, load, scratch, store, zeros

CACHE_LINE = 8


class Piece(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Piece({count})")


@register_model(Piece)
class PieceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, piece: Piece) -> None:
        super().__init__(manager, piece, ir.VectorType(ir.DoubleType(), piece.count))


def _count(size: Any) -> int:
    """A fixed row is one piece, padded to a power of two or to whole registers."""
    if not isinstance(size, types.BaseTuple):
        return OPEN_LANES
    n = len(size)
    return 1 << (n - 1).bit_length() if n < OPEN_LANES else -(-n // OPEN_LANES) * OPEN_LANES


def _is_on_stack(size: Any) -> bool:
    return isinstance(size, types.BaseTuple) and len(size) <= OPEN_LANES


def _slice(builder: Any, vector: Any, start: int, count: int) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), count), list(range(start, start + count)))
    return builder.shuffle_vector(vector, vector, indices)


def _address(context: Any, builder: Any, kind: Any, piece: Piece, array: Any, *index: Any) -> Any:
    if "alwaysinline" in builder.function.attributes:
        # A part's loops must stay plain until it is inlined, or they are not unrolled for a fixed size.
        builder.function.attributes.add("optsize")
    view = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, view, index)
    return builder.bitcast(pointer, context.get_value_type(piece).as_pointer())


type_callable(lanes)(lambda _: lambda size: types.intp)
type_callable(zeros)(lambda _: lambda size: Piece(_count(size)))
type_callable(load)(lambda _: lambda size, array, row, column: Piece(_count(size)))
type_callable(store)(lambda _: lambda array, row, column, piece: types.none)
type_callable(add_up)(lambda _: lambda piece: types.float64)
for _operator in (operator.add, operator.sub, operator.mul):
    type_callable(_operator)(lambda _: lambda a, b: a if isinstance(a, Piece) and a == b else None)
type_callable(operator.mul)(lambda _: lambda a, b: b if isinstance(b, Piece) and a == types.float64 else None)

lower_builtin(operator.add, Piece, Piece)(lambda context, builder, signature, pair: builder.fadd(*pair))
lower_builtin(operator.sub, Piece, Piece)(lambda context, builder, signature, pair: builder.fsub(*pair))
lower_builtin(operator.mul, Piece, Piece)(lambda context, builder, signature, pair: builder.fmul(*pair))


@lower_builtin(add_up, Piece)
def _add_up(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    length = signature.args[0].count
    count = min(length, OPEN_LANES)
    total = reduce(builder.fadd, [_slice(builder, arguments[0], i, count) for i in range(0, length, count)])
    while count > 1:
        count //= 2
        total = builder.fadd(_slice(builder, total, 0, count), _slice(builder, total, count, count))
    return builder.extract_element(total, ir.IntType(32)(0))


@lower_builtin(operator.mul, types.float64, Piece)
def _scale(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    factor, piece = arguments
    single = builder.insert_element(ir.Constant(piece.type, None), factor, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), piece.type.count), None)
    return builder.fmul(builder.shuffle_vector(single, single, everywhere), piece)


@lower_builtin(lanes, types.Any)
def _lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.get_constant(types.intp, _count(signature.args[0]))


@lower_builtin(zeros, types.Any)
def _zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return ir.Constant(context.get_value_type(signature.return_type), None)


@lower_builtin(load, types.Any, types.Array, types.intp, types.intp)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature.args[1], signature.return_type, *arguments[1:])
    return builder.load(address, align=8)


@lower_builtin(store, types.Array, types.intp, types.intp, Piece)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature.args[0], signature.args[3], *arguments[:3])
    builder.store(arguments[3], address, align=8)
    return context.get_dummy_value()


@intrinsic(prefer_literal=True)
def _stack_zeros(typing: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once(builder, ir.ArrayType(ir.DoubleType(), count.literal_value))
        slot.align = 64
        cgutils.memset(builder, slot, context.get_constant(types.intp, 8 * count.literal_value), 0)
        return builder.bitcast(slot, ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(count), generate


@overload(scratch, inline=lambda expression, caller, callee: _is_on_stack(callee.signature.args[0]))
def _scratch(size, blocks):  # type: ignore[no-untyped-def]
    count = _count(size)
    if _is_on_stack(size):
        # There the compiler can keep it in registers.
        height, width = 2 * len(size) + 2, MAX_BLOCKS * count
        entries = height * width
        return lambda size, blocks: carray(_stack_zeros(entries), (height, width))

    def aligned(size, blocks):  # type: ignore[no-untyped-def]
        # An odd number of cache lines in a row spreads a column over the cache's sets.
        lines = blocks * -(-len(size) // count) * count // CACHE_LINE | 1
        height, width = 2 * len(size) + 2, lines * CACHE_LINE
        memory = np.zeros(height * width + CACHE_LINE)
        start = -np.intp(memory.ctypes.data // 8) % CACHE_LINE
        return memory[start : start + height * width].reshape(height, width)

    return aligned

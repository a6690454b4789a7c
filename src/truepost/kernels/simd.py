"""Teaches Numba the functions of `lanes`. Its own vectoriser gains little on rows this short.

It uses `numba.extending` and llvmlite's IR builder, and nothing of Numba's internals.
"""

import operator
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic, lower_builtin, models, overload, register_model, type_callable

from truepost.kernels.lanes import (
    EXTRA_ROWS,
    MAX_BLOCKS,
    OPEN_LANES,
    add_up,
    lanes,
    less_product,
    load,
    scratch,
    store,
    zeros,
)

CACHE_LINE = 8
POINTER = types.CPointer(types.float64)
INLINED = {"forceinline": True, "_nrt": False}


class Piece(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Piece({count})")


@register_model(Piece)
class PieceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, piece: Piece) -> None:
        super().__init__(manager, piece, _vector(piece))


def _vector(piece: Piece) -> Any:
    return ir.VectorType(ir.DoubleType(), piece.count)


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


type_callable(lanes)(lambda _: lambda size: types.intp)
type_callable(zeros)(lambda _: lambda size: Piece(_count(size)))
type_callable(add_up)(lambda _: lambda piece: types.float64)
type_callable(less_product)(lambda _: lambda total, factor, piece: piece)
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
    return builder.fmul(_broadcast(builder, factor, piece), piece)


@lower_builtin(less_product, Piece, types.float64, Piece)
def _less_product(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    total, factor, piece = arguments
    product = builder.fmul(_broadcast(builder, factor, piece), piece, flags=["contract"])
    return builder.fsub(total, product, flags=["contract"])


def _broadcast(builder: Any, factor: Any, piece: Any) -> Any:
    single = builder.insert_element(ir.Constant(piece.type, None), factor, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), piece.type.count), None)
    return builder.shuffle_vector(single, single, everywhere)


@lower_builtin(lanes, types.Any)
def _lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if "alwaysinline" in builder.function.attributes:
        # A part's loops must stay plain until it is inlined, or they are not unrolled for a fixed size.
        builder.function.attributes.add("optsize")
    return ir.IntType(types.intp.bitwidth)(_count(signature.args[0]))


@lower_builtin(zeros, types.Any)
def _zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return ir.Constant(_vector(signature.return_type), None)


@intrinsic
def _load_at(typing: Any, size: Any, data: Any, offset: Any) -> Any:
    piece = Piece(_count(size))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(arguments[1], [arguments[2]], inbounds=True)
        return builder.load(builder.bitcast(address, _vector(piece).as_pointer()), align=8)

    return piece(size, POINTER, types.intp), generate


@intrinsic
def _store_at(typing: Any, data: Any, offset: Any, piece: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(arguments[0], [arguments[1]], inbounds=True)
        builder.store(arguments[2], builder.bitcast(address, _vector(piece).as_pointer()), align=8)

    return types.none(POINTER, types.intp, piece), generate


@overload(load, INLINED)
def _load(size, array, row, column):  # type: ignore[no-untyped-def]
    if array.layout == "C":
        return lambda size, array, row, column: _load_at(size, array.ctypes, row * array.shape[1] + column)
    return None


@overload(store, INLINED)
def _store(array, row, column, piece):  # type: ignore[no-untyped-def]
    if array.layout == "C":
        return lambda array, row, column, piece: _store_at(array.ctypes, row * array.shape[1] + column, piece)
    return None


@intrinsic(prefer_literal=True)
def _stack_zeros(typing: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            slot = builder.alloca(ir.ArrayType(ir.DoubleType(), count.literal_value))
        slot.align = 64
        start, length = (
            builder.bitcast(slot, ir.IntType(8).as_pointer()),
            ir.IntType(64)(8 * count.literal_value),
        )
        memset = builder.module.declare_intrinsic("llvm.memset", [start.type, length.type])
        builder.call(memset, [start, ir.IntType(8)(0), length, ir.IntType(1)(0)])
        return builder.bitcast(slot, ir.DoubleType().as_pointer())

    return POINTER(count), generate


@overload(scratch, inline=lambda expression, caller, callee: _is_on_stack(callee.signature.args[0]))
def _scratch(size, blocks):  # type: ignore[no-untyped-def]
    count = _count(size)
    if _is_on_stack(size):
        # There the compiler can keep it in registers.
        height, width = 2 * len(size) + EXTRA_ROWS, MAX_BLOCKS * count
        entries = height * width
        return lambda size, blocks: carray(_stack_zeros(entries), (height, width))

    def aligned(size, blocks):  # type: ignore[no-untyped-def]
        # An odd number of cache lines in a row spreads a column over the cache's sets.
        lines = blocks * -(-len(size) // count) * count // CACHE_LINE | 1
        height, width = 2 * len(size) + EXTRA_ROWS, lines * CACHE_LINE
        memory = np.zeros(height * width + CACHE_LINE)
        start = -np.intp(memory.ctypes.data // 8) % CACHE_LINE
        return memory[start : start + height * width].reshape(height, width)

    return aligned

"""A linear recurrence, run on many draws side by side."""

from functools import partial
from typing import NamedTuple

import numpy as np

from truepost.kernels import Tiered
from truepost.kernels.compilation import LOAD_SECONDS
from truepost.kernels.lanes import Size, fixed_size, load, store, zeros
from truepost.layout import Array, Indices

DRAWS_AT_ONCE = 16


class Recurrence(NamedTuple):
    """With input[k] = (values - subtract)[reads[k]], and a state that starts at zero:

        [state, output] = maps[k] @ [state, input[k], input[k-1]]      out[writes[k]] = output + add[…]

    Narrower maps leave out input[k-1]. An index of -1 reads a zero, or writes nothing.
    """

    maps: Array
    reads: Indices
    writes: Indices
    subtract: Array
    add: Array

    def apply(self, values: Array) -> Array:
        values = np.ascontiguousarray(values, dtype=float)
        if values.shape[-1] != len(self.subtract):
            raise ValueError(f"the last axis must have {len(self.subtract)} entries; got {values.shape}")
        out = np.empty((*values.shape[:-1], len(self.add)))
        draws = int(np.prod(values.shape[:-1]))
        flat_values, flat_out = values.reshape(draws, len(self.subtract)), out.reshape(draws, len(self.add))
        flat_values.flags.writeable = False
        operations = -(-draws // DRAWS_AT_ONCE) * (self.maps.size + 4 * self.reads.size)
        before, after = np.empty((2, 3 * self.writes.shape[1], DRAWS_AT_ONCE))
        _run_recurrence(operations, fixed_size(DRAWS_AT_ONCE), self, flat_values, flat_out, before, after)
        return out


@partial(Tiered, patience=LOAD_SECONDS)  # It compiles in half a second.
def _run_recurrence(
    size: Size, recurrence: Recurrence, values: Array, out: Array, before: Array, after: Array
) -> None:
    """`before` and `after` are scratch, for the two sides of one step."""
    steps, height, width = recurrence.maps.shape
    n = recurrence.writes.shape[1]
    for first in range(0, len(values), len(size)):
        count = min(len(size), len(values) - first)
        for j in range(2 * n):
            store(before, j, 0, zeros(size))
        for k in range(steps):
            for j in range(n):
                store(before, 2 * n + j, 0, load(size, before, n + j, 0))
                entry = recurrence.reads[k, j]
                if entry >= 0:
                    column, mean = values[first : first + count, entry], recurrence.subtract[entry]
                    for draw in range(count):
                        before[n + j, draw] = column[draw] - mean
                else:
                    store(before, n + j, 0, zeros(size))
            for i in range(height):
                total = recurrence.maps[k, i, 0] * load(size, before, 0, 0)
                for j in range(1, width):
                    total = total + recurrence.maps[k, i, j] * load(size, before, j, 0)
                store(after, i, 0, total)
            for i in range(n):
                store(before, i, 0, load(size, after, i, 0))
                entry = recurrence.writes[k, i]
                if entry >= 0:
                    column, mean = out[first : first + count, entry], recurrence.add[entry]
                    for draw in range(count):
                        column[draw] = after[n + i, draw] + mean

"""Evaluates a PyTensor graph node by node, with no compilation and no change to the graph."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomType

from truepost.from_pymc import matrices
from truepost.from_pymc.forms import Refusal


class Evaluator:
    """Evaluates variables, given the values of some. A subclass may admit values that are not arrays."""

    def __init__(self, values: Mapping[Any, Any]) -> None:
        self.values = dict(values)

    def __call__(self, variable: Any) -> Any:
        values, pending = self.values, [variable]
        while pending:
            top = pending[-1]
            if top in values:
                pending.pop()
            elif top.owner is None:
                values[top] = _leaf(top)
            elif missing := [needed for needed in top.owner.inputs if needed not in values]:
                pending += missing
            else:
                self._visit(top.owner)
        return values[variable]

    def _visit(self, node: Any) -> None:
        results = self.apply(node, [self.values[v] for v in node.inputs])
        for variable, result in zip(node.outputs, results, strict=True):
            self.values.setdefault(variable, result)

    def inner(self, inputs: Sequence[Any], values: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Evaluates another graph."""
        evaluator = copy.copy(self)
        evaluator.values = dict(zip(inputs, values, strict=True))
        return [evaluator(output) for output in outputs]

    def apply(self, node: Any, inputs: list[Any]) -> list[Any]:
        op = node.op
        if type(op) in (Elemwise, DimShuffle):  # most of any graph
            return perform(node, inputs)
        if isinstance(op, OpFromGraph):
            return self.inner(op.inner_inputs, inputs, op.inner_outputs)
        if isinstance(op, Scan):
            return self.unroll(op, inputs)
        if isinstance(op, CheckAndRaise):
            if not all(inputs[1:]):
                raise Refusal(f'it fails the check "{op.msg}"')
            return inputs[:1]
        if isinstance(op, Sum) and not node.inputs[0].ndim:
            return inputs  # pm.CAR sums a scalar over axis 0, which only the compiler forgives.
        if isinstance(op, AllocEmpty):
            return [np.zeros([int(length) for length in inputs], op.dtype)]
        if function := matrices.stacked(op):
            return [function(*inputs).astype(node.outputs[0].dtype, copy=False)]
        if isinstance(op, Blockwise):
            return self.each_block(node, inputs)
        return perform(node, inputs)

    def each_block(self, node: Any, inputs: list[Any]) -> list[Any]:
        depth = node.op.batch_ndim(node)
        batch = np.broadcast_shapes(*(value.shape[:depth] for value in inputs))
        if 0 in batch:
            raise Refusal(f"it applies {node.op.core_op} to an empty array")
        core = node.op._create_dummy_core_node(node.inputs)
        blocks = [
            self.apply(core, [self.pick(v, tuple(np.mod(index, v.shape[:depth]))) for v in inputs])
            for index in np.ndindex(batch)
        ]
        return [self.stack(parts, batch) for parts in zip(*blocks, strict=True)]

    def unroll(self, op: Any, inputs: list[Any]) -> list[Any]:
        """Runs a scan step by step."""
        if op.info.as_while or op.info.n_mit_mot:
            raise Refusal("it has a scan with a stopping rule or a gradient")
        steps, taps = int(inputs[0]), op.info.tap_array
        buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
        traces = [[self.pick(b, (k,)) for k in range(-min(t))] for b, t in zip(buffers, taps, strict=True)]
        traces += [[] for _ in range(op.info.n_nit_sot)]
        carried = list(op.outer_untraced_sit_sot(inputs))
        sequences, shared = op.outer_seqs(inputs), op.outer_non_seqs(inputs)
        inner_inputs, inner_outputs = op.inner_inputs, op.inner_outputs
        for step in range(steps):
            now = [self.pick(sequence, (step,)) for sequence in sequences]
            past = [trace[lag] for trace, lags in zip(traces, taps, strict=False) for lag in lags]
            results = self.inner(inner_inputs, [*now, *past, *carried, *shared], inner_outputs)
            for trace, result in zip(traces, results, strict=False):
                trace.append(result)
            carried = results[len(traces) :]
        empty = (np.zeros((0,) * (output.ndim + 1)) for output in inner_outputs[len(buffers) :])
        return [self.stack(trace, (len(trace),)) if trace else next(empty) for trace in traces] + carried

    def pick(self, value: Any, index: tuple[int, ...]) -> Any:
        return np.asarray(value[index])

    def stack(self, parts: Sequence[Any], batch: tuple[int, ...]) -> Any:
        return np.stack(parts).reshape(batch + np.shape(parts[0]))


def perform(node: Any, inputs: Sequence[Any]) -> list[Any]:
    """The op's own Python implementation."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    if node.op.destroy_map:
        inputs = copy.deepcopy(inputs)
    try:
        node.op.perform(node, list(inputs), storage)
    except NotImplementedError:
        raise Refusal(f"it uses {node.op}, which has no Python implementation") from None
    return [cell[0] for cell in storage]


def _leaf(variable: Any) -> Any:
    if isinstance(variable.type, RandomType):
        raise Refusal(
            "it draws random numbers: a minibatch, a distribution outside the model, "
            "or a variable that a scan uses but does not take among its non_sequences"
        )
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    raise Refusal(f"it depends on {variable}, which is no part of the model")

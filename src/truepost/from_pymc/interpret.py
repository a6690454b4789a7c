"""Pushes forms through a PyTensor graph. The rules here are the whitelist: any other op is refused."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.sparse import math as sparse_math
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Sum
from pytensor.tensor.math import Any as AnyOf
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from truepost.from_pymc import hyperparameter_ops, matrices, parametric, recurrences
from truepost.from_pymc.evaluate import Evaluator, perform
from truepost.from_pymc.forms import Form, Refusal, Space, as_form, concatenate, fixed, named
from truepost.from_pymc.parametric import Parametric

UNCHANGED = (TypeCastingOp, DeepCopyOp, basic.ScalarFromTensor, basic.TensorFromScalar, SpecifyShape)
# These only move the entries of their first input about; any other input is an index or a length.
MOVES: tuple[type, ...] = (DimShuffle, Reshape, JoinDims, SplitDims, basic.Alloc, basic.Split)
MOVES += (basic.ExtractDiag, subtensor.Subtensor, subtensor.AdvancedSubtensor, extra_ops.Repeat)
UPDATES = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)


class Interpreter(Evaluator):
    """An evaluator whose values are arrays where they are constant, and forms elsewhere.

    If it `keeps_scans`, even a scan of the hyperparameters alone becomes auxiliaries, and is not unrolled.
    """

    def __init__(self, values: Mapping[Any, Any], space: Space, keeps_scans: bool = False) -> None:
        super().__init__(values)
        self.space, self._keeps_scans = space, keeps_scans

    def apply(self, node: Any, inputs: list[Any]) -> list[Any]:
        if isinstance(node.op, OpFromGraph) or not any(isinstance(value, Form) for value in inputs):
            return super().apply(node, inputs)
        results = self._rule(node, inputs)
        if results is None:
            if _degree(inputs):
                raise self._not_affine(node, inputs)
            results = hyperparameter_ops.any_other(node, inputs)
        return [_settled(result, output) for result, output in zip(results, node.outputs, strict=True)]

    def pick(self, value: Any, index: tuple[int, ...]) -> Any:
        if not isinstance(value, Form):
            return super().pick(value, index)
        inner = value.shape[len(index) :]
        first = np.ravel_multi_index(index, value.shape[: len(index)]) * math.prod(inner)
        return value.take(np.arange(first, first + math.prod(inner)).reshape(inner))

    def stack(self, parts: Sequence[Any], batch: tuple[int, ...]) -> Any:
        if not any(isinstance(part, Form) for part in parts):
            return super().stack(parts, batch)
        return replace(concatenate([as_form(part) for part in parts]), shape=batch + parts[0].shape)

    def _rule(self, node: Any, inputs: list[Any]) -> list[Any] | None:
        op, first = node.op, inputs[0]
        if isinstance(op, Elemwise):
            result = self._entrywise(node, inputs)
            return None if result is None else [result]
        if isinstance(op, Shape):
            return [np.array(first.shape, np.int64)]
        if isinstance(op, Shape_i):
            return [np.array(first.shape[op.i], np.int64)]
        if isinstance(op, UNCHANGED):
            return [first]
        if isinstance(op, CheckAndRaise):
            return [self._check(op, inputs)]
        if isinstance(op, Sum):
            return [first.sum(op.axis if first.shape else None)]
        if isinstance(op, All | AnyOf) and not first.degree:
            return [_all_or_any(op, first)]
        if isinstance(op, basic.MakeVector):
            return [concatenate([as_form(value) for value in inputs])]
        if isinstance(op, IfElse) and not isinstance(first, Form):
            return inputs[1 : 1 + op.n_outs] if first else inputs[1 + op.n_outs :]
        if isinstance(op, Scan):
            is_kept = _degree(inputs) or self._keeps_scans
            return recurrences.scan(self, self.space, op, inputs) if is_kept else self.unroll(op, inputs)
        if isinstance(op, extra_ops.CumOp) and op.mode == "add" and first.degree == 1:
            return [recurrences.running_sum(self.space, first, op.axis)]
        if isinstance(op, sparse_math.StructuredDot | sparse_math.Dot) and any(
            map(scipy.sparse.issparse, inputs)
        ):
            return [matrices.sparse_product(*inputs)]
        if not _degree(inputs) and (found := hyperparameter_ops.on_stacks(op, inputs)) is not None:
            return [found]
        if function := matrices.stacked(op):
            return self._matrix_rule(op, function, [as_form(value) for value in inputs])
        if isinstance(op, Blockwise):
            return self.each_block(node, inputs)
        data = len(inputs) if isinstance(op, basic.Join) else 2 if isinstance(op, UPDATES) else 1
        if node.outputs[0].dtype != "float64" or any(isinstance(index, Form) for index in inputs[data:]):
            return None
        if isinstance(op, UPDATES):
            return [_update(op, as_form(first), as_form(inputs[1]), inputs[2:])]
        return _move(node, inputs, data) if isinstance(op, (basic.Join, *MOVES)) else None

    def _entrywise(self, node: Any, inputs: list[Any]) -> Form | None:
        if len(node.outputs) > 1:
            return None
        name = hyperparameter_ops.op_name(node.op)
        joint = np.broadcast_shapes(*(value.shape for value in inputs))
        forms = [as_form(value).broadcast(joint) for value in inputs]
        first, last, multiply = forms[0], forms[-1], self.space.multiply
        if name == "Second":
            return last
        if name == "Switch" and not isinstance(inputs[0], Form):
            chosen = np.where(np.broadcast_to(inputs[0], joint), 0, first.size) + first.positions
            return concatenate(forms[1:]).take(chosen)
        if node.outputs[0].dtype == "float64":
            exponent = {"Sqr": 2, "Sqrt": 0.5, "Reciprocal": -1, "Identity": 1, "Cast": 1}.get(name)
            if name == "Pow" and not isinstance(inputs[1], Form) and len(np.unique(inputs[1])) == 1:
                exponent = inputs[1].item(0)
            if exponent in (1, 2):
                return first if exponent == 1 else multiply(first, first)
            if exponent is not None and not first.degree:
                return fixed(parametric.power(first.offsets, exponent), joint)
            if name in ("Add", "Mul"):
                return reduce(Form.__add__ if name == "Add" else multiply, forms)
            if name in ("Sub", "Neg"):
                return first + -last if name == "Sub" else -first
            if name == "TrueDiv" and not last.degree:
                return first.scale(parametric.power(last.offsets, -1))
        elif _degree(forms) and node.outputs[0].dtype.startswith("float"):
            raise Refusal(f"it computes in {node.outputs[0].dtype}, and an exact answer needs float64")
        if _degree(forms):
            raise self._not_affine(node, inputs)
        if not any(isinstance(form.offsets, Parametric) for form in forms):
            return as_form(
                perform(node, [_settled(f, v) for f, v in zip(forms, node.inputs, strict=True)])[0]
            )
        return hyperparameter_ops.entrywise(node, forms)

    def _not_affine(self, node: Any, inputs: list[Any]) -> Refusal:
        name = hyperparameter_ops.op_name(node.op)
        if name == "TrueDiv" or isinstance(matrices.core(node.op), matrices.SOLVES):
            inputs = inputs[-1:] if name == "TrueDiv" else inputs[:1]  # It is linear in the other.
        owners = self.space.owners(*(value for value in inputs if isinstance(value, Form)))
        return Refusal(f"it {_ACTIONS.get(name, f'applies {name.lower()} to')} {named(owners)}", owners)

    def _check(self, op: Any, inputs: list[Any]) -> Any:
        for condition in inputs[1:]:
            if isinstance(condition, Form) and isinstance(op, CheckParameterValue) and not condition.degree:
                self.space.conditions.append(condition.offsets)
            elif isinstance(condition, Form) or not condition:
                raise Refusal(f'it fails, or may fail, the check "{op.msg}"')
        return inputs[0]

    def _matrix_rule(self, op: Any, function: Callable[..., Any], forms: list[Form]) -> list[Any] | None:
        core, name = matrices.core(op), hyperparameter_ops.op_name(op)
        if not _degree(forms):
            known = hyperparameter_ops.matrix_powers(name, [form.offsets for form in forms])
            return [hyperparameter_ops.on_matrices(function, forms, known, name)]
        if isinstance(core, Dot):
            return [matrices.matrix_product(self.space, *forms)]
        if forms[0].degree:
            return None
        matrix, right = forms
        known = hyperparameter_ops.matrix_powers(name, [matrix.offsets])
        inverse = hyperparameter_ops.on_matrices(partial(matrices.inverse, core), [matrix], known, name)
        if core.b_ndim == 2:
            return [matrices.matrix_product(self.space, inverse, right)]
        product = matrices.matrix_product(self.space, inverse, replace(right, shape=(*right.shape, 1)))
        return [replace(product, shape=product.shape[:-1])]


_ACTIONS = dict.fromkeys(
    ("LT", "LE", "GT", "GE", "EQ", "NEQ"), "has a hard bound or a step: a comparison with"
)
_ACTIONS |= {"TrueDiv": "divides by", "Pow": "takes a power other than two of", "Switch": "branches on"}
_ACTIONS |= {"Cholesky": "has a covariance that depends on"}


def _degree(values: Sequence[Any]) -> int:
    return max(value.degree if isinstance(value, Form) else 0 for value in values)


def _settled(value: Any, variable: Any) -> Any:
    """A form that involves no variable at all becomes an array again."""
    if isinstance(value, Form) and not value.degree and not isinstance(value.offsets, Parametric):
        return parametric.example(value.offsets).reshape(value.shape).astype(variable.dtype)
    return value


def _all_or_any(op: Any, form: Form) -> Form:
    axes = range(len(form.shape)) if op.axis is None else op.axis
    function = partial(
        np.all if isinstance(op, All) else np.any, axis=tuple(a - len(form.shape) for a in axes)
    )
    return hyperparameter_ops.on_matrices(function, [form], None, "a comparison")


def _move(node: Any, inputs: list[Any], data: int) -> list[Form]:
    """Learns where the entries go by running the op on their positions."""
    forms = [as_form(value) for value in inputs[:data]]
    firsts = np.cumsum([0.0, *(form.size for form in forms)])
    positions = [np.asarray(form.positions + first) for form, first in zip(forms, firsts, strict=False)]
    entries = concatenate(forms)
    return [entries.take(np.array(moved, np.intp)) for moved in perform(node, positions + inputs[data:])]


def _update(op: Any, base: Form, new: Form, indices: list[Any]) -> Form:
    index = subtensor.unflatten_index_variables(indices, op.idx_list)
    targets = np.asarray(base.positions[index])
    new = new.broadcast(targets.shape)
    if not op.set_instead_of_inc and not getattr(op, "ignore_duplicates", False):
        return base + new.sum_into(targets.ravel(), base.shape)
    positions = base.positions
    positions[index] = new.positions + base.size
    return concatenate([base, new if op.set_instead_of_inc else base.take(targets) + new]).take(positions)

"""Operations on values that involve the hyperparameters alone, and the powers of them that each gives."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import Elemwise

from truepost.from_pymc import expansion, matrices, parametric
from truepost.from_pymc.evaluate import Evaluator, perform
from truepost.from_pymc.forms import Form, Shape, as_form, fixed
from truepost.from_pymc.parametric import CONSTANT, LOGARITHM, Numbers, Parametric, Powers

# These break only at zero, which a value that keeps its sign never crosses.
COMPARISONS = {"LT", "LE", "GT", "GE", "EQ", "NEQ", "Sign", "IsNan", "IsInf"}
KINKED = {"Abs", "Maximum", "Minimum", "Clip"}


# A node's op and the types of its inputs and outputs. The node itself would keep its whole graph alive.
type Operation = tuple[Any, tuple[Any, ...], tuple[Any, ...]]


def op_name(op: Any) -> str:
    return type(op.scalar_op if isinstance(op, Elemwise) else matrices.core(op)).__name__


def entrywise(node: Any, forms: Sequence[Form]) -> Form:
    """An Elemwise node on forms of one shape."""
    name, arguments = op_name(node.op), [form.offsets for form in forms]
    if name == "Switch" and _is_squared_sqrt(node):
        return fixed(parametric.power(parametric.power(arguments[1], 0.5), 2), forms[0].shape)
    dependent = [argument for argument in arguments if isinstance(argument, Parametric)]
    constant = [parametric.example(a) for a in arguments if not isinstance(a, Parametric)]
    known: Powers = None
    # pm.gp clips squared distances at zero. With several length scales, only their expansion shows them safe.
    is_floor = (
        name == "Clip" and len(constant) == 2 and not constant[0].any() and (constant[1] == np.inf).all()
    )
    if (
        is_floor
        and dependent[0] is arguments[0]
        and (safe := expansion.never_negative(dependent[0])) is not None
    ):
        return fixed(safe, forms[0].shape)
    if len(dependent) == 1 and parametric.keeps_sign(dependent[0]):
        at_zero = all(((bound == 0) | np.isinf(bound)).all() for bound in constant)
        if name in COMPARISONS and at_zero:
            known = frozenset([CONSTANT])
        elif name in KINKED and at_zero:
            known = dependent[0].powers
        elif name in ("Log", "Log2", "Log10"):
            known = frozenset([CONSTANT, LOGARITHM])
    if name in ("EQ", "NEQ", "IsNan", "IsInf") and _asks_if_finite(dependent, constant):
        known = frozenset([CONSTANT])
    return fixed(
        parametric.compute(partial(_entrywise, _detached(node)), arguments, known, name), forms[0].shape
    )


def on_matrices(function: Callable[..., Any], forms: Sequence[Form], known: Powers, name: str) -> Form:
    """A function that broadcasts over leading axes."""
    shapes = [form.shape for form in forms]
    shape = np.shape(function(*(parametric.example(form.offsets).reshape(form.shape) for form in forms)))
    return fixed(
        parametric.compute(partial(_stacked, function, shapes), [f.offsets for f in forms], known, name),
        shape,
    )


def on_stacks(op: Any, inputs: Sequence[Any]) -> Form | None:
    """The result of an op that has a version for many values at once, beside those of `matrices.stacked`."""
    forms, name = [as_form(value) for value in inputs], op_name(op)
    if hasattr(op, "on_stacks"):
        return on_matrices(op.on_stacks, forms, None, "KalmanFilter")
    if name == "CumOp":
        accumulate = np.cumsum if op.mode == "add" else np.cumprod
        return on_matrices(partial(accumulate, axis=op.axis - len(forms[0].shape)), forms, None, name)
    return on_matrices(np.linalg.det, forms, None, name) if name == "Det" else None


def matrix_powers(name: str, arguments: Sequence[Numbers]) -> Powers:
    """The powers in the result of one of `matrices.stacked`."""
    if name == "Dot":
        return parametric.product_powers(*map(parametric.powers, arguments))
    if parametric.single_power(arguments[0]) is None:
        return None
    known = parametric.raised_powers(arguments[0], {"Cholesky": 0.5, "CholeskySolve": -2}.get(name, -1))
    return known if len(arguments) == 1 else parametric.product_powers(known, parametric.powers(arguments[1]))


def any_other(node: Any, inputs: Sequence[Any]) -> list[Form]:
    """A node that is evaluated afresh for each value of the hyperparameters."""
    forms = {place: value for place, value in enumerate(inputs) if isinstance(value, Form)}
    constant = [None if place in forms else value for place, value in enumerate(inputs)]
    run = partial(_run, _detached(node), constant, {place: form.shape for place, form in forms.items()})
    arguments = [form.offsets for form in forms.values()]
    return [
        fixed(
            parametric.compute(partial(_each, run, index), arguments, None, op_name(node.op)),
            np.shape(result),
        )
        for index, result in enumerate(run(*map(parametric.example, arguments)))
    ]


def _is_squared_sqrt(node: Any) -> bool:
    """PyTensor rewrites sqrt(a)² as switch(a ≥ 0, a, NaN)."""
    condition, value, otherwise = node.inputs
    test = condition.owner
    if not (test and op_name(test.op) == "GE" and test.inputs[0] is value):
        return False
    zero, nan = (getattr(constant, "data", 1) for constant in (test.inputs[1], otherwise))
    return not np.any(zero) and bool(np.isnan(nan).all())


def _asks_if_finite(dependent: list[Parametric], constant: list[NDArray[Any]]) -> bool:
    """Powers and logarithms are finite everywhere but at zero, so the answer is the example's."""
    return (
        len(dependent) == 1
        and dependent[0].powers is not None
        and all(np.isinf(bound).all() for bound in constant)
    )


def _detached(node: Any) -> Operation:
    return node.op, tuple(v.type for v in node.inputs), tuple(v.type for v in node.outputs)


@lru_cache
def _node(op: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> Any:
    return Apply(op, [make() for make in inputs], [make() for make in outputs])


def _entrywise(operation: Operation, *arguments: NDArray[Any]) -> NDArray[Any]:
    shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
    return perform(_node(*operation), [np.broadcast_to(argument, shape) for argument in arguments])[0]


def _stacked(function: Callable[..., Any], shapes: Sequence[Shape], *arguments: NDArray[Any]) -> NDArray[Any]:
    result = function(*(a.reshape(len(a), *shape) for a, shape in zip(arguments, shapes, strict=True)))
    return result.reshape(len(result), math.prod(result.shape[1:]))


def _run(
    operation: Operation, constant: list[Any], shapes: dict[int, Shape], *arguments: NDArray[Any]
) -> list[Any]:
    inputs = list(constant)
    for (place, shape), argument in zip(shapes.items(), arguments, strict=True):
        inputs[place] = argument.reshape(shape)
    return Evaluator({}).apply(_node(*operation), inputs)


def _each(run: Callable[..., list[Any]], index: int, *arguments: NDArray[Any]) -> NDArray[Any]:
    rows = ([argument[k % len(argument)] for argument in arguments] for k in range(max(map(len, arguments))))
    return np.stack([np.ravel(run(*row)[index]) for row in rows])

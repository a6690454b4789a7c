"""Running sums and scans. Each step becomes an auxiliary variable, so that T steps cost O(T)."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.forms import Form, Refusal, Space, as_form, concatenate


def running_sum(space: Space, form: Form, axis: int) -> Form:
    sums = space.new(form.shape)
    before = np.roll(form.positions, 1, axis)
    np.moveaxis(before, axis, 0)[0] = form.size
    space.define(sums, concatenate([sums, as_form(0.0)]).take(before) + form)
    return sums


def scan(evaluator: Evaluator, space: Space, op: Any, inputs: list[Any]) -> list[Any]:
    """All steps at once if the step is affine in the whole state, and else one by one.

    A state that holds a counter, a covariance or a sum of squares needs the second way.
    """
    if op.info.as_while or op.info.n_mit_mot or op.info.n_untraced_sit_sot or isinstance(inputs[0], Form):
        return evaluator.unroll(op, inputs)
    defined = len(space.auxiliaries)
    try:
        return _all_steps(evaluator, space, op, inputs)
    except Exception:  # A refusal, or whatever PyTensor raises for a step that it cannot vectorise.
        del space.auxiliaries[defined:]
        return evaluator.unroll(op, inputs)


def _all_steps(evaluator: Evaluator, space: Space, op: Any, inputs: list[Any]) -> list[Any]:
    steps = int(inputs[0])
    stepwise = [_steps(sequence, 0, steps) for sequence in op.outer_seqs(inputs)]
    states, traces = [], []
    for buffer, lags in zip(
        [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)], op.info.tap_array, strict=True
    ):
        depth = -min(lags)
        states.append(space.new((steps, *buffer.shape[1:])))
        trace = concatenate([as_form(_steps(buffer, 0, depth)), states[-1]])
        traces.append(replace(trace, shape=(depth + steps, *buffer.shape[1:])))
        stepwise += [_steps(traces[-1], depth + lag, steps) for lag in lags]

    # The op's own graph is frozen, and PyTensor's rules for vectorising may need to clone parts of it.
    fresh = [variable.type() for variable in op.inner_inputs]
    singles, shared = fresh[: len(stepwise)], fresh[len(stepwise) :]
    if not steps or not all(isinstance(v.type, pt.TensorType) for v in [*singles, *op.inner_outputs]):
        raise Refusal("its scan cannot be vectorised")
    stacks = [pt.tensor(dtype=single.dtype, shape=(None, *single.type.shape)) for single in singles]
    outputs = vectorize_graph(op.fgraph.bind(fresh), dict(zip(singles, stacks, strict=True)))
    values = evaluator.inner([*stacks, *shared], [*stepwise, *op.outer_non_seqs(inputs)], outputs)
    results = [
        as_form(value).broadcast((steps, *value.shape[len(value.shape) - single.ndim :]))
        for value, single in zip(values, op.inner_outputs, strict=True)
    ]
    if any(single.dtype != "float64" for single in op.inner_outputs[: len(states)]):
        raise Refusal("its scan has a state that is not float64")
    space.define(concatenate(states), concatenate(results[: len(states)]))
    return traces + results[len(states) :]


def _steps(value: Any, first: int, count: int) -> Any:
    if isinstance(value, Form):
        return value.take(value.positions[first : first + count])
    return value[first : first + count]

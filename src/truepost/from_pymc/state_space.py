"""A pymc-extras state-space model, with its Kalman filter restated as plain normal densities.

Given the matrices, each observation's residual from its prediction is affine in the initial mean and the
intercepts, and is normal with a known sd. Those densities multiply to the filter's likelihood (the prediction
error decomposition; Durbin and Koopman, Time Series Analysis by State Space Methods, section 7.2).
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from scipy import stats
from scipy.linalg import block_diag

from truepost.errors import NotExactError
from truepost.from_pymc.affine import AffineReader
from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.forms import Refusal
from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.hyperparameter_ops import op_name
from truepost.from_pymc.parts import Parts
from truepost.kernels.innovations import innovations
from truepost.layout import Array
from truepost.posterior.base import Posterior

PROBES = 3
# In the change of the log likelihood between draws. pymc-extras' own filter rounds too.
AGREEMENT = 1e-4
_VECTORS = ("state_intercept", "obs_intercept")
_MATRICES = ("transition", "design", "selection", "state_cov", "obs_cov")


def filtered_data(model: Any) -> list[Any]:
    """The observed variables whose density is pymc-extras' Kalman filter."""
    return [rv for rv in model.observed_RVs if type(rv.owner.op).__name__ == "KalmanFilterRV"]


def solve_state_space(model: Any, solve: Callable[[Any], Posterior]) -> Posterior:
    """Has `solve` solve the restated model, and holds the two likelihoods together at draws of the answer."""
    graphs, parts, residuals = Graphs(model), Parts(model), {}
    for rv in filtered_data(model):
        with graphs.blaming(f"the state-space model of {rv.name}"):
            try:
                residuals[rv] = mean, sd = _residuals(scan := _filter_of(rv), graphs)
            except (StopIteration, LookupError, AttributeError) as unknown:
                raise NotExactError(
                    f"{rv.name} has a Kalman filter that cannot be read; those of pymc-extras 0.12 can, "
                    'with filter_type="standard" or "univariate"'
                ) from unknown
        parts.observed[rv.name], parts.data[rv.name] = pm.Normal.dist(mean, sd), np.zeros(sd.type.shape)
        parts.dims.pop(rv.name, None)
        outputs = set(scan.outputs)
        parts.deterministics = {
            n: d for n, d in parts.deterministics.items() if outputs.isdisjoint(ancestors([d]))
        }
    posterior = solve(parts.assembled())

    draws = posterior.sample(PROBES, seed=0)
    for rv, (mean, sd) in residuals.items():
        gaps = []
        for i in range(PROBES):
            at = Evaluator(graphs.bind({free: np.asarray(draws[free.name][i]) for free in graphs.free}))
            with graphs.blaming(f"the state-space model of {rv.name}"):
                gaps.append(at(_log_likelihood(rv)).sum() - stats.norm.logpdf(0, at(mean), at(sd)).sum())
        if not np.ptp(gaps) <= AGREEMENT:
            raise NotExactError(
                f"the log likelihood of {rv.name} differs from a Kalman filter's by {np.ptp(gaps):.0e}; "
                'use filter_type="standard", and a smaller P0 if it is huge beside the noise'
            )
    return posterior


class KalmanFilter(Op):
    """The filter, or a step that builds its matrices. The interpreter knows it as smooth by its name."""

    def __init__(self, function: Callable[..., Array], result: Any) -> None:
        self.on_stacks, self.result = function, result

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [self.result()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self.on_stacks(*inputs)


def _log_likelihood(rv: Any) -> Any:
    return rv.owner.inputs[2]


def _filter_of(rv: Any) -> Any:
    return next(v.owner for v in ancestors([_log_likelihood(rv)]) if v.owner and isinstance(v.owner.op, Scan))


def _anywhere(graphs: Graphs) -> Evaluator:
    """For what depends on the free variables by their shapes alone."""
    return Evaluator(graphs.bind({rv: np.full(shape, 0.1) for rv, shape in graphs.shapes.items()}))


def _residuals(scan: Any, graphs: Graphs) -> tuple[Any, Any]:
    """Each observation's residual and its sd, as expressions in the model's variables."""
    op, evaluate = scan.op, _anywhere(graphs)
    step = list(ancestors(op.inner_outputs))
    data, *varying = op.outer_seqs(scan.inputs)
    # A scan keeps a matrix among its sequences or its other inputs, or inside its step if it is a constant.
    named = {
        v.name: v[None] for v in [*step, *op.outer_non_seqs(scan.inputs)] if v.name in _VECTORS + _MATRICES
    }
    named |= {next(v.name for v in ancestors([s]) if v.name in _VECTORS + _MATRICES): s for s in varying}
    a0, P0 = (start.owner.inputs[1] for start in op.outer_sitsot(scan.inputs))

    # The step compares y with the marker of a gap, and adds jitter · I to the filtered covariance.
    y, inner_y = np.array(evaluate(data), float), op.inner_seqs(op.inner_inputs)[0]
    nodes = [v.owner for v in step if v.owner]
    marker = next(evaluate(n.inputs[1]) for n in nodes if op_name(n.op) == "EQ" and n.inputs[0] is inner_y)
    y[y == marker] = np.nan
    filtered_cov = op.inner_nitsot_outs(op.inner_outputs)[2]
    jitter = float(evaluate(filtered_cov.owner.inputs[1].owner.inputs[1]).item())
    if any(op_name(node.op) == "QR" for node in nodes):
        raise LookupError("a square-root filter")
    is_univariate = any(isinstance(node.op, Scan) for node in nodes)

    unknowns, means = _affine_in_unknowns([a0, *(named[name] for name in _VECTORS)], graphs)
    table = KalmanFilter(
        partial(_table, y, means, (jitter, jitter * is_univariate)),
        pt.TensorType("float64", (int(np.count_nonzero(~np.isnan(y))), means[0].shape[-1] + 1)),
    )(*_with_plain_ops([P0, *(named[name] for name in _MATRICES)], graphs))
    return table[:, :-1] @ pt.concatenate([*_with_plain_ops(unknowns, graphs), np.ones(1)]), table[:, -1]


def _table(y: Array, means: tuple[Array, ...], jitters: tuple[float, float], *matrices: Array) -> Array:
    P0, T, Z, R, Q, H = matrices
    return innovations(y, means, jitters, P0, T, Z, R @ Q @ R.mT, H)


def _affine_in_unknowns(arrays: list[Any], graphs: Graphs) -> tuple[list[Any], tuple[Array, ...]]:
    """Vectors u, and for each array its coefficients on [u, 1] along a new last axis.

    u is the free entries that an array is affine in, or else that array's own entries.
    """
    read, free = AffineReader(graphs), pt.concatenate([rv.ravel() for rv in graphs.free])
    unknowns, blocks, constants = [], [], []
    for array in arrays:
        try:
            A, offsets, shape = read(array)
            used = np.unique(A.indices)
            unknowns.append(free[used])
            blocks.append(A[:, used].toarray())
        except Refusal:
            shape = np.shape(_anywhere(graphs)(array))
            offsets = np.zeros(shape)
            unknowns.append(array.ravel())
            blocks.append(np.eye(offsets.size))
        constants.append(offsets.reshape(shape))
    rows = np.split(block_diag(*blocks), np.cumsum([len(block) for block in blocks[:-1]]))
    return unknowns, tuple(
        np.concatenate([part.reshape(*constant.shape, part.shape[1]), constant[..., None]], axis=-1)
        for part, constant in zip(rows, constants, strict=True)
    )


def _with_plain_ops(expressions: list[Any], graphs: Graphs) -> list[Any]:
    """With the two operations that the interpreter lacks as functions of stacks."""
    new: dict[Any, Any] = {}
    for node in toposort(expressions, blockers=graphs.model.basic_RVs):
        inputs, output = [new.get(v, v) for v in node.inputs], node.outputs[0]
        if op_name(node.op) == "BlockDiagonal":
            new[output] = KalmanFilter(_block_diagonal, output.type)(*inputs)
        elif op_name(node.op) == "SolveBilinearDiscreteLyapunov":
            new[output] = KalmanFilter(_stationary_cov, output.type)(inputs[0], *_factors(inputs[1]))
        elif any(v in new for v in node.inputs):
            new |= zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True)
    return [new.get(expression, expression) for expression in expressions]


def _block_diagonal(*blocks: Array) -> Array:
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    corners = np.cumsum([(0, 0), *(block.shape[-2:] for block in blocks)], axis=0)
    whole = np.zeros((*batch, *corners[-1]))
    for block, (top, left), (bottom, right) in zip(blocks, corners, corners[1:], strict=False):
        whole[..., top:bottom, left:right] = block
    return whole


def _factors(matrix: Any) -> list[Any]:
    if matrix.owner and op_name(matrix.owner.op) == "Dot":
        return [factor for side in matrix.owner.inputs for factor in _factors(side)]
    return [matrix]


def _stationary_cov(T: Array, *factors: Array) -> Array:
    """The P with P = T P Tᵀ + N, for the factors' product N, from (I - T ⊗ T) vec P = vec N."""
    m, N = T.shape[-1], reduce(np.matmul, factors)
    kronecker = np.einsum("...ij,...kl->...ikjl", T, T).reshape(*T.shape[:-2], m * m, m * m)
    flat = np.linalg.solve(np.eye(m * m) - kronecker, N.reshape(*N.shape[:-2], m * m, 1))
    return flat.reshape(*flat.shape[:-2], m, m)

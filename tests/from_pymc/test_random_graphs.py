"""Random chains of affine operations, written once for both NumPy and PyTensor."""

from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc_models import COV

from truepost.exact.sparse.solver import Solver
from truepost.from_pymc.parse import parse_model

# Each maps a (3, 3) array `a`, given the variable `x` and a positive scalar `s`, to another.
STEPS = {
    "transpose": lambda xp, a, x, s: a.T,
    "reverse": lambda xp, a, x, s: a[::-1],
    "gather": lambda xp, a, x, s: a[[2, 0, 0]],
    "running sum": lambda xp, a, x, s: xp.cumsum(a, axis=1),
    "flat running sum": lambda xp, a, x, s: xp.cumsum(a).reshape((3, 3)) / 4,
    "centre": lambda xp, a, x, s: a - a.mean(axis=0),
    "add back": lambda xp, a, x, s: a - 0.5 * x + COV,
    "join": lambda xp, a, x, s: xp.concatenate([a[1:], x[:1]]),
    "select": lambda xp, a, x, s: xp.where(COV > 0.5, a, s),
    "left product": lambda xp, a, x, s: xp.dot(np.triu(COV), a),
    "right product": lambda xp, a, x, s: xp.dot(a, s * COV),
    "scale": lambda xp, a, x, s: a / xp.sqrt(s),
    "shift": lambda xp, a, x, s: a + xp.log(s),
    "blend": lambda xp, a, x, s: s * a + (1 - s) ** 2 * x,
    "solve": lambda xp, a, x, s: xp.linalg.solve(COV + s * np.eye(3), a),
    "colour": lambda xp, a, x, s: xp.dot(xp.linalg.cholesky(s**2 * COV), a),
}


@settings(max_examples=60)
@given(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=5), st.floats(0.2, 3))
def test_the_posterior_given_the_hyperparameter_equals_plain_conditioning(steps, s):
    def chain(xp, x, s):
        a = x
        for step in steps:
            a = STEPS[step](xp, a, x, s)
        return a.ravel()

    y = np.arange(9.0)
    with pm.Model() as model:
        mean = pm.Deterministic("mean", chain(pt, pm.Normal("x", shape=(3, 3)), pm.HalfNormal("s")))
        pm.Normal("y", mean, observed=y)
    # Some chains are polynomials in s, which quadrature would be refused. Their algebra must still hold.
    with mock.patch("truepost.from_pymc.smoothness.hazard", return_value=None):
        statement = parse_model(model).at(np.array([s]))
    exact = Solver(statement).posterior(statement)

    offset = chain(np, np.zeros((3, 3)), s)
    G = np.array([chain(np, unit.reshape(3, 3), s) - offset for unit in np.eye(9)]).T
    cov = np.linalg.inv(np.eye(9) + G.T @ G)
    x = cov @ G.T @ (y - offset)
    both = np.vstack([np.eye(9), G])[: exact.layout.size]
    np.testing.assert_allclose(exact.flat_mean, np.r_[x, offset + G @ x][: exact.layout.size], atol=1e-6)
    np.testing.assert_allclose(exact.cov(), both @ cov @ both.T, atol=1e-6)
    log_evidence = (np.linalg.slogdet(cov / (2 * np.pi))[1] - (y - offset) @ (y - offset - G @ x)) / 2
    np.testing.assert_allclose(exact.log_integral, log_evidence, rtol=1e-6)

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc_models import Y, build
from scipy import sparse

from truepost.exact.sparse.elimination import plan
from truepost.exact.sparse.solver import Solver
from truepost.from_pymc.parse import parse_model
from truepost.layout import Layout, Variable
from truepost.models.quadratic import AffineMap, Quadratic


def rows(dense):
    """The last column holds the offsets."""
    matrix = sparse.csr_array(dense[:, :-1])
    return AffineMap(
        matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data[None], dense[None, :, -1]
    )


def solve(free, terms, auxiliaries=0, products=0):
    size = free + auxiliaries
    layouts = [Layout((Variable("w", (count,)),)) for count in (free, size)]
    outputs = rows(np.eye(size, size + 1))
    statement = Quadratic(
        layouts[0], auxiliaries, products, rows(terms), np.zeros(1), layouts[1], outputs, True
    )
    return Solver(statement).posterior(statement)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([3, 40, 400]), st.booleans(), st.booleans(), st.integers(0, 2))
def test_random_patterns_equal_dense_algebra(seed, free, recurrent, crossed, hubs):
    rng = np.random.default_rng(seed)
    auxiliaries, products = recurrent * free, crossed * free
    size, order = free + auxiliaries, rng.permutation(free)

    def local(count):
        """AffineMap that each touch a few neighbours, in a shuffled order, and the hubs."""
        dense = np.zeros((count, size + 1))
        near = (rng.integers(free, size=(count, 1)) + rng.integers(3, size=(count, 3))) % free
        columns = np.where(recurrent & (rng.random(near.shape) < 0.3), free + near, order[near])
        np.put_along_axis(dense, columns, rng.normal(size=near.shape), axis=1)
        dense[:, [*range(hubs), size]] = rng.normal(size=(count, hubs + 1))
        return dense

    definitions = 0.9 * np.eye(auxiliaries, size + 1, free - 1)
    definitions[np.arange(auxiliaries), order[:auxiliaries]] = 1
    definitions[:, -1] = rng.normal(size=auxiliaries)
    residuals, left, right = (
        np.vstack([np.eye(free, size + 1), local(2 * free)]),
        local(products),
        local(products),
    )
    left *= 1e-2 / (1 + hubs * free) ** 0.5
    exact = solve(free, np.vstack([definitions, residuals, left, right]), auxiliaries, products)

    # [w, 1] as a function of [free entries, 1]
    system = np.eye(size + 1)
    system[free:size] -= definitions
    lift = np.linalg.inv(system)[:, [*range(free), size]]
    cost = lift.T @ (residuals.T @ residuals + (left.T @ right + right.T @ left) / 2) @ lift
    cov = np.linalg.inv(cost[:-1, :-1])
    peak = np.append(-cov @ cost[:-1, -1], 1)
    joint = lift[:-1, :-1] @ cov @ lift[:-1, :-1].T
    np.testing.assert_allclose(exact.flat_mean, lift[:-1] @ peak, atol=1e-9)
    np.testing.assert_allclose(exact.flat_sd**2, np.diag(joint), rtol=1e-9)
    first, second = rng.integers(size, size=(2, 2000))
    np.testing.assert_allclose(exact.pair_cov(first, second), joint[first, second], atol=1e-9)
    log_integral = (np.linalg.slogdet(2 * np.pi * cov)[1] - peak @ cost @ peak) / 2
    assert exact.log_integral == pytest.approx(log_integral, rel=1e-9)


def test_subnormal_coefficients_leave_the_integral_alone():
    exact = solve(1, np.array([[5e-324, 3], [5e-324, 4], [1, 0]]))
    assert exact.log_integral == pytest.approx((np.log(2 * np.pi) - 25) / 2)


def test_a_batch_equals_its_versions_one_by_one():
    def model():
        x = pm.Deterministic("x", pm.Normal("a") + pm.HalfNormal("s") * pm.Normal("z", shape=6).cumsum())
        pm.Normal("y", x, observed=Y)

    parsed, values = parse_model(build(model)), np.array([[0.1], [1.0], [7.0]])
    solver = Solver(parsed.at(parsed.typical))
    batch, white = solver.solve(parsed.given(values)), np.random.default_rng(0).normal(size=(3, 7))
    flat = batch.unwhiten(white)
    for k, value in enumerate(values):
        single = solver.posterior(parsed.at(value))
        np.testing.assert_allclose(flat[k], single.unwhiten(white[k]))
        np.testing.assert_allclose([batch.means[k], batch.sds[k]], [single.flat_mean, single.flat_sd])
        np.testing.assert_allclose(batch[k].cov(), single.cov())
    np.testing.assert_allclose(batch.whiten(flat), white)
    np.testing.assert_allclose(batch.select(["a", "z"]).whiten(flat[:, :7]), white)
    assert batch.select(["a", "x"]) is None


@pytest.mark.parametrize("recurrent", [False, True])
def test_versions_side_by_side_equal_one_at_a_time_at_any_scale(recurrent):
    def model():
        s = pm.HalfNormal("s")
        z = pm.Normal("z", 0, s, shape=30)
        pm.Normal("y", pm.Normal("a", 0, s) + (z.cumsum() if recurrent else z), s, observed=np.tile(Y, 5))

    parsed, values = parse_model(build(model)), np.r_[np.logspace(-3, 3, 37), 1e120, 1e150, 1e-140][:, None]
    solver = Solver(parsed.at(parsed.typical))
    batch = solver.solve(parsed.given(values))
    for k, value in enumerate(values):
        single = solver.solve(parsed.at(value))
        np.testing.assert_allclose(batch.means[k], single.means[0], atol=1e-12)
        assert batch.log_integrals[k] == pytest.approx(single.log_integrals[0], rel=1e-12)


def test_a_chain_with_leaves_is_eliminated_from_its_ends():
    """With every leaf first, each leaf's row would be rotated along the whole chain."""

    def model():
        chain = pm.GaussianRandomWalk("chain", init_dist=pm.Normal.dist(), shape=200)
        pm.Normal("y", pm.Normal("leaves", chain), observed=np.zeros(200))

    order = plan(parse_model(build(model)).at(np.zeros(0))).order
    places = np.argsort(order)
    assert np.median(places[:200] - places[200:]) == 1

"""Quantiles of mixtures, against distributions that are known in closed form."""

import numpy as np
import pytest
from scipy import stats

import truepost
from truepost.exact.hyperparameters import quantiles
from truepost.exact.hyperparameters.density import ConditionalGaussian, MarginalDensity
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.layout import Layout, Variable
from truepost.models.hyperparameter import CovarianceVariable, Hyperparameter, HyperVariables

LEVELS = np.array([0.025, 0.3, 0.5, 0.975])
NOISES = np.array([1.0, 0.02, 1e-6])


class Functions(ConditionalGaussian):
    """Three normals about Σ log s, with ever less noise; the product of s; and a constant."""

    def log_integrals(self, values):
        return np.zeros(len(values))

    def moments(self, values):
        total = np.log(values).sum(1)
        means = np.column_stack([total, total, total, np.exp(total), np.full(len(total), 7.0)])
        return self.log_integrals(values), means, np.tile([*NOISES, 0, 0], (len(total), 1))


def log_normals(cov):
    variables = HyperVariables.of_scalars(Hyperparameter(f"s{i}", 0, np.inf, 1) for i in range(len(cov)))

    def log_prior(values):
        logs = np.log(values)
        return -np.vecdot(logs @ np.linalg.inv(cov), logs) / 2 - logs.sum(1)

    layout = Layout((*(Variable(name, ()) for name in variables.names), Variable("x", (5,))))
    return Mixture.of(layout, MarginalDensity(variables, log_prior, Functions(None)), proper=False)


@pytest.mark.parametrize(("k", "correlation"), [(1, 0), (2, -0.5), (3, 0.99)])
def test_entries_that_the_hyperparameters_all_but_fix(k, correlation):
    cov = 0.04 * correlation ** np.abs(np.subtract.outer(range(k), range(k)))
    exact = log_normals(cov)
    assert len(exact.marginal_axes) == (1 if k == 3 else k)  # The others lie on a ridge.
    found = exact.quantile(LEVELS)
    scores = [np.log(found[f"s{i}"]) / 0.2 for i in range(k)]
    scores += [
        *(found["x"][:, :3] / np.sqrt(cov.sum() + NOISES**2)).T,
        np.log(found["x"][:, 3]) / cov.sum() ** 0.5,
    ]
    assert np.abs(scores - stats.norm.ppf(LEVELS)).max() <= quantiles.QUANTILE_LIMITS[k]
    assert (found["x"][:, 4] == 7).all()


def test_entries_of_a_covariance():
    """The posterior is a Wishart's, stated by its sds and correlation."""
    wishart, V = stats.wishart(9, [[1, 0.4], [0.4, 2]]), np.array([[1, 0.4], [0.4, 2]])
    sds = Hyperparameter("a", 0, np.inf, 3), Hyperparameter("b", 0, np.inf, 4)
    variable = CovarianceVariable("S", (2, 2), (*sds, Hyperparameter("r", -1, 1)), 2, "matrix")

    def log_prior(values):
        a, b, r = values.T
        trace = variable.entries(values) @ np.linalg.inv(V).ravel()
        return 3 * np.log((a * b) ** 2 * (1 - r**2)) - trace / 2 + variable.log_jacobian(values)

    class Nothing(Functions):
        def moments(self, values):
            return self.log_integrals(values), *np.empty((2, len(values), 0))

    density = MarginalDensity(HyperVariables((variable,)), log_prior, Nothing(None))
    found = Mixture.of(Layout((Variable("S", (2, 2)),)), density, proper=False).quantile(LEVELS)["S"]
    diagonal = stats.chi2.cdf(np.linalg.diagonal(found) / V.diagonal(), 9)
    assert np.abs(stats.norm.ppf(diagonal.T) - stats.norm.ppf(LEVELS)).max() <= 1e-2
    below = (wishart.rvs(40_000, random_state=0)[:, 0, 1, None] < found[:, 0, 1]).sum(0)
    low, high = stats.binom(40_000, LEVELS).interval(1 - 1e-5)  # a false alarm once in 25,000 seeds
    assert ((low <= below) & (below <= high)).all()


def test_quadrature_gives_the_conjugate_regressions_student_t():
    model, levels = truepost.load("line-conjugate"), [1e-5, *LEVELS, 0.9999]
    closed, summed = truepost.solve(model), truepost.solve(model, "quadrature")
    found, expected = (exact.layout.flatten(exact.quantile(levels)) for exact in (summed, closed))
    assert np.abs((found - expected) / closed.flat_sd).max() < 1e-4


def test_what_cannot_be_had_is_refused(monkeypatch):
    exact = log_normals(np.eye(1))
    with pytest.raises(truepost.NotExactError, match="no further into a tail than 1e-05"):
        exact.quantile(1e-9)
    monkeypatch.setattr(quantiles, "MOST_POINTS", quantiles.FEWEST_POINTS)
    with pytest.raises(truepost.NotExactError, match=r"quantiles of x\[1\] cannot be found"):
        exact.summary()
    assert exact.summary(entries=["s0", 1]).notna().all(axis=None)

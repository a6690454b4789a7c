"""Posteriors of three to six hyperparameters whose moments are known by other means.

Each has some entries x that are independent given the hyperparameters.
"""

from dataclasses import dataclass

import numpy as np
from hyperparameter_oracles import Truth, gauss_legendre, half_cauchy, mix, one_way_given
from scipy import stats
from scipy.special import logsumexp

from truepost.exact.hyperparameters.density import ConditionalGaussian, MarginalDensity
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.layout import Layout, Variable
from truepost.models.hyperparameter import Hyperparameter, HyperVariables


class Given(ConditionalGaussian):
    """`function` maps values to the log integrals, and the means and variances of x."""

    def __init__(self, function):
        self.function, self.solves = function, 0

    def log_integrals(self, values):
        return self.moments(values)[0]

    def moments(self, values):
        self.solves += len(values)
        logs, means, variances = self.function(values)
        return logs, means, np.sqrt(variances)


@dataclass
class Case:
    hyperparameters: list
    log_prior: object
    given: object
    truth: Truth

    def solve(self):
        variables = HyperVariables.of_scalars(self.hyperparameters)
        x = Variable("x", (len(self.truth.mean) - variables.size,))
        layout = Layout((*(Variable(name, ()) for name in variables.names), x))
        return Mixture.of(layout, MarginalDensity(variables, self.log_prior, Given(self.given)), proper=True)


def positive(k):
    return [Hyperparameter(f"s{i}", 0, typical=1) for i in range(k)]


def real(k):
    return [Hyperparameter(f"s{i}", spread=3) for i in range(k)]


def flat(values):
    return np.zeros(len(values))


def layouts(k, groups, each, seed=0):
    """k - 1 one-way layouts with one noise sd, s0. Given that, their sds are independent: two nested sums.

    A layout without effects is a funnel, few groups give a heavy tail, and one value a group a bent ridge.
    """
    rng = np.random.default_rng(seed)
    sizes = zip(np.resize(groups, k - 1), np.resize(each, k - 1), np.resize([0, 1, 0.3], k - 1), strict=True)
    ys = [tau * rng.normal(size=(g, 1)) + rng.normal(size=(g, n)) for g, n, tau in sizes]

    def given(values):
        logs, *moments = zip(
            *(one_way_given(y, values[:, i + 1], values[:, 0]) for i, y in enumerate(ys)), strict=True
        )
        return sum(logs), *map(np.hstack, moments)

    u, log_weights = gauss_legendre(np.arange(-24, 25, 3.0), np.arange(-3, 3, 0.25))
    log_weights, inner = log_weights + u + half_cauchy(1, np.exp(u)[:, None]), []
    sigmas = np.exp(u[np.abs(u + 7) < 11])
    for sigma in sigmas:
        parts = []
        for y in ys:
            logs, means, variances = one_way_given(y, np.exp(u), np.full(len(u), sigma))
            parts.append(mix(logs + log_weights, np.c_[np.exp(u), means], np.c_[0 * u, variances]))
        means = np.r_[sigma, *(p.mean[:1] for p in parts), *(p.mean[1:] for p in parts)]
        sds = np.r_[0, *(p.sd[:1] for p in parts), *(p.sd[1:] for p in parts)]
        inner.append((sum(p.log_norm for p in parts), means, sds**2))
    logs, means, variances = map(np.array, zip(*inner, strict=True))
    truth = mix(logs + log_weights[np.abs(u + 7) < 11], means, variances)
    return Case(positive(k), lambda values: half_cauchy(1, values), given, truth)


def log_normals(weights, centres, covs):
    """A mixture of log-normals, with x | s ~ N(Π s^⅓, s0 / s1)."""
    centres, covs, k = np.array(centres, float), np.array(covs), len(centres[0])
    normals = [stats.multivariate_normal(*pair) for pair in zip(centres, covs, strict=True)]

    def given(values):
        u = np.log(values).clip(-700, 700)
        logs = logsumexp(np.column_stack([np.atleast_1d(n.logpdf(u)) for n in normals]), b=weights, axis=1)
        return logs - u.sum(1), values.prod(1)[:, None] ** (1 / 3), values[:, :1] / values[:, 1:2]

    def expected(powers):
        return np.exp(powers @ centres.T + np.einsum("pi,mij,pj->pm", powers, covs, powers) / 2) @ weights

    powers = np.vstack([np.eye(k), np.full(k, 1 / 3)])
    variances = expected(2 * powers) - expected(powers) ** 2
    variances[-1] += expected(np.eye(k)[:1] - np.eye(k)[1:2])[0]
    return Case(positive(k), flat, given, Truth(expected(powers), np.sqrt(variances), 0.0, None))


def three_modes(k, seed=0):
    """A broad one at the prior's centre, and two narrow ones elsewhere."""
    rng = np.random.default_rng(seed)
    centres = [np.zeros(k), *rng.choice([-1, 1], (2, k)) * rng.uniform(1, 2.5, (2, k))]
    return log_normals([0.6, 0.3, 0.1], centres, [sd**2 * np.eye(k) for sd in (0.12, 0.1, 0.08)])


def chain(k, rho):
    lags = np.abs(np.subtract.outer(*[np.random.default_rng(0).permutation(k)] * 2))
    return log_normals([1.0], [np.linspace(-1, 2, k)], [0.3**2 * rho**lags])


def funnel(k, width=0.5):
    """Neal's, among the hyperparameters themselves: s0 ~ N(0, width²), and the others N(0, exp(2 s0))."""

    def given(values):
        logs = stats.norm.logpdf(values[:, 0], 0, width) + stats.norm.logpdf(
            values[:, 1:], 0, np.exp(values[:, :1])
        ).sum(1)
        return logs, values[:, 1:2] + values[:, -1:], np.exp(values[:, :1])

    sds = np.r_[
        width, np.full(k - 1, np.exp(width**2)), np.sqrt(2 * np.exp(2 * width**2) + np.exp(width**2 / 2))
    ]
    return Case(real(k), flat, given, Truth(np.zeros(k + 1), sds, 0.0, None))


def signs(k, sd):
    """Only the squares of s0 and s1, and so four signs, are seen. Every other s is N(s0 + s1, 1)."""
    v, log_weights = gauss_legendre(
        np.arange(-6.0, 7), *(root + sd * np.arange(-8, 9) / 2 for root in (-2, 2))
    )

    def one(s):
        return stats.norm.logpdf(s, 1, 2) + stats.norm.logpdf(s**2, 4, sd)

    def given(values):
        others = stats.norm.logpdf(values[:, 2:], values[:, :2].sum(1, keepdims=True)).sum(1)
        return one(values[:, :2]).sum(1) + others, values[:, -1:], np.ones((len(values), 1))

    first = mix(one(v) + log_weights, v[:, None], 0)
    means = first.mean * np.r_[1, 1, np.full(k - 1, 2)]
    variances = first.sd**2 * np.r_[1, 1, np.full(k - 1, 2)] + np.r_[0, 0, np.ones(k - 2), 2]
    return Case(real(k), flat, given, Truth(means, np.sqrt(variances), 2 * first.log_norm, None))

"""Small models that are Gaussian given their hyperparameters, and brute-force integration of them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from truepost.exact.hyperparameters.density import ConditionalGaussian, MarginalDensity
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.layout import Layout, Variable
from truepost.models.hyperparameter import Hyperparameter, HyperVariables
from truepost.posterior.gaussian import GaussianPosterior

# Rubin (1981), as tabled in Gelman et al., Bayesian Data Analysis.
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@dataclass
class Linear:
    """x = factor · z with z ~ N(0, I), and y = X x + noise_sd · N(0, I)."""

    layout: Layout
    factor: np.ndarray
    X: np.ndarray
    y: np.ndarray
    noise_sd: np.ndarray


class Solved(GaussianPosterior):
    """A `Linear` model's posterior, by QR in the prior's coordinates."""

    layout = flat_mean = flat_sd = rank = log_evidence = None

    def __init__(self, model):
        self.layout, self.rank = model.layout, model.factor.shape[1]
        sd = np.broadcast_to(model.noise_sd, model.y.shape)
        rows = np.column_stack([model.X @ model.factor, model.y]) / sd[:, None]
        R = np.linalg.qr(np.vstack([rows, np.eye(self.rank, self.rank + 1)]), mode="r")
        R *= np.sign(np.diag(R))[:, None]
        self.factor = model.factor @ np.linalg.inv(R[:-1, :-1])
        self.flat_mean, self.flat_sd = self.factor @ R[:-1, -1], np.linalg.norm(self.factor, axis=1)
        log_det = np.log(np.diag(R)[:-1]).sum() + np.log(sd).sum()
        self.log_evidence = -log_det - (R[-1, -1] ** 2 + len(sd) * np.log(2 * np.pi)) / 2

    def whiten(self, flat):
        return (flat - self.flat_mean) @ np.linalg.pinv(self.factor).T

    def unwhiten(self, white):
        return self.flat_mean + white @ self.factor.T

    def pair_cov(self, first, second):
        return (self.factor @ self.factor.T)[first, second]

    def flat_logpdf(self, flat):
        log_volume = np.log(np.linalg.svd(self.factor, compute_uv=False)).sum()
        return stats.norm.logpdf(self.whiten(flat)).sum(-1) - log_volume


@dataclass
class Stated:
    """A model, with the map from its hyperparameters' values to a `Linear`."""

    layout: Layout
    hyperparameters: tuple
    log_prior: object
    given: object


def solve(statement, solver=Solved):
    conditional = ConditionalGaussian(partial(_solved_at, solver, statement.given))
    density = MarginalDensity(
        HyperVariables.of_scalars(statement.hyperparameters), statement.log_prior, conditional
    )
    return Mixture.of(statement.layout, density, proper=True)


def _solved_at(solver, given, values):
    return solver(given(values))


def half_cauchy(scale, values):
    return (np.log(2 / np.pi / scale) - np.log1p((values / scale) ** 2)).sum(1)


def schools(groups=8, log_prior=None, unit=1.0):
    """mu ~ N(0, 5), tau ~ HalfCauchy(5) and theta ~ N(mu, tau). The hyperparameter sits inside the layout."""
    mu, tau, theta = Variable("mu", ()), Variable("tau", ()), Variable("theta", (groups,))
    given = partial(_schools_given, Layout((mu, theta)), groups, unit)
    hyperparameters = (Hyperparameter("tau", 0, typical=5 * unit),)
    return Stated(
        Layout((mu, tau, theta)), hyperparameters, log_prior or partial(half_cauchy, 5 * unit), given
    )


def _schools_given(layout, groups, unit, values):
    factor = np.diag(np.r_[0, np.full(groups, values[0])])
    factor[:, 0] = 5 * unit
    return Linear(layout, factor, np.eye(groups + 1)[1:], unit * EFFECTS[:groups], unit * ERRORS[:groups])


def one_way(y, log_prior):
    """y[g, i] ~ N(effect[g], sigma) and effect ~ N(0, tau), with both scales unknown."""
    effect = Variable("effect", (len(y),))
    layout = Layout((Variable("tau", ()), Variable("sigma", ()), effect))
    hyperparameters = (Hyperparameter("tau", 0, typical=1), Hyperparameter("sigma", 0, typical=1))
    return Stated(layout, hyperparameters, log_prior, partial(_one_way_given, Layout((effect,)), y))


def _one_way_given(layout, y, values):
    X = np.repeat(np.eye(len(y)), y.shape[1], axis=0)
    return Linear(layout, values[0] * np.eye(len(y)), X, y.ravel(), values[1])


def one_way_given(y, tau, sigma):
    """The same model's log evidence and conditional moments, by the textbook's sums of squares."""
    groups, each = y.shape
    between, averages = tau**2 + sigma**2 / each, y.mean(1)
    within = ((y - averages[:, None]) ** 2).sum()
    log_dets = groups * ((each - 1) * np.log(sigma**2) + np.log(each * between))
    logs = -(y.size * np.log(2 * np.pi) + log_dets + within / sigma**2 + averages @ averages / between) / 2
    shrink = (tau**2 / between)[:, None]
    return logs, shrink * averages, shrink * (sigma**2 / each)[:, None] * np.ones(groups)


def gauss_legendre(*edges):
    """Nodes and log weights of 12 points on each panel between the edges."""
    edges = np.unique(np.concatenate(edges))
    x, w = np.polynomial.legendre.leggauss(12)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + x)).ravel(), np.log(half * w).ravel()


@dataclass
class Truth:
    mean: np.ndarray
    sd: np.ndarray
    log_norm: float
    weights: np.ndarray

    def miss(self, posterior):
        """The posterior's largest error, in the terms of its own estimate."""
        errors = np.r_[posterior.flat_mean - self.mean, posterior.flat_sd - self.sd] / np.tile(self.sd, 2)
        evidence = posterior.log_evidence
        return np.abs(np.r_[errors, 0 if evidence is None else evidence - self.log_norm]).max()


def mix(log_weights, means, variances):
    log_norm = logsumexp(log_weights)
    weights = np.exp(log_weights - log_norm)
    mean = weights @ means
    return Truth(mean, np.sqrt(weights @ ((means - mean) ** 2 + variances)), log_norm, weights)


def condition(model):
    """A `Linear` model's log evidence, mean and variances, from the joint covariance."""
    prior = model.factor @ model.factor.T
    outer = model.X @ prior @ model.X.T + np.diag(np.broadcast_to(model.noise_sd, model.y.shape) ** 2)
    gain = np.linalg.solve(outer, model.X @ prior).T
    log = -(np.linalg.slogdet(2 * np.pi * outer)[1] + model.y @ np.linalg.solve(outer, model.y)) / 2
    return log, gain @ model.y, np.diag(prior - gain @ model.X @ prior)


def brute_force(statement, values, log_weights):
    """Integrates a statement with one hyperparameter on the given nodes."""
    logs, means, variances = map(
        np.array, zip(*(condition(statement.given([v])) for v in values), strict=True)
    )
    place = statement.layout.slices[statement.hyperparameters[0].name].start
    logs += log_weights + statement.log_prior(values[:, None])
    return mix(logs, np.insert(means, place, values, axis=1), np.insert(variances, place, 0, axis=1))

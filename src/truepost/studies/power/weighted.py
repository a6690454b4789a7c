"""Samplers that weight their draws. Each gives (chain, draw, entry) draws, and what else `check` is told."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from truepost.kernels.reference_samplers import nested_sampling
from truepost.layout import Array
from truepost.models.regression import Regression
from truepost.posterior.base import Posterior, white_logpdf
from truepost.studies.power.chains import Chains

Drawn = tuple[Array, dict[str, Any]]


def importance(
    exact: Posterior,
    rng: np.random.Generator,
    mixing: Chains,
    scale: float,
    shift: float = 0,
    df: float = np.inf,
) -> Drawn:
    """The proposal is a normal or a Student-t in whitened coordinates, and its chains may mix slowly."""
    z = mixing.white(exact.rank, rng)
    log_proposal = white_logpdf(z)
    if df < np.inf:
        z /= np.sqrt(rng.chisquare(df, (*z.shape[:2], 1)) / df)
        log_proposal = -(df + exact.rank) / 2 * np.log1p((z**2).sum(-1) / df)
    white = scale * z + shift * np.eye(exact.rank)[0]
    return exact.unwhiten(white), {"log_weights": white_logpdf(white) - log_proposal}


@dataclass(frozen=True)
class Problem:
    """A regression with unit noise and a prior N(0, prior_sd² I), as SMC and nested sampling need it."""

    size: int
    prior_sd: float

    @cached_property
    def model(self) -> Regression:
        rng = np.random.default_rng(self.size)
        X = rng.standard_normal((4 * self.size, self.size)) / 2
        y = X @ np.ones(self.size) + rng.standard_normal(len(X))
        return Regression(X, y, noise_sd=1, prior_cov=self.prior_sd**2)

    def log_likelihood(self, theta: Array) -> Array:
        return white_logpdf(self.model.y - theta @ self.model.X.T)

    def smc(
        self, _: Posterior, rng: np.random.Generator, chains: int, particles: int, power: float = 1
    ) -> Drawn:
        """Tempering from the prior to the likelihood's `power`, with ten Metropolis moves at each stage."""
        runs = [self._tempered(rng, particles, power) for _ in range(chains)]
        draws, log_weights, log_evidence = map(np.array, zip(*runs, strict=True))
        return draws, {"log_weights": log_weights, "log_evidence": log_evidence}

    def _tempered(self, rng: np.random.Generator, count: int, power: float) -> tuple[Array, Array, float]:
        x, beta, log_evidence = self.prior_sd * rng.standard_normal((count, self.size)), 0.0, 0.0
        while True:
            level = self.log_likelihood(x)
            step = min(1 / level.std(), power - beta)
            log_evidence += special.logsumexp(step * level) - np.log(count)
            if step == power - beta:
                return x, step * level, log_evidence
            cumulative, beta = np.cumsum(special.softmax(step * level)), beta + step
            x = x[np.searchsorted(cumulative[:-1], (rng.random() + np.arange(count)) / count)]
            factor = np.linalg.cholesky(np.cov(x.T)) * 2.38 / np.sqrt(self.size)
            log_p = beta * self.log_likelihood(x) + white_logpdf(x / self.prior_sd)
            for _ in range(10):
                new = x + rng.standard_normal(x.shape) @ factor.T
                new_log_p = beta * self.log_likelihood(new) + white_logpdf(new / self.prior_sd)
                moved = -rng.standard_exponential(count) < new_log_p - log_p
                x[moved], log_p[moved] = new[moved], new_log_p[moved]

    def nested(
        self, _: Posterior, rng: np.random.Generator, chains: int, live: int, shrinkage: float = 1
    ) -> Drawn:
        """Shorter runs are filled up with draws of weight zero. It is right at a `shrinkage` of 1."""
        runs = [self._dead_points(rng, live) for _ in range(chains)]
        draws = np.full((chains, max(map(len, runs)), self.size), np.nan)
        log_weights, errors = np.full(draws.shape[:2], -np.inf), []
        for chain, points in enumerate(runs):
            # Each death takes 1 / (live points + 1) of the prior's volume. The last ones are not replaced.
            alive = np.minimum(live, np.arange(len(points), 0, -1))
            log_volume = shrinkage * np.cumsum(np.log(alive / (alive + 1))) - np.log(alive)
            level = self.log_likelihood(points)
            draws[chain, : len(points)], log_weights[chain, : len(points)] = points, level + log_volume
            information = special.softmax(level + log_volume) @ level - special.logsumexp(level + log_volume)
            errors.append(np.sqrt(information / live))
        log_evidence = special.logsumexp(log_weights, axis=1)
        return draws, {"log_weights": log_weights, "log_evidence": log_evidence, "log_evidence_se": errors}

    def _dead_points(self, rng: np.random.Generator, count: int) -> Array:
        X, y = self.model.X, self.model.y
        live, dead = (
            self.prior_sd * rng.standard_normal((count, self.size)),
            np.empty((100 * count, self.size)),
        )
        deaths = nested_sampling(live, dead, X.T @ X, np.linalg.lstsq(X, y)[0], float(self.prior_sd), rng)
        return np.vstack([dead[:deaths], live[np.argsort(self.log_likelihood(live))]])

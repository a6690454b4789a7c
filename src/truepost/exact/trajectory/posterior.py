"""The posterior of a trajectory by the default method: the Kalman filter and a smoother, in O(T)."""

import operator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from truepost.arrays import read_only
from truepost.exact.filtered import FilteredMoments
from truepost.exact.trajectory.answer import Answer, Chain
from truepost.exact.trajectory.fast import StateSpace
from truepost.exact.trajectory.forecast import Outputs, forecast
from truepost.exact.trajectory.lifted import Lifted, lift
from truepost.exact.trajectory.links import LinkProducts
from truepost.exact.trajectory.refinement import refined
from truepost.exact.trajectory.whitening import Whitening
from truepost.layout import Array, Indices, Layout
from truepost.linalg import log_determinant
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import white_logpdf
from truepost.posterior.gaussian import GaussianPosterior
from truepost.posterior.prediction import Forecast, Prediction, chosen_rows

# From this size on, the block-tridiagonal precision is quicker than the filter. It is always compiled, so a
# job with fewer entries in its covariances is left to the interpreted filter.
WIDE_STATE, WIDE_ENTRIES = 12, 10_000


class TrajectoryPosterior(GaussianPosterior):
    """`step_cov`, (T, n, n), is the covariance of each x[k]."""

    def __init__(self, model: Trajectory) -> None:
        self.model = model
        answer = _wide_answer(model) or self._answer
        self._mean, self.step_cov, self.error = answer.mean, read_only(answer.cov), answer.error
        self._log_integral = answer.log_evidence

    @cached_property
    def _answer(self) -> Answer:
        return refined(self.model, "smoothed")

    @property
    def _chain(self) -> Chain:
        assert self._answer.chain
        return self._answer.chain

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening(self._chain, self._mean)

    @cached_property
    def layout(self) -> Layout:
        return self.model.layout

    @cached_property
    def flat_mean(self) -> Array:
        return self._mean.ravel()

    @cached_property
    def flat_sd(self) -> Array:
        return np.sqrt(np.diagonal(self.step_cov, axis1=1, axis2=2)).ravel()

    @cached_property
    def lag_cov(self) -> Array:
        """(T-1, n, n): Cov(x[k], x[k+1]) = (U[k+1] F[k] L[k])ᵀ U[k+1] L[k+1]."""
        U, F, L = self._chain.U[1:], self._chain.F[:-1], self._chain.L
        varies = self.flat_sd.reshape(len(L), 1, -1) > 0
        return (U @ F @ L[:-1] * varies[:-1]).mT @ (U @ L[1:] * varies[1:])

    @cached_property
    def log_integral(self) -> float:
        """log ∫ p(x, y) dx. A flat start counts as a density of 1."""
        return self._log_integral

    @cached_property
    def log_evidence(self) -> float | None:
        return None if self.model.initial_cov is None else self.log_integral

    @cached_property
    def filtered(self) -> FilteredMoments:
        """The moments of each x[k] given the data up to k, and given those before it."""
        mean, cov, log_evidence, *_ = refined(self.model, "filtered")
        return FilteredMoments(mean[0], cov[0], mean[1], cov[1], log_evidence)

    @cached_property
    def lifted_prior(self) -> Lifted:
        """The prior of the stacked states as dense matrices: `A`, `mean` and `cov`."""
        if self.model.initial_cov is None:
            raise ValueError("with a flat start, the prior of the states has no mean or covariance")
        return lift(self.model)

    def cov_between(self, first: int, second: int) -> Array:
        """(n, n): Cov(x[first], x[second]). Negative steps count from the end."""
        steps, n = self.step_cov.shape[:2]
        for step in (first, second):
            if not -steps <= operator.index(step) < steps:
                raise ValueError(f"step {step} is outside the trajectory's {steps} steps")
        return self.pair_cov(first % steps * n + np.arange(n)[:, None], second % steps * n + np.arange(n))

    def forecast(self, steps: int, **future: Any) -> Forecast:
        """The next steps. `future` gives matrices and vectors for them, in the words of `Trajectory`.

        One that varies has `steps` entries. Those left out stay as in the model, where they must be constant.
        """
        return forecast(self.model, steps, future, refined)

    def fitted(self, rows: Any = None) -> Prediction:
        """C x + d at every step, or at some, (steps, m). Its `observation` is a new y there."""
        outputs = Outputs.fitted(self.model, chosen_rows(rows, len(self.model.y)))
        return Prediction(outputs.marginals(self.model, *self.moments_of(outputs), self.error))

    def moments_of(self, outputs: Outputs) -> tuple[Array, Array]:
        """Their means and covariances by step, without the observations' noise."""
        varies = np.linalg.diagonal(self.step_cov)[outputs.steps, None] > 0
        return outputs.of_factors(self._mean[outputs.steps], self.step_factors(outputs.steps) * varies)

    def step_factors(self, steps: Indices) -> Array:
        """F, with Fᵀ F = Cov(x[k]) at each of some steps."""
        return self._chain.U[steps] @ self._chain.L[steps]

    @property
    def rank(self) -> int:
        return self._whitening.rank

    def whiten(self, flat: Array) -> Array:
        return self._whitening.to_white.apply(flat)

    def unwhiten(self, white: Array) -> Array:
        flat = self._whitening.from_white.apply(white)
        fixed = np.flatnonzero(self.flat_sd == 0)
        flat[..., fixed] = self.flat_mean[fixed]
        return flat

    def start_loadings(self) -> Array:
        """(rank, n): x[0] = its mean + white @ this."""
        return self._whitening.start_loadings()

    def deviations(self, white: Array) -> Array:
        """`unwhiten` less the mean, whose rounding it is spared."""
        linear = self._whitening.from_white._replace(add=np.zeros(self._mean.size))
        return linear.apply(white) * (self.flat_sd > 0)

    def flat_logpdf(self, flat: Array) -> Array:
        return white_logpdf(self.whiten(flat)) - self.log_volume

    @cached_property
    def log_volume(self) -> float:
        """Half the log determinant of the covariance. It follows from p(x | y) = p(x, y) / p(y) at zero."""
        model, system = self.model, StateSpace.of(self.model).system()
        sds = np.broadcast_to(system.noise_sd, model.y.shape)[~np.isnan(model.y)]
        if self.rank < self._mean.size or not sds.all():
            return self._whitening.log_volume()
        means = "y", "initial_mean", "inputs", "observation_offset"
        zero = replace(model, **{name: 0 * getattr(model, name) for name in means})
        G = np.broadcast_to(system.G, (len(model.y) - 1, *system.G.shape[1:]))
        noises = (
            log_determinant(system.initial[1:]) + log_determinant(G) + np.log(np.sqrt(2 * np.pi) * sds).sum()
        )
        return noises + refined(zero, "smoothed").log_evidence

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        varies = (self.flat_sd[first] > 0) & (self.flat_sd[second] > 0)
        first, second = (np.asarray(entry, dtype=np.intp) % self._mean.size for entry in (first, second))
        early, late, n = np.minimum(first, second), np.maximum(first, second), self._mean.shape[1]
        out = np.where(varies, self.step_cov[early // n, early % n, late % n], 0.0)
        if (apart := (early // n != late // n) & varies).any():
            # Each pair takes a copy of a matrix, so a few at a time stay in the cache.
            parts = np.array_split(
                np.stack([early, late])[:, apart], 1 + apart.sum() * n * n // 2**17, axis=1
            )
            out[apart] = np.concatenate([self._cov_across_steps(*part) for part in parts])
        return out

    def _cov_across_steps(self, early: Indices, late: Indices) -> Array:
        """Cov(x[j], x[k]) = (F[k-1] … F[j] L[j])ᵀ U[k]ᵀ U[k] L[k], for flat entries, in O(log T) products."""
        U, L, n = self._chain.U, self._chain.L, self._mean.shape[1]
        start, stop = early // n, late // n
        left = L[start, :, early % n, None]
        right = U[stop].mT @ (U[stop] @ L[stop, :, late % n, None])
        return self._links.between(start, stop, left[..., 0], right[..., 0])

    @cached_property
    def _links(self) -> LinkProducts:
        return LinkProducts(self._chain.F[:-1])

    def _dense_cov(self) -> Array:
        (steps, n), U, F, L = self._mean.shape, self._chain.U, self._chain.F, self._chain.L
        gains, size = (U @ L).mT @ U, steps * n
        # Column block j holds what z[k] adds to x[j], as k moves on.
        effects, cov = np.empty((n, 0)), np.empty((size, size))
        for k in range(steps):
            past, now = slice(k * n), slice(k * n, k * n + n)
            effects = np.concatenate([F[k - 1].dot(effects), L[k]], axis=1)
            block = gains[k].dot(effects[:, past])
            cov[now, past], cov[past, now], cov[now, now] = block, block.T, self.step_cov[k]
        is_fixed = self.step_cov.diagonal(0, 1, 2).ravel() == 0
        cov[is_fixed] = cov[:, is_fixed] = 0.0
        return cov


def _wide_answer(model: Trajectory) -> Answer | None:
    n = len(model.initial_mean)
    if n < WIDE_STATE or len(model.y) * n * n < WIDE_ENTRIES:
        return None
    # It needs SciPy, which a small job does without.
    from truepost.exact.trajectory.tridiagonal import tridiagonal_answer

    return tridiagonal_answer(StateSpace.of(model))

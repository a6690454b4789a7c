"""A trajectory whose noises have unknown sds."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from truepost.exact.hyperparameters.chains import TrajectoryConditional, solve_given
from truepost.exact.hyperparameters.density import UNSOLVABLE, ConditionalGaussian, MarginalDensity
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.exact.hyperparameters.modes import DivergenceError
from truepost.exact.hyperparameters.prediction import as_marginals, mixed
from truepost.exact.hyperparameters.priors import noise_density
from truepost.exact.trajectory.forecast import Outputs, extended
from truepost.exact.trajectory.identification import identify
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.layout import Array, Indices
from truepost.models.trajectory import Trajectory, at_steps
from truepost.posterior.prediction import Forecast, Prediction, chosen_rows

# How closely the batched smoother must agree with the one that measures its error, in posterior sds.
AGREEMENT = 1e-6


def solve_trajectory(model: Trajectory, method: str | None = None) -> "TrajectoryMixture":
    """The posterior of "x" and the unknown sds. `method` may name the solver that is run at each node."""
    method = None if method == "quadrature" else method
    seen = model.y[~np.isnan(model.y)]
    density = partial(noise_density, model.unknowns, float(seen.std()) if len(seen) else 0.0)

    def integrated(density: MarginalDensity) -> TrajectoryMixture:
        posterior = TrajectoryMixture.of(model.layout, density, proper=model.is_proper)
        posterior.model = model
        return posterior

    if model.initial_cov is None:
        identify(model)
    plain = density(ConditionalGaussian(partial(solve_given, model, method)))
    typical = plain.constrain(plain.typical)
    if method is not None:
        plain.conditional.at(typical)  # Refuses a wrong name.
        return integrated(plain)
    # The batched smoother has no guard against rounding, so the plain solver has the last word.
    try:
        posterior = integrated(density(TrajectoryConditional(model, typical)))
        if (error := _disagreement(posterior)) <= AGREEMENT:
            posterior.error = max(posterior.error, error)
            return posterior
    except DivergenceError:
        raise
    except UNSOLVABLE:
        pass
    return integrated(plain)


class TrajectoryMixture(Mixture):
    """The posterior of a trajectory, "x", whose noise scales are unknown."""

    model: Trajectory

    def forecast(self, steps: int, **future: Any) -> Forecast:
        """The next steps, as with known noise.

        A future covariance that has unknown sds is `{"name": an sd's name, "times": ...}`, or a list of
        such terms and of known covariances.
        """
        longer = extended(self.model, steps, future)
        outputs = Outputs.ahead(self.model, longer)
        given = _GivenSds(self, longer, outputs)
        mixture = mixed(self, outputs.layout, given)
        return Forecast(as_marginals(mixture, outputs.layout), partial(given.covs, mixture))

    def fitted(self, rows: Any = None) -> Prediction:
        """C x + d at every step, or at some, (steps, m). Its `observation` is a new y there."""
        outputs = Outputs.fitted(self.model, chosen_rows(rows, len(self.model.y)))
        mixture = mixed(self, outputs.layout, _GivenSds(self, self.model, outputs))
        return Prediction(as_marginals(mixture, outputs.layout))

    @cached_property
    def step_cov(self) -> Array:
        """Cov(x[k]), (T, n, n)."""
        return self.pair_cov(self._entries[:, :, None], self._entries[:, None])

    @cached_property
    def lag_cov(self) -> Array:
        """Cov(x[k], x[k+1]), (T-1, n, n)."""
        return self.pair_cov(self._entries[:-1, :, None], self._entries[1:, None])

    @property
    def _entries(self) -> Indices:
        return self.x_indices.reshape(self.mean["x"].shape)


class _GivenSds:
    """The outputs' moments at many values of the sds: batched, if that agrees with the plain solver."""

    def __init__(self, posterior: TrajectoryMixture, model: Trajectory, outputs: Outputs) -> None:
        self._model, self._outputs = model, outputs
        self._plain = ConditionalGaussian(partial(solve_given, model, None))
        self._batched: TrajectoryConditional | None = None
        self._at_mode = solve_given(model, None, posterior.mode).moments_of(outputs)
        if isinstance(posterior.density.conditional, TrajectoryConditional):
            with suppress(*UNSOLVABLE):
                self._batched = TrajectoryConditional(model, posterior.mode)
            if not self._agrees_at(posterior.mode):
                self._batched = None

    def __call__(self, values: Array, entries: Indices) -> tuple[Array, Array]:
        """Some flat entries' means and sds, (K, E)."""
        means, sds = np.full((2, len(values), len(entries)), np.nan)
        for rows, mean, cov in self._with_noise(values):
            means[rows] = self._outputs.flat(mean)[:, entries]
            sds[rows] = np.sqrt(self._outputs.flat(np.linalg.diagonal(cov))[:, entries].clip(0))
        return means, sds

    def covs(self, mixture: Mixture) -> tuple[Array, Array]:
        """Each variable's covariance at each step, by the law of total covariance."""
        centre = np.hstack([mixture.mean[name] for name in self._outputs.layout.names])
        total = np.zeros_like(self._at_mode[1])
        for rows, mean, cov in self._with_noise(mixture.node_values):
            shift = (mean - centre)[..., None]
            total += np.tensordot(mixture.quadrature.weights[rows], cov + shift * shift.mT, 1)
        return self._outputs.blocks(total)

    def _with_noise(self, values: Array) -> Iterator[tuple[slice | Indices, Array, Array]]:
        terms, names = self._model.observation_terms, [None, *self._model.unknowns]
        times = np.array([at_steps(term.times, self._outputs.steps) for term in terms])
        squares = np.c_[np.ones(len(values)), values**2][:, [names.index(term.name) for term in terms]]
        for rows, mean, cov in self._noiseless(values):
            yield rows, mean, self._outputs.with_noise(cov, np.tensordot(squares[rows], times, 1))

    def _noiseless(self, values: Array) -> Iterator[tuple[slice | Indices, Array, Array]]:
        """Means, (K, steps, outputs), and covariances. What the model fixes is the same at all sds."""
        (steps, M, offsets, _), varies = self._outputs, np.linalg.diagonal(self._at_mode[1]) > 0

        def tidied(mean: Array, cov: Array) -> tuple[Array, Array]:
            return np.where(varies, mean, self._at_mode[0]), cov * (varies[:, None] & varies[..., None])

        if self._batched:
            for part, mean, cov in self._batched.projections(values, steps, M):
                yield part, *tidied(mean + offsets, cov)
            return
        for rows, given in self._plain.each(values):
            assert isinstance(given, TrajectoryPosterior)
            yield rows, *tidied(*(own[None].repeat(len(rows), 0) for own in given.moments_of(self._outputs)))

    def _agrees_at(self, mode: Array) -> bool:
        """The solve tested the states at the extremes too. Here the danger is terms that cancel."""
        _, (mean,), (cov,) = next(self._noiseless(mode[None]))
        sd, plain_sd = (np.sqrt(np.linalg.diagonal(own).clip(0)) for own in (cov, self._at_mode[1]))
        miss = np.maximum(
            np.abs(mean - self._at_mode[0]) - 16 * np.spacing(np.abs(mean)), np.abs(sd - plain_sd)
        )
        return bool((miss <= AGREEMENT * plain_sd).all())


def _disagreement(posterior: TrajectoryMixture) -> float:
    """Between the two solvers, at the heaviest node and at the extremes of those that hold the mass."""
    conditional, weights = posterior.density.conditional, posterior.quadrature.weights
    values, worst = posterior.node_values[weights > 1e-4 * weights.max()], 0.0
    for value in (posterior.mode, *values[values.argmin(0)], *values[values.argmax(0)]):
        given = conditional.at(value)
        evidence = abs(conditional.log_integrals(value[None])[0] - given.log_evidence)
        worst = np.max([worst, evidence, posterior.distance(value, given)])
    return float(worst)

"""The study's posteriors and NUTS runs, by name. Each is built once in a process."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import special

from truepost.api.solve import solve
from truepost.io.catalogue import load
from truepost.layout import Array
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior
from truepost.posterior.gaussian import Gaussian
from truepost.posterior.independent import Independent
from truepost.studies.power.weighted import Problem

# Rubin (1981): the effects of coaching in eight schools, and their standard errors.
_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


class GaussianPair(Posterior):
    """x[0] is N(-3, 1) or N(3, 1) with equal chances, and x[1] is N(0, 1). No moment is given."""

    shapes = {"x": (2,)}
    gap = 3.0

    def whiten(self, flat: Array) -> Array:
        x = flat[..., 0]
        nearer_tail = (special.ndtr(self.gap - np.abs(x)) + special.ndtr(-self.gap - np.abs(x))) / 2
        return np.stack([-np.sign(x) * special.ndtri(nearer_tail), flat[..., 1]], axis=-1)

    def unwhiten(self, white: Array) -> Array:
        grid = np.linspace(-12, 12, 20_001)
        scores = self.whiten(np.column_stack([grid, grid]))[:, 0]
        return np.stack([np.interp(white[..., 0], scores, grid), white[..., 1]], axis=-1)


class NealsFunnel(Posterior):
    """Neal's (2003): v is N(0, 3²), and each of nine x is N(0, exp(v)). No moment is given."""

    shapes = {"v": (), "x": (9,)}

    def whiten(self, flat: Array) -> Array:
        return np.concatenate([flat[..., :1] / 3, flat[..., 1:] * np.exp(-flat[..., :1] / 2)], axis=-1)

    def unwhiten(self, white: Array) -> Array:
        return np.concatenate([3 * white[..., :1], white[..., 1:] * np.exp(1.5 * white[..., :1])], axis=-1)


def _student(df: int) -> Posterior:
    from scipy import stats

    return Independent({"x": stats.t(df)})


def _long_walk() -> Posterior:
    """A slow random walk of 1,000 steps, observed with noise of unknown sd."""
    rng = np.random.default_rng(0)
    y = np.cumsum(0.05 * rng.standard_normal(1000)) + rng.standard_normal(1000)
    return solve(Trajectory(y, 1, 0.05**2, 1, {"prior": "half-normal", "scale": 2}, 0, 10))


_OTHERS: dict[str | int, Callable[[], Posterior]] = {
    "two modes": GaussianPair,
    "funnel": NealsFunnel,
    "Student-t(2)": partial(_student, 2),
    "Cauchy": partial(_student, 1),
    "long walk": _long_walk,
    "500 independent": lambda: Gaussian(np.zeros(500), 1.0),
}


@cache
def posterior(target: str | int | Problem) -> Posterior:
    """Of a catalogue model, of "eight-schools", one of those above, or a correlated Gaussian of a size."""
    if isinstance(target, Problem):
        return solve(target.model)
    if target in _OTHERS:
        return _OTHERS[target]()
    if isinstance(target, int):
        entries, sd = np.arange(target), np.geomspace(0.1, 10, target)
        return Gaussian(entries + 1.0, 0.5 ** np.abs(entries[:, None] - entries) * np.outer(sd, sd))
    return solve(eight_schools(centred=True) if target == "eight-schools" else load(target))


def eight_schools(*, centred: bool) -> Any:
    import pymc as pm

    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("offset", shape=8))
        pm.Normal("effect", theta, _ERRORS, observed=_EFFECTS)
    return model


def nuts(exact: Posterior, rng: np.random.Generator, target: str, form: str, draws: int = 1000) -> Array:
    """nutpie at its defaults. `form` is "auto", "centred" or "no Jacobian"."""
    from truepost.sampling.target import Request

    sampled = _compiled(target, form)(Request(4, draws, int(rng.integers(2**31)), cores=1)).draws["posterior"]
    return exact.layout.flatten({name: sampled[name].to_numpy() for name in exact.layout.names})


@cache
def _compiled(target: str, form: str) -> Any:
    import pymc as pm

    from truepost.api.sample import runner
    from truepost.twins.pymc import to_pymc

    if target == "eight-schools":
        return runner(eight_schools(centred=form == "centred"), "nutpie", "auto")
    if form != "no Jacobian":
        return runner(load(target), "nutpie", form)
    with to_pymc(load(target)) as twin:
        # The sampler works on the log of the scale, whose log Jacobian is that log itself.
        pm.Potential("dropped_jacobian", -pm.math.log(twin[posterior(target).hyperparameters[0]]))
    return runner(twin, "nutpie", "auto")

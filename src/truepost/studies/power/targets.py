"""The study's posteriors and NUTS runs, by name. Each is built once in a process."""

from functools import cache
from typing import Any

import numpy as np

from truepost.api.solve import solve
from truepost.io.catalogue import load
from truepost.layout import Array
from truepost.posterior.base import Posterior
from truepost.posterior.gaussian import Gaussian

# Rubin (1981): the effects of coaching in eight schools, and their standard errors.
_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@cache
def posterior(target: str | int) -> Posterior:
    """Of a catalogue model, of "eight-schools", or a correlated Gaussian in so many dimensions."""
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
        pm.Potential("dropped_jacobian", -pm.math.log(twin[posterior(target).scalars[0]]))
    return runner(twin, "nutpie", "auto")

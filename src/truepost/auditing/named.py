"""The audit's own targets. Small and cheap ones come first, because they show the most."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from truepost.auditing import distributions as d
from truepost.auditing.target import AuditTarget
from truepost.posterior.gaussian import Gaussian


def _gaussian(
    mean: ArrayLike, sd: ArrayLike, correlation: float, cost: int = 1
) -> Callable[[str], AuditTarget]:
    """Entries i and j have the correlation `correlation`^|i - j|."""

    def build(name: str) -> AuditTarget:
        sds = np.array(sd, dtype=float)
        index, means = np.arange(len(sds)), np.full(len(sds), mean, dtype=float)
        cov = np.outer(sds, sds) * correlation ** np.abs(index[:, None] - index)
        # A leapfrog step's energy error grows as step⁴ Σ sd⁻⁴, over the principal axes.
        scale = float(np.sum(np.linalg.eigvalsh(cov) ** -2) ** -0.25)
        return AuditTarget(name, Gaussian(means, cov), d.GaussianDensity(means, cov), scale, cost)

    return build


def _image(exact: d.GaussianImage, scale: float, cost: int = 1) -> Callable[[str], AuditTarget]:
    return partial(AuditTarget, exact=exact, density=exact, scale=scale, cost=cost)


BUILDERS = {
    "normal": _gaussian(0.5, [1], 0.0),
    "correlated": _gaussian([1, -2], [2, 4], 0.83),
    "funnel": _image(d.Funnel(2, sd=1), scale=1),
    "bounded-nan": _image(d.Weibull(2, shape=1.5), scale=0.5),
    "bounded": _image(d.TruncatedNormal(2, lower=-0.5, upper=2), scale=0.5),
    "skew": _image(d.Gumbel(3), scale=0.7),
    "banana": _image(d.Banana(bend=0.7), scale=1),
    "heavy-tails": _image(d.StudentT(2, nu=4), scale=1),
    "two-modes": _image(d.TwoModes(centre=1.8, weight=0.3), scale=1),
    "correlated-10": _gaussian(0, np.linspace(1, 2, 10), -0.6, cost=2),
    "normal-200": _gaussian(0, np.ones(200), 0.0, cost=4),
    "scaled": _gaussian([0.1, -0.02, 0, 0.05], [0.03, 0.001, 0.01, 0.003], 0.4, cost=8),
    "sharp-funnel": _image(d.Funnel(3, sd=3), scale=0.5, cost=8),
}
# Models of the catalogue, in their own variables, and their costs.
CATALOGUE = {"line": 2, "nile": 32, "tracking": 128}
# Those that a right NUTS masters from a cold start, with a diagonal mass matrix and no reparameterisation.
MASTERABLE = (
    "normal",
    "correlated",
    "funnel",
    "skew",
    "banana",
    "heavy-tails",
    "two-modes",
    "correlated-10",
    "normal-200",
    "scaled",
)

"""Models whose hyperparameters have several modes or a curved ridge, each with its brute-force answer.

Each is y ~ N(offset + A[0] u + A[1] v, sd²) with A ~ N(0, 5² I), where the hyperparameters set the offset,
the columns u and v, or the sd. The brute force is the midpoint rule on an even grid, with no search.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from truepost.exact.hyperparameters.density import ConditionalGaussian, MarginalDensity, batches
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.layout import Layout, Variable
from truepost.models.hyperparameter import Hyperparameter, HyperVariables

PRIOR_SD = 5.0


class TwoColumns(ConditionalGaussian):
    """By QR, with as many search points as a PyMC model of this size would get."""

    def __init__(self, terms, count):
        self.terms, self.count, self.search_points = terms, count, 1_000_000 // (3 * count + 20)

    def log_integrals(self, values):
        return self.moments(values)[0]

    def moments(self, values):
        parts = (self._solved(values[part]) for part in batches(len(values), 3 * self.count))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _solved(self, values):
        u, v, r, sd = np.broadcast_arrays(*self.terms(*values.T[:, :, None]))
        prior = np.tile(np.eye(2, 3) / PRIOR_SD, (len(values), 1, 1))
        R = np.linalg.qr(np.hstack([np.stack([u, v, r], axis=2) / sd[..., None], prior]), mode="r")
        (a, b, c), (_, d, e), (_, _, f) = R.transpose(1, 2, 0)
        logs = -np.log(abs(a * d) * PRIOR_SD**2) - np.log(np.sqrt(2 * np.pi) * sd).sum(1) - f**2 / 2
        return logs, np.c_[(c - b * e / d) / a, e / d], np.abs(np.c_[np.hypot(1, b / d) / a, 1 / d])


@dataclass
class Case:
    """`terms(*values)` gives u, v, r = y - offset and the sd. For the brute force, `sums(*values)` gives the
    inner products uu, uv, vv, ur, vr and rr, and the sd.

    `axes` holds each hyperparameter's SciPy prior and the range that has all of its posterior mass.
    """

    count: int
    terms: object
    sums: object
    axes: dict

    def solve(self):
        priors = {name: axis[0] for name, axis in self.axes.items()}
        hyperparameters = tuple(
            Hyperparameter(n, *p.support(), p.median(), p.std()) for n, p in priors.items()
        )

        def log_prior(values):
            return sum(prior.logpdf(value) for prior, value in zip(priors.values(), values.T, strict=True))

        density = MarginalDensity(
            HyperVariables.of_scalars(hyperparameters), log_prior, TwoColumns(self.terms, self.count)
        )
        layout = Layout((*(Variable(name, ()) for name in priors), Variable("A", (2,))))
        return Mixture.of(layout, density, proper=True)

    def truth(self, size):
        """The means and sds of the hyperparameters and A, and the log evidence, on `size` points an axis."""
        grids = [low + (np.arange(size) + 0.5) * (high - low) / size for _, low, high in self.axes.values()]
        pieces = np.array_split(grids[0], size ** len(grids) // 200_000 + 1)
        tops, sums = map(np.array, zip(*(self._summed(np.ix_(p, *grids[1:])) for p in pieces), strict=True))
        mass, first, second = np.tensordot(np.exp(tops - tops.max()), sums, 1)
        log_evidence = tops.max() + np.log(mass[0] * np.prod([grid[1] - grid[0] for grid in grids]))
        return first / mass, np.sqrt(second / mass - (first / mass) ** 2), log_evidence

    def miss(self, exact, truth):
        """The posterior's largest error, in the terms of its own estimate."""
        mean, sd, log_evidence = truth
        found = [np.hstack([part[name] for name in (*self.axes, "A")]) for part in (exact.mean, exact.sd)]
        return max(np.abs((np.array(found) - [mean, sd]) / sd).max(), abs(exact.log_evidence - log_evidence))

    def _summed(self, values):
        *sums, sd = self.sums(*values)
        uu, uv, vv, ur, vr, rr = (term / sd**2 for term in sums)
        uu, vv = uu + PRIOR_SD**-2, vv + PRIOR_SD**-2
        det = uu * vv - uv**2
        first, second = (vv * ur - uv * vr) / det, (uu * vr - uv * ur) / det
        logs = (
            first * ur + second * vr - rr - np.log(det * PRIOR_SD**4) - self.count * np.log(2 * np.pi * sd**2)
        )
        logs = logs / 2 + sum(axis[0].logpdf(v) for axis, v in zip(self.axes.values(), values, strict=True))
        weights, variances = np.exp(logs - logs.max()), [0] * len(values) + [vv / det, uu / det]
        moments = zip([*values, first, second], variances, strict=True)
        return logs.max(), np.array([[(weights * f).sum() for f in (1, m, m**2 + v)] for m, v in moments]).T


def noise(seed, sd, count):
    return sd * np.random.default_rng(seed).normal(size=count)


def label_switching(curve, t, pair, sd, seed, axis):
    """Two curves of one form, whose parameters can be swapped."""
    y = 2 * curve(pair[0], t) + curve(pair[1], t) + noise(seed, sd, len(t))

    def sums(k1, k2):
        u, v = curve(k1, t), curve(k2.T, t)
        return (u**2).sum(1)[:, None], u @ v.T, (v**2).sum(1), (u @ y)[:, None], v @ y, y @ y, sd

    return Case(len(t), lambda k1, k2: (curve(k1, t), curve(k2, t), y, sd), sums, {"k1": axis, "k2": axis})


def two_exponentials(sd, rates, within, seed=0):
    t = np.linspace(0, 10, 100)
    return label_switching(lambda k, t: np.exp(-k * t), t, rates, sd, seed, (stats.expon(), *within))


def two_bumps(sd, places, seed=0):
    t, axis = np.linspace(0, 10, 60), (stats.uniform(0, 10), min(places) - 0.5, max(places) + 0.5)
    return label_switching(lambda k, t: np.exp(-((t - k) ** 2)), t, places, sd, seed, axis)


def two_frequencies(sd, frequencies, seed=0):
    axis = stats.uniform(0, 3), min(frequencies) - 0.2, max(frequencies) + 0.2
    return label_switching(lambda k, t: np.sin(k * t), np.arange(20.0), frequencies, sd, seed, axis)


def frequency(count, sd, axis, seed=0, sd_within=None):
    """At whole times, w has the aliases 2πj ± w. With `sd_within`, the sd is unknown too."""
    t = np.arange(count, dtype=float)
    y = np.sin(1.1 * t + 0.4) + noise(seed, sd, count)

    def terms(w, sd=sd):
        return np.sin(w * t), np.cos(w * t), y, sd

    def sums(w, sd=sd):
        u, v, _, _ = terms(w[..., None])
        return np.vecdot(u, u), np.vecdot(u, v), np.vecdot(v, v), u @ y, v @ y, y @ y, sd

    return Case(
        count, terms, sums, {"w": axis} | ({"sd": (stats.halfnorm(), *sd_within)} if sd_within else {})
    )


def frequency_and_phase(count, sd, upper, seed=0):
    """A phase of π more is an amplitude of the other sign."""
    t = np.arange(count, dtype=float)
    y = np.sin(1.1 * t + 1.4) + noise(seed, sd, count)

    def sums(w, phase):
        S, C, c, s = np.sin(w[..., None] * t), np.cos(w[..., None] * t), np.cos(phase), np.sin(phase)
        uu = np.vecdot(S, S) * c**2 + 2 * np.vecdot(S, C) * c * s + np.vecdot(C, C) * s**2
        return uu, S.sum(-1) * c + C.sum(-1) * s, count, S @ y * c + C @ y * s, y.sum(), y @ y, sd

    axes = {"w": (stats.uniform(0, upper), 0, upper), "phase": (stats.uniform(0, 2 * np.pi), 0, 2 * np.pi)}
    return Case(count, lambda w, phase: (np.sin(w * t + phase), 1, y, sd), sums, axes)


def level_set(function, sd, scale, within, seed=0):
    """The data say that `function`, of a or of a and b, is zero to within about `sd`."""
    t = np.linspace(-1, 1, 6)
    u, v, shape, y = np.ones(6), t, t**2 - (t**2).mean(), noise(seed, sd, 6)

    def sums(*values):
        f = function(*values)
        return u @ u, 0, v @ v, u @ y, v @ y, y @ y - 2 * f * (shape @ y) + f**2 * (shape @ shape), sd

    axes = dict.fromkeys("ab"[: function.__code__.co_argcount], (stats.logistic(0.3, scale), *within))
    return Case(6, lambda *values: (u, v, y - function(*values) * shape, sd), sums, axes)

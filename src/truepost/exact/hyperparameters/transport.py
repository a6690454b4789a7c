"""Integration over three to six hyperparameters, where a grid would have too many nodes.

1. `cross` fits a tensor train q to the density p. Its Rosenblatt map gives the normal scores.
2. Scrambled Sobol points go through the map of a wider train, ψ, and p is evaluated at them afresh.
3. Their weights p / ψ are calibrated, so that they would integrate some hundreds of smooth functions exactly
   under q (Deville and Särndal, "Calibration estimators in survey sampling", 1992). Only what those leave
   of a moment is then left to chance.

The error has two parts, and both come from points that the fit never saw. For the scores, since |z| and
|z² - 1| / 2 are at most (1 + z²) / 2, their means, sds and probabilities are off by at most

    ∫ |p - q| (1 + z²) / 2.

For the moments, it is twice the greatest distance between three rules that are scrambled independently.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.special import ndtri

from truepost.exact.hyperparameters import modes as search
from truepost.exact.hyperparameters import quadrature
from truepost.exact.hyperparameters.cross import Cross
from truepost.exact.hyperparameters.density import MarginalDensity, batches
from truepost.exact.hyperparameters.frame import Frame
from truepost.exact.hyperparameters.modes import Mode
from truepost.exact.hyperparameters.quadrature import ERROR_LIMITS, Quadrature
from truepost.exact.hyperparameters.train import FINE_NODES, Train
from truepost.layout import Array, Indices

# The Sobol points' normal scores are stretched by this factor, so that they test the tails.
WIDENING = 1.3
# The points that test each sweep, and the fewest and the most of a rule.
TEST_POINTS, FEWEST_NODES, MOST_NODES = 512, 1024, 65_536
RULES = 3
# The sweeps stop once their best error has not fallen by a third in this many.
PATIENCE = 6
# A calibrating function has at most this degree, and this many nodes to itself.
MAX_DEGREE, NODES_A_FUNCTION, MAX_FUNCTIONS = 10, 6, 800
# A second moment may calibrate if it nowhere passes this many times the tilt.
MOST_UNWEIGHED = 1e4
RIDGES, LEAST_FACTOR = np.r_[np.logspace(-10, 0, 21), np.inf], 0.01
SECONDS_BEFORE_PROGRESS = 3.0


@dataclass(frozen=True, eq=False)
class TrainScores:
    """Maps points, (N, k), to independent standard normals, in the frame's order, and back."""

    frame: Frame
    train: Train

    def whiten(self, points: Array) -> Array:
        return self.train.whiten(self.frame.to_train(points)).values

    def unwhiten(self, scores: Array) -> Array:
        return self.frame.from_train(self.train.unwhiten(scores).values)

    def has_marginal(self, axis: int) -> bool:
        return not self.frame.is_sheared[self.frame.order == axis].item()

    def whiten_one(self, axis: int, u: Array) -> Array:
        """By one hyperparameter's marginal CDF."""
        return self._marginal(axis).whiten(u[:, None]).values[:, 0]

    def unwhiten_one(self, axis: int, score: Array) -> Array:
        return self._marginal(axis).unwhiten(score[:, None]).values[:, 0]

    def _marginal(self, axis: int) -> Train:
        return self.train.marginal(int(np.argsort(self.frame.order)[axis]))


@dataclass(frozen=True, eq=False)
class TransportRule(Quadrature):
    scores: TrainScores


@np.errstate(all="ignore")
def integrate(density: MarginalDensity, label: Callable[[int], str]) -> TransportRule:
    """A rule within the error limit, or `NotExactError`. `label` names an entry of `Quadrature.mean`."""
    limit, rng = ERROR_LIMITS[len(density.hyperparameters)], np.random.default_rng(0)
    with _progress(density) as show:
        modes = search.climb_from_everywhere(density, label, rng, show)
        while True:
            search.refuse_perfect_fit(density, modes[0])
            search.refuse_heavy_tails(density, modes, label)
            shares = quadrature.shares_of(density, modes)
            cross = Cross(
                density, [m for m, s in zip(modes, shares, strict=True) if s > limit / 1000], limit / 10
            )
            if rule := _converge(cross, modes, shares, rng, show):
                return rule
            modes = search.climb(density, cross.highest[0][None], modes[0].width[None], modes)
            if not modes[0].height > cross.top + 1:
                raise quadrature.refusal(density, quadrature.UNRESOLVED)


def _converge(
    cross: Cross, modes: Sequence[Mode], shares: Array, rng: np.random.Generator, show: Callable[[str], None]
) -> TransportRule | None:
    """None if the fit comes upon a point far higher than every mode."""
    density, limit, k = cross.density, ERROR_LIMITS[cross.k], cross.k
    peaks = cross.frame.to_train(np.array([mode.point for mode in modes]))[shares > limit / 1000]
    peak_shares = (shares / shares.sum())[shares > limit / 1000]
    around = rng.choice(len(peaks), 8, p=peak_shares)
    extra = peaks[around] + np.einsum("ni,nij->nj", 1.5 * rng.standard_normal((8, k)), cross.spreads[around])
    extra_shares, errors, nodes = np.full(8, 0.1), list[float](), FEWEST_NODES
    while len(errors) <= PATIENCE or min(errors[-PATIENCE:]) < min(errors[:-PATIENCE]) / 1.5:
        train = cross.sweep(
            np.vstack([peaks, extra]), np.r_[peak_shares, extra_shares], len(peaks) + (3 if errors else 8)
        )
        sample = _Sample(cross, train, TEST_POINTS, rng)
        tested = cross.log_density(sample.points)
        if cross.highest[1] > cross.top + 3:
            return None
        # Points drawn from the train could not show that it had dropped a mode.
        logs = np.array([mode.height - cross.top for mode in modes])[shares > limit / 1000] - train.log_norm
        dropped = peak_shares @ np.abs(np.expm1(train.whiten(peaks).log_density - logs)).clip(max=1)
        error = max(sample.error(tested), dropped / 4) + cross.lost
        show(f"error {error:.0e} sd of {limit:g} allowed, after {cross.solves:,} solves")
        if error <= 0.6 * limit:
            while True:
                rule, spread = _rule(cross, train, nodes, rng)
                error = rule.error - spread
                if rule.error <= limit:
                    return rule
                if error > 0.7 * limit:
                    break
                if nodes == MOST_NODES:
                    raise quadrature.refusal(density, "independent rules do not agree on its moments")
                nodes = min(nodes * (2 if spread < 3 * (limit - error) else 4), MOST_NODES)
                show(f"error {rule.error:.0e} sd of {limit:g} allowed, trying {nodes:,} nodes")
        errors.append(error)
        extra, extra_shares = sample.worst(tested, rng)
        if not cross.is_saturated:
            cross.tolerance /= np.clip(2 * error / limit, 1.5, 4)
    raise quadrature.refusal(
        density, quadrature.UNSOLVED if cross.lost > limit / 4 else quadrature.UNRESOLVED
    )


class _Sample:
    """Sobol points v, each with the log of the volume that it stands for: 1 / (N ψ)."""

    def __init__(self, cross: Cross, train: Train, size: int, rng: np.random.Generator) -> None:
        from scipy.stats import qmc

        z = ndtri(qmc.Sobol(cross.k, bits=50, rng=rng).random(size))
        self.points, log_tilted, _ = train.tilted(cross.tilts).unwhiten(WIDENING * z)
        log_widened = (WIDENING**2 - 1) * np.vecdot(z, z) / 2 - cross.k * np.log(WIDENING)
        self._log_volumes, self._log_norm = -log_tilted - log_widened - np.log(size), train.log_norm
        self._tilt, self._mapped = cross.tilt(self.points, range(cross.k)), train.whiten(self.points)
        # The weights under q, which has no mass past its edges.
        low, high = np.array([panels.edges[[0, -1]] for panels in train.axes]).T
        self.fitted = np.exp(self._mapped.log_square + self._log_volumes)
        self.fitted *= ((low < self.points) & (self.points < high)).all(1)

    def weights(self, logs: Array, part: slice = slice(None)) -> Array:
        """Under p, from `Cross.log_density` at the points."""
        return np.nan_to_num(np.exp(logs - self._log_norm + self._log_volumes[part]))

    def error(self, logs: Array) -> float:
        """The bound on the scores' errors."""
        return float((self._misses(logs) @ (1 + self._mapped.values**2)).max() / 2)

    def worst(self, logs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The points in an order that favours large errors, and about the share of the mass near each."""
        order = np.argsort(-self._misses(logs) * self._tilt / rng.exponential(size=len(logs)))
        shares = self.weights(logs) * self._tilt
        return self.points[order], (shares[order] / shares.mean() / 16).clip(max=1)

    def _misses(self, logs: Array) -> Array:
        return np.abs(self.weights(logs) - np.exp(self._mapped.log_density + self._log_volumes))


def _rule(cross: Cross, train: Train, size: int, rng: np.random.Generator) -> tuple[TransportRule, float]:
    """The last of some independent rules, and the part of its error that is the distance between them."""
    density, origin, calibration = cross.density, cross.mean, _Calibration(cross, train, size)
    found, score_error = [], 0.0
    for _ in range(RULES):
        sample = _Sample(cross, train, size, rng)
        points, factors = (
            cross.frame.from_train(sample.points),
            calibration.factors(sample.points, sample.fitted),
        )
        logs, sums = np.empty(size), np.zeros((4, len(origin)))
        for part in batches(size, 4 * len(origin)):
            heights, means, sds = density.with_moments(points[part])
            logs[part], solved = heights - cross.top, np.isfinite(heights)
            if solved.any():
                weights = sample.weights(logs[part], part) * factors[part]
                sums += quadrature.moment_sums(weights[solved], means[solved] - origin, sds[solved])
        found.append(quadrature.moments(sums, origin, density))
        score_error += sample.error(logs) / RULES
    spread = 2 * max(quadrature.distance(*pair, origin) for pair in combinations(found, 2))

    (mass, shift, sd), weights, half = found[-1], sample.weights(logs), slice(size // 2)
    coarse, kept = np.zeros(size), weights > 0
    coarse[half] = weights[half] * calibration.factors(sample.points[half], 2 * sample.fitted[half])
    rule = TransportRule(
        points=points[kept],
        weights=(weights * factors / mass)[kept],
        coarse_weights=coarse[kept] / coarse.sum(),
        highest=int(logs[kept].argmax()),
        log_norm=float(cross.top + train.log_norm + np.log(mass)),
        mean=origin + shift,
        sd=sd,
        error=float(spread + score_error + cross.lost),
        scores=TrainScores(cross.frame, train),
    )
    return rule, spread


class _Calibration:
    """Products of functions of one coordinate, and their exact expectations under the train.

    The functions are Chebyshev polynomials in a bounded form of the coordinate. For the sake of heavy tails,
    each hyperparameter's own first two moments are among them, where the fit has weighed those.
    """

    def __init__(self, cross: Cross, train: Train, size: int) -> None:
        self._cross, self._edges, k = cross, np.array([a.edges[[0, -1]] for a in train.axes]).T, cross.k
        nodes = [panels.nodes(FINE_NODES) for panels in train.axes]
        self._quartiles = np.array(
            [train.marginal(j).unwhiten(np.c_[[-1.5, 0, 1.5]]).values[:, 0] for j in range(k)]
        )
        functions = [self._functions(j, v) for j, v in enumerate(nodes)]
        is_weighed = [
            not cross.frame.is_sheared[j]
            and (own[-1] < MOST_UNWEIGHED * cross.tilt(v[:, None].repeat(k, 1), [j])).all()
            for j, (own, v) in enumerate(zip(functions, nodes, strict=True))
        ]
        self._choices = _choices(tuple(is_weighed), min(size // NODES_A_FUNCTION, MAX_FUNCTIONS))
        self._exact = train.expectations(functions, self._choices)

    def factors(self, points: Array, weights: Array) -> Array:
        """The factors nearest to 1 with which the weights give the exact expectations, all but."""
        functions = [self._functions(j, v) for j, v in enumerate(points.clip(*self._edges).T)]

        def rows() -> Iterator[Array]:
            for part in batches(len(points), len(self._choices)):
                yield math.prod(
                    (f[chosen, part] for f, chosen in zip(functions, self._choices.T, strict=True)),
                    start=weights[part],
                )

        gram, miss = np.zeros((len(self._choices),) * 2), self._exact
        for block in rows():
            gram, miss = gram + block @ block.T, miss - block.sum(1)
        # Where few nodes show a function, meeting it takes negative weights. The least ridge is taken that
        # all but avoids those.
        sizes, directions = np.linalg.eigh(gram)
        multipliers = (miss @ directions / (sizes.clip(0) + RIDGES[:, None] / len(points))) @ directions.T
        factors = np.hstack([1 + multipliers @ block for block in rows()])
        tilted = weights * self._cross.tilt(points, range(self._cross.k))
        is_harmless = (LEAST_FACTOR - factors).clip(0) @ tilted < ERROR_LIMITS[self._cross.k] / 20
        return factors[is_harmless.argmax()].clip(LEAST_FACTOR)

    def _functions(self, axis: int, v: Array) -> Array:
        low, middle, high = self._quartiles[axis]
        constrain = self._cross.density.hyperparameters[self._cross.frame.order[axis]].constrain
        own = 3 * (constrain(v) - constrain(middle)) / (constrain(high) - constrain(low))
        return np.vstack([chebvander(np.tanh((v - middle) / (high - low)), MAX_DEGREE).T, own, own**2])


@cache
def _choices(is_weighed: tuple[bool, ...], most: int) -> Indices:
    """The function of each coordinate in each product: every function alone, and then those of least degree.

    The last two of an axis may have heavy tails, so a product takes at most one such.
    """
    degrees = [*range(MAX_DEGREE + 1), 2, 2]
    choices = np.zeros((1, 0), np.intp)
    for has_tails in is_weighed:
        choices = np.array([[*c, index] for c in choices for index in range(MAX_DEGREE + 1 + 2 * has_tails)])
        costs = np.where((choices > 0).sum(1) > 1, np.take(degrees, choices).sum(1), 0)
        costs = np.where((choices > MAX_DEGREE).sum(1) > 1, np.inf, costs)
        costs = (
            np.where(costs < np.sort(costs)[: most + 1][-1], costs, np.inf) if len(costs) > most else costs
        )
        choices = choices[costs < np.inf]
    return choices


@contextmanager
def _progress(density: MarginalDensity) -> Iterator[Callable[[str], None]]:
    """Shows a line on a terminal once the work is slow, and wipes it at the end."""
    start, shown = time.monotonic(), []

    def show(state: str) -> None:
        if sys.stderr.isatty() and time.monotonic() > start + SECONDS_BEFORE_PROGRESS:
            shown.append(state)
            print(
                f"\rintegrating {len(density.hyperparameters)} hyperparameters: {state}\033[K",
                end="",
                file=sys.stderr,
                flush=True,
            )

    try:
        yield show
    finally:
        if shown:
            print("\r\033[K", end="", file=sys.stderr, flush=True)

"""Integration over three to six hyperparameters, where a grid would have too many nodes.

1. `cross` fits a tensor train q to the density p. Its Rosenblatt map gives the normal scores.
2. Scrambled Sobol points go through the map of a wider train, ψ, and p is evaluated at them afresh.
3. Their weights p / ψ get a `calibration`, which makes them exact for many smooth functions under q.

The error has two parts, and both come from points that the fit never saw. For the scores, since |z| and
|z² - 1| / 2 are at most (1 + z²) / 2, their means, sds and probabilities are off by at most

    ∫ |p - q| (1 + z²) / 2.

For the moments, it is twice the greatest distance between three rules that are scrambled independently.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from truepost.exact.hyperparameters import modes as search
from truepost.exact.hyperparameters import quadrature
from truepost.exact.hyperparameters.calibration import Calibration
from truepost.exact.hyperparameters.cross import Cross
from truepost.exact.hyperparameters.density import MarginalDensity, batches
from truepost.exact.hyperparameters.frame import TrainFrame
from truepost.exact.hyperparameters.quadrature import ERROR_LIMITS, Quadrature
from truepost.exact.hyperparameters.train import Train
from truepost.layout import Array
from truepost.progress import terminal_line

# The Sobol points' normal scores are stretched by this factor, so that they test the tails.
WIDENING = 1.3
# The points that test each sweep, and the fewest and the most of a rule.
TEST_POINTS, FEWEST_NODES, MOST_NODES = 512, 1024, 65_536
RULES = 3
# The sweeps stop once their best error has not fallen by a third in this many.
PATIENCE = 6
# The points around the modes that the first sweep starts from.
FIRST_POINTS = 6
SECONDS_BEFORE_PROGRESS = 3.0


@dataclass(frozen=True, eq=False)
class TrainScores:
    """Maps points, (N, k), to independent standard normals, in the frame's order, and back."""

    frame: TrainFrame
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
    start = time.monotonic()

    def show(state: str) -> None:
        if time.monotonic() > start + SECONDS_BEFORE_PROGRESS:
            on_terminal(f"integrating {len(density.hyperparameters)} hyperparameters: {state}")

    with terminal_line() as on_terminal:
        modes = search.climb_from_everywhere(density, label, rng, show)
        while True:
            search.refuse_perfect_fit(density, modes[0])
            search.refuse_heavy_tails(density, modes, label)
            shares = quadrature.shares_of(density, modes)
            heavy = [mode for mode, share in zip(modes, shares, strict=True) if share > limit / 1000]
            cross = Cross(density, heavy, limit / 10)
            try:
                rule = _converge(cross, shares[shares > limit / 1000] / shares.sum(), rng, show)
            except np.linalg.LinAlgError:
                raise quadrature.refusal(density, quadrature.UNRESOLVED) from None
            if rule:
                return rule
            modes = search.climb(density, cross.highest[0][None], modes[0].width[None], modes)
            if not modes[0].height > cross.top + 1:
                raise quadrature.refusal(density, quadrature.UNRESOLVED)


def _converge(
    cross: Cross, shares: Array, rng: np.random.Generator, show: Callable[[str], None]
) -> TransportRule | None:
    """`shares` are those of the modes. None if the fit comes upon a point far higher than all of them."""
    limit, errors, nodes = ERROR_LIMITS[cross.k], list[float](), FEWEST_NODES
    around, z = (
        rng.choice(len(shares), FIRST_POINTS, p=shares / shares.sum()),
        rng.normal(size=(FIRST_POINTS, 1, cross.k)),
    )
    extra, extra_shares = (
        cross.centres[around] + 1.5 * (z @ cross.spreads[around])[:, 0],
        np.full(FIRST_POINTS, 0.1),
    )
    while len(errors) <= PATIENCE or min(errors[-PATIENCE:]) < min(errors[:-PATIENCE]) / 1.5:
        always = len(shares) + (2 if errors else FIRST_POINTS)
        train = cross.sweep(np.vstack([cross.centres, extra]), np.r_[shares, extra_shares], always)
        sample = _Sample(cross, train, TEST_POINTS, rng)
        sample.logs[:] = cross.log_density(sample.points)
        if cross.highest[1] > cross.top + 3:
            return None
        # Points drawn from the train could not show that it had dropped a mode.
        at_modes = train.whiten(cross.centres).log_density + train.log_norm - cross.heights
        dropped = shares @ np.abs(np.expm1(at_modes)).clip(max=1) / 4
        error = np.maximum(sample.error, dropped) + cross.lost
        show(f"error {error:.0e} sd of {limit:g} allowed, after {cross.solves:,} solves")
        while error <= 0.6 * limit:
            rule, samples = _rule(cross, train, nodes, rng)
            error = np.maximum(np.mean([own.error for own in samples]), dropped) + cross.lost
            if rule.error + error <= limit:
                return replace(rule, error=float(rule.error + error))
            sample = max(samples, key=lambda own: own.error)
            if error <= 0.6 * limit:
                if nodes == MOST_NODES:
                    raise quadrature.refusal(cross.density, "independent rules do not agree on its moments")
                nodes = min(nodes * (2 if rule.error < 3 * (limit - error) else 4), MOST_NODES)
                show(f"error {rule.error + error:.0e} sd of {limit:g} allowed, trying {nodes:,} nodes")
        errors.append(error)
        extra, extra_shares = sample.worst(rng)
        if not cross.is_saturated:
            cross.tolerance /= np.clip(2 * error / limit, 1.5, 4)
    cause = quadrature.UNSOLVED if cross.lost > limit / 4 else quadrature.UNRESOLVED
    raise quadrature.refusal(cross.density, cause)


class _Sample:
    """Sobol points v, each with the log of the volume that it stands for: 1 / (N ψ).

    The caller fills in `logs`, which are `Cross.log_density` at the points.
    """

    def __init__(self, cross: Cross, train: Train, size: int, rng: np.random.Generator) -> None:
        from scipy.stats import qmc

        z = ndtri(qmc.Sobol(cross.k, bits=50, rng=rng).random(size))
        self.points, log_tilted, _ = train.tilted(cross.tilts).unwhiten(WIDENING * z)
        log_widened = (WIDENING**2 - 1) * np.vecdot(z, z) / 2 - cross.k * np.log(WIDENING)
        self._log_volumes, self._log_norm = -log_tilted - log_widened - np.log(size), train.log_norm
        self._tilt, self._mapped = cross.tilt(self.points, range(cross.k)), train.whiten(self.points)
        self.logs = np.full(size, np.nan)
        # The weights under q, which has no mass past its edges.
        low, high = np.array([panels.edges[[0, -1]] for panels in train.axes]).T
        self.fitted = np.exp(self._mapped.log_square + self._log_volumes)
        self.fitted *= ((low < self.points) & (self.points < high)).all(1)

    def weights(self, part: slice = slice(None)) -> Array:
        """Under p."""
        return np.nan_to_num(np.exp(self.logs[part] - self._log_norm + self._log_volumes[part]))

    @property
    def error(self) -> float:
        """The bound on the scores' errors."""
        return float((self._misses @ (1 + self._mapped.values**2)).max() / 2)

    def worst(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """The points in an order that favours large errors, and about the share of the mass near each."""
        order = np.argsort(-self._misses * self._tilt / rng.exponential(size=len(self.logs)))
        shares = self.weights() * self._tilt
        return self.points[order], (shares[order] / shares.mean() / 16).clip(max=1)

    @property
    def _misses(self) -> Array:
        return np.abs(self.weights() - np.exp(self._mapped.log_density + self._log_volumes))


def _rule(
    cross: Cross, train: Train, size: int, rng: np.random.Generator
) -> tuple[TransportRule, list[_Sample]]:
    """The last of some independent rules, with the error that their distances show, and all their samples."""
    density, origin, calibration = cross.density, cross.mean, Calibration(cross, train, size)
    found, samples = [], [_Sample(cross, train, size, rng) for _ in range(RULES)]
    for sample in samples:
        points, sums = cross.frame.from_train(sample.points), np.zeros((4, len(origin)))
        factors = calibration.factors(sample.points, sample.fitted)
        for part in batches(size, 4 * len(origin)):
            heights, means, sds = density.with_moments(points[part])
            sample.logs[part] = heights - cross.top
            if (solved := np.isfinite(heights)).any():
                weights = sample.weights(part) * factors[part]
                sums += quadrature.moment_sums(weights[solved], means[solved] - origin, sds[solved])
        found.append(quadrature.moments(sums, origin, density))

    (mass, shift, sd), weights, half = found[-1], sample.weights(), slice(size // 2)
    coarse, kept = np.zeros(size), weights > 0
    coarse[half] = weights[half] * calibration.factors(sample.points[half], 2 * sample.fitted[half])
    rule = TransportRule(
        points=points[kept],
        weights=(weights * factors / mass)[kept],
        coarse_weights=coarse[kept] / coarse.sum(),
        highest=int(sample.logs[kept].argmax()),
        log_norm=float(cross.top + train.log_norm + np.log(mass)),
        mean=origin + shift,
        sd=sd,
        error=2 * np.max([quadrature.distance(*pair, origin) for pair in combinations(found, 2)]),
        scores=TrainScores(cross.frame, train),
    )
    return rule, samples

"""The functions of a draw whose drift the audit watches. Each has an sd of about 1 under the target."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
from scipy import special

from truepost.auditing.betting import Hypothesis
from truepost.auditing.target import AuditTarget
from truepost.layout import Array, Indices

# Up to these dimensions, the features include products of three coordinates, and of every two.
TINY, SMALL = 3, 10
# Past this, neighbouring coordinates are watched in blocks.
MAX_BLOCKS = 200
CLIP = 6.0
TAILS = 1e-2, 1e-4


@dataclass(frozen=True)
class Feature:
    """What it means when a step raises a function of the draws, and when it lowers it."""

    family: str
    rises: str
    falls: str


# What the bet over all the cells watches, unscaled: the log density, and the sum of the whitened coordinates.
COMMON = (
    Feature("density", "moves draws to higher density", "moves draws to lower density"),
    Feature("mean", "moves all coordinates up", "moves all coordinates down"),
)


class Features:
    """Hermite polynomials and waves of the whitened point z, and functions of |z| and of the log density."""

    def __init__(self, target: AuditTarget, white: Array, logp: Array) -> None:
        """`white` and `logp` belong to a pilot sample, which sets the features' scales."""
        self.dim, self.is_gaussian = target.dim, target.exact.is_gaussian
        self.logp_mean, self.logp_sd = logp.mean(), logp.std()
        self._starts = np.linspace(0, self.dim, min(self.dim, MAX_BLOCKS), endpoint=False).astype(int)
        neighbours = " and its neighbours" * (self.dim > MAX_BLOCKS)
        self._names = [f"whitened coordinate {j}{neighbours}" for j in self._starts]
        self._tail_radii2 = special.chdtri(self.dim, TAILS)
        self.described = [
            feature for features, _ in self._blocks(white[:1], logp[:1]) for feature in features
        ]
        self.pilot = self(white, logp)
        weights = {  # the rest is for single features
            ("radius",): 0.2,
            ("density",): 0.15,
            ("radius", "density", "radial"): 0.1,
            ("mean",): 0.05,
            ("variance", "correlation"): 0.1,
            tuple({feature.family for feature in self.described}): 0.15,
        }
        groups = (Hypothesis(self.columns(*families), weight) for families, weight in weights.items())
        self.groups = [group for group in groups if len(group.columns)]

    def __call__(self, white: Array, logp: Array) -> Array:
        """(n, dim) and (n,) to (n, features). It is quickest where each column is contiguous."""
        return np.vstack([values.T for _, values in self._blocks(white, logp)]).T

    def common(self, white: Array, logp: Array) -> Array:
        return np.array([logp - self.logp_mean, white.clip(-CLIP, CLIP).sum(1)]).T

    def columns(self, *families: str) -> Indices:
        return np.flatnonzero([feature.family in families for feature in self.described])

    def _blocks(self, white: Array, logp: Array) -> Iterator[tuple[Iterable[Feature], Array]]:
        """The plainest descriptions come first."""
        z, dim, starts, names = white.clip(-CLIP, CLIP), self.dim, self._starts, self._names
        squares = z * z
        radius2 = squares.sum(1)
        yield (
            _one("radius", "moves draws outwards", "moves draws inwards"),
            (radius2 - dim) / math.sqrt(2 * dim),
        )
        if not self.is_gaussian:
            density = ((logp - self.logp_mean) / self.logp_sd).clip(-2 * CLIP, CLIP)
            yield [COMMON[0]], density

        def pooled(values: Array) -> Array:
            if dim <= MAX_BLOCKS:
                return values
            return np.add.reduceat(values, starts, axis=1) / np.sqrt(np.diff(starts, append=dim))

        yield _each("mean", "moves {} up", "moves {} down", names), pooled(z)
        if dim > 1:
            yield [COMMON[1]], z.sum(1) / dim**0.5
        yield _each("variance", "widens {}", "narrows {}", names), pooled(squares - 1) / math.sqrt(2)
        yield from self._correlations(z)
        if dim <= SMALL:
            yield _each("shape", "skews {} up", "skews {} down", names), z * (squares - 3) / math.sqrt(6)
            kurtosis = (squares * (squares - 6) + 3) / math.sqrt(24)
            yield _each("shape", "fattens the tails of {}", "thins the tails of {}", names), kurtosis
        yield from self._radial(radius2)
        if dim <= TINY:
            for i, j in permutations(range(dim), 2):
                words = f"ties the spread of whitened coordinate {i} to coordinate {j}"
                yield _one("shape", words, words), (squares[:, i] - 1) * z[:, j] / math.sqrt(2)
            ripples = "makes ripples in the density of {}"
            angles = (3 * z).astype(np.float32)  # whose sines are many times as fast
            for wave in np.sin, np.cos:
                yield _each("shape", ripples, ripples, names), math.sqrt(2) * wave(angles)

    def _correlations(self, z: Array) -> Iterator[tuple[Iterable[Feature], Array]]:
        words = "raises the correlation of {}", "lowers the correlation of {}"
        if self.dim > SMALL:
            neighbours = (z[:, 1:] * z[:, :-1]).sum(1) / math.sqrt(self.dim - 1)
            everything = (z.sum(1) ** 2 / self.dim - 1) / math.sqrt(2)
            names = ["neighbouring coordinates", "all coordinates"]
            yield _each("correlation", *words, names), np.column_stack([neighbours, everything])
        elif self.dim > 1:
            first, second = np.transpose(pairs := list(combinations(range(self.dim), 2)))
            of_pairs = (f"whitened coordinates {i} and {j}" for i, j in pairs)
            yield _each("correlation", *words, of_pairs), (z.T[first] * z.T[second]).T

    def _radial(self, radius2: Array) -> Iterator[tuple[Iterable[Feature], Array]]:
        # The cube root of a chi-squared variable is nearly normal (Wilson and Hilferty, 1931).
        variance = 2 / (9 * self.dim)
        score = ((np.cbrt(radius2 / self.dim) - 1 + variance) / math.sqrt(variance)).clip(-CLIP, CLIP)
        yield _one("radial", "moves draws away from the centre", "moves draws towards the centre"), score
        words = "moves draws to the centre and the tails", "moves draws from the centre and the tails"
        yield _one("radial", *words), (score * score - 1) / math.sqrt(2)
        for tail, edge in zip(TAILS, self._tail_radii2, strict=True):
            words = (
                f"moves draws into the outermost {tail:.2%}",
                f"moves draws out of the outermost {tail:.2%}",
            )
            yield _one("radial", *words), 10.0 * (radius2 > edge)


def _one(family: str, rises: str, falls: str) -> list[Feature]:
    return [Feature(family, rises, falls)]


def _each(family: str, rises: str, falls: str, names: Iterable[str]) -> Iterator[Feature]:
    """The words are put together only if they are read."""
    return (Feature(family, rises.format(name), falls.format(name)) for name in names)

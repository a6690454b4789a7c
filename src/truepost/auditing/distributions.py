"""Exact images of N(0, I): each is a map x(z), its inverse, and the normalised density of x."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from truepost.accuracy import LIMIT
from truepost.auditing.target import Namespace, Tensor, like
from truepost.errors import NotExactError
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior
from truepost.posterior.normal_mixture import mixture_quantiles

LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class GaussianDensity:
    """log N(x; mean, L Lᵀ) = -|L⁻¹ (x - mean)|² / 2 - log det L - dim log √(2π)"""

    def __init__(self, mean: Array, cov: Array) -> None:
        self.mean, self.precision = mean, np.linalg.inv(cov)
        self.constant = -float(np.linalg.slogdet(2 * np.pi * cov).logabsdet) / 2
        if np.array_equal(cov, np.diag(np.diag(cov))):
            self.precision = np.diag(self.precision).copy()

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        return self.constant + xp.sum((x - like(xp, x, self.mean)) * self.gradient(xp, x), axis=-1) / 2

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        offset, precision = like(xp, x, self.mean) - x, like(xp, x, self.precision)
        return offset * precision if self.precision.ndim == 1 else offset @ precision


class GaussianImage(Posterior):
    """The posterior of one vector "x", whose entries are uncorrelated."""

    def __init__(self, dim: int, mean: ArrayLike, variance: ArrayLike) -> None:
        self.dim, self.shapes = dim, {"x": (dim,)}
        self._mean, self._sd = np.full(dim, mean, dtype=float), np.sqrt(np.full(dim, variance, dtype=float))

    @abstractmethod
    def log_density(self, xp: Namespace, x: Tensor) -> Tensor: ...

    @abstractmethod
    def gradient(self, xp: Namespace, x: Tensor) -> Tensor: ...

    @property
    def flat_mean(self) -> Array:
        return self._mean

    @property
    def flat_sd(self) -> Array:
        return self._sd

    def flat_quantile(self, q: float) -> Array:
        """Where each entry is a rising function of its own z alone."""
        return self.unwhiten(np.full(self.dim, special.ndtri(q)))

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return np.where(first == second, self._sd[first] ** 2, 0.0)

    def flat_logpdf(self, flat: Array) -> Array:
        with np.errstate(all="ignore"):
            density = self.log_density(np, flat)
        return np.where(np.isnan(density), -np.inf, density)[()]


class GaussianGivenFirst(GaussianImage):
    """x[0] is linear in z[0], and each later x[i] is linear in z[i] given z[0]."""

    def flat_quantile(self, q: float) -> Array:
        """By the trapezoid rule over z[0], whose error is measured against the rule of twice the step."""
        white = np.outer(np.linspace(-12, 12, 1201), np.arange(self.dim) == 0)
        weights = np.exp(-(white[:, 0] ** 2) / 2) * [np.ones(len(white)), np.arange(len(white)) % 2]
        means = self.unwhiten(white)[:, 1:]
        sds = self.unwhiten(white + (np.arange(self.dim) > 0))[:, 1:] - means
        found, errors = mixture_quantiles(np.array([q]), means, sds, weights / weights.sum(1, keepdims=True))
        if not errors.max() <= LIMIT:
            raise NotExactError(f"the quantile at {q:g} cannot be found to within {LIMIT:g} sd")
        return np.r_[super().flat_quantile(q)[0], found[0]]


class Funnel(GaussianGivenFirst):
    """x[0] = sd z[0], and x[i] = exp(x[0] / 2) z[i]. Neal (2003), "Slice sampling", has sd = 3."""

    def __init__(self, dim: int, sd: float) -> None:
        super().__init__(dim, 0.0, [sd**2] + [math.exp(sd**2 / 2)] * (dim - 1))
        self.neck_sd = sd

    def unwhiten(self, white: Array) -> Array:
        v = self.neck_sd * white[..., :1]
        return np.concatenate([v, np.exp(v / 2) * white[..., 1:]], axis=-1)

    def whiten(self, flat: Array) -> Array:
        v = flat[..., :1]
        return np.concatenate([v / self.neck_sd, np.exp(-v / 2) * flat[..., 1:]], axis=-1)

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        v, rest = x[..., 0], x[..., 1:]
        squares = (v / self.neck_sd) ** 2 + xp.exp(-v) * xp.sum(rest**2, axis=-1)
        return -(squares + (self.dim - 1) * v) / 2 - math.log(self.neck_sd) - self.dim * LOG_ROOT_2PI

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        v, rest = x[..., :1], x[..., 1:]
        pull = xp.exp(-v) * rest
        slope = (xp.sum(pull * rest, axis=-1, keepdims=True) - (self.dim - 1)) / 2 - v / self.neck_sd**2
        return xp.concat([slope, -pull], axis=-1)


class Banana(GaussianGivenFirst):
    """x[0] = 2 z[0], and x[1] = z[1] + bend (z[0]² - 1)."""

    def __init__(self, bend: float) -> None:
        super().__init__(2, 0.0, [4, 1 + 2 * bend**2])
        self.bend = bend

    def unwhiten(self, white: Array) -> Array:
        return np.stack([2 * white[..., 0], white[..., 1] + self.bend * (white[..., 0] ** 2 - 1)], axis=-1)

    def whiten(self, flat: Array) -> Array:
        return np.stack(self._white(flat), axis=-1)

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        along, across = self._white(x)
        return -(along**2 + across**2) / 2 - math.log(2) - 2 * LOG_ROOT_2PI

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        along, across = self._white(x)
        return xp.stack([along * (self.bend * across - 0.5), -across], axis=-1)

    def _white(self, x: Tensor) -> tuple[Tensor, Tensor]:
        along = x[..., 0] / 2
        return along, x[..., 1] - self.bend * (along**2 - 1)


class Gumbel(GaussianImage):
    """Independent entries with the distribution function exp(-exp(-x)), which is skewed to the right."""

    def __init__(self, dim: int) -> None:
        super().__init__(dim, np.euler_gamma, np.pi**2 / 6)

    def unwhiten(self, white: Array) -> Array:
        return -np.log(-special.log_ndtr(white))

    def whiten(self, flat: Array) -> Array:
        return special.ndtri_exp(-np.exp(-flat))

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        return -xp.sum(x + xp.exp(-x), axis=-1)

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        return xp.exp(-x) - 1


class StudentT(GaussianImage):
    """Independent entries with density ∝ (1 + x² / nu)^(-(nu + 1) / 2), for nu > 2."""

    def __init__(self, dim: int, nu: float) -> None:
        super().__init__(dim, 0.0, nu / (nu - 2))
        self.nu = nu
        self.constant = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu * math.pi) / 2

    # Both maps work in the lower tail, where probabilities keep their digits.
    def unwhiten(self, white: Array) -> Array:
        return np.copysign(special.stdtrit(self.nu, special.ndtr(-np.abs(white))), white)

    def whiten(self, flat: Array) -> Array:
        return np.copysign(special.ndtri(special.stdtr(self.nu, -np.abs(flat))), flat)

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        return xp.sum(self.constant - (self.nu + 1) / 2 * xp.log1p(x**2 / self.nu), axis=-1)

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        return -(self.nu + 1) * x / (self.nu + x**2)


class TwoModes(GaussianImage):
    """(1 - weight) N(-centre, 1) + weight N(centre, 1), in one dimension."""

    def __init__(self, centre: float, weight: float) -> None:
        mean = (2 * weight - 1) * centre
        super().__init__(1, mean, 1 + centre**2 - mean**2)
        self.centre, self.weight = centre, weight

    def unwhiten(self, white: Array) -> Array:
        grid = np.linspace(-10 - self.centre, 10 + self.centre, 500)
        x = np.interp(white, self.whiten(grid), grid)
        for _ in range(3):  # Newton's method, with dz/dx = p(x) / φ(z)
            z = self.whiten(x)
            x -= (z - white) * np.exp(-(z**2) / 2 - LOG_ROOT_2PI - self.log_density(np, x)[..., None])
        return x

    def whiten(self, flat: Array) -> Array:
        side = np.where(flat < 0, 1.0, -1.0)
        left, right = special.ndtr(side * (flat + self.centre)), special.ndtr(side * (flat - self.centre))
        return side * special.ndtri((1 - self.weight) * left + self.weight * right)

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        left = math.log(1 - self.weight) - (x[..., 0] + self.centre) ** 2 / 2
        right = math.log(self.weight) - (x[..., 0] - self.centre) ** 2 / 2
        return xp.logaddexp(left, right) - LOG_ROOT_2PI

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        return self.centre * xp.tanh(self.centre * x + math.log(self.weight / (1 - self.weight)) / 2) - x


class TruncatedNormal(GaussianImage):
    """Independent N(0, 1) entries, cut to [lower, upper]. Outside, the log density is -inf and flat."""

    def __init__(self, dim: int, lower: float, upper: float) -> None:
        self.lower, self.upper = lower, upper
        self.mass = float(special.ndtr(upper) - special.ndtr(lower))
        low, high = (math.exp(-(end**2) / 2 - LOG_ROOT_2PI) / self.mass for end in (lower, upper))
        super().__init__(dim, low - high, 1 + lower * low - upper * high - (low - high) ** 2)

    def unwhiten(self, white: Array) -> Array:
        x = special.ndtri(special.ndtr(self.lower) + self.mass * special.ndtr(white))
        return x.clip(self.lower, self.upper)

    def whiten(self, flat: Array) -> Array:
        below = (special.ndtr(flat) - special.ndtr(self.lower)) / self.mass
        return special.ndtri(below)

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        inside = -(x**2) / 2 - LOG_ROOT_2PI - math.log(self.mass)
        return xp.sum(xp.where((x < self.lower) | (x > self.upper), -math.inf, inside), axis=-1)

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        return xp.where((x < self.lower) | (x > self.upper), 0.0, -x)


class Weibull(GaussianImage):
    """Independent entries with the distribution function 1 - exp(-x^shape).

    Below zero the log density and its gradient are NaN, as they are in any code that does not guard them.
    """

    def __init__(self, dim: int, shape: float) -> None:
        mean = math.gamma(1 + 1 / shape)
        super().__init__(dim, mean, math.gamma(1 + 2 / shape) - mean**2)
        self.shape = shape

    def unwhiten(self, white: Array) -> Array:
        return (-special.log_ndtr(-white)) ** (1 / self.shape)

    def whiten(self, flat: Array) -> Array:
        return -special.ndtri_exp(-(flat**self.shape))

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        return xp.sum(math.log(self.shape) + (self.shape - 1) * xp.log(x) - x**self.shape, axis=-1)

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        return (self.shape - 1) / x - self.shape * x ** (self.shape - 1)

"""The Wishart and normal-Wishart posteriors (Gelman et al., Bayesian Data Analysis, section 3.6).

With a precision T ~ Wishart(ν₀, V₀), flat means μ_g, and rows yᵢ ~ N(μ_g(i), (wᵢ T)⁻¹):

    κ_g = Σ wᵢ,   m_g = Σ wᵢ yᵢ / κ_g         over the rows of group g
    V⁻¹ = V₀⁻¹ + Σ wᵢ (yᵢ - m_g(i)) (yᵢ - m_g(i))ᵀ,   ν = ν₀ + rows - groups
    T | y ~ Wishart(ν, V),   μ_g | T, y ~ N(m_g, (κ_g T)⁻¹)

The prior μ_g ~ N(m₀, (κ₀ T)⁻¹) is one more row, m₀ with the weight κ₀.
"""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
from scipy import special, stats
from scipy.integrate import tanhsinh
from scipy.optimize.elementwise import find_root

from truepost.accuracy import EPS
from truepost.errors import NotExactError
from truepost.exact.hyperparameters.conjugate import MultivariateT
from truepost.exact.pairs.families import Family
from truepost.layout import Array, Indices
from truepost.linalg import triangle
from truepost.posterior.base import Posterior, white_logpdf
from truepost.posterior.gaussian import Gaussian
from truepost.posterior.independent import from_normal_score, normal_score

# What rounding may cost, in posterior sds.
ACCURACY = 1e-7


class Wishart(Family):
    """A symmetric T with the mean ν V, where V⁻¹ = Rᵀ R. Its density is in the entries of one triangle.

    By Bartlett's decomposition R T Rᵀ = A Aᵀ, for a lower triangle A of independent entries:
    Aᵢᵢ² ~ χ²(ν - i), counting from 0, and the others N(0, 1).
    """

    def __init__(self, variable: str, nu: float, R: Array) -> None:
        if not nu > len(R) - 1:
            raise NotExactError(f"{variable} has an improper posterior, with {nu:g} degrees of freedom")
        self.nu, self.R, self.R_inverse = nu, R, np.linalg.inv(R)
        self.V = self.R_inverse @ self.R_inverse.T
        self.shapes, self.parameters = {variable: R.shape}, {"nu": np.array(nu), "V": self.V}
        self._diagonal, self._below = stats.chi(nu - np.arange(len(R))), np.tril_indices(len(R), -1)
        # Whitening magnifies the rounding of T's entries by the condition number of its correlations.
        condition = np.linalg.cond(R / np.linalg.norm(R, axis=0)) ** 2
        self.error = float(EPS * condition * math.sqrt(nu))
        if not self.error <= ACCURACY:
            raise NotExactError(
                f"{variable} is too ill-conditioned for an exact answer: rounding moves it by "
                f"{self.error:.0e} sd; leave out a column of the data that the others all but fix"
            )

    @staticmethod
    def log_normaliser(nu: float, R: Array) -> float:
        """Of |T|^((ν - d - 1) / 2) exp(-tr(Rᵀ R T) / 2)."""
        log_det = np.log(np.abs(np.diagonal(R))).sum()
        return float(nu * len(R) * math.log(2) / 2 - nu * log_det + special.multigammaln(nu / 2, len(R)))

    @property
    def rank(self) -> int:
        return len(self.R) * (len(self.R) + 1) // 2

    @property
    def flat_mean(self) -> Array:
        return self.nu * self.V.ravel()

    @cached_property
    def flat_sd(self) -> Array:
        return np.sqrt(self.pair_cov(np.arange(self.V.size), np.arange(self.V.size)))

    def flat_quantiles(self, levels: Array, entries: Indices) -> Array:
        i, j = np.divmod(entries, len(self.V))
        scale = np.sqrt(self.V[i, i] * self.V[j, j])
        found = np.tile(stats.chi2.ppf(levels, self.nu)[:, None], len(entries))
        rho, places = np.unique((self.V[i, j] / scale)[i != j], return_inverse=True)
        if len(rho):
            found[:, i != j] = _off_diagonal(levels[:, None], self.nu, rho)[:, places]
        return scale * found

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        (i, j), (k, m), V = np.divmod(first, len(self.V)), np.divmod(second, len(self.V)), self.V
        return self.nu * (V[i, k] * V[j, m] + V[i, m] * V[j, k])

    def whiten(self, flat: Array) -> Array:
        A = self.bartlett(flat)
        scores = normal_score(self._diagonal, np.linalg.diagonal(A))
        return np.concatenate([scores, A[..., *self._below]], axis=-1)

    def unwhiten(self, white: Array) -> Array:
        factor = self.R_inverse @ self.bartlett_of_white(white)
        return (factor @ factor.mT).reshape(*white.shape[:-1], self.V.size)

    def flat_logpdf(self, flat: Array) -> Array:
        A, T, d = self.bartlett(flat), flat.reshape(*flat.shape[:-1], *self.V.shape), len(self.V)
        density = (self.nu - d - 1) * self.log_det(A) / 2 - np.square(A).sum((-2, -1)) / 2
        is_off = (np.abs(T - T.mT) > 1e-6 * self.flat_sd.reshape(d, d)).any((-2, -1))
        is_off |= np.isnan(density) & ~np.isnan(flat).any(-1)
        return np.where(is_off, -np.inf, density - self.log_normaliser(self.nu, self.R))[()]

    def log_det(self, A: Array) -> Array:
        """log |T|."""
        return 2 * np.log(np.linalg.diagonal(A) / np.abs(np.diagonal(self.R))).sum(-1)

    def bartlett(self, flat: Array) -> Array:
        """A, which holds NaN where T is not positive definite. NumPy's Cholesky would raise for the batch."""
        W = self.R @ flat.reshape(*flat.shape[:-1], *self.V.shape) @ self.R.T
        A = np.zeros(W.shape)
        with np.errstate(all="ignore"):
            for j in range(len(self.R)):
                column = W[..., j:, j] - np.vecdot(A[..., j:, :j], A[..., j, None, :j])
                A[..., j:, j] = column / np.sqrt(column[..., :1])
        return A

    def bartlett_of_white(self, white: Array) -> Array:
        d = len(self.R)
        A = from_normal_score(self._diagonal, white[..., :d])[..., None] * np.eye(d)
        A[..., *self._below] = white[..., d:]
        return A


class NormalWishart(Family):
    """A Wishart precision T, and means that are independently N(m_g, (κ_g T)⁻¹) given it.

    `means` has the shapes of the variables, whose vectors are in turn the rows of m.
    """

    def __init__(
        self, precision: Wishart, means: Mapping[str, tuple[int, ...]], m: Array, kappa: Array
    ) -> None:
        self._precision, self._m, self._kappa, self.error = precision, m, kappa, precision.error
        self.shapes = {**precision.shapes, **means}
        shape = next(iter(means.values())) if len(means) == 1 else m.shape
        self.parameters = {"mu": m.reshape(shape), "kappa": kappa.reshape(shape[:-1]), **precision.parameters}
        # Without T, each mean is Student-t with these degrees of freedom, and the scale V⁻¹ / (κ df).
        self._df, self._V_inverse = precision.nu - m.shape[1] + 1, precision.R.T @ precision.R

    @property
    def rank(self) -> int:
        return self._precision.rank + self._m.size

    @property
    def flat_mean(self) -> Array:
        return np.r_[self._precision.flat_mean, np.where(self._df > 1, self._m.ravel(), np.nan)]

    @cached_property
    def flat_sd(self) -> Array:
        return np.sqrt(self.pair_cov(np.arange(self.layout.size), np.arange(self.layout.size)))

    def flat_quantiles(self, levels: Array, entries: Indices) -> Array:
        scale = np.sqrt(np.diagonal(self._V_inverse) / (self._kappa[:, None] * self._df))
        means = self._m.ravel() + np.outer(special.stdtrit(self._df, levels), scale)
        found, is_mean = np.empty((len(levels), len(entries))), entries >= self._V_inverse.size
        found[:, is_mean] = means[:, entries[is_mean] - self._V_inverse.size]
        found[:, ~is_mean] = self._precision.flat_quantiles(levels, entries[~is_mean])
        return found

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        """E[μ | T] is constant, so a mean is uncorrelated with T and with the other means."""
        start, d = self._V_inverse.size, len(self._V_inverse)
        (g, i), (h, j) = (np.divmod(np.maximum(index - start, 0), d) for index in (first, second))
        if self._df > 2:
            of_means = (g == h) * self._V_inverse[i, j] / (self._kappa[g] * (self._df - 2))
        else:
            of_means = np.where(np.equal(first, second), np.inf, np.nan)
        of_precision = self._precision.pair_cov(first % start, second % start)
        sides = [np.maximum(first, second) < start, np.minimum(first, second) >= start]
        return np.select(sides, [of_precision, of_means], 0.0 if self._df > 1 else np.nan)

    def whiten(self, flat: Array) -> Array:
        T = flat[..., : self._V_inverse.size]
        return np.concatenate([self._precision.whiten(T), self._z(flat, self._precision.bartlett(T))], -1)

    def unwhiten(self, white: Array) -> Array:
        precision, batch = self._precision, white.shape[:-1]
        of_precision, z = np.split(white, [precision.rank], axis=-1)
        shifts = z.reshape(*batch, *self._m.shape) @ np.linalg.inv(precision.bartlett_of_white(of_precision))
        means = self._m + shifts @ precision.R / np.sqrt(self._kappa)[:, None]
        return np.concatenate([precision.unwhiten(of_precision), means.reshape(z.shape)], axis=-1)

    def flat_logpdf(self, flat: Array) -> Array:
        T, (groups, d) = flat[..., : self._V_inverse.size], self._m.shape
        A, of_precision = self._precision.bartlett(T), self._precision.flat_logpdf(T)
        log_det = groups * self._precision.log_det(A) + d * np.log(self._kappa).sum()
        density = of_precision + white_logpdf(self._z(flat, A)) + log_det / 2
        return np.where(np.isneginf(of_precision), -np.inf, density)[()]

    def marginal(self, names: Iterable[str]) -> Posterior:
        layout, indices = self.layout.select(names)
        if layout.names == self._precision.layout.names:
            return self._precision
        if layout.size == len(self._V_inverse) and self._df > 2:
            g = (indices[0] - self._V_inverse.size) // layout.size
            unit = Gaussian.from_factor(self._m[g], self._precision.R / math.sqrt(self._kappa[g]))
            return MvStudentT(layout, unit, self._df / 2, 1 / 2, None)
        return super().marginal(layout.names)

    def _z(self, flat: Array, A: Array) -> Array:
        """√κ (μ - m) R⁻¹ A, as T = (R⁻¹ A) (R⁻¹ A)ᵀ."""
        means = flat[..., self._V_inverse.size :]
        shifts = means.reshape(*flat.shape[:-1], *self._m.shape) - self._m
        return (np.sqrt(self._kappa)[:, None] * shifts @ self._precision.R_inverse @ A).reshape(means.shape)


class MvStudentT(Family, MultivariateT):
    """One mean of a normal-Wishart, without its precision."""

    @cached_property
    def parameters(self) -> Mapping[str, Array]:  # type: ignore[override]
        return {"nu": np.array(self.df), "mu": self.flat_mean, "scale": self.unit.cov() / self.df}


def update(
    prior: Wishart, means: Mapping[str, tuple[int, ...]], y: Array, weights: Array, groups: Indices
) -> tuple[Family, float]:
    """The posterior, and the log of the integral of the density. A row of the group -1 has the mean zero."""
    (variable,), d = prior.shapes, y.shape[1]
    count, has_mean = sum(map(math.prod, means.values())) // d, groups >= 0
    kappa = np.bincount(groups[has_mean], weights[has_mean], count)
    if not kappa.all():
        raise NotExactError(
            f"{' or '.join(means)} has a flat prior and no data, and so an improper posterior"
        )
    m = np.zeros((count + 1, d))
    for _ in range(2):  # The second pass removes the rounding of a sum far from zero.
        shifts = weights[has_mean, None] * (y - m[groups])[has_mean] / kappa[groups[has_mean], None]
        np.add.at(m, groups[has_mean], shifts)
    R = triangle(np.vstack([prior.R, np.sqrt(weights)[:, None] * (y - m[groups])]))
    precision = Wishart(variable, prior.nu + len(y) - count, R)
    of_normals = d / 2 * (np.log(weights / (2 * np.pi)).sum() - np.log(kappa / (2 * np.pi)).sum())
    log_integral = Wishart.log_normaliser(precision.nu, R) - Wishart.log_normaliser(prior.nu, prior.R)
    return NormalWishart(precision, means, m[:-1], kappa) if means else precision, of_normals + log_integral


def _off_diagonal(q: Array, nu: float, rho: Array) -> Array:
    """The quantile of Tᵢⱼ / √(Vᵢᵢ Vⱼⱼ), which is ((1 + ρ) A - (1 - ρ) B) / 2 for independent χ²(ν) A and B.

    Its CDF is an integral over the upper tail probability u of the term with the smaller weight.
    """

    def given(u: Array, t: Array, r: Array) -> Array:
        return special.chdtr(nu, np.maximum(2 * t + (1 - r) * special.chdtri(nu, u), 0) / (1 + r))

    def excess(t: Array, r: Array, level: Array) -> Array:
        possible = special.chdtrc(nu, np.maximum(-2 * t / (1 - r), 0))
        return tanhsinh(given, 0, possible, args=(t, r), atol=1e-16, minlevel=4).integral - level

    r, level = np.abs(rho), np.where(rho < 0, 1 - q, q)
    mean, sd = nu * r, np.sqrt(nu * (1 + r**2))
    bracket = mean - sd / np.sqrt(level), mean + sd / np.sqrt(1 - level)  # by Cantelli's inequality
    return (
        np.where(rho < 0, -1, 1) * find_root(excess, bracket, args=(r, level), tolerances={"fatol": 1e-15}).x
    )

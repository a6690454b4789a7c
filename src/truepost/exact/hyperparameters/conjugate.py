"""The conjugate regression, σ² ~ InverseGamma(a, b) and θ | σ ~ N(m₀, σ² P₀), in closed form.

With N(m, P) the posterior of θ at σ = 1, and n observations (Gelman et al., Bayesian Data Analysis):

    θ | σ, y ~ N(m, σ² P)
    σ² | y   ~ InverseGamma(a + n / 2,  b + (|y - X m|² + (m - m₀)ᵀ P₀⁻¹ (m - m₀)) / 2)

Under a flat prior on θ, the last term is absent, and n is less by the number of coefficients.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from truepost.errors import NotExactError
from truepost.exact import textbook
from truepost.exact.confirmed import confirm, confirm_evidence, evaluated
from truepost.exact.regression.observations import Observations
from truepost.exact.regression.posterior import least_squares
from truepost.exact.regression.prediction import NewRows, Predictions
from truepost.exact.regression.refinement import REFINE_FROM, Solution
from truepost.layout import Array, Indices, Layout
from truepost.models.regression import Regression
from truepost.posterior.base import Posterior, interval_levels
from truepost.posterior.gaussian import Gaussian
from truepost.posterior.prediction import Marginals, Prediction

# A tail with less mass than this is found from its asymptotic form.
UNDERFLOW = 1e-280


def solve_conjugate(model: Regression, *, recursive: bool) -> "ConjugateRegression":
    a, b = (model.unknowns["noise_sd"].parameters[key] for key in ("shape", "scale"))
    count, is_flat = Observations.of(model).count, model.prior_cov is None
    shape, typical_sd = a + (count - is_flat * len(model.prior_mean)) / 2, 1.0
    # Any σ gives the answer, but only one near the posterior's measures the error in the posterior's sds.
    for _ in range(3):
        sd, solution = typical_sd, solve_given(model, typical_sd, recursive=recursive)
        scale = b + (sd * solution.misfit) ** 2 / 2
        typical_sd = math.sqrt(scale / shape)
        if solution.error * max(sd / typical_sd, 1) <= REFINE_FROM:
            break
    solution.require_accuracy()
    if shape <= 1:
        raise NotExactError(
            f"the posterior variance of noise_sd does not exist: its inverse-gamma shape is {shape:g}, "
            "and must pass 1. It needs more data, or a prior with a larger shape"
        )
    gammas = math.lgamma(shape) - shape * math.log(scale) - math.lgamma(a) + a * math.log(b)
    evidence = gammas - solution.log_det + Observations.of(model).log_constant
    unit = Gaussian.from_factor(solution.fit.mean, solution.fit.factor / sd, solution.whitener * sd)
    return ConjugateRegression(model.layout, unit, shape, scale, None if is_flat else evidence, model)


def textbook_conjugate(model: Regression) -> "ConjugateRegression":
    """By the equations as the books print them, refused unless they agree with `solve_conjugate`."""
    default, prior = solve_conjugate(model, recursive=False), model.unknowns["noise_sd"].parameters
    data = Observations.of(model)
    rows = data.rows()[~np.isnan(data.y)]
    arguments = rows[:, :-1], rows[:, -1], model.prior_mean, model.prior_cov, prior["shape"], prior["scale"]
    mean, cov, shape, scale, evidence = evaluated(textbook.conjugate_regression, *arguments)
    evidence += data.log_constant + len(rows) * math.log(2 * math.pi) / 2  # the weights' Jacobian
    confirm(mean, scale / (shape - 1) * cov, default.unit.flat_mean, default.cov()[:-1, :-1])
    confirm_evidence(evidence, default.log_evidence)
    known = None if model.prior_cov is None else evidence
    return ConjugateRegression(model.layout, Gaussian(mean, (cov + cov.T) / 2), shape, scale, known, model)


def solve_given(model: Regression, sd: float, *, recursive: bool = False) -> Solution:
    """The regression at one noise sd. If a flat prior leaves θ unidentified, there is no posterior at any."""
    try:
        return least_squares(model.given(sd), recursive=recursive)
    except ValueError as error:
        if model.prior_cov is None:
            raise NotExactError(str(error)) from None
        raise


class StudentPrediction(Prediction):
    """Each new observation is mean + scale · t, where t has `df` degrees of freedom."""

    def __init__(self, marginals: Marginals, df: float) -> None:
        super().__init__(marginals)
        self.df = df

    @property
    def scale(self) -> Array:
        return np.sqrt(self.observation_var * (self.df - 2) / self.df)

    def cdf(self, y: ArrayLike) -> Array:
        return special.stdtr(self.df, (np.asarray(y) - self.mean) / self.scale)

    def logpdf(self, y: ArrayLike) -> Array:
        squares = ((np.asarray(y) - self.mean) / self.scale) ** 2 / self.df
        norm = special.betaln(self.df / 2, 0.5) + np.log(self.scale * math.sqrt(self.df))
        return -(self.df + 1) / 2 * np.log1p(squares) - norm

    def interval(self, probability: float = 0.95) -> tuple[Array, Array]:
        """The central interval of each observation."""
        low, high = self.observation.quantile(interval_levels(probability))
        return low, high


@dataclass(frozen=True, eq=False, repr=False)
class _Conjugate(Posterior):
    """σ² ~ InverseGamma(shape, scale), and θ = unit.unwhiten(σ z) with z ~ N(0, I): `unit` is θ at σ = 1."""

    variables: Layout
    unit: Gaussian
    shape: float
    scale: float
    evidence: float | None

    error = 0.0

    @property
    def layout(self) -> Layout:
        return self.variables

    @property
    def log_evidence(self) -> float | None:
        return self.evidence

    @property
    def df(self) -> float:
        """The degrees of freedom of θ's marginal, and of a prediction."""
        return 2 * self.shape

    @property
    def _variance(self) -> float:
        return self.scale / (self.shape - 1)

    @property
    def _theta_sd(self) -> Array:
        return math.sqrt(self._variance) * self.unit.flat_sd

    @cached_property
    def _theta_cov(self) -> Array:
        return self._variance * self.unit.factor.T @ self.unit.factor

    def _theta_quantile(self, q: float) -> Array:
        scales = math.sqrt(self.scale / self.shape) * self.unit.flat_sd
        return self.unit.flat_mean + scales * special.stdtrit(self.df, q)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.layout.names)}; {self.df:g} degrees of freedom)"


class NormalInverseGamma(_Conjugate):
    """The variables are "theta" and "noise_sd". `whiten` gives σ's normal score, and then z."""

    hyperparameters = ("noise_sd",)

    @property
    def flat_mean(self) -> Array:
        return np.append(self.unit.flat_mean, math.sqrt(self._variance * math.exp(self._log_share)))

    @property
    def flat_sd(self) -> Array:
        return np.append(self._theta_sd, math.sqrt(-self._variance * math.expm1(self._log_share)))

    @property
    def rank(self) -> int:
        return 1 + self.unit.rank

    def whiten(self, flat: Array) -> Array:
        sd = flat[..., -1:].clip(0)
        with np.errstate(divide="ignore", over="ignore"):
            score = -_gamma_score(self.shape, self.scale / sd**2)
        return np.concatenate([score, self._z(flat)], axis=-1)

    def unwhiten(self, white: Array) -> Array:
        sd = np.sqrt(self.scale / _gamma_quantile(self.shape, -white[..., :1]))
        return np.concatenate([self.unit.unwhiten(sd * white[..., 1:]), sd], axis=-1)

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        cov = np.pad(self._theta_cov, (0, 1))
        cov[-1, -1] = self.flat_sd[-1] ** 2
        return cov[first, second]

    def flat_quantile(self, q: float) -> Array:
        return np.append(self._theta_quantile(q), math.sqrt(self.scale / special.gammainccinv(self.shape, q)))

    def flat_logpdf(self, flat: Array) -> Array:
        outside = flat[..., -1] <= 0
        sd, r = np.where(outside, 1, flat[..., -1]), self.rank - 1
        precision = self.scale / sd**2
        of_sd = self.shape * np.log(precision) - precision - math.lgamma(self.shape) - np.log(sd / 2)
        of_theta = -((self._z(flat) ** 2).sum(-1) + r * np.log(2 * np.pi * sd**2)) / 2 - self.unit.log_volume
        return np.where(outside, -np.inf, of_sd + of_theta)

    def marginal(self, names: Iterable[str]) -> Posterior:
        layout, _ = self.layout.select(names)
        if layout.names == self.layout.names:
            return self
        if layout.names == self.hyperparameters:
            nothing = Gaussian.from_factor(np.empty(0), np.eye(0), np.eye(0))
            return NormalInverseGamma(layout, nothing, self.shape, self.scale, self.evidence)
        return MultivariateT(layout, self.unit, self.shape, self.scale, self.evidence)

    @property
    def _log_share(self) -> float:
        """log(E[σ]² / E[σ²]), by its series where the gamma functions would cancel."""
        a = self.shape - 1
        return math.log(special.poch(a, 0.5) ** 2 / a) if a < 100 else -1 / (4 * a) + 1 / (96 * a**3)

    def _z(self, flat: Array) -> Array:
        return self.unit.whiten(flat[..., :-1]) / np.where(flat[..., -1:] <= 0, np.inf, flat[..., -1:])


@dataclass(frozen=True, eq=False, repr=False)
class ConjugateRegression(NormalInverseGamma, Predictions):
    """Its predictions are Student-t."""

    model: Regression

    def _prediction(self, marginals: Marginals) -> StudentPrediction:
        return StudentPrediction(marginals, self.df)

    def _marginals(self, rows: NewRows) -> Marginals:
        variance = self._variance * np.square(rows.X @ self.unit.factor.T).sum(-1)
        mean, noise_sd = rows.X @ self.unit.flat_mean, np.array([[math.sqrt(self._variance)]])
        (mean,), (sd,) = rows.with_noise(mean[None], variance[None], noise_sd)
        return Marginals.scaled(rows.layout, mean, sd, self.error, self._standard_quantile)

    def _standard_quantile(self, q: float) -> float:
        """Of the Student-t whose sd is 1."""
        return float(special.stdtrit(self.df, q)) * math.sqrt((self.df - 2) / self.df)


class MultivariateT(_Conjugate):
    """θ alone. Given the coordinates before it each is again Student-t, and `whiten` uses those CDFs."""

    @property
    def flat_mean(self) -> Array:
        return self.unit.flat_mean

    @property
    def flat_sd(self) -> Array:
        return self._theta_sd

    @property
    def rank(self) -> int:
        return self.unit.rank

    def whiten(self, flat: Array) -> Array:
        z, df = self.unit.whiten(flat), self.df + np.arange(self.rank, dtype=float)
        before = np.cumulative_sum(z**2, axis=-1, include_initial=True)[..., :-1]
        return _t_score(df, z * np.sqrt(df / (2 * self.scale + before)))

    def unwhiten(self, white: Array) -> Array:
        df = self.df + np.arange(self.rank, dtype=float)
        ratios = _t_quantile(df, white) / np.sqrt(df)
        growth = np.cumulative_prod(1 + ratios**2, axis=-1, include_initial=True)[..., :-1]
        return self.unit.unwhiten(ratios * np.sqrt(2 * self.scale * growth))

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._theta_cov[first, second]

    def flat_quantile(self, q: float) -> Array:
        return self._theta_quantile(q)

    def flat_logpdf(self, flat: Array) -> Array:
        half, squares = self.rank / 2, (self.unit.whiten(flat) ** 2).sum(-1)
        gammas = math.lgamma(self.shape + half) - math.lgamma(self.shape)
        norm = gammas - half * math.log(2 * math.pi * self.scale) - self.unit.log_volume
        return norm - (self.shape + half) * np.log1p(squares / (2 * self.scale))


def _gamma_score(shape: float, x: Array) -> Array:
    """Φ⁻¹ of the CDF of Gamma(shape, 1)."""
    upper = x > shape
    tail = np.empty(x.shape)
    tail[upper], tail[~upper] = special.gammaincc(shape, x[upper]), special.gammainc(shape, x[~upper])
    score = special.ndtri(tail)
    if (far := (tail < UNDERFLOW) & (x > 0) & (x < np.inf)).any():
        # The tail is the density of log x over that density's slope, corrected for its curvature.
        slope = np.abs(x[far] - shape)
        log_density = shape * np.log(x[far]) - x[far] - special.gammaln(shape)
        score[far] = special.ndtri_exp(log_density - np.log(slope + x[far] / slope))
    return np.where(upper, -score, score)


def _gamma_quantile(shape: float, score: Array) -> Array:
    upper, tail = score > 0, special.ndtr(-np.abs(score))
    x = np.empty(score.shape)
    x[upper], x[~upper] = special.gammainccinv(shape, tail[upper]), special.gammaincinv(shape, tail[~upper])
    return x


def _t_score(df: Array, t: Array) -> Array:
    """Φ⁻¹ of Student's CDF."""
    tail = special.stdtr(df, -np.abs(t))
    score = special.ndtri(tail)
    if (far := (tail < UNDERFLOW) & np.isfinite(t)).any():
        # The first term of the incomplete beta function's continued fraction.
        a, ratio = np.broadcast_to(df / 2, t.shape)[far], (t**2 / df)[far]
        log_tail = -a * np.log1p(ratio) + np.log1p(1 / ratio) / 2 - np.log(2 * a) - special.betaln(a, 0.5)
        score[far] = special.ndtri_exp(log_tail)
    return -np.sign(t) * score


def _t_quantile(df: Array, score: Array) -> Array:
    return -np.sign(score) * special.stdtrit(df, special.ndtr(-np.abs(score)))

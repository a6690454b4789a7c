"""A regression whose noise sd has any prior: one decomposition solves it at every sd."""

import numpy as np
from scipy.linalg.lapack import dgejsv

from truepost.accuracy import EPS, LIMIT
from truepost.errors import NotExactError
from truepost.exact.hyperparameters.conjugate import solve_conjugate, solve_given, textbook_conjugate
from truepost.exact.hyperparameters.density import ConditionalGaussian
from truepost.exact.hyperparameters.prediction import RegressionMixture
from truepost.exact.hyperparameters.priors import noise_density
from truepost.exact.regression.observations import Observations
from truepost.exact.regression.prediction import NewRows
from truepost.exact.regression.refinement import Solution
from truepost.layout import Array, Indices
from truepost.models.regression import Regression
from truepost.posterior.base import Posterior, white_logpdf
from truepost.posterior.gaussian import Gaussian

LOG_2PI = np.log(2 * np.pi)
# Where y is this many times larger than its residuals, they are found again at their own scale.
LARGE_SIGNAL = 1e5


def solve_regression(model: Regression, method: str | None = None) -> Posterior:
    """The posterior of "theta" and "noise_sd": in closed form if the prior is conjugate, or by quadrature."""
    family = model.unknowns["noise_sd"].family
    methods = (
        ("batch", "recursive", "textbook", "quadrature") if family == "conjugate" else ("quadrature", "batch")
    )
    if method not in (None, *methods):
        raise ValueError(f"with this prior on noise_sd, method must be one of {methods}; got {method!r}")
    if method == "textbook":
        return textbook_conjugate(model)
    if family == "conjugate" and method != "quadrature":
        return solve_conjugate(model, recursive=method == "recursive")
    conditional = RegressionConditional(model)
    density = noise_density(model.unknowns, conditional.data_scale, conditional)
    posterior = NoiseMixture.of(model.layout, density, proper=model.is_proper)
    posterior.model = model

    # The decomposition does not measure its own error, so it is held against a solver that does.
    solution = solve_given(model, posterior.mode[0])
    solution.require_accuracy()
    error = posterior.distance(posterior.mode, Gaussian.from_factor(solution.fit.mean, solution.fit.factor))
    if not error <= LIMIT:
        raise NotExactError(
            f"the regression is too ill-conditioned for an exact answer: rounding moves it by {error:.0e} "
            "sd. Centre and scale the columns of X"
        )
    posterior.error = max(posterior.error, error)
    return posterior


class RegressionConditional(ConditionalGaussian):
    """With θ = basis.unwhiten(z), a prior z ~ N(m, I) and X = U diag(s) Vᵀ, the z along V stay independent:

        z | σ, y ~ N((s b + q m) / (s² + q), σ² / (s² + q)),   b = Uᵀ y.

    q is σ² for a fixed prior, 1 for a conjugate one and 0 for a flat one. σ is in units of `_unit`.
    """

    def __init__(self, model: Regression) -> None:
        super().__init__(self._solve)
        self._unit, solution, data = _reduced(model)
        self._count, self._rss = Observations.of(model).count, data[-1, -1] ** 2
        self._flat = model.prior_cov is None
        self._conjugate, self._log_constant = model.is_conjugate, Observations.of(model).log_constant
        X, y, centre, prior = data[:-1, :-1], data[:-1, -1], solution.fit.mean, solution.prior
        if self._flat:
            self.basis = Gaussian.from_factor(centre, solution.fit.factor, solution.whitener)
            self._s, self._b, self._m = np.ones(len(y)), np.zeros(len(y)), np.zeros(len(y))
            self._log_volume = -solution.log_det
        else:
            U, self._s, V = _svd(X @ prior.B.T)
            self.basis = Gaussian.from_factor(centre, V.T @ prior.B, prior.B_inverse @ V)
            (self._b, unexplained), self._m = np.split(y @ U, [len(V)]), self.basis.whiten(prior.centre)
            self._rss += float(unexplained @ unexplained)
            self._log_volume = Gaussian.from_factor(centre, prior.B).log_volume
        self.data_scale = self._unit * float((self._rss or y @ y) / max(self._count, 1)) ** 0.5

    def log_integrals(self, values: Array) -> Array:
        sd = values / self._unit
        q = self._prior_weight(sd)
        misfit = self._rss + ((self._b - self._s * self._m) ** 2 * (q / (self._s**2 + q))).sum(1)
        if self._flat:
            shrinkage = len(self._s) * (np.log(sd[:, 0]) + LOG_2PI / 2) + self._log_volume
        else:
            shrinkage = -np.log1p(self._s**2 / q).sum(1) / 2
        return (
            shrinkage + self._log_constant - self._count * np.log(values[:, 0]) - misfit / sd[:, 0] ** 2 / 2
        )

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        means, sds = self.z_moments(values)
        return self.log_integrals(values), self.basis.unwhiten(means), np.sqrt(sds**2 @ self.basis.factor**2)

    def mean_cov(self, values: Array, weights: Array) -> Array:
        factor = self.basis.factor.T * np.sqrt(weights @ self.z_moments(values)[1] ** 2)
        return factor @ factor.T

    def mean_pair_cov(self, values: Array, weights: Array, first: Indices, second: Indices) -> Array:
        return self.mean_cov(values, weights)[first, second]

    def whiten(self, values: Array, flat: Array, out: Array) -> None:
        means, sds = self.z_moments(values)
        out[:] = (self.basis.whiten(flat) - means) / sds

    def unwhiten(self, values: Array, white: Array, out: Array) -> None:
        means, sds = self.z_moments(values)
        out[:] = self.basis.unwhiten(means + sds * white)

    def logpdf(self, values: Array, flat: Array) -> Array:
        means, sds = self.z_moments(values)
        return white_logpdf((self.basis.whiten(flat) - means) / sds) - np.log(sds).sum(1) - self._log_volume

    def z_moments(self, values: Array) -> tuple[Array, Array]:
        """The means and sds of z."""
        sd = values / self._unit
        q = self._prior_weight(sd)
        precision = self._s**2 + q
        return (self._s * self._b + q * self._m) / precision, sd / np.sqrt(precision)

    def _prior_weight(self, sd: Array) -> Array:
        return np.full_like(sd, not self._flat) if self._flat or self._conjugate else sd**2

    def _solve(self, value: Array) -> Gaussian:
        (mean,), (sd,) = self.z_moments(value[None])
        basis = self.basis
        return Gaussian.from_factor(basis.unwhiten(mean), sd[:, None] * basis.factor, basis.whitener / sd)


class NoiseMixture(RegressionMixture):
    def _row_moments(self, rows: NewRows, values: Array) -> tuple[Array, Array]:
        """In z, the variance keeps the digits that collinear columns would cost X Cov(θ) Xᵀ."""
        conditional = self.density.conditional
        assert isinstance(conditional, RegressionConditional)
        (means, sds), loadings = conditional.z_moments(values), conditional.basis.factor @ rows.X.T
        return rows.X @ conditional.basis.flat_mean + means @ loadings, sds**2 @ loadings**2


def _reduced(model: Regression) -> tuple[float, Solution, Array]:
    """A unit for σ, the solution at that σ, and the QR factor of [X, y - X mean] / unit."""

    def at(unit: float) -> tuple[float, Solution, Array]:
        solution = solve_given(model, unit)
        return (
            unit,
            solution,
            Observations.of(model.given(unit)).residuals(solution.fit.mean).triangle[0],
        )

    unit, solution, data = at(1.0)
    size, residual = np.sqrt(np.nansum((model.y / model.row_sd) ** 2)), data[-1, -1]
    # A residual that is mere rounding is a perfect fit, and would otherwise pass for a tiny noise.
    if residual <= 16 * EPS * size:
        data[-1, -1] = 0.0
    elif size > LARGE_SIGNAL * residual:
        return at(residual / np.sqrt(Observations.of(model).count))
    return unit, solution, data


def _svd(X: Array) -> tuple[Array, Array, Array]:
    """Jacobi's method, whose small singular values stay accurate when the columns differ in scale."""
    if not X.any():
        return np.eye(len(X)), np.zeros(X.shape[1]), np.eye(X.shape[1])
    s, U, V, work, _, failed = dgejsv(X, joba=2, jobu=1, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("the singular values of X did not converge")
    return U, s * work[0] / work[1], V

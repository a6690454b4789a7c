"""Simulated chains whose distribution and mixing are known exactly, right or with a planted fault."""

from dataclasses import dataclass

import numpy as np

from truepost.kernels.reference_samplers import autoregress
from truepost.layout import Array
from truepost.posterior.base import Posterior


@dataclass(frozen=True)
class Chains:
    """Stationary chains with lag-one autocorrelation `rho`, and `slow_rho` in `slow` random directions."""

    rho: float = 0.5
    chains: int = 4
    draws: int = 1000
    slow: int = 0
    slow_rho: float = 0.995

    def white(self, size: int, rng: np.random.Generator) -> Array:
        """(chain, draw, size), each draw N(0, I)."""
        white = autoregress(rng.standard_normal((self.chains, self.draws, size)), self.rho)
        if self.slow:
            directions = np.linalg.qr(rng.standard_normal((size, self.slow)))[0]
            slow = autoregress(rng.standard_normal((self.chains, self.draws, self.slow)), self.slow_rho)
            white += (slow - white @ directions) @ directions.T
        return white

    def right(self, exact: Posterior, rng: np.random.Generator) -> Array:
        """(chain, draw, entry), as are all that follow."""
        return exact.unwhiten(self.white(exact.rank, rng))

    def shifted(self, exact: Posterior, rng: np.random.Generator, by: Array | float) -> Array:
        """Means off by so many sds."""
        return self.right(exact, rng) + by * exact.flat_sd

    def scaled(self, exact: Posterior, rng: np.random.Generator, by: Array | float) -> Array:
        """Sds multiplied by so much."""
        return exact.flat_mean + by * (self.right(exact, rng) - exact.flat_mean)

    def independent_steps(self, exact: Posterior, rng: np.random.Generator) -> Array:
        """Each step of a trajectory from its right marginal, and independent of the other steps."""
        entries = np.arange(exact.layout.size).reshape(exact.layout.variables[0].shape)
        return self.stepwise(
            exact.flat_mean[entries], exact.pair_cov(entries[..., None], entries[:, None]), rng
        )

    def stepwise(self, mean: Array, cov: Array, rng: np.random.Generator) -> Array:
        """Independent steps with means (T, n) and covariances (T, n, n)."""
        white = self.white(mean.size, rng).reshape(-1, *mean.shape).swapaxes(0, 1)
        steps = mean[:, None] + white @ np.linalg.cholesky(cov).mT
        return steps.swapaxes(0, 1).reshape(self.chains, self.draws, -1)

    def student(self, exact: Posterior, rng: np.random.Generator, df: int) -> Array:
        """A multivariate Student-t with the right mean and covariance."""
        chi_square = (self.white(df, rng) ** 2).sum(-1, keepdims=True)
        return exact.unwhiten(self.white(exact.rank, rng) * np.sqrt((df - 2) / chi_square))

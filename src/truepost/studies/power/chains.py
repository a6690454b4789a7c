"""Simulated chains whose distribution and mixing are known exactly, right or with a planted fault."""

from dataclasses import dataclass

import numpy as np

from truepost.kernels import kernel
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
        white = _correlate(rng.standard_normal((self.chains, self.draws, size)), self.rho)
        if self.slow:
            directions = np.linalg.qr(rng.standard_normal((size, self.slow)))[0]
            slow = _correlate(rng.standard_normal((self.chains, self.draws, self.slow)), self.slow_rho)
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

    def student(self, exact: Posterior, rng: np.random.Generator, freedom: int) -> Array:
        """A multivariate Student-t with the right mean and covariance."""
        chi_square = (self.white(freedom, rng) ** 2).sum(-1, keepdims=True)
        return exact.unwhiten(self.white(exact.rank, rng) * np.sqrt((freedom - 2) / chi_square))


@kernel
def _correlate(noise: Array, rho: float) -> Array:
    """Turns independent N(0, 1) values into AR(1) chains along the second axis, in place."""
    fresh = np.sqrt(1 - rho**2)
    for chain in noise:
        for draw in range(1, len(chain)):
            before, now = chain[draw - 1], chain[draw]
            for i in range(len(now)):
                now[i] = rho * before[i] + fresh * now[i]
    return noise

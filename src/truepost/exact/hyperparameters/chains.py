"""A trajectory's states at many values of its unknown sds at once."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.density import ConditionalGaussian, batches
from truepost.exact.methods import solve_known
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.kernels import batched_smoother
from truepost.kernels.batched_smoother import Conditionals, ScaledModel
from truepost.kernels.decorrelate import decorrelate
from truepost.layout import Array, Indices
from truepost.linalg import cholesky_factor, factor_inverse
from truepost.models.trajectory import ScaledCovariance, Trajectory
from truepost.posterior.base import white_logpdf

# The batched smoother takes at most this many values side by side, so that its work stays in the cache.
MAX_LANES = 128
# The sd that stands for none. Rotations are not harmed by rows of such unlike sizes.
NO_NOISE = 1e-60
# A term's share of a variance or a covariance below this is rounding.
NO_SHARE = 1e-12


class TrajectoryConditional(ConditionalGaussian):
    """The states at many values of the sds at once, as Markov chains: x[k] = F[k] x[k-1] + c[k] + B[k] w[k].

    The w[k] are the whitened coordinates. Arrays from the kernels have the batch on their last axis.
    """

    def __init__(self, model: Trajectory, typical: Array) -> None:
        super().__init__(partial(solve_given, model, None))
        self._scaled, self._q_variances, self._r_variances = _scaled(model, typical)
        self._steps, self._n = len(model.y), len(model.initial_mean)
        self._size = self._steps * self._n
        self._stack_index = np.arange(self._steps).clip(max=len(self._scaled.G) - 1)
        # What no sd changes is taken from one plain solve, such as the entries that the model fixes.
        self._example = self.at(typical)
        self._is_fixed = self._example.flat_sd.reshape(self._steps, self._n) == 0
        _, self._example_chain = next(self._chains(typical[None]))
        # (T, n): the entries of w that move a state. An observation without noise takes one away.
        pivots = np.einsum("kii->ki", self._example_chain.R[..., 0])
        self._is_noisy = self._scaled.is_noisy[self._stack_index] & (pivots < NO_NOISE**-0.5)
        if self._is_noisy.sum() != self._example.rank:
            raise NotExactError("the two solvers differ on the posterior's rank")

    def log_integrals(self, values: Array) -> Array:
        entries = self._n**2 + self._q_variances[..., 0].size + self._r_variances[..., 0].size
        parts = (values[part] for part in batches(len(values), entries, MAX_LANES))
        return np.concatenate(
            [batched_smoother.log_evidence(self._scaled, *self._sds(part)) for part in parts]
        )

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        logs, (means, sds) = np.empty(len(values)), np.empty((2, len(values), self._size))
        for part, chain in self._chains(values):
            logs[part] = chain.log_evidence
            means[part] = batched_smoother.states(chain, np.zeros_like(chain.c)).reshape(self._size, -1).T
            variances = np.einsum("kiil->lki", batched_smoother.step_covs(chain))
            sds[part] = np.sqrt(variances).reshape(-1, self._size)
        return logs, means, sds

    def step_moments(self, values: Array, steps: Indices) -> Iterator[tuple[slice, Array, Array]]:
        """The states' means, (K, steps, n), and covariances at some steps, a batch at a time."""
        for part, chain in self._chains(values):
            moments = (
                batched_smoother.states(chain, np.zeros_like(chain.c)),
                batched_smoother.step_covs(chain),
            )
            means, covs = (np.moveaxis(moment[steps], -1, 0) for moment in moments)
            yield part, means, covs

    def mean_cov(self, values: Array, weights: Array) -> Array:
        """Cov(x[k], x[j]) = F[k] Cov(x[k-1], x[j]), for j < k."""
        n, lower = self._n, np.zeros((self._size, self._size))
        for part, chain in self._chains(values):
            P, with_past = batched_smoother.step_covs(chain), np.empty((n, 0, chain.c.shape[-1]))
            for k in range(self._steps):
                with_past = np.concatenate([np.einsum("ijl,jpl->ipl", chain.F[k], with_past), P[k]], axis=1)
                lower[k * n : (k + 1) * n, : (k + 1) * n] += with_past @ weights[part]
        return np.tril(lower) + np.tril(lower, -1).T

    def mean_pair_cov(self, values: Array, weights: Array, first: Indices, second: Indices) -> Array:
        """The same recursion, in strides of 1, 2, 4, … steps: those that make up each pair's lag."""
        (early, column), (late, row) = (
            np.divmod(f(first, second), self._n) for f in (np.minimum, np.maximum)
        )
        lag, cov = late - early, np.zeros(len(first))
        for part, chain in self._chains(values, len(first) * self._n**2):
            moved, strides, stride = batched_smoother.step_covs(chain)[early, :, column], chain.F[1:], 1
            while stride <= lag.max():
                chosen = np.flatnonzero(lag & stride)
                start = early[chosen] + lag[chosen] % stride
                moved[chosen] = np.einsum("pijl,pjl->pil", strides[start], moved[chosen])
                strides, stride = (
                    np.einsum("kijl,kjml->kiml", strides[stride:], strides[:-stride]),
                    2 * stride,
                )
            cov += moved[np.arange(len(lag)), row] @ weights[part]
        return cov

    def whiten(self, values: Array, flat: Array, out: Array) -> None:
        for part, chain in self._chains(values):
            np.copyto(
                out[part], self._white(chain, flat[part]), where=np.isfinite(chain.log_evidence)[:, None]
            )

    def unwhiten(self, values: Array, white: Array, out: Array) -> None:
        for part, chain in self._chains(values):
            w = np.zeros_like(chain.c)
            w[self._is_noisy] = white[part].T
            out[part] = batched_smoother.states(chain, w).reshape(self._size, -1).T

    def logpdf(self, values: Array, flat: Array) -> Array:
        example = self._example
        at_mean = example.flat_logpdf(example.flat_mean) - white_logpdf(np.zeros(example.rank))
        logs = [
            white_logpdf(self._white(c, flat[part])) + self._log_det(c) for part, c in self._chains(values)
        ]
        return np.concatenate(logs) + at_mean - self._log_det(self._example_chain)

    def _white(self, chain: Conditionals, flat: Array) -> Array:
        """w[k] = R[k] q[k]⁻¹ G[k]⁺ (x[k] - F[k] x[k-1] - c[k])"""
        x = np.ascontiguousarray(flat.T).reshape(chain.c.shape)
        noise = x - chain.c
        noise[1:] -= np.einsum("kijl,kjl->kil", chain.F[1:], x[:-1])
        e = self._G_inverses.mT @ noise / chain.q[self._stack_index]
        return np.einsum("kijl,kjl->kil", chain.R, e)[self._is_noisy].T

    def _log_det(self, chain: Conditionals) -> Array:
        """Of the map from x to w, but for a term that no sd changes."""
        return np.log((np.einsum("kiil->kil", chain.R) / chain.q[self._stack_index])[self._is_noisy]).sum(0)

    @cached_property
    def _G_inverses(self) -> Array:
        return factor_inverse(self._scaled.G)[self._stack_index]

    def _chains(self, values: Array, more_entries: int = 0) -> Iterator[tuple[slice, Conditionals]]:
        """A batch at a time, where the caller holds `more_entries` for each value."""
        for part in batches(len(values), self._size * self._n + more_entries, MAX_LANES):
            chain, fixed = batched_smoother.chain(self._scaled, *self._sds(values[part])), self._is_fixed
            chain.F[fixed] = chain.B[fixed] = 0.0
            chain.c[fixed] = self._example.flat_mean[fixed.ravel(), None]
            yield part, chain

    def _sds(self, values: Array) -> tuple[Array, Array]:
        """q and r."""
        squares = np.vstack([np.ones(len(values)), values.T**2])
        return np.sqrt(self._q_variances @ squares), np.sqrt(self._r_variances @ squares)


def solve_given(model: Trajectory, method: str | None, value: Array) -> TrajectoryPosterior:
    given = solve_known(model.given(**dict(zip(model.unknowns, value, strict=True))), method)
    assert isinstance(given, TrajectoryPosterior)
    given.log_evidence = given.log_integral  # It weighs the sds even after a flat start.
    return given


def _scaled(model: Trajectory, typical: Array) -> tuple[ScaledModel, Array, Array]:
    """The model in noises that are independent at all values of the sds, and those noises' variances.

    Each variance is a row that multiplies [1, sd₁², sd₂², …]. `NotExactError` if the noises that are
    independent at the typical sds do not stay so.
    """
    sds, n = dict(zip(model.unknowns, typical, strict=True)), len(model.initial_mean)
    A, u, Q, C, d, R = model.given(**sds).stacks
    G, terms = cholesky_factor(Q), model.process_terms
    if len(terms) > 1 and np.count_nonzero(Q) > np.count_nonzero(Q.diagonal(0, 1, 2)):
        # Whitened terms that commute have the eigenvectors of any generic combination.
        W, rank = factor_inverse(G), G.any(2).sum(1)
        mix = sum((k + 2) ** 0.5 * sds.get(t.name or "", 1.0) ** 2 * t.times for k, t in enumerate(terms))
        G = np.linalg.eigh(W.mT @ mix @ W)[1].mT @ G * (np.arange(n) >= n - rank[:, None])[..., None]
    W = factor_inverse(G)
    q = _variances(terms, lambda times: W.mT @ times @ W, G.any(2), sds)

    y, C, noise_sd = decorrelate(model.y - d, C, R)
    is_noisy = (noise_sd > 0) & (~np.isnan(y) if len(noise_sd) > 1 else True)
    weights = np.divide(1, noise_sd, out=np.zeros(is_noisy.shape), where=is_noisy)[..., None]

    def whitened(times: Array) -> Array:
        for _ in range(2):
            times = (weights * decorrelate(model.y, times, R)[1]).mT
        return times

    r = _variances(model.observation_terms, whitened, is_noisy, sds)
    r = r * np.where(noise_sd > 0, noise_sd, NO_NOISE)[..., None] ** 2

    start = np.eye(n) if model.initial_cov is None else cholesky_factor(model.initial_cov)
    A, u = np.concatenate([np.zeros((1, n, n)), A]), np.vstack([model.initial_mean, u])
    G, q = np.concatenate([start[None], G]), np.concatenate([np.eye(1, 1 + len(sds)).repeat(n, 0)[None], q])
    # Copies give every model's arrays one type, since a kernel is compiled anew for each.
    A, u, G, y, C = (np.array(a, order="C") for a in (A, u, G, y, C))
    return ScaledModel(A, u, G, G.any(2), y, C, model.initial_cov is None), q, r


def _variances(
    terms: tuple[ScaledCovariance, ...],
    whitened: Callable[[Array], Array],
    is_noisy: np.ndarray,
    sds: dict[str, float],
) -> Array:
    """(steps, noises, 1 + sds), of noises that are white at `sds`. One that is not `is_noisy` gets 1."""
    variances = np.zeros((*is_noisy.shape, 1 + len(sds)))
    for term in terms:
        square, share = sds.get(term.name or "", 1.0) ** 2, np.ones(is_noisy.shape)
        if len(terms) > 1:
            cov = square * whitened(term.times)
            if np.abs(np.triu(cov, 1)).max(initial=0) > NO_SHARE:
                raise NotExactError("the noises' correlations change with the sds")
            share = cov.diagonal(0, 1, 2)
        variances[..., [None, *sds].index(term.name)] += share * (share > NO_SHARE) / square
    return np.where(is_noisy[..., None], variances, np.eye(1, 1 + len(sds)))

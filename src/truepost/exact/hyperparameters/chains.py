"""A trajectory's states at many values of its unknown sds at once."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.density import ConditionalGaussian, batches
from truepost.exact.methods import solve_known
from truepost.exact.trajectory.links import LinkProducts
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.kernels import batched_smoother
from truepost.kernels.batched_smoother import Conditionals, ScaledModel
from truepost.kernels.decorrelate import decorrelate
from truepost.layout import Array, Indices
from truepost.linalg import cholesky_factor, factor_inverse
from truepost.models.trajectory import ScaledCovariance, Trajectory, at_steps
from truepost.posterior.base import white_logpdf

# The batched smoother takes at most this many values side by side, so that its work stays in the cache.
MAX_LANES = 128
# About how many numbers a batch of chains may hold. Fewer would leave a long series too few lanes.
CHAIN_ENTRIES = 8_000_000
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
        self._stack_index = np.arange(self._steps).clip(max=len(self._scaled.motion) - 1)
        # What no sd changes is taken from one plain solve, such as the entries that the model fixes.
        self._example = self.at(typical)
        self._is_fixed = self._example.flat_sd == 0
        self._patterns = batched_smoother.patterns(self._scaled, self._is_fixed.reshape(self._steps, self._n))
        _, self._example_chain = next(self._chains(typical[None]))
        # The entries of w that move a state. An observation without noise takes one away.
        R, self._is_noisy = self._example_chain.R, self._scaled.is_noisy[self._stack_index].ravel()
        self._is_noisy[self._is_noisy] = R.values[R.starts[:-1][self._is_noisy], 0] < NO_NOISE**-0.5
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
            means[part] = batched_smoother.states(chain).T
            sds[part] = np.sqrt(batched_smoother.covariances(chain, np.empty(0, np.intp))[0].T)
        return logs, means, sds

    def projections(self, values: Array, steps: Indices, M: Array) -> Iterator[tuple[slice, Array, Array]]:
        """The means, (K, steps, rows), and covariances of M[k] x[k] at some steps, a batch at a time."""
        (distinct, places), (count, rows, n) = np.unique(steps, return_inverse=True), M.shape
        for part, chain in self._chains(values, 2 * count * max(rows, n) ** 2):
            lanes, P = chain.c.shape[1], batched_smoother.covariances(chain, distinct)[1][places]
            means = M @ batched_smoother.states(chain).reshape(self._steps, n, lanes)[steps]
            covs = M[:, None] @ (M @ P.reshape(count, n, n * lanes)).reshape(count, rows, n, lanes)
            yield part, np.moveaxis(means, -1, 0), np.moveaxis(covs, -1, 0)

    def mean_cov(self, values: Array, weights: Array) -> Array:
        """Cov(x[k], x[j]) = F[k] Cov(x[k-1], x[j]), for j < k."""
        n, lower = self._n, np.zeros((self._size, self._size))
        for part, chain in self._chains(values, 3 * self._size * n):
            P = np.moveaxis(batched_smoother.covariances(chain, np.arange(self._steps))[1], -1, 1)
            F, with_past = self._links(chain), np.empty((P.shape[1], n, 0))
            for k in range(self._steps):
                with_past = np.concatenate([F[k] @ with_past, P[k]], axis=2)
                lower[k * n : (k + 1) * n, : (k + 1) * n] += np.tensordot(weights[part], with_past, 1)
        return np.tril(lower) + np.tril(lower, -1).T

    def mean_pair_cov(self, values: Array, weights: Array, first: Indices, second: Indices) -> Array:
        """The same for single entries."""
        n, cov = self._n, np.zeros(len(first))
        (early, column), (late, row) = (np.divmod(f(first, second), n) for f in (np.minimum, np.maximum))
        (steps, places), apart = np.unique(early, return_inverse=True), early < late
        for_links = (self._size + int(apart.sum()) * n) * n if apart.any() else 0
        for part, chain in self._chains(values, len(first) * n + for_links):
            left = batched_smoother.covariances(chain, steps)[1][places, :, column].mT
            found = left[np.arange(len(row)), :, row]
            if apart.any():
                right = np.eye(n)[row[apart], None].repeat(left.shape[1], 1)
                links = LinkProducts(self._links(chain)[1:])
                found[apart] = links.between(early[apart], late[apart], left[apart], right)
            cov += found @ weights[part]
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
            out[part] = batched_smoother.states(chain, w).T

    def logpdf(self, values: Array, flat: Array) -> Array:
        example = self._example
        at_mean = example.flat_logpdf(example.flat_mean) - white_logpdf(np.zeros(example.rank))
        logs = [
            white_logpdf(self._white(c, flat[part])) + self._log_det(c) for part, c in self._chains(values)
        ]
        return np.concatenate(logs) + at_mean - self._log_det(self._example_chain)

    def _white(self, chain: Conditionals, flat: Array) -> Array:
        """w[k] = R[k] q[k]⁻¹ G[k]⁺ (x[k] - F[k] x[k-1] - c[k])"""
        x, expected, white = np.ascontiguousarray(flat.T), chain.c.copy(), np.zeros(chain.c.shape)
        batched_smoother.add_product(chain.F, x, expected)
        noise = (x - expected).reshape(self._steps, self._n, -1)
        e = self._G_inverses.mT @ noise / chain.q[self._stack_index]
        batched_smoother.add_product(chain.R, e.reshape(x.shape), white)
        return white[self._is_noisy].T

    def _log_det(self, chain: Conditionals) -> Array:
        """Of the map from x to w, but for a term that no sd changes. A row of R starts at its diagonal."""
        pivots, q = chain.R.values[chain.R.starts[:-1][self._is_noisy]], chain.q[self._stack_index]
        return np.log(pivots / q.reshape(chain.c.shape)[self._is_noisy]).sum(0)

    def _links(self, chain: Conditionals) -> Array:
        """F as dense matrices, (T, K, n, n)."""
        (starts, columns, values), n = chain.F, self._n
        rows = np.arange(self._size).repeat(np.diff(starts))
        F = np.zeros((self._steps, values.shape[1], n, n))
        F[rows // n, :, rows % n, columns % n] = values
        return F

    @cached_property
    def _G_inverses(self) -> Array:
        return factor_inverse(self._scaled.motion[:, : self._n, : self._n].mT)[self._stack_index]

    def _chains(self, values: Array, more_entries: int = 0) -> Iterator[tuple[slice, Conditionals]]:
        """A batch at a time, where the caller holds `more_entries` for each value."""
        entries = sum(len(columns) for _, columns in self._patterns) + self._size + more_entries
        for part in batches(len(values), entries, MAX_LANES, CHAIN_ENTRIES):
            chain = batched_smoother.chain(self._scaled, *self._sds(values[part]), self._patterns)
            chain.c[self._is_fixed] = self._example.flat_mean[self._is_fixed, None]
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
    steps = np.arange(max(len(A), len(u), len(G)))
    motion = np.zeros((len(steps), n + 1, 2 * n + 1))
    A, u, G, q = (at_steps(stack, steps) for stack in (A, u, G, q))
    motion[:, :n], motion[:, n, -1] = np.concatenate([G.mT, A, -u[..., None]], axis=2), 1
    # Copies give every model's arrays one type, since a kernel is compiled anew for each.
    y, C = (np.array(a, order="C") for a in (y, C))
    return ScaledModel(motion, G.any(2), y, C, model.initial_cov is None), q, r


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

"""One run of the compiled filter and smoother in float64, with a bound on its rounding errors."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truepost.accuracy import EPS, evidence_unit
from truepost.arrays import read_only
from truepost.exact.trajectory.answer import Answer, Chain, Projection, Query
from truepost.kernels.decorrelate import decorrelate
from truepost.kernels.kalman_filter import Output, System, run_filter, run_whitening
from truepost.kernels.kalman_smoother import run_smoother
from truepost.kernels.lanes import Size, fixed_size, open_size
from truepost.kernels.rows import RELIABLE_SD
from truepost.layout import Array
from truepost.linalg import cholesky_factor, factor_inverse
from truepost.models.trajectory import Trajectory

# A series with this many states in all gets kernels compiled for the state's size, up to a limit.
FIXED_SIZE_ENTRIES = 10_000
FIXED_SIZE_LIMIT = 32
_NO_STATES = np.empty((0, 0, 0))


class StateSpace(NamedTuple):
    """A trajectory's numbers, with the offsets taken off y. A stack has one entry if it is constant."""

    initial_mean: Array
    initial_cov: Array
    A: Array
    u: Array
    Q: Array
    y: Array
    C: Array
    R: Array

    @staticmethod
    def of(model: Trajectory) -> "StateSpace":
        assert model.initial_cov is not None
        A, u, Q, C, d, R = model.stacks
        y = model.y - d if np.count_nonzero(d) else model.y
        return StateSpace(model.initial_mean, model.initial_cov, A, u, Q, y, C, R)

    def system(self, nudge: float = 0.0) -> System:
        initial = np.concatenate([self.initial_mean[None], cholesky_factor(self.initial_cov)])
        y, C, noise_sd = decorrelate(self.y, self.C, self.R)
        # Every model's arrays get one type, since a kernel is compiled anew for each.
        A, u, G, y, C, noise_sd = map(read_only, (self.A, self.u, cholesky_factor(self.Q), y, C, noise_sd))
        return System(
            initial, A, u, G, y, C, noise_sd, bool(np.count_nonzero(noise_sd) < noise_sd.size), nudge
        )


class FastRun:
    """`noise_means` turns on the filter's guard against huge filtered means. `System` explains `nudge`."""

    def __init__(
        self, space: StateSpace, query: Query, noise_means: bool = False, nudge: float = 0.0
    ) -> None:
        self.space, self.query, self.system = space, query, space.system(nudge)
        (steps, m), n = space.y.shape, len(space.initial_mean)
        is_fixed = steps * max(n, 2) >= FIXED_SIZE_ENTRIES and n <= FIXED_SIZE_LIMIT
        make_size = fixed_size if is_fixed else open_size
        self._size: Size = make_size(n)
        self.operations = steps * 5 * (n + 2) * (n + m)
        self.out = Output(
            predicted=np.empty((steps, n + 1, n)) if query == "filtered" else _NO_STATES,
            states=np.empty((steps, n + 1, n)),
            links=np.empty((steps, 2 * n + 1, n)) if query == "smoothed" else _NO_STATES,
            misfits=np.full((steps * self.system.has_noise_free, m), np.nan),
            sizes=np.empty(n),
        )
        self.log_evidence, self._squares, self._magnification = run_filter(
            self.operations, self._size, make_size(2 + noise_means), self.system, self.out
        )

    def answer(self) -> Answer:
        """Its error is a bound, to first order. It is far too large wherever an sd is tiny or zero."""
        mean, cov, cancellation = self._moments()
        magnification = self._magnification + cancellation + self._decorrelation()
        # Errors in the innovations reach the evidence in proportion to the innovations.
        to_evidence = math.sqrt(1 + self._squares / len(self.space.y)) / evidence_unit(self.log_evidence)
        error = EPS * magnification * max(to_evidence, 1)
        error = error if math.isfinite(self.log_evidence) else math.inf
        chain = FastChain(self) if self.query == "smoothed" else None
        return Answer(mean, cov, float(self.log_evidence), float(error), chain)

    def smooth(self, factors: Array = _NO_STATES) -> tuple[Array, Array, Array]:
        """The means, the covariances, and each state's least variance."""
        steps, _, n = self.out.states.shape
        mean, cov, least = np.empty((steps, n)), np.empty((steps, n, n)), np.empty(n)
        run_smoother(self.operations, self._size, self.out.states, self.out.links, mean, cov, factors, least)
        return mean, cov, least

    def _moments(self) -> tuple[Array, Array, float]:
        """Also by how much the numbers that made them outweigh their sds."""
        sizes = self.out.sizes
        if self.query == "smoothed":
            mean, cov, least = self.smooth()
            return mean, cov, _cancellation(sizes, least)
        with np.errstate(all="ignore"):
            if isinstance(self.query, Projection):
                C = self.query.C
                states, sizes = self.out.states[-len(C) :] @ C.mT, np.abs(C).max(0) @ sizes
            else:
                states = np.stack([self.out.states, self.out.predicted])
            mean, cov = states[..., 0, :].copy(), states[..., 1:, :].mT @ states[..., 1:, :]
        least = cov.diagonal(0, -2, -1).reshape(-1, len(sizes)).min(0)
        return mean, cov, _cancellation(sizes, least) if np.isfinite(cov).all() else math.inf

    def _decorrelation(self) -> float:
        """What making the observations independent adds to the magnification of rounding errors."""
        R, sd = self.space.R, self.system.noise_sd
        if R.shape[-1] == 1 or np.count_nonzero(R) == np.count_nonzero(R.diagonal(0, 1, 2)):
            return 0.0
        with np.errstate(all="ignore"):
            sd = np.where(np.isnan(self.system.y), np.inf, sd) if len(sd) > 1 else sd
            condition = (R.diagonal(0, 1, 2) / sd**2).max() * math.sqrt(len(self.space.y) + self._squares)
            return condition + (np.abs(self.space.C) @ self.out.sizes / sd).max()


def _cancellation(sizes: Array, variances: Array) -> float:
    pairs = zip(sizes.tolist(), variances.tolist(), strict=True)
    return sum(size / math.sqrt(var) if var > RELIABLE_SD**2 else math.inf for size, var in pairs)


class FastChain(Chain):
    """In the filter's own noises z. What takes another pass is found on first use."""

    def __init__(self, run: FastRun) -> None:
        n = len(run.out.sizes)
        self.F, self.H, self.L = run.out.links[:, 1 : n + 1], run.out.links[:, n + 1 :], run.out.states[:, 1:]
        self._run = run

    @cached_property
    def U(self) -> Array:  # type: ignore[override]
        factors = np.empty(self.L.shape)
        self._run.smooth(factors)
        return factors

    @cached_property
    def is_used(self) -> NDArray[np.bool_]:  # type: ignore[override]
        system, (steps, n, _) = self._run.system, self.L.shape
        if not system.has_noise_free and system.initial[1:].any(1).all():
            # Every z[k] is in use, so only the zero rows of G are left over: nothing is ever mixed into them.
            return np.vstack([np.broadcast_to(system.G.any(2), (steps - 1, n)), np.ones(n, bool)])
        moves = self.inverse.any(2)
        return np.vstack([moves[1:, n:], moves[-1, :n]])

    @property
    def inverse(self) -> Array:  # type: ignore[override]
        system, (steps, n, _) = self._run.system, self.L.shape
        inverses = np.concatenate([factor_inverse(system.initial[None, 1:]), factor_inverse(system.G)])
        maps = np.zeros((steps, 2 * n, 3 * n))
        run_whitening(2 * self._run.operations, open_size(n), system, np.ascontiguousarray(inverses), maps)
        return maps

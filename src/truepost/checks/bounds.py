"""Tests that hold however slowly the chains mix, so that slow mixing hides no gross fault.

An average of draws from one distribution is never more spread than a single draw (Jensen). So Chernoff's
bound for one draw holds for a chain's average, and independent chains multiply their evidence.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from truepost.checks.run import Frame, Run
from truepost.checks.significance import BOUNDS_SHARE, Signal
from truepost.checks.tally import SQUARE
from truepost.layout import Array


def gross_signals(run: Run, alpha: float) -> list[Signal]:
    tests = list(_tests(run))
    found = []
    for kind, whitened, subjects, values, p_values in tests:
        adjusted = p_values * len(p_values) * len(tests) / BOUNDS_SHARE
        found += [
            Signal(kind, whitened, int(subjects[i]), float(values[i]), float(adjusted[i]))
            for i in np.flatnonzero(adjusted <= alpha)
        ]
    return found


def _tests(run: Run) -> Iterator[tuple[str, bool, np.ndarray, Array, Array]]:
    exact, chains = run.exact, run.draws.chains
    frames: list[tuple[Frame, bool]] = [(run.user, False)] if exact.is_gaussian else []
    for frame, whitened in [*frames, (run.white, True)]:
        live, tally = frame.live, frame.tally
        slack, mean, square = frame.blur.slack[live], tally.mean[live], tally.square[live]
        yield "mean", whitened, live, mean, 2 * np.exp(-chains / 2 * (np.abs(mean) - slack).clip(0) ** 2)
        yield "sd", whitened, live, square - 1, _chi_square_bound(square, slack, chains)
        # Given a scalar near zero, whitening the rest may magnify one draw's rounding without limit.
        single = live if exact.is_gaussian or not exact.scalars else live[: len(exact.scalars)]
        excess = tally.peak[single] - 6 * frame.blur.noise[single]
        yield "outlier", whitened, single, tally.peak[single], 2 * frame.draws * special.ndtr(-excess)
    if exact.jointly_white:
        square, slack = (
            run.white.tally.batches.by_chain[:, run.white.tally.section(SQUARE)].mean(1),
            run.white.blur.slack.mean(keepdims=True),
        )
        yield (
            "chain radius",
            True,
            np.arange(chains),
            square - 1,
            _chi_square_bound(square, slack, exact.rank),
        )
        square = square.mean(keepdims=True)
        yield (
            "pooled sd",
            True,
            np.arange(1),
            square - 1,
            _chi_square_bound(square, slack, chains * exact.rank),
        )


def _chi_square_bound(square: Array, slack: Array, freedom: int) -> Array:
    nearest = np.clip(1, square - slack, square + slack).clip(np.finfo(float).tiny)
    return 2 * np.exp(-freedom / 2 * (nearest - 1 - np.log(nearest)))

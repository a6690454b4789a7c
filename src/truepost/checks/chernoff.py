"""Tests that hold however slowly the chains mix, so that slow mixing hides no gross fault.

An average of draws from one distribution is never more spread than a single draw (Jensen). So Chernoff's
bound for one draw holds for a chain's average, and independent chains multiply their bounds.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from truepost.checks import calibration
from truepost.checks.batch_means import SQUARE
from truepost.checks.significance import Rejection
from truepost.checks.summary import Frame, Summary
from truepost.layout import Array


def chernoff_tests(summary: Summary, alpha: float) -> list[Rejection]:
    tests = list(_tests(summary))
    found = []
    for kind, whitened, subjects, values, p_values in tests:
        adjusted = p_values * len(p_values) * len(tests) / calibration.CHERNOFF_SHARE
        found += [
            Rejection(kind, whitened, int(subjects[i]), float(values[i]), float(adjusted[i]))
            for i in np.flatnonzero(adjusted <= alpha)
        ]
    return found


def _tests(summary: Summary) -> Iterator[tuple[str, bool, np.ndarray, Array, Array]]:
    exact, chains = summary.exact, summary.chains
    frames: list[tuple[Frame, bool]] = [(summary.scores, False)] if exact.is_gaussian else []
    for frame, whitened in [*frames, (summary.white, True)]:
        live, moments = frame.live, frame.moments
        bias, mean, square = frame.bias[live], moments.mean[live], moments.square[live]
        yield "mean", whitened, live, mean, 2 * np.exp(-chains / 2 * (np.abs(mean) - bias).clip(0) ** 2)
        yield "sd", whitened, live, square - 1, _chi_square_bound(square, bias, chains)
        # Given a hyperparameter near zero, whitening the rest may magnify one draw's rounding without limit.
        single = (
            live if exact.is_gaussian or not exact.hyperparameters else live[: len(exact.hyperparameters)]
        )
        if summary.tally.first.weights is None:  # or a draw may lie as far away as its weight is small
            excess = moments.peak[single] - 6 * frame.noise[single]
            yield "outlier", whitened, single, moments.peak[single], 2 * frame.draws * special.ndtr(-excess)
    if exact.jointly_white:
        square, bias = (
            summary.white.moments.batches.by_chain[:, summary.white.moments.section(SQUARE)].mean(1),
            summary.white.bias.mean(keepdims=True),
        )
        yield (
            "chain radius",
            True,
            np.arange(chains),
            square - 1,
            _chi_square_bound(square, bias, exact.rank),
        )
        square = square.mean(keepdims=True)
        yield (
            "pooled sd",
            True,
            np.arange(1),
            square - 1,
            _chi_square_bound(square, bias, chains * exact.rank),
        )


def _chi_square_bound(square: Array, bias: Array, df: int) -> Array:
    nearest = np.clip(1, square - bias, square + bias).clip(np.finfo(float).tiny)
    return 2 * np.exp(-df / 2 * (nearest - 1 - np.log(nearest)))

"""The words for errors in the tails."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from truepost.checks import statistics
from truepost.checks.explain.account import Account, among, coordinate_name, least_p
from truepost.checks.run import Frame, Run
from truepost.checks.significance import Signal
from truepost.checks.tally import TAIL_LEVELS
from truepost.checks.words import percent
from truepost.layout import Array

_WORDS = {
    "tails": ("tails too light", "tails too heavy"),
    "skew": ("skewed to the left", "skewed to the right"),
}


def tails_and_skews(run: Run, signals: list[Signal], alone: bool) -> Iterator[Account]:
    """Only what errors of the mean and sd leave unexplained. Whitened ones speak if nothing else does."""
    for kind, words in _WORDS.items():
        explained = {False: _if_gaussian(run.user, kind), True: _if_gaussian(run.white, kind)}
        each = among(signals, kind, whitened=None if alone else False)
        each = [s for s in each if abs(explained[s.whitened][s.subject] / s.value) < 0.3]
        pool = among(signals, f"pooled {kind}")
        pool = [s for s in pool if abs(explained[kind == "tails"].mean() / s.value) < 0.3]
        if kind == "tails" and alone and not pool and not each:
            pool = among(signals, "radius")
        if pool and len({signal.subject for signal in each if not signal.whitened}) != 1:
            yield Account(
                abs(pool[0].value) / 10, f"{words[pool[0].value > 0]} throughout", kind, least_p(pool)
            )
        elif each:
            worst = min(each, key=lambda signal: (signal.whitened, signal.p_value))
            message = f"{coordinate_name(run, worst.subject, worst.whitened)}: {words[worst.value > 0]}"
            yield Account(abs(worst.value) / 10, message, kind, worst.p_value)


def _if_gaussian(frame: Frame, kind: str) -> Array:
    """What a shape statistic would be for Gaussian draws with the sampled mean and sd."""
    mean, sd = frame.tally.mean, np.maximum(frame.tally.sd, 1e-12)
    sign, bump = (
        special.erf(mean / sd / np.sqrt(2)),
        np.sqrt(2 / np.pi) * sd * np.exp(-((mean / sd) ** 2) / 2),
    )
    family = statistics.tails(frame) if kind == "tails" else statistics.skews(frame)
    moments = np.r_[mean, mean**2 + sd**2, mean * sign + bump, (mean**2 + sd**2) * sign + mean * bump]
    explained = np.zeros(len(mean))
    explained[family.subjects] = family.constant + (family.weights * moments[family.columns]).sum(0)
    return explained


def scalar_tails(run: Run, signals: list[Signal]) -> Iterator[Account]:
    """A scalar such as a noise scale is far from Gaussian, so its tails say more than its moments."""
    for index, name in enumerate(run.exact.scalars):
        entry = run.exact.layout.slices[name].start
        found = [
            *(s for s in among(signals, "scalar tail") if s.subject // (2 * len(TAIL_LEVELS)) == index),
            *(s for s in among(signals, "mean", "sd", "tails", "skew", whitened=True) if s.subject == index),
            *(s for s in among(signals, "mean", whitened=False) if s.subject == entry),
        ]
        if found:
            yield Account(np.inf, _worst_tail(run, index), "scalar", least_p(found))


def thin_tails(run: Run) -> Iterator[str]:
    """Tails that the draws all but lack, for a run too slow to prove that a fault."""
    for index in range(len(run.exact.scalars)):
        if _missed(run, index).any():
            yield _worst_tail(run, index, verb="may be")


def _shares(run: Run, index: int) -> Array:
    """(low and high, level)"""
    return run.tallies.tails.overall.reshape(-1, 2, len(TAIL_LEVELS))[index].clip(0, 1)


def _missed(run: Run, index: int) -> np.ndarray:
    return (_shares(run, index) < TAIL_LEVELS / 5) & (TAIL_LEVELS * run.draws.total >= 30)


def _worst_tail(run: Run, index: int, verb: str = "are") -> str:
    shares, missed = _shares(run, index), _missed(run, index)
    surprise = special.rel_entr(shares, TAIL_LEVELS) + special.rel_entr(1 - shares, 1 - TAIL_LEVELS)
    # A sampler that cannot enter a tail piles up at its edge, so the empty tail is the cause to name.
    surprise *= missed if missed.any() else 1
    side, level = np.unravel_index(surprise.argmax(), surprise.shape)
    share, exact = float(shares[side, level]), float(TAIL_LEVELS[level])
    how = "missed" if share < exact else "drawn too often"
    name = run.exact.scalars[index]
    if index and run.exact.jointly_white:
        name += f", given {run.exact.scalars[0]},"
    size, end = (("small", "lowest"), ("large", "highest"))[side]
    return (
        f"{size} values of {name} {verb} {how}: "
        f"the posterior's {end} {percent(exact)} holds {percent(share, 2)} of the draws"
    )

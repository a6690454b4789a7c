"""The words for errors in the tails."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from truepost.checks import statistics
from truepost.checks.batch_means import TAIL_LEVELS
from truepost.checks.explain.explanation import Explanation, among, coordinate_name, least_p
from truepost.checks.significance import Rejection
from truepost.checks.summary import Frame, Summary
from truepost.checks.words import listed, percent
from truepost.layout import Array

_WORDS = {
    "tails": ("tails too light", "tails too heavy"),
    "skew": ("skewed to the left", "skewed to the right"),
}


def tails_and_skews(summary: Summary, rejections: list[Rejection], alone: bool) -> Iterator[Explanation]:
    """Only what errors of the mean and sd leave unexplained. Whitened ones speak if nothing else does."""
    for kind, words in _WORDS.items():
        explained = {False: _if_gaussian(summary.scores, kind), True: _if_gaussian(summary.white, kind)}
        each = among(rejections, kind, whitened=None if alone else False)
        each = [r for r in each if abs(explained[r.whitened][r.subject] / r.value) < 0.3]
        pool = among(rejections, f"pooled {kind}")
        pool = [r for r in pool if abs(explained[kind == "tails"].mean() / r.value) < 0.3]
        if kind == "tails" and alone and not pool and not each:
            pool = among(rejections, "radius")
        if pool and len({r.subject for r in each if not r.whitened}) != 1:
            yield Explanation(
                abs(pool[0].value) / 10, f"{words[pool[0].value > 0]} throughout", kind, least_p(pool)
            )
        elif each:
            worst = min(each, key=lambda r: (r.whitened, r.p_value))
            message = f"{coordinate_name(summary, worst.subject, worst.whitened)}: {words[worst.value > 0]}"
            yield Explanation(abs(worst.value) / 10, message, kind, worst.p_value)


def _if_gaussian(frame: Frame, kind: str) -> Array:
    """What a shape statistic would be for Gaussian draws with the sampled mean and sd."""
    mean, sd = frame.moments.mean, np.maximum(frame.moments.sd, 1e-12)
    sign = special.erf(mean / sd / np.sqrt(2))
    bump = np.sqrt(2 / np.pi) * sd * np.exp(-((mean / sd) ** 2) / 2)
    family = statistics.tails(frame) if kind == "tails" else statistics.skews(frame)
    moments = np.r_[mean, mean**2 + sd**2, mean * sign + bump, (mean**2 + sd**2) * sign + mean * bump]
    explained = np.zeros(len(mean))
    explained[family.subjects] = family.constant + (family.weights * moments[family.columns]).sum(0)
    return explained


def hyperparameter_tails(summary: Summary, rejections: list[Rejection]) -> Iterator[Explanation]:
    """A hyperparameter such as a noise scale is far from Gaussian, so its tails say more than its moments."""
    for index, name in enumerate(summary.exact.hyperparameters):
        in_tails = among(rejections, "hyperparameter tail")
        in_moments = among(rejections, "mean", "sd", "tails", "skew", whitened=True)
        found = [r for r in in_tails if r.subject // (2 * len(TAIL_LEVELS)) == index]
        found += [r for r in in_moments if r.subject == index]
        in_means = among(rejections, "mean", whitened=False)
        found += [r for r in in_means if summary.exact.layout.label(r.subject) == name]
        if found:
            yield Explanation(np.inf, _worst_tail(summary, index), "scalar", least_p(found))


def thin_tails(summary: Summary) -> Iterator[str]:
    """Tails that the draws all but lack, for a run too slow to prove that a fault."""
    for index in range(len(summary.exact.hyperparameters)):
        if _missed(summary, index).any():
            yield _worst_tail(summary, index, verb="may be")


def _shares(summary: Summary, index: int) -> Array:
    """(low and high, level)"""
    return summary.averages.tails.overall.reshape(-1, 2, len(TAIL_LEVELS))[index].clip(0, 1)


def _missed(summary: Summary, index: int) -> np.ndarray:
    return (_shares(summary, index) < TAIL_LEVELS / 5) & (TAIL_LEVELS * summary.tally.effective >= 30)


def _worst_tail(summary: Summary, index: int, verb: str = "are") -> str:
    shares, missed = _shares(summary, index), _missed(summary, index)
    surprise = special.rel_entr(shares, TAIL_LEVELS) + special.rel_entr(1 - shares, 1 - TAIL_LEVELS)
    # A sampler that cannot enter a tail piles up at its edge, so the empty tail is the cause to name.
    surprise *= missed if missed.any() else 1
    side, level = np.unravel_index(surprise.argmax(), surprise.shape)
    share, exact = float(shares[side, level]), float(TAIL_LEVELS[level])
    how = "missed" if share < exact else "drawn too often"
    name = summary.exact.hyperparameters[index]
    if index and summary.exact.jointly_white:
        name += f", given {listed(summary.exact.hyperparameters[:index])},"
    size, end = (("small", "lowest"), ("large", "highest"))[side]
    return (
        f"{size} values of {name} {verb} {how}: "
        f"the posterior's {end} {percent(exact)} holds {percent(share, 2)} of the draws"
    )

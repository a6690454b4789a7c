"""The words for errors of means and sds."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from truepost.checks.draws import Draws
from truepost.checks.error_bound import MomentErrors, moment_errors
from truepost.checks.explain.explanation import Explanation, among, least_p, loadings
from truepost.checks.pooled import groups
from truepost.checks.significance import Rejection
from truepost.checks.summary import Summary
from truepost.checks.words import listed, mean_error, rough, sd_error, side_by_side
from truepost.layout import Array, Indices

_MOST_NAMED = 5
_CANDIDATES = 64


class _Shared(NamedTuple):
    """One error, in all the entries of a mask."""

    group: str
    mask: np.ndarray
    error: float

    def subject(self, moment: str) -> str:
        return f"every {moment} of {self.group}" if self.group else f"every {moment}"

    def leaves(self, named: list[Rejection], error: Array, se: Array) -> list[Rejection]:
        """The rejections that it does not explain."""
        left = np.abs(error - self.error * self.mask) > 4 * se
        return [r for r in named if left[r.subject] or not self.mask[r.subject]]


def means(summary: Summary, errors: MomentErrors, rejections: list[Rejection]) -> Iterator[Explanation]:
    if not (related := among(rejections, "mean", "pooled mean")):
        return
    exact, (error, se) = summary.exact, _of_all_entries(summary, errors, moment=0)
    named = _visible(among(rejections, "mean", whitened=False), error, se)
    shared = _whitened_shift(summary) if exact.is_gaussian else None
    if shared is None or shared.leaves(named, error, se) or (named and shared.mask.sum() == 1):
        shared = _shared_error(summary, named, error, se)
    if shared is not None:
        subject = f"{shared.group}: mean" if shared.mask.sum() == 1 else f"{shared.subject('mean')} about"
        message = f"{subject} {mean_error(shared.error)}"
        yield Explanation(abs(shared.error), message, "mean", least_p(related))
        named = shared.leaves(named, error, se)

    def worded(i: int) -> str:
        if not summary.marginals.regular[i]:
            return f"centre about {mean_error(error[i])}"
        mean = exact.flat_mean[i]
        return f"mean {mean_error(error[i])} ({side_by_side(mean + error[i] * exact.flat_sd[i], mean)})"

    yield from _entries(summary, named, error, worded)


def sds(summary: Summary, errors: MomentErrors, rejections: list[Rejection]) -> Iterator[Explanation]:
    if not (related := among(rejections, "sd", "pooled sd")):
        return
    exact, (error, se) = summary.exact, _of_all_entries(summary, errors, moment=1)
    # A mean square also grows with an error of the mean.
    excess = summary.scores.moments.sd**2 - 1
    named = [r for r in among(rejections, "sd", whitened=False) if excess[r.subject] / r.value > 0.5]
    named = _visible(named, error, se)
    pooled = exact.is_gaussian and among(rejections, "pooled sd")
    if shared := (pooled and _whitened_scale(summary, errors)) or _shared_error(summary, named, error, se):
        message = f"{shared.subject('sd')} about {sd_error(1 + shared.error)}"
        yield Explanation(abs(shared.error), message, "sd", least_p(related))
        named = shared.leaves(named, error, se)

    def worded(i: int) -> str:
        ratio, sd = 1 + error[i], exact.flat_sd[i]
        if not summary.marginals.regular[i]:
            return f"scale about {sd_error(ratio)}"
        return f"sd {sd_error(ratio)} ({side_by_side(ratio * sd, sd)})"

    yield from _entries(summary, named, error, worded)


def chains(summary: Summary, rejections: list[Rejection]) -> Iterator[Explanation]:
    """A chain that is off where the chains together are not."""
    known = {r.subject for r in among(rejections, "mean", whitened=False)}
    if found := [r for r in among(rejections, "chain mean") if r.subject not in known]:
        worst = max(found, key=lambda r: abs(r.value))
        chain = np.abs(summary.scores.moments.batches.by_chain[:, worst.subject]).argmax()
        message = (
            f"{summary.exact.layout.label(worst.subject)}: mean {mean_error(worst.value)} in chain {chain}"
        )
        yield Explanation(abs(worst.value), message, "chain", worst.p_value)


def outliers(summary: Summary, rejections: list[Rejection], original: Draws) -> Iterator[Explanation]:
    """A single draw that is far away, unless the whole run is."""
    sd = summary.scores.moments.sd
    reach = 1.001 * np.abs(summary.scores.moments.mean) + np.where(sd < 1.1, 5, 7) * sd
    if far := [r for r in among(rejections, "outlier", whitened=False) if r.value > reach[r.subject]]:
        worst = max(far, key=lambda r: r.value)
        values = original.entries(np.array([worst.subject]))[..., 0] - summary.exact.flat_mean[worst.subject]
        chain, draw = np.unravel_index(np.abs(values).argmax(), values.shape)
        is_here = summary.tally.early_scores.peak[worst.subject] == worst.value  # and not in a later piece
        which = f"draw {draw} of chain {chain}" if is_here else "a draw"
        hint = "; was the warm-up left in?" if is_here and draw < original.length / 20 else ""
        label = summary.exact.layout.label(worst.subject)
        message = f"{label}: {which} lies {rough(worst.value)} sd from the mean{hint}"
        yield Explanation(worst.value**2 / summary.tally.total, message, "outlier", worst.p_value)


def _visible(named: list[Rejection], error: Array, se: Array) -> list[Rejection]:
    """A normal score's moments also answer to an entry's shape, which may leave its own moments right."""
    return [
        r
        for r in named
        if r.value * error[r.subject] > 0 and abs(error[r.subject]) > min(se[r.subject], abs(r.value) / 8)
    ]


def _of_all_entries(summary: Summary, errors: MomentErrors, moment: int) -> tuple[Array, Array]:
    """The errors of the means or of the sds, and their standard errors, with zeros for the fixed entries."""
    error, se = np.zeros((2, summary.exact.layout.size))
    error[summary.scores.live], se[summary.scores.live] = errors.error[moment], errors.se[moment]
    return error, se


def _entries(
    summary: Summary, named: list[Rejection], error: Array, word: Callable[[int], str]
) -> Iterator[Explanation]:
    """The worst of the entries that the rejections are about, one finding each."""
    p_values = {r.subject: r.p_value for r in sorted(named, key=lambda r: -r.p_value)}
    entries = sorted(p_values, key=lambda index: -abs(error[index]))
    label = summary.exact.layout.label
    for index in entries[:_MOST_NAMED]:
        yield Explanation(abs(error[index]), f"{label(index)}: {word(index)}", named[0].kind, p_values[index])
    if rest := entries[_MOST_NAMED:]:
        message = f"the {named[0].kind} is also off in {listed([label(index) for index in rest], 3)}"
        yield Explanation(abs(error[rest[0]]), message, named[0].kind, p_values[rest[0]])


def _shared_error(summary: Summary, named: list[Rejection], error: Array, se: Array) -> _Shared | None:
    """The group that explains most, among those whose entries' errors differ by little but noise."""
    flagged, alike = list({r.subject for r in named}), []
    for name, mask in groups(summary).items():
        common = error[mask].mean()
        unshared = np.mean((error[mask] - common) ** 2 - 2 * se[mask] ** 2)
        if mask[flagged].sum() > max(min(mask.sum() / 10, 100), 1) and unshared < (common / 3) ** 2:
            alike.append(_Shared(name, mask, common))
    return max(alike, key=lambda shared: shared.mask.sum() * shared.error**2, default=None)


def _whitened_scale(summary: Summary, errors: MomentErrors) -> _Shared | None:
    """Where all the sds are off by one factor, the whitened ones show it most precisely."""
    white = summary.white
    sd = white.moments.sd / np.sqrt(1 - white.inverse_ess.clip(0, 0.5))
    noise = moment_errors(white, white.live).se[1]
    common, scatter = np.sqrt(np.mean(sd**2)) - 1, np.mean(noise**2)
    alike = sd.var() < 1.3 * scatter + (common / 4) ** 2 and common**2 > 4 * scatter / len(sd)
    seen = np.mean(errors.error[1])
    agreed = abs(seen - common) < 3 * np.median(errors.se[1]) + abs(common) / 10
    return _Shared("", summary.exact.flat_sd > 0, common) if alike and agreed and len(sd) >= 4 else None


def _whitened_shift(summary: Summary) -> _Shared | None:
    """The entry or group whose shift explains the whitened means, if there is one.

    An error that is lost in one entry's noise may be plain against its neighbours.
    """
    exact, seen, noise = summary.exact, summary.white.moments.mean, summary.white.inverse_ess
    everything = np.arange(exact.layout.size)
    candidates = [
        *((exact.layout.label(i), everything == i) for i in _suspects(summary)),
        *groups(summary).items(),
    ]
    directions = exact.whiten(exact.flat_mean + np.array([mask for _, mask in candidates]) * exact.flat_sd)
    sizes = directions @ seen / np.maximum((directions**2).sum(1), np.finfo(float).tiny)
    left = ((seen - sizes[:, None] * directions) ** 2).sum(1)
    best, gain = int(left.argmin()), (seen**2).sum() - left.min()
    fits = left[best] - noise.sum() < 3 * np.sqrt(2 * (noise**2).sum()) + gain / 50
    return _Shared(*candidates[best], sizes[best]) if fits and gain > 12 * noise.mean() else None


def _suspects(summary: Summary) -> Indices:
    """The entries that the worst whitened mean is likely to come from."""
    live, mean = summary.scores.live, summary.white.moments.mean
    worst = int(np.argmax(np.abs(mean) / np.sqrt(summary.white.inverse_ess + np.finfo(float).tiny)))
    moved = np.argsort(-np.abs(loadings(summary, worst)[live]))
    near = np.argsort(np.abs(np.arange(len(live)) - worst * len(live) / len(mean)))
    return live[np.union1d(moved[:_CANDIDATES], near[:_CANDIDATES])]

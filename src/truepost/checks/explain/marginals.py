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
        """The rejections that it does not account for."""
        left = np.abs(error - self.error * self.mask) > 4 * se
        return [
            rejection for rejection in named if left[rejection.subject] or not self.mask[rejection.subject]
        ]


def means(summary: Summary, errors: MomentErrors, rejections: list[Rejection]) -> Iterator[Explanation]:
    if not (related := among(rejections, "mean", "pooled mean")):
        return
    exact, error, se = (
        summary.exact,
        _with_fixed(summary, errors.error[0]),
        _with_fixed(summary, errors.se[0]),
    )
    named = _visible(among(rejections, "mean", whitened=False), error, se)
    shared = _whitened_shift(summary) if exact.is_gaussian else None
    if shared is None or shared.leaves(named, error, se) or (named and shared.mask.sum() == 1):
        shared = _shared_error(summary, named, error, se)
    if shared is not None:
        subject = f"{shared.group}: mean" if shared.mask.sum() == 1 else f"{shared.subject('mean')} about"
        yield Explanation(
            abs(shared.error), f"{subject} {mean_error(shared.error)}", "mean", least_p(related)
        )
        named = shared.leaves(named, error, se)
    sampled = exact.flat_mean + error * exact.flat_sd
    yield from _entries(
        summary,
        named,
        error,
        lambda i: (
            f"mean {mean_error(error[i])} ({side_by_side(sampled[i], exact.flat_mean[i])})"
            if summary.marginals.regular[i]
            else f"centre about {mean_error(error[i])}"
        ),
    )


def sds(summary: Summary, errors: MomentErrors, rejections: list[Rejection]) -> Iterator[Explanation]:
    if not (related := among(rejections, "sd", "pooled sd")):
        return
    sd, error, se = (
        summary.exact.flat_sd,
        _with_fixed(summary, errors.error[1]),
        _with_fixed(summary, errors.se[1]),
    )
    # A mean square also grows with an error of the mean.
    excess = summary.scores.moments.sd**2 - 1
    named = [s for s in among(rejections, "sd", whitened=False) if excess[s.subject] / s.value > 0.5]
    named = _visible(named, error, se)
    shared = (
        _whitened_scale(summary, errors)
        if summary.exact.is_gaussian and among(rejections, "pooled sd")
        else None
    )
    if shared := shared or _shared_error(summary, named, error, se):
        message = f"{shared.subject('sd')} about {sd_error(1 + shared.error)}"
        yield Explanation(abs(shared.error), message, "sd", least_p(related))
        named = shared.leaves(named, error, se)
    yield from _entries(
        summary,
        named,
        error,
        lambda i: (
            f"sd {sd_error(1 + error[i])} ({side_by_side(sd[i] * (1 + error[i]), sd[i])})"
            if summary.marginals.regular[i]
            else f"scale about {sd_error(1 + error[i])}"
        ),
    )


def chains(summary: Summary, rejections: list[Rejection]) -> Iterator[Explanation]:
    """A chain that is off where the chains together are not."""
    known = {rejection.subject for rejection in among(rejections, "mean", whitened=False)}
    if found := [
        rejection for rejection in among(rejections, "chain mean") if rejection.subject not in known
    ]:
        worst = max(found, key=lambda rejection: abs(rejection.value))
        chain = np.abs(summary.scores.moments.batches.by_chain[:, worst.subject]).argmax()
        message = (
            f"{summary.exact.layout.label(worst.subject)}: mean {mean_error(worst.value)} in chain {chain}"
        )
        yield Explanation(abs(worst.value), message, "chain", worst.p_value)


def outliers(summary: Summary, rejections: list[Rejection], original: Draws) -> Iterator[Explanation]:
    """A single draw that is far away, unless the whole run is."""
    sd = summary.scores.moments.sd
    reach = 1.001 * np.abs(summary.scores.moments.mean) + np.where(sd < 1.1, 5, 7) * sd
    if far := [s for s in among(rejections, "outlier", whitened=False) if s.value > reach[s.subject]]:
        worst = max(far, key=lambda rejection: rejection.value)
        values = original.entries(np.array([worst.subject]))[..., 0] - summary.exact.flat_mean[worst.subject]
        chain, draw = np.unravel_index(np.abs(values).argmax(), values.shape)
        hint = "; was the warm-up left in?" if draw < original.length / 20 else ""
        label = summary.exact.layout.label(worst.subject)
        message = f"{label}: draw {draw} of chain {chain} lies {rough(worst.value)} sd from the mean{hint}"
        yield Explanation(worst.value**2 / summary.draws.total, message, "outlier", worst.p_value)


def _visible(named: list[Rejection], error: Array, se: Array) -> list[Rejection]:
    """A normal score's moments also answer to an entry's shape, which may leave its own moments right."""
    return [
        r
        for r in named
        if r.value * error[r.subject] > 0 and abs(error[r.subject]) > min(se[r.subject], abs(r.value) / 8)
    ]


def _with_fixed(summary: Summary, live: Array) -> Array:
    """From the live entries to all."""
    full = np.zeros(summary.exact.layout.size)
    full[summary.scores.live] = live
    return full


def _entries(
    summary: Summary, named: list[Rejection], error: Array, word: Callable[[int], str]
) -> Iterator[Explanation]:
    """The worst of the entries that the rejections are about, one finding each."""
    p_values = {rejection.subject: rejection.p_value for rejection in sorted(named, key=lambda s: -s.p_value)}
    entries = sorted(p_values, key=lambda index: -abs(error[index]))
    label = summary.exact.layout.label
    for index in entries[:_MOST_NAMED]:
        yield Explanation(abs(error[index]), f"{label(index)}: {word(index)}", named[0].kind, p_values[index])
    if rest := entries[_MOST_NAMED:]:
        message = f"the {named[0].kind} is also off in {listed([label(index) for index in rest], 3)}"
        yield Explanation(abs(error[rest[0]]), message, named[0].kind, p_values[rest[0]])


def _shared_error(summary: Summary, named: list[Rejection], error: Array, se: Array) -> _Shared | None:
    """The group that accounts for most, among those whose entries' errors differ by little but noise."""
    flagged, alike = list({rejection.subject for rejection in named}), []
    for name, mask in groups(summary).items():
        common = error[mask].mean()
        unshared = np.mean((error[mask] - common) ** 2 - 2 * se[mask] ** 2)
        if mask[flagged].sum() > max(min(mask.sum() / 10, 100), 1) and unshared < (common / 3) ** 2:
            alike.append(_Shared(name, mask, common))
    return max(alike, key=lambda shared: shared.mask.sum() * shared.error**2, default=None)


def _whitened_scale(summary: Summary, errors: MomentErrors) -> _Shared | None:
    """Where all the sds are off by one factor, the whitened ones show it most precisely."""
    white = summary.white
    sd, noise = (
        white.moments.sd / np.sqrt(1 - white.inverse_ess.clip(0, 0.5)),
        moment_errors(white, white.live).se[1],
    )
    common, scatter = np.sqrt(np.mean(sd**2)) - 1, np.mean(noise**2)
    alike = sd.var() < 1.3 * scatter + (common / 4) ** 2 and common**2 > 4 * scatter / len(sd)
    seen = np.mean(errors.error[1])
    agreed = abs(seen - common) < 3 * np.median(errors.se[1]) + abs(common) / 10
    return _Shared("", summary.exact.flat_sd > 0, common) if alike and agreed and len(sd) >= 4 else None


def _whitened_shift(summary: Summary) -> _Shared | None:
    """The entry or group whose shift accounts for the whitened means, if there is one.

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

"""The words for errors of means and sds."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from truepost.checks.explain.account import Account, among, least_p, loadings
from truepost.checks.pooled import groups
from truepost.checks.precision import Errors, moment_errors
from truepost.checks.run import Run
from truepost.checks.significance import Signal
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

    def leaves(self, named: list[Signal], error: Array, se: Array) -> list[Signal]:
        """The signals that it does not account for."""
        left = np.abs(error - self.error * self.mask) > 4 * se
        return [signal for signal in named if left[signal.subject] or not self.mask[signal.subject]]


def means(run: Run, errors: Errors, signals: list[Signal]) -> Iterator[Account]:
    if not (related := among(signals, "mean", "pooled mean")):
        return
    exact, error, se = run.exact, run.user.tally.mean, _with_fixed(run, errors.se[0])
    named = among(signals, "mean", whitened=False)
    shared = _whitened_shift(run) if exact.is_gaussian else None
    if shared is None or shared.leaves(named, error, se) or (named and shared.mask.sum() == 1):
        shared = _shared_error(run, named, error, se)
    if shared is not None:
        subject = f"{shared.group}: mean" if shared.mask.sum() == 1 else f"{shared.subject('mean')} about"
        yield Account(abs(shared.error), f"{subject} {mean_error(shared.error)}", "mean", least_p(related))
        named = shared.leaves(named, error, se)
    sampled = exact.flat_mean + error * exact.flat_sd
    yield from _entries(
        run,
        named,
        error,
        lambda i: f"mean {mean_error(error[i])} ({side_by_side(sampled[i], exact.flat_mean[i])})",
    )


def sds(run: Run, errors: Errors, signals: list[Signal]) -> Iterator[Account]:
    if not run.exact.is_gaussian or not (related := among(signals, "sd", "pooled sd")):
        return
    sd, error, se = run.exact.flat_sd, _with_fixed(run, errors.error[1]), _with_fixed(run, errors.se[1])
    # A mean square also grows with an error of the mean.
    excess = run.user.tally.sd**2 - 1
    named = [s for s in among(signals, "sd", whitened=False) if excess[s.subject] / s.value > 0.5]
    shared = _whitened_scale(run, errors) if among(signals, "pooled sd") else None
    if shared := shared or _shared_error(run, named, error, se):
        message = f"{shared.subject('sd')} about {sd_error(1 + shared.error)}"
        yield Account(abs(shared.error), message, "sd", least_p(related))
        named = shared.leaves(named, error, se)
    yield from _entries(
        run,
        named,
        error,
        lambda i: f"sd {sd_error(1 + error[i])} ({side_by_side(sd[i] * (1 + error[i]), sd[i])})",
    )


def chains(run: Run, signals: list[Signal]) -> Iterator[Account]:
    """A chain that is off where the chains together are not."""
    known = {signal.subject for signal in among(signals, "mean", whitened=False)}
    if found := [signal for signal in among(signals, "chain mean") if signal.subject not in known]:
        worst = max(found, key=lambda signal: abs(signal.value))
        chain = np.abs(run.user.tally.batches.by_chain[:, worst.subject]).argmax()
        message = f"{run.exact.layout.label(worst.subject)}: mean {mean_error(worst.value)} in chain {chain}"
        yield Account(abs(worst.value), message, "chain", worst.p_value)


def outliers(run: Run, signals: list[Signal]) -> Iterator[Account]:
    """A single draw that is far away, unless the whole run is."""
    sd = run.user.tally.sd
    reach = 1.001 * np.abs(run.user.tally.mean) + np.where(sd < 1.1, 5, 7) * sd
    if far := [s for s in among(signals, "outlier", whitened=False) if s.value > reach[s.subject]]:
        worst = max(far, key=lambda signal: signal.value)
        values = run.draws.entries(np.array([worst.subject]))[..., 0] - run.exact.flat_mean[worst.subject]
        chain, draw = np.unravel_index(np.abs(values).argmax(), values.shape)
        hint = "; was the warm-up left in?" if draw < run.draws.length / 20 else ""
        label = run.exact.layout.label(worst.subject)
        message = f"{label}: draw {draw} of chain {chain} lies {rough(worst.value)} sd from the mean{hint}"
        yield Account(worst.value**2 / run.draws.total, message, "outlier", worst.p_value)


def _with_fixed(run: Run, live: Array) -> Array:
    """From the live entries to all."""
    full = np.zeros(run.exact.layout.size)
    full[run.user.live] = live
    return full


def _entries(run: Run, named: list[Signal], error: Array, word: Callable[[int], str]) -> Iterator[Account]:
    """The worst of the entries that the signals are about, one finding each."""
    p_values = {signal.subject: signal.p_value for signal in sorted(named, key=lambda s: -s.p_value)}
    entries = sorted(p_values, key=lambda index: -abs(error[index]))
    label = run.exact.layout.label
    for index in entries[:_MOST_NAMED]:
        yield Account(abs(error[index]), f"{label(index)}: {word(index)}", named[0].kind, p_values[index])
    if rest := entries[_MOST_NAMED:]:
        message = f"the {named[0].kind} is also off in {listed([label(index) for index in rest], 3)}"
        yield Account(abs(error[rest[0]]), message, named[0].kind, p_values[rest[0]])


def _shared_error(run: Run, named: list[Signal], error: Array, se: Array) -> _Shared | None:
    """The group that accounts for most, among those whose entries' errors differ by little but noise."""
    flagged, alike = list({signal.subject for signal in named}), []
    for name, mask in groups(run).items():
        common = error[mask].mean()
        unshared = np.mean((error[mask] - common) ** 2 - 2 * se[mask] ** 2)
        if mask[flagged].sum() > max(min(mask.sum() / 10, 100), 1) and unshared < (common / 3) ** 2:
            alike.append(_Shared(name, mask, common))
    return max(alike, key=lambda shared: shared.mask.sum() * shared.error**2, default=None)


def _whitened_scale(run: Run, errors: Errors) -> _Shared | None:
    """Where all the sds are off by one factor, the whitened ones show it most precisely."""
    white = run.white
    sd, noise = white.tally.sd / np.sqrt(1 - white.slowness.clip(0, 0.5)), moment_errors(white).se[1]
    common, scatter = np.sqrt(np.mean(sd**2)) - 1, np.mean(noise**2)
    alike = sd.var() < 1.3 * scatter + (common / 4) ** 2 and common**2 > 4 * scatter / len(sd)
    seen = np.mean(errors.error[1])
    agreed = abs(seen - common) < 3 * np.median(errors.se[1]) + abs(common) / 10
    return _Shared("", run.exact.flat_sd > 0, common) if alike and agreed and len(sd) >= 4 else None


def _whitened_shift(run: Run) -> _Shared | None:
    """The entry or group whose shift accounts for the whitened means, if there is one.

    An error that is lost in one entry's noise may be plain against its neighbours.
    """
    exact, seen, noise = run.exact, run.white.tally.mean, run.white.slowness
    everything = np.arange(exact.layout.size)
    candidates = [*((exact.layout.label(i), everything == i) for i in _suspects(run)), *groups(run).items()]
    directions = exact.whiten(exact.flat_mean + np.array([mask for _, mask in candidates]) * exact.flat_sd)
    sizes = directions @ seen / np.maximum((directions**2).sum(1), np.finfo(float).tiny)
    left = ((seen - sizes[:, None] * directions) ** 2).sum(1)
    best, gain = int(left.argmin()), (seen**2).sum() - left.min()
    fits = left[best] - noise.sum() < 3 * np.sqrt(2 * (noise**2).sum()) + gain / 50
    return _Shared(*candidates[best], sizes[best]) if fits and gain > 12 * noise.mean() else None


def _suspects(run: Run) -> Indices:
    """The entries that the worst whitened mean is likely to come from."""
    live, mean = run.user.live, run.white.tally.mean
    worst = int(np.argmax(np.abs(mean) / np.sqrt(run.white.slowness + np.finfo(float).tiny)))
    moved = np.argsort(-np.abs(loadings(run, worst)[live]))
    near = np.argsort(np.abs(np.arange(len(live)) - worst * len(live) / len(mean)))
    return live[np.union1d(moved[:_CANDIDATES], near[:_CANDIDATES])]

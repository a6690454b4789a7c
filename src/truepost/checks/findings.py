"""Signals in the user's words and units, worst first.

One fault sets off many statistics. The wording looks for the simplest account of them: one error that a
group of entries shares, then single entries, and only then a combination in whitened coordinates.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from truepost.checks import statistics
from truepost.checks.evidence import sampled_correlation
from truepost.checks.precision import Errors
from truepost.checks.run import Frame, Run
from truepost.checks.significance import Signal
from truepost.checks.tally import step_size
from truepost.checks.words import high_or_low, listed, mean_error, percent, rough, sd_error
from truepost.layout import Array
from truepost.results import Finding

_MOST_NAMED = 5
_CANDIDATES = 128


@dataclass(frozen=True)
class _Account:
    """A finding, with the size of its error in about posterior sds."""

    size: float
    message: str
    kind: str
    p_value: float


def describe(run: Run, errors: Errors, signals: list[Signal]) -> list[Finding]:
    scalars = list(_scalar_tails(run, signals))
    marginals = [*_means(run, errors, signals), *_sds(run, errors, signals)]
    accounts = [*marginals, *_dependence(run, signals, marginals_right=not marginals and not scalars)]
    accounts += _outliers(run, signals)
    accounts = scalars + accounts or list(_joint(run, signals))
    accounts += _shapes(run, signals, alone=not accounts)
    if not accounts:
        worst = min(signals, key=lambda signal: signal.p_value)
        accounts = [
            _Account(0, "the draws' joint distribution is not the posterior's", "joint", worst.p_value)
        ]
    accounts.sort(key=lambda account: -account.size)
    return [Finding(account.message, account.kind, p_value=account.p_value) for account in accounts]


def _among(signals: list[Signal], *kinds: str, whitened: bool | None = None) -> list[Signal]:
    return [s for s in signals if s.kind in kinds and whitened in (None, s.whitened)]


def _least(signals: list[Signal]) -> float:
    return min(signal.p_value for signal in signals)


def _spread_out(run: Run, live: Array) -> Array:
    """From the live entries to all."""
    full = np.zeros(run.exact.layout.size)
    full[run.user.live] = live
    return full


def _shared(run: Run, error: Array, se: Array, guess: Callable[[Array], float]) -> tuple[str, Array, float]:
    """The group whose entries best share one error, beyond their noise: its name, its mask and the error."""
    best, found = 0.0, ("", np.zeros(len(error), bool), 0.0)
    for name, mask in statistics.groups(run).items():
        common = guess(mask)
        unshared = np.mean((error[mask] - common) ** 2 - 2 * se[mask] ** 2)
        explained = mask.sum() * common**2
        if mask.sum() > 1 and unshared < (common / 3) ** 2 and explained > best:
            best, found = explained, (f" of {name}" if name else "", mask, common)
    return found


def _named(run: Run, signals: list[Signal], error: Array, word: Callable[[int], str]) -> Iterator[_Account]:
    """The worst of the entries that the signals are about, one finding each."""
    p_values = {s.subject: s.p_value for s in sorted(signals, key=lambda signal: -signal.p_value)}
    entries = sorted(p_values, key=lambda index: -abs(error[index]))
    label = run.exact.layout.label
    for index in entries[:_MOST_NAMED]:
        yield _Account(abs(error[index]), f"{label(index)}: {word(index)}", signals[0].kind, p_values[index])
    if rest := entries[_MOST_NAMED:]:
        message = f"the {signals[0].kind} is also off in {listed([label(i) for i in rest], 3)}"
        yield _Account(abs(error[rest[0]]), message, signals[0].kind, p_values[rest[0]])


def _means(run: Run, errors: Errors, signals: list[Signal]) -> Iterator[_Account]:
    if not (related := _among(signals, "mean", "pooled mean")):
        return
    exact, error, se = run.exact, run.user.tally.mean, _spread_out(run, errors.se[0])
    named = _among(signals, "mean", whitened=False)

    def word(index: int) -> str:
        sampled, true = exact.flat_mean[index] + error[index] * exact.flat_sd[index], exact.flat_mean[index]
        digits = int(
            np.clip(3 + np.log10(max(abs(true), abs(sampled)) / (abs(sampled - true) or 1) + 1), 3, 16)
        )
        return f"mean {mean_error(error[index])} ({sampled:.{digits}g}, exact {true:.{digits}g})"

    def fit(shifts: Array) -> tuple[Array, Array]:
        """Each shift's best size, and whether it accounts for the whitened means' excess over their noise."""
        seen, noise = run.white.tally.mean, run.white.slowness
        directions = exact.whiten(exact.flat_mean + shifts * exact.flat_sd)
        size = directions @ seen / np.maximum((directions**2).sum(1), np.finfo(float).tiny)
        left = ((seen - size[:, None] * directions) ** 2).sum(1)
        excess = (seen**2).sum() - noise.sum()
        return size, np.where(
            left - noise.sum() < excess / 4 + 2 * np.sqrt(2 * (noise**2).sum()), left, np.inf
        )

    if named:
        where, mask, common = _shared(run, error, se, lambda mask: error[mask].mean())
        if sum(mask[signal.subject] for signal in named) > max(mask.sum() / 10, 1):
            yield _Account(
                abs(common), f"every mean{where} about {mean_error(common)}", "mean", _least(related)
            )
            named = [s for s in named if abs(error[s.subject] - common * mask[s.subject]) > 5 * se[s.subject]]
        yield from _named(run, named, error, word)
    elif exact.is_gaussian:
        # An error that is lost in one entry's noise may be plain against its neighbours.
        groups, entries = statistics.groups(run), _near_worst(run)
        singles = np.arange(len(error)) == entries[:, None]
        size, left = fit(np.vstack([singles, *groups.values()]))
        if np.isfinite(left[best := int(np.argmin(left))]):
            subjects = [f"{exact.layout.label(i)}: mean" for i in entries]
            subjects += [f"every mean{f' of {name}' if name else ''} about" for name in groups]
            yield _Account(
                abs(size[best]), f"{subjects[best]} {mean_error(size[best])}", "mean", _least(related)
            )


def _near_worst(run: Run) -> np.ndarray:
    """The entries that the worst whitened mean is likely to come from."""
    live, mean = run.user.live, run.white.tally.mean
    worst = np.argmax(np.abs(mean) / np.sqrt(run.white.slowness + np.finfo(float).tiny))
    moved = np.argsort(-np.abs(_loadings(run, int(worst))[live]))
    near = np.argsort(np.abs(np.arange(len(live)) - worst * len(live) / len(mean)))
    return live[np.union1d(moved[: _CANDIDATES // 2], near[: _CANDIDATES // 2])]


def _loadings(run: Run, coordinate: int) -> Array:
    """How far each entry moves, in sds, along one whitened coordinate."""
    exact = run.exact
    centre, moved = exact.unwhiten(np.outer([0.0, 1.0], np.arange(exact.rank) == coordinate))
    return (moved - centre) / np.where(exact.flat_sd > 0, exact.flat_sd, 1)


def _sds(run: Run, errors: Errors, signals: list[Signal]) -> Iterator[_Account]:
    if not run.exact.is_gaussian or not (related := _among(signals, "sd", "pooled sd")):
        return
    error, se = _spread_out(run, errors.error[1]), _spread_out(run, errors.se[1])
    # A mean square is also raised by an error of the mean.
    named = [
        s
        for s in _among(signals, "sd", whitened=False)
        if error[s.subject] / s.value > 0.1 / (1 + abs(s.value)) ** 0.5
    ]
    white = run.white
    # Where all the sds are off by one factor, the whitened ones show it most precisely.
    overall = np.sqrt(np.mean(white.tally.sd**2 / (1 - white.slowness.clip(0, 0.5)))) - 1
    scaled = np.std(white.tally.sd) < 2 * np.sqrt(white.slowness.mean() + 1 / white.draws) + abs(overall) / 4
    average = error[run.user.live].mean()
    scaled &= abs(average - overall) < 2 * se.max() and abs(overall) > np.sqrt(
        1 / white.draws / white.tally.size
    )
    if scaled and run.exact.rank > 1 and (len(named) > 1 or _among(signals, "pooled sd")):
        where, mask, common = "", run.exact.flat_sd > 0, overall
    else:
        where, mask, common = _shared(run, error, se, lambda mask: error[mask].mean())
        if sum(mask[signal.subject] for signal in named) <= max(mask.sum() / 10, 1):
            common = 0.0
    left = [s for s in named if abs(error[s.subject] - common * mask[s.subject]) > 4 * se[s.subject]]
    if common and not 0 < len(left) == len(named) < 3:
        yield _Account(abs(common), f"every sd{where} about {sd_error(1 + common)}", "sd", _least(related))
        named = left
    sd = run.exact.flat_sd
    yield from _named(
        run,
        named,
        error,
        lambda i: f"sd {sd_error(1 + error[i])} ({sd[i] * (1 + error[i]):.3g}, exact {sd[i]:.3g})",
    )


def _dependence(run: Run, signals: list[Signal], marginals_right: bool) -> Iterator[_Account]:
    (first, second), exact, sampled = run.user.tally.pairs, run.user.correlation, sampled_correlation(run)
    # A pair's statistic also answers to errors of its means and sds, which leave the correlation right.
    scaled = (sampled - exact) / np.maximum(1 - exact**2, 1e-6)
    spread = np.maximum(run.user.tally.square, 1)
    named = [
        s
        for s in _among(signals, "pair", whitened=False)
        if scaled[s.subject] / s.value * max(spread[first[s.subject]], spread[second[s.subject]]) > 0.5
        and abs(scaled[s.subject]) > 3 * np.sqrt(run.user.slowness[first[s.subject]] / 2 + 1 / run.user.draws)
    ]
    if not named:
        return
    layout, lead = run.exact.layout, "marginals right, " if marginals_right else ""
    in_time = any(variable.dims[:1] == ("time",) for variable in layout.variables)
    across = np.abs(exact) > 0.1
    if in_time:
        across &= (second - first) >= step_size(layout)
    if len(named) > 2 and across.any():
        kept = sampled[across] @ exact[across] / (exact[across] @ exact[across])
        if abs(kept - 1) > 0.1:
            how = (
                "lost"
                if abs(kept) < 0.1
                else "too strong"
                if kept > 1
                else "too weak"
                if kept > 0
                else "reversed"
            )
            message = f"{lead}dependence {'across time' if in_time else 'between entries'} {how}"
            yield _Account(np.abs(sampled - exact).max(), message, "dependence", _least(named))
            lead = ""
    named.sort(key=lambda signal: -abs(sampled[signal.subject] - exact[signal.subject]))
    for signal in named[:3]:
        i = signal.subject
        digits = int(np.clip(1.5 - np.log10(abs(sampled[i] - exact[i])), 2, 8))
        pair = f"{layout.label(first[i])} and {layout.label(second[i])}"
        message = f"{pair}: correlation {sampled[i]:z.{digits}f}, exact {exact[i]:z.{digits}f}"
        yield _Account(abs(sampled[i] - exact[i]), message, "dependence", signal.p_value)


def _outliers(run: Run, signals: list[Signal]) -> Iterator[_Account]:
    """A single draw that is far away, unless the whole run is."""
    tally = run.user.tally
    far = _among(signals, "outlier", whitened=False)
    if far := [s for s in far if s.value > abs(tally.mean[s.subject]) + 5 * tally.sd[s.subject]]:
        worst = max(far, key=lambda signal: signal.value)
        values = run.draws.entries(np.array([worst.subject]))[..., 0] - run.exact.flat_mean[worst.subject]
        chain, draw = np.unravel_index(np.abs(values).argmax(), values.shape)
        hint = "; was the warm-up left in?" if draw < run.draws.length / 20 else ""
        label = run.exact.layout.label(worst.subject)
        message = f"{label}: draw {draw} of chain {chain} lies {rough(worst.value)} sd from the mean{hint}"
        yield _Account(worst.value / np.sqrt(run.draws.total), message, "outlier", worst.p_value)


def _coordinate(run: Run, signal: Signal) -> str:
    """What a signal about one coordinate is about."""
    exact = run.exact
    if not signal.whitened:
        return exact.layout.label(signal.subject)
    if signal.subject < len(exact.scalars):
        return exact.scalars[signal.subject]
    leader = exact.layout.label(int(np.abs(_loadings(run, signal.subject)).argmax()))
    if not exact.jointly_white:
        return leader
    return f"a combination led by {leader}" + (f", given {listed(exact.scalars)}" if exact.scalars else "")


def _joint(run: Run, signals: list[Signal]) -> Iterator[_Account]:
    """Faults that no single entry shows."""
    tally = run.white.tally
    if found := _among(signals, "mean", whitened=True):
        worst = max(found, key=lambda signal: abs(signal.value))
        message = f"{_coordinate(run, worst)}: mean off by {rough(worst.value)} of its sd"
        yield _Account(abs(worst.value), message, "mean", worst.p_value)
    elif found := _among(signals, "pooled mean"):
        size = np.sqrt(max((tally.mean**2 - run.white.slowness).sum(), 0) or (tally.mean**2).sum())
        message = f"the means are off together, by about {rough(size, 1)} sd of their worst combination"
        yield _Account(size, message, "mean", _least(found))
    found = [
        s for s in _among(signals, "sd", whitened=True) if (tally.sd[s.subject] ** 2 - 1) / s.value > 0.5
    ]
    if found:
        worst = max(found, key=lambda signal: abs(tally.sd[signal.subject] - 1))
        message = f"{_coordinate(run, worst)}: sd {sd_error(tally.sd[worst.subject])}"
        yield _Account(abs(tally.sd[worst.subject] - 1), message, "sd", worst.p_value)
    elif found := _among(signals, "pooled sd"):
        ratio = np.sqrt(np.mean(tally.sd**2))
        message = f"the spread over all directions is about {sd_error(ratio)}"
        yield _Account(abs(ratio - 1), message, "sd", _least(found))
    elif found := _among(signals, "chain radius"):
        worst = min(found, key=lambda signal: signal.p_value)
        distance = sd_error(np.sqrt(1 + worst.value))
        message = f"chain {worst.subject}: its distance from the posterior's centre is {distance}"
        yield _Account(abs(worst.value), message, "chain", worst.p_value)
    elif found := _among(signals, "pair", "pooled pair"):
        yield _Account(0, "the dependence between entries is slightly off", "dependence", _least(found))


def _gaussian_shape(frame: Frame, kind: str) -> Array:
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


def _shapes(run: Run, signals: list[Signal], alone: bool) -> Iterator[_Account]:
    whitened = not run.exact.is_gaussian
    frame = run.white if whitened else run.user
    wordings = {
        "tails": ("tails too light", "tails too heavy"),
        "skew": ("skewed to the left", "skewed to the right"),
    }
    for kind, words in wordings.items():
        explained = _gaussian_shape(frame, kind)
        each = _among(signals, kind, whitened=None if alone else whitened)
        each = [s for s in each if s.whitened != whitened or explained[s.subject] / s.value < 0.3]
        pool = _among(signals, f"pooled {kind}")
        source = run.white if kind == "tails" else frame
        pool = [s for s in pool if abs(_gaussian_shape(source, kind).mean() / s.value) < 0.3]
        if kind == "tails" and alone:
            pool = pool or _among(signals, "radius")
        if pool and len(each) != 1:
            yield _Account(
                abs(pool[0].value) / 10, f"{words[pool[0].value > 0]} throughout", kind, pool[0].p_value
            )
        elif each:
            worst = min(each, key=lambda signal: (signal.whitened, signal.p_value))
            message = f"{_coordinate(run, worst)}: {words[worst.value > 0]}"
            yield _Account(abs(worst.value) / 10, message, kind, worst.p_value)


def _scalar_tails(run: Run, signals: list[Signal]) -> Iterator[_Account]:
    """The tail of each wrong scalar whose share of the draws is furthest from the exact one."""
    levels = statistics.TAIL_LEVELS
    for index, name in enumerate(run.exact.scalars):
        found = [s for s in _among(signals, "scalar tail") if s.subject // (2 * len(levels)) == index]
        found += [
            s
            for s in _among(signals, "mean", "sd", "tails", "skew", "outlier", whitened=True)
            if s.subject == index
        ]
        found += [
            s
            for s in _among(signals, "mean", whitened=False)
            if s.subject == run.exact.layout.slices[name].start
        ]
        if found:
            yield _Account(np.inf, scalar_tail(run, index), "scalar", _least(found))


def scalar_tail(run: Run, index: int) -> str:
    levels, scores = statistics.TAIL_LEVELS, run.tallies.scores[..., index].reshape(-1, 1, 1)
    shares = (scores * np.array([[1], [-1]]) < special.ndtri(levels)).mean(0)
    surprise = special.rel_entr(shares, levels) + special.rel_entr(1 - shares, 1 - levels)
    side, level = np.unravel_index(surprise.argmax(), surprise.shape)
    share, name = shares[side, level], run.exact.scalars[index]
    how = "missed" if share < levels[level] else "drawn too often"
    return (
        f"{('small', 'large')[side]} values of {name} are {how}: the posterior's {high_or_low(side)}est "
        f"{percent(levels[level])} holds {percent(share)} of the draws"
    )

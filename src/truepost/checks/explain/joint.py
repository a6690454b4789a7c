"""The words for faults that no single entry shows."""

from collections.abc import Iterator

import numpy as np

from truepost.checks.explain.account import Account, among, coordinate_name, least_p
from truepost.checks.run import Run
from truepost.checks.significance import Signal
from truepost.checks.tally import step_size
from truepost.checks.words import rough, sd_error, side_by_side

_MOST_NAMED = 3


def dependence(run: Run, signals: list[Signal], marginals_right: bool) -> Iterator[Account]:
    user, layout = run.user, run.exact.layout
    (first, second), exact, sampled = user.tally.pairs, user.correlation, user.tally.correlation
    # A pair's statistic also answers to errors of its means and sds, which leave the correlation right.
    error = (sampled - exact) / np.maximum(1 - exact**2, 1e-6)
    clear = np.abs(error) > 3 * np.sqrt(user.slowness[first] / 2 + 1 / user.draws)
    named = [
        s
        for s in among(signals, "pair", whitened=False)
        if clear[s.subject] and error[s.subject] * s.value > 0
    ]
    if not named:
        return
    in_time = any(variable.dims[:1] == ("time",) for variable in layout.variables)
    strong = (np.abs(exact) > 0.1) & (second - first >= (step_size(layout) if in_time else 1))
    kept = float(sampled[strong] @ exact[strong] / (exact[strong] @ exact[strong])) if strong.any() else 1.0
    if len(named) > 2 and abs(kept - 1) > 0.1:
        how = (
            "lost"
            if abs(kept) < 0.1
            else "too strong"
            if kept > 1
            else "too weak"
            if kept > 0
            else "reversed"
        )
        message = f"dependence {'across time' if in_time else 'between entries'} {how}"
        lead = "marginals right, " if marginals_right else ""
        yield Account(np.abs(sampled - exact).max(), lead + message, "dependence", least_p(named))
    named.sort(key=lambda signal: -abs(sampled[signal.subject] - exact[signal.subject]))
    for signal in named[:_MOST_NAMED]:
        i = signal.subject
        pair = f"{layout.label(first[i])} and {layout.label(second[i])}"
        message = f"{pair}: correlation {side_by_side(sampled[i], exact[i])}"
        yield Account(abs(sampled[i] - exact[i]), message, "dependence", signal.p_value)


def combinations(run: Run, signals: list[Signal]) -> Iterator[Account]:
    tally = run.white.tally
    if found := among(signals, "mean", whitened=True):
        worst = max(found, key=lambda signal: abs(signal.value))
        message = f"{coordinate_name(run, worst.subject, True)}: mean off by {rough(worst.value)} sd"
        yield Account(abs(worst.value), message, "mean", worst.p_value)
    elif found := among(signals, "pooled mean"):
        size = np.sqrt(max((tally.mean**2 - run.white.slowness).sum(), (tally.mean**2).max()))
        message = f"the means are off together, by about {rough(size, 1)} sd in their worst combination"
        yield Account(size, message, "mean", least_p(found))

    excess, ratio = tally.sd**2 - 1, np.sqrt(np.mean(tally.sd**2))
    if found := [s for s in among(signals, "sd", whitened=True) if excess[s.subject] / s.value > 0.5]:
        worst = max(found, key=lambda signal: abs(excess[signal.subject]))
        message = f"{coordinate_name(run, worst.subject, True)}: sd {sd_error(tally.sd[worst.subject])}"
        yield Account(abs(tally.sd[worst.subject] - 1), message, "sd", worst.p_value)
    elif found := [s for s in among(signals, "pooled sd") if excess.mean() / s.value > 0.5]:
        message = f"the sd, averaged over all directions, is about {sd_error(ratio)}"
        yield Account(abs(ratio - 1), message, "sd", least_p(found))
    elif found := among(signals, "chain radius"):
        worst = min(found, key=lambda signal: signal.p_value)
        message = f"chain {worst.subject}: distance from the centre {sd_error(np.sqrt(1 + worst.value))}"
        yield Account(abs(worst.value), message, "chain", worst.p_value)
    elif found := among(signals, "pair", "pooled pair"):
        yield Account(0, "the dependence between entries is off", "dependence", least_p(found))


def last_resort(run: Run, signals: list[Signal]) -> Account:
    if far := among(signals, "outlier"):
        worst = max(far, key=lambda signal: signal.value)
        name = coordinate_name(run, worst.subject, worst.whitened)
        return Account(
            0, f"{name}: a draw lies {rough(worst.value)} sd from the mean", "outlier", worst.p_value
        )
    return Account(0, "the draws' joint distribution is not the posterior's", "joint", least_p(signals))

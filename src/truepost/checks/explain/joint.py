"""The words for faults that no single entry shows."""

from collections.abc import Iterator

import numpy as np

from truepost.checks.explain.explanation import Explanation, among, coordinate_name, least_p
from truepost.checks.pairs import step_size
from truepost.checks.significance import Rejection
from truepost.checks.summary import Summary
from truepost.checks.words import rough, sd_error, side_by_side

_MOST_NAMED = 3
# By the share of the exact correlations that the draws keep.
_DEPENDENCE = {-0.1: "reversed", 0.1: "lost", 1: "too weak", np.inf: "too strong"}


def dependence(summary: Summary, rejections: list[Rejection], marginals_right: bool) -> Iterator[Explanation]:
    scores, layout = summary.scores, summary.exact.layout
    first, second = scores.moments.pairs.indices
    exact, sampled = scores.correlation, scores.moments.correlation
    # A pair's statistic also answers to errors of its means and sds, which leave the correlation right.
    error = (sampled - exact) / np.maximum(1 - exact**2, 1e-6)
    clear = np.abs(error) > 3 * np.sqrt(scores.inverse_ess[first] / 2 + 1 / scores.draws)
    named = [
        r
        for r in among(rejections, "pair", whitened=False)
        if clear[r.subject] and error[r.subject] * r.value > 0
    ]
    if not named:
        return
    in_time = any(variable.dims[:1] == ("time",) for variable in layout.variables)
    strong = (np.abs(exact) > 0.1) & (second - first >= (step_size(layout) if in_time else 1))
    strong[scores.moments.pairs.fixed :] = False
    kept = float(sampled[strong] @ exact[strong] / (exact[strong] @ exact[strong])) if strong.any() else 1.0
    if len(named) > 2 and abs(kept - 1) > 0.1:
        how = next(words for limit, words in _DEPENDENCE.items() if kept < limit)
        message = f"dependence {'across time' if in_time else 'between entries'} {how}"
        lead = "marginals right, " if marginals_right else ""
        yield Explanation(np.abs(sampled - exact).max(), lead + message, "dependence", least_p(named))
    measure = "correlation" if summary.exact.is_gaussian else "rank correlation"
    named.sort(key=lambda r: -abs(sampled[r.subject] - exact[r.subject]))
    for r in named[:_MOST_NAMED]:
        i = r.subject
        pair = f"{layout.label(first[i])} and {layout.label(second[i])}"
        message = f"{pair}: {measure} {side_by_side(sampled[i], exact[i])}"
        yield Explanation(abs(sampled[i] - exact[i]), message, "dependence", r.p_value)


def combinations(summary: Summary, rejections: list[Rejection]) -> Iterator[Explanation]:
    moments = summary.white.moments
    if found := among(rejections, "mean", whitened=True):
        worst = max(found, key=lambda r: abs(r.value))
        message = f"{coordinate_name(summary, worst.subject, True)}: mean off by {rough(worst.value)} sd"
        yield Explanation(abs(worst.value), message, "mean", worst.p_value)
    elif found := among(rejections, "pooled mean"):
        size = np.sqrt(max((moments.mean**2 - summary.white.inverse_ess).sum(), (moments.mean**2).max()))
        message = f"the means are off together, by about {rough(size, 1)} sd in their worst combination"
        yield Explanation(size, message, "mean", least_p(found))

    excess, ratio = moments.sd**2 - 1, np.sqrt(np.mean(moments.sd**2))
    if found := [r for r in among(rejections, "sd", whitened=True) if excess[r.subject] / r.value > 0.5]:
        worst = max(found, key=lambda r: abs(excess[r.subject]))
        message = f"{coordinate_name(summary, worst.subject, True)}: sd {sd_error(moments.sd[worst.subject])}"
        yield Explanation(abs(moments.sd[worst.subject] - 1), message, "sd", worst.p_value)
    elif found := [r for r in among(rejections, "pooled sd") if excess.mean() / r.value > 0.5]:
        message = f"the sd, averaged over all directions, is about {sd_error(ratio)}"
        yield Explanation(abs(ratio - 1), message, "sd", least_p(found))
    elif found := among(rejections, "chain radius"):
        worst = min(found, key=lambda r: r.p_value)
        message = f"chain {worst.subject}: distance from the centre {sd_error(np.sqrt(1 + worst.value))}"
        yield Explanation(abs(worst.value), message, "chain", worst.p_value)
    elif found := among(rejections, "pair", "pooled pair"):
        yield Explanation(0, "the dependence between entries is off", "dependence", least_p(found))


def last_resort(summary: Summary, rejections: list[Rejection]) -> Explanation:
    if far := among(rejections, "outlier"):
        worst = max(far, key=lambda r: r.value)
        name = coordinate_name(summary, worst.subject, worst.whitened)
        return Explanation(
            0, f"{name}: a draw lies {rough(worst.value)} sd from the mean", "outlier", worst.p_value
        )
    return Explanation(
        0, "the draws' joint distribution is not the posterior's", "joint", least_p(rejections)
    )

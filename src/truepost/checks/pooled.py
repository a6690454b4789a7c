"""Averages over many coordinates, which show a small fault that they all share."""

from collections.abc import Iterator

import numpy as np

from truepost.checks.batch_means import LINEAR, BatchMeans
from truepost.checks.pairs import step_size
from truepost.checks.statistics import Statistics, direct
from truepost.checks.summary import Frame, Summary
from truepost.layout import Array

_MOST_GROUPS = 12


def groups(summary: Summary) -> dict[str, np.ndarray]:
    """Masks of the entries that may share a fault, by name: all of them, each variable, and each state."""
    layout, live = summary.exact.layout, summary.marginals.scale > 0
    masks = {"": live}
    for variable in layout.variables:
        places = [(variable.name, layout.slices[variable.name])]
        if len(variable.shape) == 2 and variable.shape[1] <= _MOST_GROUPS:
            width, whole = variable.shape[1], places[0][1]
            last = variable.coords.get((variable.dims or (None, None))[1] or "", range(width))
            for i in range(width):
                places.append((f"{variable.name}[:, {last[i]}]", slice(whole.start + i, whole.stop, width)))
        for name, place in places:
            mask = np.zeros_like(live)
            mask[place] = live[place]
            if mask.sum() >= 4 and not any(np.array_equal(mask, other) for other in masks.values()):
                masks[name] = mask
    return dict(list(masks.items())[: _MOST_GROUPS + 1])


def pooled(
    summary: Summary, scores: dict[str, Statistics], white: dict[str, Statistics]
) -> Iterator[Statistics]:
    exact, everything, shared = summary.exact, np.ones((1, summary.exact.rank)), summary.white.shared_variance
    yield white["sd"].pooled(everything, shared)
    yield white["tails"].pooled(everything)
    if exact.jointly_white:
        yield _radius_spread(summary)
    if summary.chains > 1:
        yield from _learned_direction(summary.white)
    if "pair" in white:
        yield white["pair"].pooled(_pair_classes(summary, summary.white, white["pair"]))
    masks = np.array(list(groups(summary).values()), float)
    if exact.is_gaussian:
        # The most powerful test of a shift looks along that shift in whitened coordinates.
        yield white["mean"].pooled(exact.whiten(exact.flat_mean + masks * exact.flat_sd))
    else:
        yield scores["mean"].pooled(masks[:, summary.scores.live])
    yield scores["sd"].pooled(masks[:, summary.scores.live], shared)
    yield scores["skew"].pooled(masks[:1, summary.scores.live])
    if "pair" in scores:
        classes = _pair_classes(summary, summary.scores, scores["pair"])
        yield scores["pair"].pooled(
            np.vstack([classes[:1], classes * summary.scores.correlation[scores["pair"].subjects]])
        )


def _pair_classes(summary: Summary, frame: Frame, family: Statistics) -> Array:
    """All the pairs, those across one step, and those further apart."""
    first, second = frame.moments.pairs.indices
    apart, step = (second - first)[family.subjects], step_size(summary.exact.layout)
    return np.array([apart > 0, apart == step, apart >= 2 * step], float)


def _radius_spread(summary: Summary) -> Statistics:
    """The variance of the whitened radius, which heavy tails raise in all coordinates at once."""
    batches, bias = summary.averages.radius, summary.white.bias.mean(keepdims=True)
    mean, square = batches.overall[:1], batches.overall[1:]
    variance = summary.spectra.even.variance(batches.means[..., :1]).value
    least = 2 / summary.white.draws + summary.exact.rank * summary.white.shared_variance
    floor = np.maximum(variance / np.maximum(square - mean**2, 1e-12), least)
    excess = BatchMeans(batches.means[..., 1:] - 1, batches.sizes)
    return direct("radius", excess, floor, square, bias=4 * bias + summary.exact.rank * bias**2)


def _learned_direction(frame: Frame) -> Iterator[Statistics]:
    """The mean's error as half of the chains see it, tested on the other half, which is independent."""
    batches, linear = frame.moments.batches, frame.moments.section(LINEAR)
    half = len(batches.means) // 2
    for learn, test in ((slice(half), slice(half, None)), (slice(half, None), slice(half))):
        direction = batches.by_chain[learn, linear].mean(0)
        direction /= np.linalg.norm(direction) or 1
        series = batches.means[test, :, linear] @ direction[:, None]
        floor = direction**2 @ frame.inverse_ess * len(batches.means) / len(series)
        bias = np.abs(direction) @ frame.bias
        yield direct("pooled mean", BatchMeans(series, batches.sizes), floor[None], np.ones(1), bias[None])

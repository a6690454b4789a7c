"""Averages over many coordinates, which show a small fault that they all share."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from truepost.checks.run import Frame, Run
from truepost.checks.statistics import Family, direct
from truepost.checks.tally import LINEAR, Batches, step_size
from truepost.layout import Array

_MOST_GROUPS = 12


def groups(run: Run) -> dict[str, np.ndarray]:
    """Masks of the entries that may share a fault, by name: all of them, each variable, and each state."""
    layout, live = run.exact.layout, run.exact.flat_sd > 0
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


def pooled(run: Run, user: dict[str, Family], white: dict[str, Family]) -> Iterator[Family]:
    exact, everything = run.exact, np.ones((1, run.exact.rank))
    # Here a slow direction's excess over independent draws adds to the variance, however small its share.
    floor = run.white.slowness + 1 / run.white.draws
    yield replace(
        white["sd"], floor=np.max([floor, white["sd"].floor, 2 * run.white.square_slowness], 0)
    ).pooled(everything)
    yield white["tails"].pooled(everything)
    if exact.jointly_white:
        yield _radius_spread(run)
    if run.draws.chains > 1:
        yield from _learned_direction(run.white)
    if "pair" in white:
        yield white["pair"].pooled(_pair_classes(run, run.white, white["pair"]))
    if not exact.is_gaussian:
        return
    masks = np.array(list(groups(run).values()), float)
    # The most powerful test of a shift looks along that shift in whitened coordinates.
    yield white["mean"].pooled(exact.whiten(exact.flat_mean + masks * exact.flat_sd))
    yield user["sd"].pooled(masks[:, run.user.live])
    yield user["skew"].pooled(masks[:1, run.user.live])
    if "pair" in user:
        classes = _pair_classes(run, run.user, user["pair"])
        yield user["pair"].pooled(
            np.vstack([classes[:1], classes * run.user.correlation[user["pair"].subjects]])
        )


def _pair_classes(run: Run, frame: Frame, family: Family) -> Array:
    """All the pairs, those across one step, and those further apart."""
    first, second = frame.tally.pairs
    apart, step = (second - first)[family.subjects], step_size(run.exact.layout)
    return np.array([apart > 0, apart == step, apart >= 2 * step], float)


def _radius_spread(run: Run) -> Family:
    """The variance of the whitened radius, which heavy tails raise in all coordinates at once."""
    batches, blur = run.tallies.radius, run.white.blur.slack.mean(keepdims=True)
    mean, square = batches.overall[:1], batches.overall[1:]
    slowness = run.mixing.even.variance(batches.means[..., :1]).value / np.maximum(square - mean**2, 1e-12)
    excess, floor = (
        Batches(batches.means[..., 1:] - 1, batches.sizes),
        np.maximum(slowness, 2 / run.draws.total),
    )
    return direct("radius", excess, floor, square, slack=4 * blur + run.exact.rank * blur**2)


def _learned_direction(frame: Frame) -> Iterator[Family]:
    """The mean's error as half of the chains see it, tested on the other half, which is independent."""
    batches, linear = frame.tally.batches, frame.tally.section(LINEAR)
    half = len(batches.means) // 2
    for learn, test in ((slice(half), slice(half, None)), (slice(half, None), slice(half))):
        direction = batches.by_chain[learn, linear].mean(0)
        direction /= np.linalg.norm(direction) or 1
        series = batches.means[test, :, linear] @ direction[:, None]
        floor = direction**2 @ frame.slowness * len(batches.means) / len(series)
        slack = np.abs(direction) @ frame.blur.slack
        yield direct("pooled mean", Batches(series, batches.sizes), floor[None], np.ones(1), slack[None])

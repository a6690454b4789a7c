"""What a verdict speaks for, in words."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from truepost.checks.marginals import Marginals
from truepost.checks.pairs import MOST_SCREENED, Pairs
from truepost.checks.words import listed
from truepost.layout import Layout
from truepost.posterior.base import Posterior


def nothing_statistical(why: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return ("finite values on the support",), (f"means, sds and correlations, as {why}",)


def tested_and_untested(
    exact: Posterior, marginals: Marginals, pairs: Pairs, allow_bias: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    layout, live, regular = exact.layout, marginals.scale > 0, marginals.regular
    tested = ["means", "sds"] if (regular & live).any() else []
    if not regular.all():
        tested.append(f"the centre and scale of {_named(layout, ~regular)}" if tested else "centres, scales")
    untested = list(_moments_left(exact, ~regular))
    if live.sum() > 1:
        correlations = "correlations" if exact.is_gaussian else "rank correlations"
        if layout.size <= MOST_SCREENED:
            tested.append(f"all {correlations}")
        else:
            tested.append(f"{correlations} of entries {listed(sorted(pairs.offsets))} places apart")
            untested.append(f"the other {correlations}, as there are over {MOST_SCREENED:,} entries")
    if allow_bias:
        return tuple(tested), (*untested, "errors within the tolerance, skew and tails, as bias is allowed")
    return (*tested, "skew and tails"), tuple(untested)


def _moments_left(exact: Posterior, irregular: NDArray[np.bool_]) -> Iterator[str]:
    has_mean, has_sd = np.isfinite(exact.flat_mean), np.isfinite(exact.flat_sd)
    for mask, reason in (
        (~has_mean, "which do not exist or are not given"),
        (has_mean & ~has_sd, "whose sd does not exist or is not given"),
        (has_mean & has_sd, "whose tails are too heavy for a sample to show them"),
    ):
        if (mask & irregular).any():
            yield f"the mean and sd of {_named(exact.layout, mask & irregular)}, {reason}"


def _named(layout: Layout, mask: NDArray[np.bool_]) -> str:
    """Whole variables by their names, and other entries by their labels."""
    names: list[str] = []
    for variable in layout.variables:
        part = mask[layout.slices[variable.name]]
        names += [variable.name] if part.all() else map(variable.label, np.flatnonzero(part).tolist())
    return listed(names)

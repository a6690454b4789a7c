"""A model with the same support, in which rounding errors are easy to tell from variances.

What noise-free readings fix depends on where the noises point, and not on how large they are. Where sds
cancel in stages, as from a diffuse prior to a sharp sensor to nothing, the first stage's rounding errors
look like a true sd at the last. With all noises of one size there is only one stage.
"""

import numpy as np

from truepost.arrays import read_only
from truepost.exact.trajectory.filter import System
from truepost.layout import Array


def balanced(system: System) -> System:
    """Its means are all zero."""
    state_unit, reading_unit = natural_units(system)

    def resized(root: Array) -> Array:
        sizes = (np.abs(root) / state_unit).max(-1, keepdims=True)
        return root / np.where(sizes > 0, sizes, 1)

    return system._replace(
        initial=np.vstack([np.zeros_like(state_unit), resized(system.initial[1:])]),
        u=read_only(0 * system.u),
        G=read_only(resized(system.G)),
        y=read_only(0 * system.y),
        noise_sd=read_only((system.noise_sd > 0) * reading_unit),
    )


def natural_units(system: System) -> tuple[Array, Array]:
    """The units that bring the matrices' non-zero entries nearest to 1, by least squares on their logs."""
    A, G, C = (np.abs(stack).max(0, initial=0) for stack in (system.A, system.G, system.C))
    m, n = C.shape
    # The effect of each state and source on each state and reading.
    effects = np.zeros((3 * n + m, 3 * n + m))
    effects[:n, :n], effects[n : n + m, :n] = A, C
    effects[:n, n + m :] = np.vstack([G, np.abs(system.initial[1:])]).T
    logs, links = np.log(np.where(effects > 0, effects, 1)), 1.0 * (effects > 0) + (effects.T > 0)
    units = np.exp(np.linalg.lstsq(np.diag(links.sum(0)) - links, logs.sum(1) - logs.sum(0), rcond=1e-10)[0])
    return units[:n], units[n : n + m]

"""Reads a program's Gaussian posterior off its gradient, and tests it at points.

Along any directions, the gradient of a Gaussian's log density is g(z) = g(0) - P z. So one step along each
gives the precision P, and the mean is at P⁻¹ g(0). Rounding spoils that where the steps are on the wrong
scale, so it is repeated from the mean along the whitened directions, until P is near I.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from truepost.layout import Array, Indices
from truepost.sampling.program import Program

MAX_PASSES = 8
# The test points lie along two random directions, on both sides, at these multiples of a typical draw.
REACHES = (1, 4, 30)
POINTS = 4 * len(REACHES)
# In sds: at so short a reach any smooth density is Gaussian, and only rounding shows.
SHORT_REACH = 1e-3


@dataclass(frozen=True)
class Basis:
    """Coordinates z for the points centre + z @ directions. Only the parameters at `free` move."""

    centre: Array
    directions: Array
    free: Indices


@dataclass(frozen=True)
class ReadOff:
    """The posterior is N(0, I) in `frame`, and the program's variables are mean + z @ loadings."""

    frame: Basis
    mean: Array
    loadings: Array
    log_integral: float  # of the density over the free parameters
    rounding: float  # in sds
    misfit: float  # of the log density and its gradient at the test points, in sds
    bends: Array  # how far each variable is from affine at those points, in its own units


def read_off(program: Program, frame: Basis) -> ReadOff | None:
    """None if the density is zero at some point. A large `misfit` says that it is not a proper Gaussian."""
    size = len(frame.free)
    for _ in range(MAX_PASSES):
        at = program.evaluate(frame.centre + np.vstack([np.zeros_like(frame.centre), frame.directions]))
        if at is None:
            return None
        steps = at.position[1:] - at.position[0]
        slope = steps @ at.gradient[0]
        precision = (at.gradient[0] - at.gradient[1:]) @ steps.T
        rises = at.values[1:] - at.values[0]
        whitener = _whitener((precision + precision.T) / 2)
        shift = whitener.T @ (whitener @ slope)
        frame = replace(
            frame, centre=frame.centre + shift @ frame.directions, directions=whitener @ frame.directions
        )
        stretches = np.linalg.svdvals(whitener)
        if settled := (abs(np.log(stretches)) < 1).all() and np.linalg.norm(shift) < 100:
            break
    steps, loadings = whitener @ steps, whitener @ rises

    rays = np.random.default_rng(0).standard_normal((2, size))
    reaches = np.repeat([SHORT_REACH, *REACHES], 4)
    z = reaches[:, None] * np.tile(np.vstack([rays, -rays]), (1 + len(REACHES), 1))
    at = program.evaluate(frame.centre + np.vstack([np.zeros(size), z]) @ frame.directions)
    if at is None:
        return None

    # Under N(0, I) the log density falls by |z|² / 2 and its gradient is -z.
    slope_errors = at.gradient[1:] @ steps.T + z
    height_errors = at.log_density[1:] - at.log_density[0] + (z**2).sum(1) / 2
    errors = np.maximum(
        np.linalg.norm(slope_errors, axis=1), abs(height_errors) / (reaches * math.sqrt(size + 1))
    )
    # Second differences at the short reach, in which the errors of the fit cancel.
    jitter = slope_errors[:2] + slope_errors[2:4] - 2 * at.gradient[0] @ steps.T
    # The last digit of a parameter, in units of its sd given the others.
    last_digits = np.spacing(frame.centre[frame.free]) * np.linalg.norm(
        np.linalg.inv(frame.directions[:, frame.free]), axis=1
    )
    rounding = (
        np.linalg.norm(jitter, axis=1).max()
        + abs(height_errors[:2] + height_errors[2:4]).max()
        + np.linalg.norm(last_digits)
    )
    bends = abs(at.values[1:] - at.values[0] - z @ loadings) / reaches[:, None]
    log_volume = np.linalg.slogdet(steps[:, frame.free])[1] + size / 2 * math.log(2 * math.pi)
    return ReadOff(
        frame,
        at.values[0],
        loadings,
        log_integral=at.log_density[0] + log_volume,
        rounding=rounding,
        misfit=(errors / reaches)[4:].max() if settled else math.inf,
        bends=bends[4:].max(0),
    )


def _whitener(precision: Array) -> Array:
    """W with W P Wᵀ = I. Where P has no curvature that rounding left, W takes a far longer step."""
    diagonal = abs(np.diag(precision))
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    values, vectors = np.linalg.eigh(precision / np.outer(scale, scale))
    return (vectors / np.sqrt(abs(values).clip(1e-14))).T / scale

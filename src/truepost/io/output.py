"""All that a check takes from a sampler: the draws, and any weights, log evidence and divergences."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepost.io.align import (
    align,
    annotations_of,
    by_name,
    how_to_leave_aside,
    how_to_map,
    in_model,
    numeric,
)
from truepost.io.sampler_output import (
    DIVERGING,
    INDEPENDENT,
    evidence_role,
    is_weight,
    weight_role,
)
from truepost.io.text import few
from truepost.layout import Array, Layout

# What `names` may map to, beside the model's variables.
ROLES = ("weights", "log_weights", "log_evidence", "log_evidence_se")


@dataclass(frozen=True, eq=False)
class SamplerOutput:
    arrays: dict[str, np.ndarray]  # the model's variables, each (chain, draw, *shape)
    log_weights: Array | None  # (chain, draw), unless they are all equal
    log_evidence: list[float]  # an estimate for each chain, one for all, or none
    log_evidence_se: list[float]
    independent: bool
    divergences: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        """(chain, draw)"""
        return next(iter(self.arrays.values())).shape[:2]


def read_output(
    draws: Any, layout: Layout, names: Mapping[str, str | None] | None = None, **stated: Any
) -> SamplerOutput:
    """`stated` has the caller's values for any of the ROLES, which take the place of those in `draws`."""
    roles = {
        theirs: ours for theirs, ours in (names or {}).items() if ours in ROLES and ours not in layout.names
    }
    names = {**(names or {}), **dict.fromkeys(roles)}
    arrays = align(draws, layout, names)
    shape = next(iter(arrays.values())).shape[:2]

    beside = {**by_name(draws, layout, names), **annotations_of(draws)}
    given = {role: (theirs, beside[theirs]) for theirs, role in roles.items()}
    given |= {role: (role, values) for role, values in stated.items() if values is not None}
    beside = {name: v for name, v in beside.items() if name not in names and not in_model(name, layout)}
    flags = [values for name, values in beside.items() if name in DIVERGING]

    weights = [(role, *given[role]) for role in ROLES[:2] if role in given]
    log_weights = _log_weights(weights or _named_weights(beside, is_hmc=bool(flags)), shape)
    log_evidence = _log_evidence(given, beside, shape[0])
    group = getattr(draws, "children", {}).get("posterior", draws)
    independent = bool(getattr(group, "attrs", {}).get(INDEPENDENT))
    divergences = int(np.count_nonzero(np.asarray(flags[0]) == 1)) if flags else None
    return SamplerOutput(arrays, log_weights, *log_evidence, independent, divergences)


def _named_weights(beside: Mapping[str, Any], is_hmc: bool) -> list[tuple[str, str, Any]]:
    """Unequal weights are never ignored. Where the name is in doubt, or beside HMC's draws, we ask."""
    found = []
    for name, values in beside.items():
        if is_weight(name, values) and len(np.unique(np.asarray(values), equal_nan=False)) > 1:
            if name == "w" or is_hmc:
                raise ValueError(
                    f"{name!r} may hold the draws' weights. If so, {how_to_map(name, weight_role(name))}; "
                    f"if not, leave it aside with {how_to_leave_aside([name])}"
                )
            found.append((weight_role(name), name, values))
    return found


def _log_weights(found: list[tuple[str, str, Any]], shape: tuple[int, ...]) -> Array | None:
    """`found` has each one's role, name and values."""
    logs = []
    for role, name, values in found:
        array = numeric(name, _chain_first(values)).astype(float)
        if (array.shape[:2] != shape and array.shape != (np.prod(shape),)) or array.size != np.prod(shape):
            raise ValueError(f"{name} has shape {array.shape}, but the draws have (chain, draw) = {shape}")
        with np.errstate(all="ignore"):
            array = (array if role == "log_weights" else np.log(array)).reshape(shape)
        for chain, draw in np.argwhere(~(array < np.inf))[:1]:
            kinds = "a number or -inf" if role == "log_weights" else "a finite number from 0"
            raise ValueError(f"{name} is not {kinds} in draw {draw} of chain {chain}")
        if array.size and np.isinf(top := array.max(1, keepdims=True)).any():
            raise ValueError(f"{name} gives no weight to any draw of chain {int(top.argmin())}")
        logs.append(array - top if array.size else array)
    if any(not np.allclose(np.exp(logs[0]), np.exp(other), atol=1e-4) for other in logs[1:]):
        both = [name for _, name, _ in found]
        raise ValueError(
            f"{few(both)} give different weights; leave one aside, as with {how_to_leave_aside(both[:1])}"
        )
    return logs[0] if logs and logs[0].any() else None


def _log_evidence(
    given: Mapping[str, tuple[str, Any]], beside: Mapping[str, Any], chains: int
) -> tuple[list[float], list[float]]:
    """Estimates and their standard errors. Of a running estimate, the last counts."""
    if "log_evidence" not in given:
        found = {role: (name, values) for name, values in beside.items() if (role := evidence_role(name))}
        # What goes up and down within a chain is a quantity of each draw, whatever its name.
        rows = _by_chain(*found["log_evidence"], chains) if "log_evidence" in found else []
        if not rows or any((row[1:] < row[:-1]).any() for row in rows):
            if "log_evidence_se" in given:
                raise ValueError("log_evidence_se needs log_evidence")
            return [], []
        given = {**found, **given}
    elif np.size(given["log_evidence"][1]) not in (1, chains) and np.ndim(given["log_evidence"][1]) < 2:
        raise ValueError(f"log_evidence must be one number, or one for each of the {chains} chains")
    estimates, errors = (
        [float(row[-1]) if len(row) else np.nan for row in _by_chain(*given[role], chains)]
        if role in given
        else []
        for role in ("log_evidence", "log_evidence_se")
    )
    if not all(0 <= error < np.inf for error in errors):
        raise ValueError(f"{given['log_evidence_se'][0]} must hold standard errors: finite numbers from 0")
    return estimates, errors


def _by_chain(name: str, values: Any, chains: int) -> list[Array]:
    """Each chain's numbers, without NaN. PyMC's SMC has a list for each chain, as long as its stages."""
    array = np.atleast_1d(_chain_first(values))
    rows = array.reshape(chains if array.size % chains == 0 else 1, -1)
    try:
        numbers = [np.hstack(list(row), dtype=float, casting="unsafe") for row in rows]
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers, one for each chain") from None
    return [row[~np.isnan(row)] for row in numbers]


def _chain_first(values: Any) -> Any:
    dims = getattr(values, "dims", ())
    return values.transpose(*(dim for dim in ("chain", "draw") if dim in dims), ...) if dims else values

"""Chains that copy each other, as when they share a seed."""

import numpy as np

from truepost.checks.batch_means import PRODUCT, SampleMoments
from truepost.checks.draws import Draws
from truepost.checks.marginals import Marginals
from truepost.checks.words import listed
from truepost.layout import Array
from truepost.results import Finding

# Copies are sought at the chains' ends, where chains that share their random numbers have met.
_SEARCHED_DRAWS = 2**15
_COPIED_MOVES = 8
_MOST_COMPARED = 512


def copies(draws: Draws, marginals: Marginals, moments: SampleMoments, rounding_step: Array) -> list[Finding]:
    live, sd = marginals.live, marginals.scale
    # The entry that moves most visibly stands for the draw.
    quanta = np.maximum(rounding_step, 1e-6 * sd)
    best = live[[np.argmax((moments.sd * sd / quanta)[live])]]
    values = draws.entries(best, slice(-max(_SEARCHED_DRAWS // draws.chains, 100), None))[..., 0]
    values = np.rint((values - np.median(values)) / quanta[best])

    if groups := _sharing_stretches(values):
        return [_shared(draws, group) for group in groups]
    if chains := _in_step(values[:_MOST_COMPARED]):
        return [Finding(f"chains {listed(chains)} move in step, so they are not independent", "copies")]
    # Coarse values have sums that may agree by chance.
    if values.std(1).min() > 1000:
        sums = moments.batches.by_chain[:_MOST_COMPARED, best + moments.size * np.arange(PRODUCT)]
        if chains := _first_group(np.abs(sums[:, None] - sums).max(2) < 1e-12):
            return [Finding(f"chains {listed(chains)} hold the same draws in another order", "copies")]
    return []


def _sharing_stretches(values: Array) -> list[list[int]]:
    """Groups of chains of which a fifth is also found in another, or earlier in the same one."""
    stretches = [_stretches(chain) for chain in values]
    hashes = np.concatenate(stretches)
    if np.diff(np.sort(hashes)).all() or len(np.unique(values)) < 10:
        return []
    owner = np.repeat(np.arange(len(values)), [len(chain) for chain in stretches])
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    repeated, origin = first[inverse] != np.arange(len(hashes)), owner[first[inverse]]
    copied: dict[int, set[int]] = {}
    for chain in np.unique(owner[repeated]):
        origins = origin[repeated & (owner == chain)]
        if len(origins) > 0.2 * len(stretches[chain]):
            copied.setdefault(int(np.bincount(origins).argmax()), set()).add(int(chain))
    return [sorted({original, *chains}) for original, chains in copied.items()]


def _stretches(values: Array) -> Array:
    """A hash of every few moves in a row. Only moves well above the rounding count: those rarely coincide."""
    moved = values[1:][np.abs(np.diff(values)) > 4]
    hashes = np.zeros(max(len(moved) - _COPIED_MOVES + 1, 0))
    for k in range(_COPIED_MOVES):
        hashes += np.exp(k / _COPIED_MOVES) * moved[k : k + len(hashes)]
    return hashes


def _shared(draws: Draws, chains: list[int]) -> Finding:
    first, *others = chains
    if not others:
        return Finding(f"chain {first} repeats its own draws", "copies")
    same = all(np.array_equal(array[first], array[c]) for array in draws.arrays.values() for c in others)
    return Finding(
        f"chains {listed(chains)} {'are identical' if same else 'share many of their draws'}", "copies"
    )


def _in_step(values: Array) -> list[int]:
    """Chains whose moves correlate by more than 0.9, over enough moves that chance cannot do that."""
    moves = np.diff(values)
    # An antithetic chain's moves alternate, and would agree by chance, so the last move is regressed out.
    before, after = moves[:, :-1], moves[:, 1:]
    moves = after - before * (before * after).sum(1, keepdims=True) / (before**2).sum(1, keepdims=True)
    moves /= np.linalg.norm(moves, axis=1, keepdims=True)
    moves[~((moves**4).sum(1) < 1 / 20)] = 0
    return _first_group(np.abs(moves @ moves.T) > 0.9)


def _first_group(alike: np.ndarray) -> list[int]:
    group = alike[np.argmax(alike.sum(1) > 1)]
    return np.flatnonzero(group).tolist() if group.sum() > 1 else []

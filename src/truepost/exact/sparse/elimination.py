"""An order in which to eliminate a sparse statement's variables, and the pattern of the factor it gives."""

import heapq
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, eye_array

from truepost.errors import NotExactError
from truepost.layout import Indices
from truepost.models.quadratic import Quadratic

# Up to this many variables, finding an order costs more than it saves.
SMALL = 12
MAX_DENSE_VARIABLES = 6000
# In set operations: some tens of seconds.
MAX_ORDERING_WORK = 1_000_000_000


@dataclass(frozen=True, eq=False)
class Elimination:
    """Row j of the factor belongs to the variable order[j].

    Its columns are j, then the later variables that it is tied to, and last n, which stands for the number 1.
    Row n has that column alone.
    """

    order: Indices
    starts: Indices
    columns: Indices

    @property
    def is_dense(self) -> bool:
        return 2 * len(self.columns) == len(self.starts) * (len(self.starts) - 1)


def plan(statement: Quadratic) -> Elimination:
    """Minimum degree, with each auxiliary ahead of the variables that define it."""
    size, terms = statement.size, statement.terms
    definitions, residuals, left, right = (np.diff(terms.starts)[section] for section in statement.sections)
    _limit(np.concatenate([definitions, residuals, np.minimum(left, right)]).max(initial=0))
    if size > SMALL and not statement.auxiliaries + statement.products and (band := _band(statement)):
        return band
    order: list[int] = []
    tied: list[set[int]] = []
    if statement.auxiliaries or size > max(2 * residuals.max(initial=0), SMALL):
        order, tied = _postordered(*_minimum_degree(statement), size)
    rest = np.setdiff1d(np.arange(size), order)
    _limit(len(rest))

    full = np.concatenate([order, rest]).astype(np.intp)
    place = np.append(np.argsort(full), size)
    counts = [len(others) + 2 for others in tied]
    columns = place[[v for own, others in zip(order, tied, strict=True) for v in (own, *others, size)]]
    columns = columns[np.lexsort((columns, np.repeat(np.arange(len(order)), counts)))]
    dense = len(order) + np.triu_indices(len(rest) + 1)[1]
    starts = np.cumsum([0, *counts, *range(len(rest) + 1, 0, -1)])
    return Elimination(full, starts, np.concatenate([columns, dense]))


def _band(statement: Quadratic) -> Elimination | None:
    """The variables' own order, if that gives a narrow band with little to fill, as a chain does."""
    size, terms = statement.size, statement.terms
    starts = terms.starts[:-1][np.diff(terms.starts) > 0]
    spans = np.maximum.reduceat(terms.columns, starts) - np.minimum.reduceat(terms.columns, starts)
    width = spans.max(initial=0) + 1
    if width > SMALL or width * size > len(terms.columns):
        return None
    columns = np.c_[np.arange(size + 1)[:, None] + np.arange(width), np.full(size + 1, size)]
    is_held = np.c_[columns[:, :-1] < size, np.ones(size + 1, bool)]
    return Elimination(
        np.arange(size), np.cumulative_sum(is_held.sum(1), include_initial=True), columns[is_held]
    )


def _minimum_degree(statement: Quadratic) -> tuple[list[int], list[set[int]]]:
    """Stops where the rest is as good as dense."""
    size, free, terms = statement.size, statement.free.size, statement.terms
    pattern = csr_array((np.ones(len(terms.columns), bool), terms.columns, terms.starts), (len(terms), size))
    definitions, residuals, left, right = (pattern[section] for section in statement.sections)
    defining = definitions + eye_array(statement.auxiliaries, size, k=free, dtype=bool)
    crossed = left.T @ right
    neighbours = [
        set(row) for row in _lists(defining.T @ defining + residuals.T @ residuals + crossed + crossed.T)
    ]
    for variable, others in enumerate(neighbours):
        others.discard(variable)
    parents: list[list[int]] = [[]] * free + _lists(definitions)
    waiting = np.bincount(definitions.indices, minlength=size).tolist()

    queue = [(len(others), v) for v, others in enumerate(neighbours) if not waiting[v]]
    heapq.heapify(queue)
    order: list[int] = []
    auxiliaries_left, work = statement.auxiliaries, 0
    while queue:
        degree, variable = heapq.heappop(queue)
        tied = neighbours[variable]
        if waiting[variable] or degree != len(tied):
            continue
        if not auxiliaries_left and degree > 16 and 3 * degree > size - len(order):
            break
        if (work := work + degree**2) > MAX_ORDERING_WORK:
            raise NotExactError(f"the model's {free:,} entries are too densely tied together to be solved")
        order.append(variable)
        waiting[variable] = -1
        auxiliaries_left -= variable >= free
        for parent in parents[variable]:
            waiting[parent] -= 1
        for other in tied:
            others = neighbours[other]
            others |= tied
            others.discard(other)
            others.discard(variable)
            if not waiting[other]:
                heapq.heappush(queue, (len(others), other))
    return order, [neighbours[variable] for variable in order]


def _postordered(order: list[int], tied: list[set[int]], size: int) -> tuple[list[int], list[set[int]]]:
    """The same factor, with each subtree of the elimination tree kept together, the largest first.

    Otherwise the leaves of a chain come first, and each of their rows is then rotated along all of it.
    """
    count = len(order)
    place = np.full(size, count)
    place[order] = range(count)
    places, sizes = place.tolist(), [1] * (count + 1)
    parents = [min(map(places.__getitem__, others), default=count) for others in tied]
    for child, parent in enumerate(parents):
        sizes[parent] += sizes[child]
    free, new = [0] * (count + 1), [0] * count
    for child in sorted(range(count), key=sizes.__getitem__, reverse=True):
        free[child] = free[parents[child]]
        free[parents[child]] += sizes[child]
        new[free[child] + sizes[child] - 1] = child
    return [order[old] for old in new], [tied[old] for old in new]


def _lists(matrix: csr_array) -> list[list[int]]:
    matrix = csr_array(matrix)
    columns, starts = matrix.indices.tolist(), matrix.indptr.tolist()
    return [columns[first:last] for first, last in pairwise(starts)]


def _limit(tied: int) -> None:
    if tied > MAX_DENSE_VARIABLES:
        raise NotExactError(
            f"the model ties {tied:,} entries all to each other, past the limit of {MAX_DENSE_VARIABLES:,}"
        )

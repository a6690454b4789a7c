"""Products of the matrices that link a Markov chain's steps, over any span, in O(log T) each."""

from truepost.layout import Array, Indices


class LinkProducts:
    """Of the matrices F, (T - 1, ..., n, n). It keeps their products in pairs, then in fours, and so on."""

    def __init__(self, F: Array) -> None:
        self._levels = [F]

    def between(self, start: Indices, stop: Indices, left: Array, right: Array) -> Array:
        """rightᵀ F[stop - 1] … F[start] left, for vectors (pairs, ..., n), which it overwrites."""
        left, right = left[..., None], right[..., None]
        for level in range(int((stop - start).max()).bit_length()):
            if level == len(self._levels):
                self._levels.append(self._levels[-1][1::2] @ self._levels[-1][:-1:2])
            F, first, last = (
                self._levels[level],
                (start < stop) & (start % 2 == 1),
                (start < stop) & (stop % 2 == 1),
            )
            left[first], right[last] = F[start[first]] @ left[first], F[stop[last] - 1].mT @ right[last]
            start, stop = (start + 1) // 2, stop // 2
        return (left * right).sum((-2, -1))

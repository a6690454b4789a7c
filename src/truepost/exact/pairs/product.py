"""The posterior of a model that is made of conjugate pairs."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior


class Conjugate(Posterior):
    """Independent factors, each of a named family. `layout` holds their variables in turn, with labels.

    `families` maps each variable's name to its factor, which has a `name` and `parameters`.
    """

    def __init__(self, factors: Sequence[Posterior], layout: Layout, log_evidence: float | None) -> None:
        self._factors, self._layout, self._log_evidence = factors, layout, log_evidence
        self._starts = np.cumsum([0, *(factor.layout.size for factor in factors)])
        self.families = {name: factor for factor in factors for name in factor.layout.names}
        self.error = max(factor.error for factor in factors)

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def rank(self) -> int:
        return sum(factor.rank for factor in self._factors)

    @property
    def log_evidence(self) -> float | None:
        return self._log_evidence

    @cached_property
    def flat_mean(self) -> Array:
        return np.concatenate([factor.flat_mean for factor in self._factors])

    @cached_property
    def flat_sd(self) -> Array:
        return np.concatenate([factor.flat_sd for factor in self._factors])

    def flat_quantiles(self, levels: Array, entries: Indices) -> Array:
        found = np.empty((len(levels), len(entries)))
        for factor, start, stop in zip(self._factors, self._starts, self._starts[1:], strict=False):
            if (is_own := (start <= entries) & (entries < stop)).any():
                found[:, is_own] = factor.flat_quantiles(levels, entries[is_own] - start)
        return found

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        first, second = np.broadcast_arrays(first, second)
        cov = np.where(np.isfinite(self.flat_mean[first] * self.flat_mean[second]), 0.0, np.nan)
        for factor, start, stop in zip(self._factors, self._starts, self._starts[1:], strict=False):
            within = (np.minimum(first, second) >= start) & (np.maximum(first, second) < stop)
            cov[within] = factor.pair_cov(first[within] - start, second[within] - start)
        return cov

    def whiten(self, flat: Array) -> Array:
        return np.concatenate([factor.whiten(part) for factor, part in self._with_parts(flat)], axis=-1)

    def unwhiten(self, white: Array) -> Array:
        parts = np.split(white, np.cumsum([factor.rank for factor in self._factors[:-1]], dtype=int), axis=-1)
        return np.concatenate([f.unwhiten(part) for f, part in zip(self._factors, parts, strict=True)], -1)

    def flat_logpdf(self, flat: Array) -> Array:
        return np.sum([factor.flat_logpdf(part) for factor, part in self._with_parts(flat)], axis=0)

    def marginal(self, names: Iterable[str]) -> "Conjugate":
        layout, factors = self.layout.select(names)[0], []
        for factor in self._factors:
            if kept := tuple(name for name in factor.layout.names if name in layout.names):
                factors.append(factor if kept == factor.layout.names else factor.marginal(kept))
        return Conjugate(factors, layout, self.log_evidence)

    def __repr__(self) -> str:
        return f"Conjugate({'; '.join(f'{", ".join(f.layout.names)} ~ {f!r}' for f in self._factors)})"

    def _with_parts(self, flat: Array) -> Iterable[tuple[Posterior, Array]]:
        return zip(self._factors, np.split(flat, self._starts[1:-1], axis=-1), strict=True)

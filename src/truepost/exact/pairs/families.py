"""The beta, gamma and Dirichlet posteriors, with PyMC's names for their parameters."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy import special, stats

from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior
from truepost.posterior.independent import Independent, from_normal_score, normal_score, require_resolved


class Family(Posterior):
    """A posterior that the books have a name for."""

    parameters: Mapping[str, Array]

    @property
    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={_brief(value)}' for key, value in self.parameters.items())})"


class Beta(Family, Independent):
    """Independent entries with the density x^(α - 1) (1 - x)^(β - 1) / B(α, β)."""

    def __init__(self, variable: str, alpha: Array, beta: Array) -> None:
        super().__init__({variable: stats.beta(alpha, beta)})
        self.parameters = {"alpha": alpha, "beta": beta}

    @staticmethod
    def log_normaliser(alpha: Array, beta: Array) -> float:
        return float(special.betaln(alpha, beta).sum())


class Gamma(Family, Independent):
    """Independent entries with the density x^(α - 1) exp(-β x) / (Γ(α) / β^α)."""

    def __init__(self, variable: str, alpha: Array, beta: Array) -> None:
        super().__init__({variable: stats.gamma(alpha, scale=1 / beta)})
        self.parameters = {"alpha": alpha, "beta": beta}

    @staticmethod
    def log_normaliser(alpha: Array, beta: Array) -> float:
        return float((special.gammaln(alpha) - alpha * np.log(beta)).sum())


class Dirichlet(Family):
    """Independent vectors along the last axis, with the density Π x^(a - 1) / B(a) in all entries but one.

    Whitening breaks a stick: the shares xₖ / Σ_{j ≥ k} xⱼ are independent, and Beta(aₖ, Σ_{j > k} aⱼ).
    The smallest a go first, since a share keeps its digits near 0 and not near 1.
    """

    def __init__(self, variable: str, a: Array) -> None:
        self.shapes, self.parameters = {variable: a.shape}, {"a": a}
        rows = a.reshape(-1, a.shape[-1])
        self._a, self._totals = a.ravel(), rows.sum(1).repeat(rows.shape[1])
        self._order = rows.argsort(1, kind="stable") + np.arange(0, a.size, rows.shape[1])[:, None]
        ordered = self._a[self._order]
        self._shares = stats.beta(ordered[:, :-1], _sums_to_the_end(ordered)[:, 1:])

    @staticmethod
    def log_normaliser(a: Array) -> float:
        return float(special.gammaln(a).sum() - special.gammaln(a.sum(-1)).sum())

    @property
    def rank(self) -> int:
        return self._order.size - len(self._order)

    @cached_property
    def flat_mean(self) -> Array:
        return self._a / self._totals

    @cached_property
    def flat_sd(self) -> Array:
        return np.sqrt(self.flat_mean * self._rest / self._totals / (self._totals + 1))

    def flat_quantiles(self, levels: Array, entries: Indices) -> Array:
        return stats.beta.ppf(levels[:, None], self._a[entries], self._rest[entries])

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        mean, length = self.flat_mean, self._order.shape[1]
        together = first // length == second // length
        between = together * -mean[first] * mean[second] / (self._totals[first] + 1)
        return np.where(np.equal(first, second), self.flat_sd[first] ** 2, between)

    def whiten(self, flat: Array) -> Array:
        require_resolved(self.layout.names[0], self._shares)
        x = flat[..., self._order]
        with np.errstate(all="ignore"):
            x = np.where(x < 0, np.nan, x)
            white = normal_score(self._shares, (x / _sums_to_the_end(x))[..., :-1])
        return white.reshape(*flat.shape[:-1], self.rank)

    def unwhiten(self, white: Array) -> Array:
        batch = white.shape[:-1]
        shares = from_normal_score(self._shares, white.reshape(*batch, *self._order[:, 1:].shape))
        x = np.cumulative_prod(1 - shares, axis=-1, include_initial=True)
        x[..., :-1] *= shares
        flat = np.empty((*batch, self._a.size))
        flat[..., self._order] = x
        return flat

    def flat_logpdf(self, flat: Array) -> Array:
        is_off = (flat < 0).any(-1) | (np.abs(flat[..., self._order].sum(-1) - 1) > 1e-6).any(-1)
        density = special.xlogy(self._a - 1, flat).sum(-1) - self.log_normaliser(self.parameters["a"])
        return np.where(is_off, -np.inf, density)[()]

    @cached_property
    def _rest(self) -> Array:
        """The sum of the other a of each entry's vector. The largest is not subtracted from the total."""
        rest = self._totals - self._a
        rest[self._order[:, -1]] = self._a[self._order[:, :-1]].sum(1)
        return rest


def _sums_to_the_end(x: Array) -> Array:
    return np.cumsum(x[..., ::-1], axis=-1)[..., ::-1]


def _brief(value: Array) -> str:
    text = np.array2string(np.asarray(value, float), separator=", ", threshold=12, formatter={"all": _digits})
    return " ".join(text.split())


def _digits(number: object) -> str:
    return f"{number:.8g}"

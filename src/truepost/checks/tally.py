"""The batch means of a whole run, which may come in many pieces. Their memory does not grow with the draws.

Each piece is an independent run of all the chains, and is laid end to end with the others. The first one
decides which pairs are tested and shown.
"""

from dataclasses import replace

import numpy as np

from truepost.checks.batch_means import (
    Averages,
    SampleMoments,
    against_reference,
    outer_products,
    sample_moments,
)
from truepost.checks.draws import Draws, spaced
from truepost.checks.marginals import Marginals, NormalScores
from truepost.checks.pairs import CrossProducts, rescreened, screen_against_reference
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

_SHOWN_ENTRIES = 24


class Tally:
    """Made from the first of so many pieces. `add` takes each of the others."""

    correlation: Array  # the exact one, for each pair of `scores`

    def __init__(
        self, draws: Draws, averages: Averages, exact: Posterior, marginals: Marginals, pieces: int
    ) -> None:
        self.first, self.exact, self.marginals, self.pieces = draws, exact, marginals, pieces
        self.pairs, samples = averages.entries.pairs, self._normal_scores(draws)
        if isinstance(marginals, NormalScores):
            self.pairs = screen_against_reference(self.pairs, *samples)
            pilot = Draws.of_rows(marginals.of_rows(marginals.pilot), 1, exact.layout)
            self.correlation = sample_moments(pilot, self.pairs).correlation
        else:
            (first, second), scale = self.pairs.indices, marginals.inverse_scale
            cov = exact.pair_cov(first, second) if len(first) else np.zeros(0)
            self.correlation = cov * scale[first] * scale[second]

        self.averages, self.scores = averages, self._score_moments(averages, samples)
        self.shown = np.union1d(
            marginals.live[spaced(len(marginals.live), _SHOWN_ENTRIES)], self.worst_pair()
        )
        self.shown_products = outer_products(draws, self.shown, marginals)
        # The first piece's own, finer batches show how the error falls at the start of a long run.
        self.early_entries, self.early_scores = averages.entries, self.scores
        self.added, self.total, self.sum_variance = 1, draws.total, draws.total**2 / draws.effective
        self.products = self._products(draws, samples) if pieces > 1 else None

    @property
    def effective(self) -> float:
        """How many independent draws the run could be worth. Without weights, all of them."""
        return self.total**2 / self.sum_variance

    def add(self, draws: Draws, averages: Averages) -> None:
        samples, place = self._normal_scores(draws), (self.added, self.pieces)
        self.averages = self.averages.joined(averages, *place)
        self.scores = self.scores.joined(self._score_moments(averages, samples), *place)
        shown = outer_products(draws, self.shown, self.marginals)
        self.shown_products = self.shown_products.joined(shown, *place)
        self.added, self.total = self.added + 1, self.total + draws.total
        self.sum_variance += draws.total**2 / draws.effective
        if self.products and (products := self._products(draws, samples)):
            self.products += products
            if self.added == self.pieces:
                self.scores = replace(self.scores, pairs=rescreened(self.pairs, self.products))

    def worst_pair(self, among: Indices | None = None) -> Indices:
        """The two entries whose correlation is furthest off. One entry twice, if no other varies."""
        pairs, r = self.pairs.indices, self.correlation
        allowed = np.isin(pairs, self.marginals.live if among is None else among).all(0)
        if not allowed.any():
            return self.marginals.live[[0, 0]]
        return pairs[
            :, np.argmax(np.where(allowed, np.abs(self.scores.correlation - r) / (1.001 - r**2), -1))
        ]

    def _normal_scores(self, draws: Draws) -> tuple[Draws, ...]:
        """Those of the draws, and of a reference sample. A Gaussian needs neither."""
        if not isinstance(self.marginals, NormalScores):
            return ()
        return self.marginals.of_draws(draws), self.marginals.of_exact_draws(self.exact, like=draws)

    def _score_moments(self, averages: Averages, samples: tuple[Draws, ...]) -> SampleMoments:
        if not samples:
            return averages.entries
        sampled, expected = (sample_moments(scores, self.pairs) for scores in samples)
        return against_reference(sampled, expected, self.correlation)

    def _products(self, draws: Draws, samples: tuple[Draws, ...]) -> CrossProducts | None:
        if self.pairs.screen is None:
            return None
        if samples:
            return CrossProducts.against_reference(*samples)
        return CrossProducts.against_exact(draws, draws.total, self.exact, self.marginals)

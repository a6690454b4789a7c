"""What the draws showed, in the user's units, for the report."""

import numpy as np
from scipy import special

from truepost.checks.batch_means import LINEAR, PRODUCT, SQUARE, BatchMeans
from truepost.checks.draws import Draws, spaced
from truepost.checks.error_bound import MomentErrors
from truepost.checks.summary import Summary
from truepost.layout import Array, Indices
from truepost.results import Covariances, ErrorCurve, Evidence, Moments

_SHOWN_DRAWS = 400
_CURVE_POINTS = 12
_CURVE_SERIES = 256
_BAND = 0.95


def gather_evidence(summary: Summary, errors: MomentErrors, original: Draws) -> Evidence:
    """An entry that is not regular has no Monte Carlo error that can be relied on, so that is NaN."""
    exact, marginals, sampled = summary.exact, summary.marginals, summary.entries.moments
    mcse = np.zeros((2, exact.layout.size))
    mcse[:, marginals.live] = errors.se * marginals.scale[marginals.live]
    mcse[:, ~marginals.regular] = np.nan
    mean, sd = marginals.centre + marginals.scale * sampled.mean, marginals.scale * sampled.sd
    moments = Moments(exact.layout, exact.flat_mean, exact.flat_sd, mean, sd, *mcse)
    curves = _mean_curve(summary), _cov_curve(summary)
    length = summary.tally.total // original.chains
    return Evidence(original.chains, length, moments, _covariances(summary), *curves)


def _covariances(summary: Summary) -> Covariances:
    tally, indices, entries = summary.tally, summary.tally.shown, summary.entries.moments
    mean, size = entries.mean[indices], len(indices)
    products = tally.shown_products.means.reshape(summary.chains, -1, size, size)
    cross = entries.series(LINEAR)[..., indices, None] * mean
    upper, mcse = np.triu_indices(size), np.zeros((size, size))
    series = (products - cross - cross.mT)[:, :, *upper]
    mcse[upper] = mcse.T[upper] = np.sqrt(summary.spectra.even.variance(series).value)
    sampled = tally.shown_products.overall.reshape(size, size) - np.outer(mean, mean)
    units = np.outer(summary.marginals.scale[indices], summary.marginals.scale[indices])

    worst = tally.worst_pair(among=indices)
    shown = tally.first.spaced(_SHOWN_DRAWS)[:, worst]
    row, column = np.searchsorted(indices, worst).tolist()
    exact = summary.exact.cov_block(indices)
    return Covariances(indices, exact, sampled * units, mcse * units, (row, column), shown)


def _prefixes(early: BatchMeans, whole: BatchMeans, columns: Indices) -> tuple[Indices, Array]:
    """Growing numbers of draws from the start of a chain, and the columns' averages over them.

    `early` is the first piece of the run, and serves below the size of the whole run's first batch.
    """

    def of(batches: BatchMeans) -> tuple[Indices, Array]:
        ends = np.unique(np.rint(np.geomspace(1, len(batches.sizes), _CURVE_POINTS)).astype(int))
        weights = (np.arange(len(batches.sizes)) < ends[:, None]) * batches.sizes
        return weights.sum(1), weights / weights.sum(1, keepdims=True) @ batches.means.mean(0)[:, columns]

    lengths, means = of(whole)
    if early is whole:
        return lengths, means
    early_lengths, early_means = of(early)
    kept = early_lengths < lengths[0]
    return np.r_[early_lengths[kept], lengths], np.vstack([early_means[kept], means])


def _mean_curve(summary: Summary) -> ErrorCurve:
    frame, early = summary.entries, summary.tally.early_entries
    if not summary.marginals.regular.all():
        frame, early = summary.scores, summary.tally.early_scores
    moments, live = frame.moments, frame.live
    lengths, errors = _prefixes(early.batches, moments.batches, live)
    variance = frame.inverse_ess[live] * np.maximum(moments.sd[live], 1) ** 2
    series = moments.series(LINEAR)[..., live[spaced(len(live), _CURVE_SERIES)]]
    return _curve(lengths, errors, variance, series, ceiling=1)


def _cov_curve(summary: Summary) -> ErrorCurve:
    """Over evenly spaced variances and pairs, of the normal scores."""
    moments, live, varies = summary.scores.moments, summary.scores.live, summary.marginals.scale > 0
    pairs = np.flatnonzero(varies[moments.pairs.indices[:, : moments.pairs.fixed]].all(0))
    chosen = spaced(len(live) + len(pairs), _CURVE_SERIES)
    first, second = (np.r_[live, side[pairs]][chosen] for side in moments.pairs.indices)
    columns = np.r_[SQUARE * moments.size + live, PRODUCT * moments.size + pairs][chosen]
    exact = np.r_[np.ones(len(live)), summary.scores.correlation[pairs]][chosen]

    needed = np.array([first, second, columns])
    lengths, means = _prefixes(summary.tally.early_scores.batches, moments.batches, needed.ravel())
    x, y, products = np.split(means, 3, axis=1)
    errors = products - x * y - exact
    x, y, products = (moments.batches.means[..., each] for each in needed)
    series = products - x * moments.mean[second] - y * moments.mean[first]
    return _curve(lengths, errors, summary.spectra.even.variance(series).value, series, ceiling=1 + exact**2)


def _curve(
    lengths: Indices, errors: Array, variance: Array, series: Array, ceiling: Array | float
) -> ErrorCurve:
    """`errors` is (prefix, quantity). `ceiling` is one draw's variance, which no chain's average exceeds."""
    chains, error = len(series), np.sqrt((errors**2).mean(1))
    at_prefix = variance * (lengths[-1] / lengths)[:, None]
    expected = np.sqrt(np.minimum(at_prefix, np.maximum(ceiling / chains, variance)).mean(1))
    df = _independent_quantities(series)
    low, high = np.sqrt(special.chdtri(df, [(1 + _BAND) / 2, (1 - _BAND) / 2]) / df)
    slope = None
    if len(lengths) > 2 and (error > 0).all():
        slope = float(np.polyfit(np.log(lengths), np.log(error), 1)[0])
    return ErrorCurve(
        (chains * lengths).astype(float), error, expected, low * expected, high * expected, slope
    )


def _independent_quantities(series: Array) -> float:
    """tr(Σ)² / tr(Σ²), for the errors' covariance Σ (Satterthwaite), from two halves of the batches."""
    flat = series.reshape(-1, series.shape[2])
    early, late = np.array_split(flat - flat.mean(0), 2)
    overlap = ((early @ late.T) ** 2).sum()
    return (
        float(np.clip((early**2).sum() * (late**2).sum() / overlap, 1, flat.shape[1])) if overlap > 0 else 1.0
    )

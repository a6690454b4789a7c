"""What the draws showed, in the user's units, for the report."""

import numpy as np
from scipy import special

from truepost.checks.batch_means import LINEAR, PRODUCT, SQUARE
from truepost.checks.draws import Draws, spaced
from truepost.checks.error_bound import MomentErrors
from truepost.checks.summary import Summary
from truepost.layout import Array, Indices
from truepost.results import Covariances, ErrorCurve, Evidence, Moments

_SHOWN_ENTRIES = 24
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
    return Evidence(original.chains, original.length, moments, _covariances(summary, mean), *curves)


def _covariances(summary: Summary, mean: Array) -> Covariances:
    exact, moments, live = summary.exact, summary.scores.moments, summary.scores.live
    worst, varies = live[[0, 0]], summary.marginals.scale > 0
    if len(live) > 1:
        pairs, r = moments.pairs.indices, summary.scores.correlation
        error = np.abs(moments.correlation - r) / (1.001 - r**2)
        worst = pairs[:, np.argmax(np.where(varies[pairs].all(0), error, -1))]
    indices = np.union1d(live[spaced(len(live), _SHOWN_ENTRIES)], worst)
    centre, sd = mean[indices], summary.marginals.scale[indices]
    scale = np.where(sd > 0, sd, 1)

    sizes = moments.batches.sizes
    products = np.empty((summary.draws.chains, len(sizes), len(indices), len(indices)))
    for batch, (stop, size) in enumerate(zip(np.cumsum(sizes), sizes, strict=True)):
        x = (summary.draws.entries(indices, slice(stop - size, stop)) - centre) / scale
        products[:, batch] = x.mT @ x / size
    upper = np.triu_indices(len(indices))
    mcse = np.zeros(products.shape[2:])
    mcse[upper] = mcse.T[upper] = np.sqrt(summary.spectra.even.variance(products[:, :, *upper]).value)
    sampled, units = np.average(products.mean(0), axis=0, weights=sizes), np.outer(sd, sd)

    every = max(summary.draws.total // _SHOWN_DRAWS, 1)
    shown = summary.draws.entries(worst, slice(None, None, every)).reshape(-1, 2)
    row, column = np.searchsorted(indices, worst).tolist()
    return Covariances(indices, exact.cov_block(indices), sampled * units, mcse * units, (row, column), shown)


def _prefixes(sizes: Indices) -> tuple[Indices, Array]:
    """Growing numbers of draws from the start of a chain, and the weights that average their batches."""
    ends = np.unique(np.rint(np.geomspace(1, len(sizes), _CURVE_POINTS)).astype(int))
    weights = (np.arange(len(sizes)) < ends[:, None]) * sizes
    return weights.sum(1), weights / weights.sum(1, keepdims=True)


def _mean_curve(summary: Summary) -> ErrorCurve:
    frame = summary.entries if summary.marginals.regular.all() else summary.scores
    moments, live = frame.moments, frame.live
    series = moments.series(LINEAR)
    errors = _prefixes(moments.batches.sizes)[1] @ series.mean(0)[:, live]
    variance = frame.inverse_ess[live] * np.maximum(moments.sd[live], 1) ** 2
    return _curve(summary, errors, variance, series[..., live[spaced(len(live), _CURVE_SERIES)]], ceiling=1)


def _cov_curve(summary: Summary) -> ErrorCurve:
    """Over evenly spaced variances and pairs, of the normal scores."""
    moments, live, varies = summary.scores.moments, summary.scores.live, summary.marginals.scale > 0
    pairs = np.flatnonzero(varies[moments.pairs.indices[:, : moments.pairs.fixed]].all(0))
    chosen = spaced(len(live) + len(pairs), _CURVE_SERIES)
    first, second = (np.r_[live, side[pairs]][chosen] for side in moments.pairs.indices)
    columns = np.r_[SQUARE * moments.size + live, PRODUCT * moments.size + pairs][chosen]
    exact = np.r_[np.ones(len(live)), summary.scores.correlation[pairs]][chosen]

    means, weights = moments.batches.means, _prefixes(moments.batches.sizes)[1]
    x, y, products = means[..., first], means[..., second], means[..., columns]
    errors = weights @ products.mean(0) - (weights @ x.mean(0)) * (weights @ y.mean(0)) - exact
    series = products - x * moments.mean[second] - y * moments.mean[first]
    return _curve(summary, errors, summary.spectra.even.variance(series).value, series, ceiling=1 + exact**2)


def _curve(
    summary: Summary, errors: Array, variance: Array, series: Array, ceiling: Array | float
) -> ErrorCurve:
    """`errors` is (prefix, quantity). `ceiling` is one draw's variance, which no chain's average exceeds."""
    lengths, chains = _prefixes(summary.scores.moments.batches.sizes)[0], summary.draws.chains
    error = np.sqrt((errors**2).mean(1))
    at_prefix = variance * (summary.draws.length / lengths)[:, None]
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

"""What the draws showed, in the user's units, for the report."""

import numpy as np
from scipy import special

from truepost.checks.draws import spaced
from truepost.checks.precision import Errors
from truepost.checks.run import Run
from truepost.checks.tally import LINEAR, PRODUCT, SQUARE
from truepost.layout import Array, Indices
from truepost.results import Covariances, ErrorCurve, Evidence, Moments

_SHOWN_ENTRIES = 24
_SHOWN_DRAWS = 400
_CURVE_POINTS = 12
_CURVE_SERIES = 256
_BAND = 0.95


def gather_evidence(run: Run, errors: Errors) -> Evidence:
    exact, tally, live = run.exact, run.user.tally, run.user.live
    mean, sd = exact.flat_mean, exact.flat_sd
    mcse = np.zeros((2, len(sd)))
    mcse[:, live] = errors.se * sd[live]
    moments = Moments(exact.layout, mean, sd, mean + sd * tally.mean, sd * tally.sd, *mcse)
    curves = _mean_curve(run), _cov_curve(run)
    return Evidence(run.draws.chains, run.draws.length, moments, _covariances(run), *curves)


def _covariances(run: Run) -> Covariances:
    exact, tally, live = run.exact, run.user.tally, run.user.live
    worst = live[[0, 0]]
    if len(live) > 1:
        first, second = tally.pairs
        r, both = run.user.correlation, exact.flat_sd[first] * exact.flat_sd[second] > 0
        pair = np.argmax(np.where(both, np.abs(tally.correlation - r) / (1.001 - r**2), -1))
        worst = np.array([first[pair], second[pair]])
    indices = np.union1d(live[spaced(len(live), _SHOWN_ENTRIES)], worst)
    sd = exact.flat_sd[indices]
    centre, scale = exact.flat_mean[indices] + sd * tally.mean[indices], np.where(sd > 0, sd, 1)

    sizes = tally.batches.sizes
    products = np.empty((run.draws.chains, len(sizes), len(indices), len(indices)))
    for batch, (stop, size) in enumerate(zip(np.cumsum(sizes), sizes, strict=True)):
        x = (run.draws.entries(indices, slice(stop - size, stop)) - centre) / scale
        products[:, batch] = x.mT @ x / size
    upper = np.triu_indices(len(indices))
    mcse = np.zeros(products.shape[2:])
    mcse[upper] = mcse.T[upper] = np.sqrt(run.mixing.even.variance(products[:, :, *upper]).value)
    sampled, units = np.average(products.mean(0), axis=0, weights=sizes), np.outer(sd, sd)

    every = max(run.draws.total // _SHOWN_DRAWS, 1)
    shown = run.draws.entries(worst, slice(None, None, every)).reshape(-1, 2)
    row, column = np.searchsorted(indices, worst).tolist()
    return Covariances(indices, exact.cov_block(indices), sampled * units, mcse * units, (row, column), shown)


def _prefixes(sizes: Indices) -> tuple[Indices, Array]:
    """Growing numbers of draws from the start of a chain, and the weights that average their batches."""
    ends = np.unique(np.rint(np.geomspace(1, len(sizes), _CURVE_POINTS)).astype(int))
    weights = (np.arange(len(sizes)) < ends[:, None]) * sizes
    return weights.sum(1), weights / weights.sum(1, keepdims=True)


def _mean_curve(run: Run) -> ErrorCurve:
    tally, live = run.user.tally, run.user.live
    series = tally.series(LINEAR)
    errors = _prefixes(tally.batches.sizes)[1] @ series.mean(0)[:, live]
    variance = run.user.slowness[live] * np.maximum(tally.sd[live], 1) ** 2
    return _curve(run, errors, variance, series[..., live[spaced(len(live), _CURVE_SERIES)]], ceiling=1)


def _cov_curve(run: Run) -> ErrorCurve:
    """Over evenly spaced variances and pairs, in units of the two sds."""
    tally, live, varies = run.user.tally, run.user.live, run.exact.flat_sd > 0
    pairs = np.flatnonzero(varies[tally.pairs[0]] & varies[tally.pairs[1]])
    chosen = spaced(len(live) + len(pairs), _CURVE_SERIES)
    first, second = (np.r_[live, side[pairs]][chosen] for side in tally.pairs)
    columns = np.r_[SQUARE * tally.size + live, PRODUCT * tally.size + pairs][chosen]
    exact = np.r_[np.ones(len(live)), run.user.correlation[pairs]][chosen]

    means, weights = tally.batches.means, _prefixes(tally.batches.sizes)[1]
    x, y, products = means[..., first], means[..., second], means[..., columns]
    errors = weights @ products.mean(0) - (weights @ x.mean(0)) * (weights @ y.mean(0)) - exact
    series = products - x * tally.mean[second] - y * tally.mean[first]
    return _curve(run, errors, run.mixing.even.variance(series).value, series, ceiling=1 + exact**2)


def _curve(run: Run, errors: Array, variance: Array, series: Array, ceiling: Array | float) -> ErrorCurve:
    """`errors` is (prefix, quantity). `ceiling` is one draw's variance, which no chain's average exceeds."""
    lengths, chains = _prefixes(run.user.tally.batches.sizes)[0], run.draws.chains
    error = np.sqrt((errors**2).mean(1))
    at_prefix = variance * (run.draws.length / lengths)[:, None]
    expected = np.sqrt(np.minimum(at_prefix, np.maximum(ceiling / chains, variance)).mean(1))
    freedom = _independent_quantities(series)
    low, high = np.sqrt(special.chdtri(freedom, [(1 + _BAND) / 2, (1 - _BAND) / 2]) / freedom)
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

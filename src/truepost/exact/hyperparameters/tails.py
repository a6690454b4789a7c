"""Normal scores of gamma and Student-t variables, accurate where the tail's mass underflows."""

import numpy as np
from scipy import special

from truepost.layout import Array

UNDERFLOW = 1e-280


def gamma_score(shape: float, x: Array) -> Array:
    upper = x > shape
    tail = np.empty(x.shape)
    tail[upper], tail[~upper] = special.gammaincc(shape, x[upper]), special.gammainc(shape, x[~upper])
    score = special.ndtri(tail)
    if (far := (tail < UNDERFLOW) & (x > 0) & (x < np.inf)).any():
        # The tail is the density of log x over that density's slope, corrected for its curvature.
        slope = np.abs(x[far] - shape)
        log_density = shape * np.log(x[far]) - x[far] - special.gammaln(shape)
        score[far] = special.ndtri_exp(log_density - np.log(slope + x[far] / slope))
    return np.where(upper, -score, score)


def gamma_quantile(shape: float, score: Array) -> Array:
    upper, tail = score > 0, special.ndtr(-np.abs(score))
    x = np.empty(score.shape)
    x[upper], x[~upper] = special.gammainccinv(shape, tail[upper]), special.gammaincinv(shape, tail[~upper])
    return x


def t_score(df: Array, t: Array) -> Array:
    tail = special.stdtr(df, -np.abs(t))
    score = special.ndtri(tail)
    if (far := (tail < UNDERFLOW) & np.isfinite(t)).any():
        # The first term of the incomplete beta function's continued fraction.
        a, ratio = np.broadcast_to(df / 2, t.shape)[far], (t**2 / df)[far]
        log_tail = -a * np.log1p(ratio) + np.log1p(1 / ratio) / 2 - np.log(2 * a) - special.betaln(a, 0.5)
        score[far] = special.ndtri_exp(log_tail)
    return -np.sign(t) * score


def t_quantile(df: Array, score: Array) -> Array:
    return -np.sign(score) * special.stdtrit(df, special.ndtr(-np.abs(score)))

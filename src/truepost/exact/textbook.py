"""The equations as the books print them, in plain NumPy: `solve(model, method="textbook")`.

    Barfoot, State Estimation for Robotics (2017), ch. 3: the Kalman filter and the RTS smoother.
    Särkkä, Bayesian Filtering and Smoothing (2013), ch. 3, 4 and 8: the same, and linear regression.
    Gelman and others, Bayesian Data Analysis (3rd edition), ch. 14: regression with an unknown variance.

They invert and subtract covariances, so a hard model costs them digits. `confirmed.py` refuses it then.
"""

from math import lgamma, log, pi

import numpy as np
from numpy.linalg import inv, slogdet, solve

from truepost.layout import Array


def kalman_filter(
    y: Array, A: Array, u: Array, Q: Array, C: Array, R: Array, m: Array, P: Array
) -> tuple[Array, Array, Array, Array, float]:
    """x[0] ~ N(m, P), x[k+1] = A[k] x[k] + u[k] + N(0, Q[k]), and y[k] = C[k] x[k] + N(0, R[k]).

    Returns the filtered means and covariances, the predicted ones, and log p(y). NaN in y is a gap.
    """
    steps, log_evidence = [], 0.0
    for k in range(len(y)):
        if k > 0:  # predict
            m = A[k - 1] @ m + u[k - 1]
            P = A[k - 1] @ P @ A[k - 1].T + Q[k - 1]
        predicted = m, P

        seen = ~np.isnan(y[k])  # update
        H = C[k][seen]
        innovation = y[k][seen] - H @ m
        S = H @ P @ H.T + R[k][np.ix_(seen, seen)]
        K = solve(S, H @ P).T  # the Kalman gain, P Hᵀ S⁻¹
        m = m + K @ innovation
        P = P - K @ S @ K.T
        P = (P + P.T) / 2  # or an asymmetry from rounding can grow
        log_evidence -= (innovation @ solve(S, innovation) + slogdet(2 * pi * S)[1]) / 2
        steps.append((m, P, *predicted))
    m, P, m_predicted, P_predicted = map(np.array, zip(*steps, strict=True))
    return m, P, m_predicted, P_predicted, log_evidence


def rts_smoother(
    A: Array, m: Array, P: Array, m_predicted: Array, P_predicted: Array
) -> tuple[Array, Array, Array]:
    """Rauch, Tung and Striebel's backward pass. Returns the smoothed means and covariances, and the gains.

    For j > k, Cov(x[k], x[j]) = G[k] Cov(x[k+1], x[j]).
    """
    m, P, G = m.copy(), P.copy(), np.empty_like(P[1:])
    for k in reversed(range(len(G))):
        G[k] = solve(P_predicted[k + 1], A[k] @ P[k]).T  # P Aᵀ P_predicted⁻¹
        m[k] += G[k] @ (m[k + 1] - m_predicted[k + 1])
        P[k] += G[k] @ (P[k + 1] - P_predicted[k + 1]) @ G[k].T
    return m, P, G


def regression(X: Array, y: Array, m0: Array, P0: Array | None) -> tuple[Array, Array, float, float]:
    """θ ~ N(m0, P0) and y = X θ + N(0, I), so X and y come divided by the noise sd. P0=None is a flat prior.

    Returns the posterior mean and covariance, and the two parts of log p(y) = -(misfit + log_det) / 2.
    """
    prior_precision = np.zeros((len(m0), len(m0))) if P0 is None else inv(P0)
    P = inv(prior_precision + X.T @ X)
    m = P @ (prior_precision @ m0 + X.T @ y)
    misfit = (y - X @ m) @ (y - X @ m) + (m - m0) @ prior_precision @ (m - m0)
    log_det = len(y) * log(2 * pi) - slogdet(prior_precision)[1] - slogdet(P)[1]
    return m, P, float(misfit), float(log_det)


def conjugate_regression(
    X: Array, y: Array, m0: Array, P0: Array | None, a0: float, b0: float
) -> tuple[Array, Array, float, float, float]:
    """σ² ~ InverseGamma(a0, b0), θ | σ ~ N(m0, σ² P0), and y = X θ + N(0, σ² I).

    The posterior has the same form. Returns its m, P, a and b, and log p(y).
    """
    m, P, misfit, log_det = regression(X, y, m0, P0)
    a = a0 + (len(y) - (len(m) if P0 is None else 0)) / 2
    b = b0 + misfit / 2
    return m, P, a, b, lgamma(a) - a * log(b) - lgamma(a0) + a0 * log(b0) - log_det / 2

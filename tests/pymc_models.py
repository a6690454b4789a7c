"""Small Gaussian PyMC models, each written in a different way."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import scipy.sparse

rng = np.random.default_rng(5)
X, Y = rng.normal(size=(6, 3)), rng.normal(size=6)
COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
GAUSSIAN = {}


def gaussian(function):
    GAUSSIAN[function.__name__] = function
    return function


def build(function, **options):
    with pm.Model(**options) as model:
        function()
    return model


@gaussian
def regression():
    intercept, slopes = pm.Flat("intercept"), pm.Normal("slopes", [1, 2, 3], 3, shape=3)
    mean = pm.Deterministic("mean", intercept + pm.Data("X", X) @ slopes)
    pm.Normal("y", mean, tau=4, observed=pm.Data("Y", Y))


@gaussian
def multivariate():
    a = pm.MvNormal("a", np.ones(3), cov=COV)
    b = pm.MvNormal("b", a, chol=np.linalg.cholesky(COV), shape=(2, 3))
    c = pm.MvNormal("c", b.sum(0) / 3, tau=COV)
    pm.MvNormal("y", c[::-1], cov=np.stack([COV, 2 * COV]), observed=Y.reshape(2, 3))


@gaussian
def matrix_normal():
    a = pm.MatrixNormal("a", np.ones((2, 3)), rowcov=COV[:2, :2], colcov=COV)
    pm.Normal("y", a.T.ravel(), 0.5, observed=Y)


@gaussian
def random_walks():
    drift = pm.Normal("drift")
    x = pm.GaussianRandomWalk("x", drift, 0.7, init_dist=pm.Flat.dist(), steps=5)
    v = pm.MvGaussianRandomWalk(
        "v", np.zeros(3), cov=COV, init_dist=pm.MvNormal.dist(np.ones(3), COV), steps=5
    )
    pm.Deterministic("growth", pt.diff(x))
    pm.Normal("y", x + v[:, 1], 0.5, observed=Y)


@gaussian
def autoregression():
    x = pm.AR("x", [0.3, 0.5, -0.2], sigma=0.8, constant=True, init_dist=pm.Normal.dist(0, 2), shape=6)
    pm.Normal("y", x, 0.5, observed=Y)


@gaussian
def running_sums():
    z = pm.Normal("z", shape=(6, 2))
    x = pm.Deterministic("x", (0.3 * z.cumsum(0) + 1).cumsum(0))
    pm.Deterministic("total", x.sum())
    pm.Normal("y", x[:, 0] - x[:, 1], 0.5, observed=Y)


@gaussian
def scan_with_taps():
    def step(noise, older, old, other, A):
        return A @ old - 0.2 * older + noise, other + old[0], pt.stack([old[1], 2 * other])

    z, start = pm.Normal("z", shape=(4, 3)), pm.Normal("start", shape=(2, 3))
    outputs = [{"initial": start, "taps": [-2, -1]}, pt.zeros(()), None]
    x, total, extra = pytensor.scan(step, [z], outputs, [COV / 3], return_updates=False)
    pm.Deterministic("x", x)
    pm.Deterministic("extra", extra)
    pm.Normal("y", x[:, 0] + total, 0.5, observed=Y[:4])


@gaussian
def scan_with_a_counter_and_a_cost():
    def step(noise, x, gain, cost):
        return gain * x + noise, gain / 2, cost + x**2

    z = pm.Normal("z", shape=5)
    start = [pt.ones(()), pt.ones(()), pt.zeros(())]
    x, _, cost = pytensor.scan(step, [z], start, go_backwards=True, return_updates=False)
    pm.Potential("cost", -cost[-1])
    pm.Deterministic("x", x)


@gaussian
def scan_that_asks_for_shapes():
    def step(noise, x, A):
        return (A @ x + pt.ones(x.shape) * A.shape[0]).reshape(x.shape) / 4 + noise

    z, A = pm.Normal("z", shape=(2, 3)), pm.Data("A", COV)
    x = pytensor.scan(step, [z], [pm.Data("start", Y[:3])], [A], return_updates=False)
    pm.Normal("y", x.ravel(), 0.5, observed=Y)


@gaussian
def scan_as_a_distribution():
    def walk(start, size):
        def step(x, rng):
            rng, new = pm.Normal.dist(0.8 * x + 1, 0.5, rng=rng, return_next_rng=True)
            return new, rng

        rng = pytensor.shared(np.random.default_rng(0))
        return pytensor.scan(step, outputs_info=[start, rng], n_steps=6, return_updates=False)[0]

    pm.Normal("y", pm.CustomDist("x", pm.Normal("start"), dist=walk), 0.5, observed=Y)


@gaussian
def potentials():
    x = pm.Flat("x", shape=3)
    pm.Potential("form", -0.5 * (x - 2) @ COV @ (x - 2) + X[0] @ x + 7)
    pm.Potential("mixed", 0.1 * x[0] ** 2 - pt.sqr(x.cumsum()).mean() - 0.1 * x[1] * x.cumsum()[2])
    pm.Potential("logp", pm.logp(pm.Normal.dist(1, 2), x[1:]))


@gaussian
def imputed():
    x = pm.Normal("x", shape=3)
    pm.Normal("y", X @ x, 0.5, observed=np.where([0, 1, 0, 0, 1, 0], np.nan, Y))
    pm.MvNormal("w", x, COV, observed=np.array([[1, np.nan, 2], [np.nan, np.nan, 0]]))


@gaussian
def indexing():
    a = pm.Normal("a", shape=(2, 3))
    b = pt.zeros(4)[[0, 0, 3]].inc(a[0])[1:3].set(a[1, :2])[2].inc(a[1, 2])
    c = pt.concatenate([b, pt.diag(a[:, :2]), pt.ones(1)])[np.arange(7) != 4]
    d = (
        pt.where(Y > 0, c, -pt.repeat(a[:, 0], 3))
        + pt.tile(a[0], 2)
        + pt.diag(a[1]).sum(0)[[0, 1, 2, 2, 1, 0]]
    )
    pm.Normal("y", pm.Deterministic("d", d), 0.5, observed=Y)


@gaussian
def products():
    a = pm.Normal("a", shape=(3, 2))
    S = scipy.sparse.csr_matrix(X * (X > 0))
    b = pytensor.sparse.structured_dot(S, a).sum(1) + pt.einsum("ij,jk->i", X, a)
    c = pt.linalg.solve(COV + np.triu(COV), a).T.ravel() + pt.linalg.kron(COV[:2, :1], a[:, :1])[:, 0]
    d = pt.linalg.cho_solve((np.linalg.cholesky(COV), True), a[:, 0]) + pt.tensordot(X[:2], a[0], (0, 0))
    pm.Normal("y", b + c + pt.pad(d, (1, 2)), 0.5, observed=Y)


@gaussian
def gaussian_process():
    f = pm.gp.Latent(cov_func=pm.gp.cov.Matern52(1, 1.5)).prior("f", X[:, :1])
    pm.LogNormal("y", f, 0.5, observed=np.exp(Y))


@gaussian
def spatial():
    neighbours = np.eye(6, k=1, dtype=int) + np.eye(6, k=-1, dtype=int)
    x = pm.CAR("x", np.zeros(6), neighbours, alpha=0.5, tau=2.0) + pm.ICAR(
        "u", neighbours, zero_sum_stdev=0.1
    )
    pm.Normal("y", x, 0.5, observed=Y)


@gaussian
def dense():
    x = pm.Normal("x", shape=70)
    pm.Normal("y", np.random.default_rng(1).normal(size=(6, 70)) @ x, 0.5, observed=Y)


EFFECTS, ERRORS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])  # Rubin (1981)


def centred_schools():
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    pm.Normal("y", pm.Normal("theta", mu, tau, shape=8), ERRORS, observed=EFFECTS)


def non_centred_schools():
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    pm.Normal("y", pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8)), ERRORS, observed=EFFECTS)


def state_space(model, form):
    """A trajectory with constant matrices, diagonal covariances and one series, as a user would write it."""
    A, C, y = model.transition, model.observation.ravel(), model.y.ravel()
    start_sd, step_sd = (np.sqrt(np.diag(cov)) for cov in (model.initial_cov, model.process_cov))
    steps, size, seen = len(y), len(A), np.flatnonzero(~np.isnan(y))

    def scan(start, noise):
        later = pytensor.scan(lambda w, x: A @ x + w, [noise], [start], return_updates=False)
        return pt.concatenate([start[None], later])

    def innovations(sd):
        """Only the states that have noise get any."""
        noisy = np.flatnonzero(step_sd)
        zeros = pt.zeros((steps - 1, size))
        if not len(noisy):
            return zeros
        z = pm.Normal("z", 0, sd[noisy], shape=(steps - 1, len(noisy)))
        return zeros[:, noisy].set(z * (step_sd[noisy] / sd[noisy]))

    with pm.Model() as written:
        if form == "centred":
            x = pm.Flat("x", shape=(steps, size))
            pm.Potential("start", pm.logp(pm.Normal.dist(model.initial_mean, start_sd), x[0]))
            pm.Potential("steps", pm.logp(pm.Normal.dist(x[:-1] @ A.T, step_sd), x[1:]))
        elif form == "scan":
            start = pm.Normal("start", model.initial_mean, start_sd)
            x = pm.Deterministic("x", scan(start, innovations(step_sd)))
        else:
            start = model.initial_mean + start_sd * pm.Normal("start", shape=size)
            noise = pt.concatenate([start[None], innovations(np.ones(size))])
            powers = np.stack([np.linalg.matrix_power(A, k) for k in range(steps)])
            lags = np.subtract.outer(np.arange(steps), np.arange(steps))
            lifted = (powers[lags] * (lags >= 0)[..., None, None]).transpose(0, 2, 1, 3)
            x = pm.Deterministic("x", (lifted.reshape(steps * size, -1) @ noise.ravel()).reshape(noise.shape))
        pm.Normal("y", x[seen] @ C, np.sqrt(model.observation_cov.item()), observed=y[seen])
    return written

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc_models import X, Y, build

import truepost
from truepost.from_pymc.forms import Form


def x(size=3):
    return pm.Normal("x", shape=size)


def potential(function):
    return lambda: pm.Potential("extra", function(x()))


def scalar_potential(function):
    def model():
        s = pm.HalfNormal("s")
        pm.Normal("y", X @ x(), s, observed=Y)
        pm.Potential("extra", function(s))

    return model


def noise(function):
    return lambda: pm.Normal("y", X @ x(), function(pm.HalfNormal("s")), observed=Y)


def observed(mean, prior=pm.HalfNormal):
    return lambda: pm.Normal("y", mean(prior("s", sigma=20)), observed=[500.0])


def nonlinear_scan():
    states = pytensor.scan(lambda z, old: pt.tanh(old) + z, [x(7)], [pt.zeros(())], return_updates=False)
    pm.Normal("y", states, observed=np.ones(7))


def minibatch():
    rows, y = pm.Minibatch(X, Y, batch_size=2)
    pm.Normal("y", rows @ x(), observed=y, total_size=6)


def collinear():
    pm.Normal("y", np.c_[X, X @ [0.1, 0.3, 0.7]] @ pm.Flat("b", shape=4), observed=Y)


def dummy_trap():
    groups = np.eye(3)[np.arange(100) % 3]
    y = np.random.default_rng(0).normal(size=100)
    pm.Normal("y", pm.Flat("a") + groups @ pm.Flat("b", shape=3), pm.HalfNormal("s"), observed=y)


def centred_away(centre, scale=lambda: 1.0):
    return lambda: pm.Normal(
        "y", centre(scale() * (pm.Flat("a") + pm.Normal("z", shape=49))), observed=np.arange(49)
    )


REFUSED = {
    "dummy trap": (dummy_trap, "improper"),
    "centred away": (centred_away(lambda v: v - v.mean()), "improper.*a,"),
    "centred away by a matrix": (centred_away(lambda v: (np.eye(49) - 1 / 49) @ v), "improper.*a,"),
    "scaled and centred away": (
        centred_away(lambda v: v - v.mean(), lambda: pm.Gamma("s", 9, 7)),
        "improper.*a,",
    ),
    "cauchy": (lambda: pm.Cauchy("c", 0, 1, shape=7), r"c \(7 numbers\) are not Gaussian.*at most 6.*pm.do"),
    "nearly normal": (
        lambda: pm.StudentT("y", 1000, X @ x(), observed=Y),
        r"likelihood of y \(StudentT\) is not Gaussian",
    ),
    "far kink": (lambda: pm.Laplace("b", 1e6, 1, shape=2), r"prior of b \(Laplace\).*HalfNormal"),
    "scalar kink in a prior": (lambda: pm.Laplace("b", 1e6, 1), r"prior of b \(Laplace\).*HalfNormal"),
    "far mode": (lambda: pm.NormalMixture("m", [0.9, 0.1], [0, 1e4], 1, shape=2), "m "),
    "far bound": (potential(lambda x: pt.switch(x < 1e6, 0, -np.inf)), "extra.*hard bound.*with x"),
    "far step": (potential(lambda x: 3.0 * (x > 50)), "extra.*step"),
    "far clip": (potential(lambda x: -(x.clip(-1e9, 1e9) ** 2)), "extra.*clip"),
    "far check": (
        potential(lambda x: pm.distributions.dist_math.check_parameters(-(x**2), x < 1e9)),
        "extra",
    ),
    "faint cubic": (potential(lambda x: 1e-30 * x * x * x), "extra.*degree above two"),
    "faint power": (potential(lambda x: -(x**2.000001)), "extra.*power"),
    "mixed powers": (potential(lambda x: -(x ** np.array([2, 2, 4]))), "extra.*power"),
    "rounded": (potential(lambda x: -(x.astype("int64") ** 2.0)), "extra.*cast"),
    "single precision": (potential(lambda x: -(x.astype("float32") ** 2)), "extra.*float32"),
    "sorted": (potential(lambda x: pt.sort(x)[0]), "extra.*sort"),
    "infinite": (potential(lambda x: x.sum() - np.inf), "extra.*not finite"),
    "nan data": (lambda: pm.Normal("y", x() + np.nan, observed=Y[:3]), "y.*not finite"),
    "negative sd": (lambda: pm.Normal("x", 0, pm.Data("sd", -1.0), shape=2), "x.*sigma > 0"),
    "indefinite": (lambda: pm.MvNormal("x", cov=[[1, 2], [2, 1.0]]), "x.*positive definite"),
    "nearly singular": (lambda: pm.MvNormal("x", chol=np.array([[1, 0], [1.1, 1e-7]])), "x.*nearly singular"),
    "product": (
        lambda: pm.Normal("y", x(7) * pm.Normal("w", shape=7), observed=np.ones(7)),
        r"y.*multiplies x by w.*Fixing x \(7 numbers\), or w",
    ),
    "varying noise": (lambda: pm.Normal("y", 0, pt.exp(x(7)), observed=np.ones(7)), "y.*exp to x"),
    "truncated": (lambda: pm.TruncatedNormal("x", 0, 1, lower=-100, shape=7), "x"),
    "censored": (lambda: pm.Censored("y", pm.Normal.dist(x()), -50, 50, observed=Y[:3]), "y"),
    "ordered": (lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered), "x.*Ordered"),
    "discrete": (lambda: pm.Poisson("k", 3), "k is discrete"),
    "counts": (lambda: pm.Poisson("y", pt.exp(pm.Normal("a")), observed=[1, 2]), r"y \(Poisson\)"),
    "robust location": (lambda: pm.Cauchy("y", pm.Normal("a"), 1, observed=Y), r"y \(Cauchy\)"),
    "nonlinear scan": (nonlinear_scan, "y.*tanh"),
    "minibatch": (minibatch, "y.*random"),
    "no variables": (lambda: pm.Normal("y", observed=Y), "no free variable"),
    "flat alone": (lambda: pm.Flat("f"), "improper.*f,"),
    "collinear": (collinear, r"improper.*b\["),
    "unanchored walk": (
        lambda: pm.GaussianRandomWalk("x", sigma=0.3, init_dist=pm.Flat.dist(), steps=50),
        "improper",
    ),
    "saddle": (potential(lambda x: 2 * x[0] * x[1]), "improper"),
    "upside down": (potential(lambda x: x**2), "improper"),
    "seven scalars": (lambda: [pm.HalfNormal(name) for name in "abcdefg"], "a and b .*at most 6"),
    "unlisted prior": (
        lambda: pm.Normal("y", pm.NormalMixture("m", [0.5, 0.5], [0, 99], 1), observed=Y),
        "m ",
    ),
    "moving bound": (lambda: pm.Uniform("u", 0, pm.HalfNormal("s")), "u.*bounds"),
    "scalar bound": (scalar_potential(lambda s: pt.switch(s < 1e3, 0, -np.inf)), "extra.*hard bound"),
    "scalar step": (scalar_potential(lambda s: 5.0 * (s > 40)), "extra.*step"),
    "scalar soft step": (scalar_potential(lambda s: pt.tanh(1e9 * (s - 40))), "extra.*step"),
    "scalar spike": (scalar_potential(lambda s: 1 / ((s - 40) ** 2 + 1e-9)), "extra.*mode"),
    "scalar kink": (noise(lambda s: pt.maximum(s, 0.5)), "y.*maximum"),
    "scalar bump": (noise(lambda s: s + pt.exp(-1e6 * (s - 40) ** 2)), "y.*exp"),
    "spike in a mean": (observed(lambda s: 1e-6 / ((s - 40) ** 2 + 1e-9)), "y.*turning"),
    "expanded spike": (observed(lambda s: 1e-6 / (s * s - 80 * s + 1600.000001)), "y.*turning"),
    "spike by a product": (observed(lambda s: 1e-6 / (pt.stack([s - 40] * 2).prod() + 1e-9)), "y.*turning"),
    "spike by a dot": (
        observed(lambda s: 1e-6 / (pt.dot(*[(s - 40) * np.ones(2)] * 2) + 1e-9)),
        "y.*turning",
    ),
    "polynomial mean": (observed(lambda s: (s - 40) * (s - 40.01) * (s + 7)), "y.*turning"),
    "polynomial by a matrix": (observed(lambda s: X[:1] @ pt.stack([s, s**2, s**3])), "y.*turning"),
    "pole": (observed(lambda s: 1e-3 / (s - 40)), "y.*pole"),
    "pole at zero": (observed(lambda s: 1e-6 / s, pm.Normal), "With s integrated numerically, y.*zero of s"),
    "spike at zero": (observed(lambda s: 1e-6 / (s**2 + 1e-9), pm.Normal), "y.*pole"),
    "bump at zero": (observed(lambda s: 500 * pt.exp(-1e9 * s**2), pm.Normal), "y.*steep"),
    "kink by a root": (observed(lambda s: pt.sqrt((s - 0.3) ** 2)), "y.*turning"),
    "kink at zero": (observed(lambda s: pt.sqrt(s**2), pm.Normal), "y.*kink"),
    "window": (observed(lambda s: pt.sigmoid(1e4 * (s - 3)) * pt.sigmoid(1e4 * (3.01 - s))), "y.*steep"),
    "double well": (scalar_potential(lambda s: 1e6 * (160 * s**3 - s**4 - 9599 * s**2)), "extra.*mode"),
    "nan predictor": (lambda: pm.Normal("y", x() * [1, np.nan, 1], observed=Y[:3]), "y.*NaN"),
    "wrong shape": (lambda: pm.Normal("y", x() * pm.Data("d", Y), observed=Y[:3]), "y.*cannot be evaluated"),
    "wrong index": (
        lambda: pm.Normal("y", x()[pm.Data("i", np.array([3]))], observed=[1.0]),
        "y.*out of bounds",
    ),
    "untransformed zero sum": (lambda: pm.ZeroSumNormal("z", shape=3, default_transform=None), "z "),
    "scalar period": (noise(lambda s: 2 + pt.sin(s)), "y.*sin"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_with_the_variable_and_the_reason(name):
    function, message = REFUSED[name]
    with pytest.raises(truepost.NotExactError, match=message):
        truepost.solve(build(function))


COLUMN = Y[:, None]
MISSHAPEN = {
    "column of data": lambda mean: pm.Normal("y", mean, observed=COLUMN),
    "column of pm.Data": lambda mean: pm.Normal("y", mean, observed=pm.Data("d", COLUMN)),
    "column with a gap": lambda mean: pm.Normal("y", mean, observed=np.where(COLUMN > 0, np.nan, COLUMN)),
    "short with a gap": lambda mean: pm.Normal("y", mean[None, :], observed=[[1, np.nan, 2], [1, 2, 3]]),
    "column under a square shape": lambda mean: pm.Normal("y", mean, observed=COLUMN, shape=(6, 6)),
    "column against an sd": lambda mean: pm.Normal("y", mean[0], 1 + Y**2, observed=COLUMN),
    "column of vectors": lambda mean: pm.MvNormal("y", mean, np.eye(6), observed=COLUMN),
    "custom": lambda mean: pm.CustomDist("y", mean, logp=lambda y, m: -((y - m) ** 2), observed=COLUMN),
    "free column": lambda mean: pm.Normal("y", mean, shape=(6, 1)),
    "one value": lambda mean: pm.Normal("y", mean, observed=[1.0]),
    "too few values": lambda mean: pm.Normal("y", mean, observed=Y[:4]),
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("design", [lambda: X, lambda: pm.Data("X", X)], ids=["array", "pm.Data"])
@pytest.mark.parametrize("name", MISSHAPEN)
def test_values_that_do_not_fit_their_parameters_are_named(name, design):
    model = build(lambda: MISSHAPEN[name](design() @ x()))
    with pytest.raises(truepost.NotExactError, match=r"\by(_observed|_unobserved)? .*(shape|broadcast)"):
        truepost.solve(model)


def test_whatever_an_op_raises_becomes_a_refusal():
    class Broken(pytensor.graph.op.Op):
        itypes = otypes = (pt.dvector,)

        def perform(self, node, inputs, outputs):
            raise KeyError("no such table")

    model = build(lambda: pm.Normal("y", X @ x() + Broken()(pm.Data("d", Y)), observed=Y))
    with pytest.raises(truepost.NotExactError, match=r"y \(Normal\).*no such table"):
        truepost.solve(model)


def test_probes_catch_a_wrong_rule(monkeypatch):
    model = build(lambda: pm.Normal("y", X @ x(), observed=Y))
    combine = Form.combine
    monkeypatch.setattr(Form, "combine", lambda self, t, s, w, shape: combine(self, t, s, 1.001 * w, shape))
    with pytest.raises(truepost.NotExactError, match="at a point"):
        truepost.solve(model)


@pytest.mark.parametrize("seed", range(20))
def test_a_pivot_that_is_only_rounding_is_never_taken_for_information(seed):
    u, v = np.random.default_rng(seed).uniform(size=(2, 2))
    model = build(lambda: pm.Normal("y", np.outer(u, v) @ pm.Flat("b", shape=2), observed=Y[:2]))
    with pytest.raises(truepost.NotExactError, match="improper"):
        truepost.solve(model)


def test_a_high_degree_polynomial_is_too_ill_conditioned():
    t = np.linspace(10, 11, 40)
    model = build(lambda: pm.Normal("y", np.vander(t, 8) @ pm.Flat("b", shape=8), observed=np.sin(t)))
    with pytest.raises(truepost.NotExactError, match=r"ill-conditioned|improper"):
        truepost.solve(model)

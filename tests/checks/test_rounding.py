import numpy as np
import pytest
from simulated import check, messages, right

import truepost
from truepost.checks.draws import Draws
from truepost.checks.marginals import marginals_of
from truepost.checks.rounding import infer_rounding


def printed(form):
    return lambda x: np.array([float(form % value) for value in x.ravel()]).reshape(x.shape)


FORMATS = {
    "float32": lambda x: x.astype(np.float32),
    "float32, widened": lambda x: x.astype(np.float32).astype(float),
    "float32, shortest form": lambda x: x.astype(np.float32).astype(str).astype(float),
    "six digits": printed("%.6g"),
    "three decimals": lambda x: x.round(3),
    "float16": lambda x: x.astype(np.float16),
}


def nearly_tied(offset, gap):
    return truepost.Gaussian(np.full(2, offset), np.array([[1, 1 - gap**2], [1 - gap**2, 1]]))


@pytest.mark.parametrize(
    ("form", "step"),
    [
        ("float32, widened", 2**-17),
        ("float32, shortest form", 2**-17),
        ("six digits", 1e-3),
        ("three decimals", 1e-3),
    ],
)
def test_the_step_is_inferred_from_the_values(form, step):
    exact, x = right(nearly_tied(110.0, 0.5))
    inferred = infer_rounding(Draws({"x": FORMATS[form](x)}, exact.layout), exact, marginals_of(exact)).step
    assert (0.999 * step <= inferred).all()
    assert (inferred < 2 * step).all()


@pytest.mark.parametrize("form", FORMATS)
def test_rounding_never_fails_right_draws(form):
    verdicts = set()
    for offset in (0, 30, 1e3, 3e4) if form == "float16" else (0, 1e3, 1e5, 3e6, 1e9):
        for gap in (0.5, 1e-2, 1e-4):
            exact, x = right(nearly_tied(offset + 0.3, gap), seed=int(offset + 1 / gap))
            result = check(FORMATS[form](x), exact, alpha=1e-5)
            verdicts.add(result.verdict)
            if result.verdict == "inconclusive":
                assert messages(result)[0].startswith("rounding hides the answer: x[")
                assert result.draws_needed is None
    assert verdicts == {"pass", "inconclusive"}


@pytest.mark.parametrize("form", ["float32", "six digits"])
def test_rounding_hides_no_fault_that_is_larger(form):
    exact, x = right("tracking", draws=300)
    assert check(FORMATS[form](exact.flat_mean + 0.98 * (x - exact.flat_mean)), exact).verdict == "fail"
    exact, x = right(nearly_tied(1e9, 0.5))
    assert check(FORMATS[form](x + 1e6), exact).verdict == "fail"


def test_a_scale_that_is_rounded_onto_the_edge_of_its_support_does_not_fail():
    noise = {"prior": "uniform", "lower": 0, "upper": 1}
    y = 1.5 * np.random.default_rng(0).standard_normal(60)
    exact, x = right(truepost.solve(truepost.Regression(np.ones((60, 1)), y, noise)))
    stored = x.round(4)
    assert (stored[..., 1] == 1).any()
    assert check(stored, exact).verdict == "pass"
    stored[0, 0, 1] = 1.01
    assert check(stored, exact).findings[0].kind == "support"


def test_the_limit_of_float64_is_rounding_too():
    exact, x = right(nearly_tied(1e17, 0.5))
    assert check(x, exact).findings[0].kind == "rounding"

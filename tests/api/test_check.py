import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from simulated import RARELY, check, right

import truepost


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": 0}, "alpha"),
        ({"alpha": "0.1"}, "alpha"),
        ({"tolerance": np.nan}, "tolerance"),
        ({"exact": 1}, "exact"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    exact, x = right(2)
    with pytest.raises(ValueError, match=cause):
        truepost.check(**{"draws": x, "exact": exact} | options)


def test_no_draws_are_refused():
    exact, x = right(2)
    with pytest.raises(ValueError, match="no draws"):
        truepost.check(x[:, :0], exact)


@pytest.mark.parametrize("name", ["theta", "noise_sd"])
def test_some_of_the_variables_are_checked_against_their_marginal(name):
    exact, x = right("line-conjugate")
    values = exact.layout.split(x)[name]
    assert truepost.check({"theirs": values}, exact, RARELY, names={"theirs": name}).verdict == "pass"
    assert truepost.check({name: values + 0.3 * exact.sd[name]}, exact, RARELY).verdict == "fail"


def test_the_layout_in_memory_changes_nothing_and_the_draws_are_left_alone():
    exact, x = right(20)
    kept, strided = x.copy(), np.asfortranarray(x)
    x.flags.writeable = False
    assert truepost.check(strided, exact).bound == truepost.check(x, exact).bound
    np.testing.assert_array_equal(strided, kept)


def test_diagnostics_are_arvizs_in_any_units():
    import arviz as az

    exact, x = right(2, rho=0.5)
    tree = az.from_dict({"posterior": {"x": 1e-12 * x}, "sample_stats": {"diverging": x[..., 0] > 1.2}})
    result = truepost.check(tree, truepost.Gaussian(1e-12 * exact.flat_mean, 1e-24 * exact.cov()))
    plain, diagnostics = az.from_dict({"posterior": {"x": x}}), pickle.loads(pickle.dumps(result)).diagnostics
    assert diagnostics.r_hat == pytest.approx(float(az.rhat(plain)["x"].max()))
    assert diagnostics.ess_bulk == pytest.approx(float(az.ess(plain)["x"].min()))
    assert diagnostics.divergences == (x[..., 0] > 1.2).sum()


def test_a_check_loads_no_heavy_library():
    code = (
        "import sys, truepost; exact = truepost.Gaussian([0.0], 1.0);"
        "truepost.check(exact.sample((4, 200), seed=1), exact);"
        "assert not {'arviz_stats', 'xarray', 'pandas', 'scipy.stats', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("target", "draws"), [(1, 250_000), ("tracking", 2000)])
def test_the_check_takes_less_memory_than_twice_the_draws(target, draws):
    exact, x = right(target, draws=draws)
    check(x[:, :1000], exact)
    tracemalloc.start()
    check(x, exact)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes


def test_a_result_prints_its_bound_rounded_up_and_its_findings():
    assert (
        str(truepost.Result("pass", (), bound=0.1101))
        == "draws: pass, with errors of at most 0.12 posterior sd"
    )
    exact, x = right(2)
    result = check(x[[0, 0]], exact)
    assert repr(result).startswith("<Result of draws: fail\n  - chains 0 and 1 are identical\n")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdict"] == "fail"


def test_stans_stored_draws_of_mesquite_do_not_fail(reference):
    folder = reference / "posteriordb"
    data = {
        name: np.array(value)
        for name, value in json.loads((folder / "mesquite.data.json").read_text()).items()
    }
    volume = np.log(data["diam1"] * data["diam2"] * data["canopy_height"])
    X = np.column_stack([np.ones_like(volume), volume])
    exact = truepost.solve(truepost.Regression(X, np.log(data["weight"]), {"prior": "flat"}, prior_cov=None))
    draws = truepost.read_draws(folder / "mesquite-logmesquite_logvolume.draws.json.zip")
    assert truepost.check(draws, exact, names={"beta": "theta", "sigma": "noise_sd"}).verdict == "pass"

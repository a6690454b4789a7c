import numpy as np
import nutpie
import pymc as pm
import pytest

import truepost
from truepost.sampling.c_functions import density_function
from truepost.sampling.pymc_target import PymcTarget


def model_of(y):
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        data = pm.Data("data", y, dims="side")
        mu, sd = pm.Normal("mu", dims="side"), pm.HalfNormal("sd")
        pm.Deterministic("gap", mu[0] - mu[1])
        pm.Normal("y", mu, sd, observed=data)
    return model


def evaluated(function, position):
    arrays = np.array(position), np.empty(len(position)), np.empty(1)
    return function.ctypes(len(position), *map(np.ctypeslib.as_ctypes, arrays), None), *arrays[1:]


def test_cached_code_is_reused_for_the_same_numbers_alone():
    position, model = [0.3, -0.2, 0.1], model_of([1.0, 2.0])
    density_function(*PymcTarget(model).logp_graph)
    again = density_function(*PymcTarget(model_of([1.0, 2.0])).logp_graph)
    assert again.cache_hits == 1
    assert evaluated(again, [0, 0, np.nan])[0] > 0

    pm.set_data({"data": [1.0, 2.5]}, model)
    changed = density_function(*PymcTarget(model).logp_graph)
    for function, y in ((again, [1.0, 2.0]), (changed, [1.0, 2.5])):
        plain = PymcTarget(model_of(y), in_python=True)
        status, gradient, log_density = evaluated(function, position)
        assert (status, log_density[0]) == (0, pytest.approx(plain.logp(position), rel=1e-12))
        np.testing.assert_allclose(gradient, plain.grad(position), rtol=1e-12)


def test_the_draws_are_laid_out_as_by_nutpies_own_compiler():
    model = model_of([1.0, 2.0])
    ours = truepost.sample(model, draws=50)["posterior"]
    theirs = nutpie.sample(nutpie.compile_pymc_model(model), chains=4, draws=50, progress_bar=False).posterior
    assert {name: ours[name].sizes for name in ours} == {n: theirs[n].sizes for n in ("mu", "sd", "gap")}
    assert ours["side"].equals(theirs["side"])
    np.testing.assert_allclose(ours["gap"], ours["mu"][..., 0] - ours["mu"][..., 1])


def test_discrete_variables_are_refused():
    with pm.Model() as model:
        pm.Normal("x", pm.Poisson("count", 3))
    with pytest.raises(ValueError, match=r"discrete variables \['count'\]"):
        truepost.sample(model)

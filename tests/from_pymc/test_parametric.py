import numpy as np
import pymc as pm
import pytest

from truepost.from_pymc import parametric
from truepost.from_pymc.parse import parse_model


@pytest.mark.parametrize("repeats", [1, 6], ids=["distinct length scales", "shared ones"])
def test_long_steps_in_pieces_equal_one_value_after_another(monkeypatch, repeats):
    rng, X = np.random.default_rng(0), np.linspace(0, 5, 40)[:, None]
    with pm.Model() as model:
        kernel = pm.Exponential("eta", 1) ** 2 * pm.gp.cov.Matern32(1, pm.Gamma("ell", 2, 1))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X, np.sin(X[:, 0]), pm.Exponential("sd", 1))
    parsed, values = parse_model(model), rng.uniform(0.5, 2, (18, 3))
    ell = [h.name for h in parsed.hyperparameters].index("ell")
    values[:, ell] = np.tile(values[: 18 // repeats, ell], repeats)
    monkeypatch.setattr(parametric, "CACHED_NUMBERS", 4 * 40**2)
    alone = [parsed.given(value[None]).constant[0] for value in values]
    np.testing.assert_allclose(parsed.given(values).constant, alone, rtol=1e-12)

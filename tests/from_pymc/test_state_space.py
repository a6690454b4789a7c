"""pymc-extras' state-space models, against statsmodels' filter and pymc-extras' own."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc_extras.statespace import BayesianETS, BayesianSARIMAX, BayesianVARMAX, structural
from statsmodels.tsa.statespace.structural import UnobservedComponents

import truepost
from truepost.from_pymc import state_space

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

RNG, STEPS = np.random.default_rng(0), 24
Y = RNG.normal(size=(STEPS, 2)).cumsum(0) / 2 + RNG.normal(size=(STEPS, 2))
Y[5], Y[9, 0] = np.nan, np.nan
X = RNG.normal(size=(STEPS, 2))


def build(space, *, data=(), options=(), **given):
    """Sds are 0.7 and other parameters N(0, 3²), unless `given` has a value or a prior's name for them."""
    index = pd.date_range("2000", periods=STEPS, freq="MS")
    with pm.Model(coords=space.coords) as model:
        for name, values in dict(data).items():
            pm.Data(name, values)
        for name, info in space.param_info.items():
            shape = info["shape"] or ()
            value = given.get(
                name, 4 * np.eye(shape[0]) if name == "P0" else 0.7 if "sigma" in name else "normal"
            )
            if isinstance(value, str):
                prior, *parameters = {
                    "normal": (pm.Normal, 0, 3),
                    "sd": (pm.HalfNormal, 2),
                    "unit": (pm.Uniform, -1, 1),
                }[value]
                prior(name, *parameters, shape=shape)
            else:
                pm.Deterministic(name, pt.as_tensor(np.broadcast_to(value, shape).astype(float)))
        y = pd.DataFrame(Y[:, : space.k_endog], index, space.observed_states)
        space.build_statespace_graph(y, **dict(options))
    return model


def level(*more, order=1, **options):
    total = structural.LevelTrend(
        order=order, innovations_order=1, name="level"
    ) + structural.MeasurementError(name="obs")
    for component in more:
        total += component
    return total.build(verbose=False, **options)


def test_a_local_level_has_the_posterior_of_statsmodels_likelihood():
    exact = truepost.solve(build(level(), sigma_level="sd", options={"cov_jitter": 1e-12}))

    # The initial level's prior adds to P0. The density is even in the sd, so the midpoint rule is spectral.
    oracle = UnobservedComponents(Y[:, 0], "llevel", loglikelihood_burn=0, tolerance=0)
    oracle.ssm.initialize_known(np.zeros(1), np.array([[4.0 + 9.0]]))
    step = 0.02
    sd = np.arange(step / 2, 5, step)
    density = np.exp([oracle.loglike([0.49, s**2]) for s in sd]) * np.exp(-(sd**2) / 8) / np.sqrt(2 * np.pi)
    mean = density @ sd / density.sum()
    assert exact.log_evidence == pytest.approx(np.log(density.sum() * step), abs=1e-5)
    assert exact.mean["sigma_level"][0] == pytest.approx(mean, abs=1e-5)
    assert exact.sd["sigma_level"][0] == pytest.approx(
        np.sqrt(density @ (sd - mean) ** 2 / density.sum()), abs=1e-5
    )


# A large jitter shows whether it is placed as pymc-extras places it.
JITTER = {"cov_jitter": 0.05}
MODELS = {
    "season": lambda: build(
        level(structural.TimeSeasonality(4, name="s"), order=2), sigma_s="sd", options=JITTER
    ),
    "regression": lambda: build(
        level(structural.Regression(name="r", state_names=["a", "b"])),
        data={"data_r": X},
        options={"missing_fill_value": -77.0, "save_kalman_filter_outputs_in_idata": True},
    ),
    "univariate filter": lambda: build(level(filter_type="univariate"), options=JITTER),
    "stationary ARMAX": lambda: build(
        BayesianSARIMAX(order=(1, 0, 1), exog_state_names=["a", "b"], verbose=False),
        data={"exogenous_data": X},
        ar_params=0.5,
        ma_params="unit",
    ),
    "ETS": lambda: build(
        BayesianETS(order=("A", "N", "N"), endog_names=["y"], verbose=False), alpha=0.3, sigma_state="sd"
    ),
    "two series": lambda: build(
        BayesianVARMAX(
            order=(1, 0),
            endog_names=["a", "b"],
            measurement_error=True,
            stationary_initialization=False,
            verbose=False,
        ),
        ar_params=np.array([[[0.5, 0.2]], [[-0.1, 0.7]]]),
        state_cov=[[1, 0.5], [0.5, 2]],
        options=JITTER,
    ),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_the_filter_agrees_with_pymc_extras_own(make, monkeypatch):
    monkeypatch.setattr(state_space, "AGREEMENT", 1e-9)
    model = make()
    assert set(truepost.solve(model).layout.names) == {rv.name for rv in model.free_RVs}


def test_a_filter_that_differs_is_refused(monkeypatch):
    innovations = state_space.innovations
    monkeypatch.setattr(
        state_space, "innovations", lambda y, means, _, *rest: innovations(y, means, (0.0, 0.0), *rest)
    )
    with pytest.raises(truepost.NotExactError, match="differs from a Kalman filter's"):
        truepost.solve(build(level(), options=JITTER))


def test_the_square_root_filter_is_refused_with_those_that_work():
    with pytest.raises(truepost.NotExactError, match='filter_type="standard"'):
        truepost.solve(build(level(filter_type="cholesky")))


def test_the_floor_that_the_jitter_makes_is_not_taken_for_an_improper_tail():
    exact = truepost.solve(
        build(BayesianSARIMAX(order=(1, 0, 0), verbose=False), ar_params="unit", sigma_state="sd")
    )
    assert 0 < exact.quantile(0.5)["ar_params"][0] < 1

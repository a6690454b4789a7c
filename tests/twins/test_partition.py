"""Where the data are a sum of noises, the "auto" twin has the statement's density and no funnel."""

import itertools

import numpy as np
import pytest
from twin_models import HALF_NORMAL, SEASONAL, varying_trajectory

import truepost
from truepost.twins.tuned import residual_form

Y = np.where(np.arange(48) % 17 == 5, np.nan, np.random.default_rng(0).standard_normal(48).cumsum())
SDS = dict.fromkeys(("level_sd", "slope_sd", "seasonal_sd", "observation_sd"), HALF_NORMAL)


def seasonal(y=Y[:12], period=3, **changes):
    return truepost.structural(y, period=period, **SDS | changes)


PARTITIONED = {
    "known and unknown sds": SEASONAL,
    "no observation noise": seasonal(observation_sd=0),
    "a fixed slope and season": seasonal(slope_sd=0, seasonal_sd=0),
    "a vague start": seasonal(initial_mean=[3, 0, 1, 2], initial_cov=400),
    "two series": varying_trajectory(
        T=7, initial_cov=None, process_cov=[1, HALF_NORMAL], observation_cov=[[[2, 1], [1, 3]], HALF_NORMAL]
    ),
}
NOT_PARTITIONED = {
    "a tight start": seasonal(initial_mean=0, initial_cov=1e-4),
    "only the start's observations": seasonal(Y[:4]),
    "explosive": truepost.Trajectory(Y, 1.2, HALF_NORMAL, 1, HALF_NORMAL, initial_cov=None),
    "a term for each series": truepost.Trajectory(
        Y[:10].reshape(5, 2), 1, [HALF_NORMAL | {"times": [1, 0]}, [0, 1]], 1, 1, initial_cov=None
    ),
}


@pytest.mark.parametrize("name", PARTITIONED | NOT_PARTITIONED)
def test_the_density_is_the_statements(name):
    model = (PARTITIONED | NOT_PARTITIONED)[name]
    assert (residual_form(model).partition is not None) == (name in PARTITIONED)
    result = truepost.check_model(truepost.to_pymc(model), model)
    assert (result.verdict, result.findings) == ("pass", ()), result


def test_a_model_whose_sum_would_overflow_keeps_its_knots():
    model = truepost.Trajectory(np.tile(Y, 8), 9, HALF_NORMAL, 1, 1, initial_cov=None)
    assert residual_form(model).partition is None


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("period", [4, 7])
def test_the_coordinates_keep_their_scale_as_any_sds_go_to_zero(period, unit):
    prior = {"prior": "half-normal", "scale": unit}
    model = seasonal(unit * Y, period, **dict.fromkeys(SDS, prior))
    form = residual_form(model)
    table = form.stretch_table(SDS)
    for small in itertools.product([1, 1e-6], repeat=len(SDS)):
        ratios = np.array([1, *small])
        points = np.eye(1 + form.size, form.size, k=-1) * ratios[table.sd][table.row]
        v = np.array([np.r_[1, *form.partition.parts(point, ratios)[0]] for point in points])
        sds = dict(zip(SDS, unit * ratios[1:], strict=True))
        jacobian = np.vstack([term.matrix @ (v[1:] - v[0]).T / sds[term.sd] for term in form.terms])
        # In a funnel this would be a million. NUTS takes about as many steps.
        assert np.linalg.cond(jacobian) < 10

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from trajectories import hard_models, random_model

from truepost.exact.methods import solve_known
from truepost.exact.trajectory import fast
from truepost.kernels import Tiered


def everything(model):
    exact = solve_known(model)
    draws = exact.sample(19, seed=0)["x"].reshape(19, -1)
    moments = exact.flat_mean, exact.step_cov, exact.cov_between(0, -1), exact.log_evidence
    return np.concatenate([np.ravel(part) for part in (*moments, draws, exact.whiten(draws))])


def in_tier(monkeypatch, model, compiled, fixed=False):
    monkeypatch.setattr(Tiered, "_worth_compiling", lambda *_: compiled)
    monkeypatch.setattr(fast, "FIXED_SIZE_ENTRIES", 0 if fixed else np.inf)
    return everything(model)


@pytest.mark.parametrize("model", hard_models().values(), ids=hard_models())
def test_compiled_and_interpreted_kernels_give_the_same_bits(monkeypatch, model):
    assert_array_equal(
        in_tier(monkeypatch, model, compiled=True), in_tier(monkeypatch, model, compiled=False)
    )


# Each case compiles one filter: the careful one, or the plain one at a size that other tests compile too.
@pytest.mark.parametrize(("n", "least_noise"), [(3, 0), (4, 1), (11, 0)])
def test_a_fixed_size_gives_the_same_bits(monkeypatch, n, least_noise):
    model = random_model(n=n, gaps=0.2, observation_cov=[least_noise, 1], process_cov=np.arange(n))
    assert_array_equal(in_tier(monkeypatch, model, True, fixed=True), in_tier(monkeypatch, model, True))

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from truepost.io.output import read_output
from truepost.layout import Layout, Variable

X = np.random.default_rng(0).standard_normal((2, 5, 3))
W = np.arange(1.0, 11).reshape(2, 5)
LAYOUT = Layout((Variable("theta", (3,)),))
POSTERIOR = xr.Dataset({"theta": (("chain", "draw", "k"), X)})


def relative(log_weights):
    return log_weights - log_weights.max(1, keepdims=True)


def tree(**stats):
    return xr.DataTree.from_dict({"posterior": POSTERIOR, "sample_stats": xr.Dataset(stats)})


@pytest.mark.parametrize(
    ("name", "values"),
    [(name, W) for name in ("weight", "Weights", "importance_weights", "sampling_weight")]
    + [
        (name, np.log(W)) for name in (".log_weight", "logw", "lw", "logwt", "log_importance_ratio", "log_iw")
    ],
)
def test_weights_are_known_by_name_wherever_they_stand(name, values):
    labelled = xr.DataArray(values.T, dims=("draw", "chain"))
    for draws in (
        {"theta": X, name: values},
        {"theta": X, name: values.ravel().tolist()},
        POSTERIOR.assign_coords({name: labelled}),
        xr.DataTree.from_dict({"posterior": POSTERIOR.assign({name: labelled})}),
        tree(**{name: labelled}),
        tree(**{name: labelled})["posterior"],
    ):
        assert_allclose(read_output(draws, LAYOUT).log_weights, relative(np.log(W)))
        assert read_output(draws, LAYOUT, {name: None}).log_weights is None


@pytest.mark.parametrize(
    ("extras", "name", "role"),
    [
        ({"w": W}, "w", "weights"),
        ({"log_weight": np.log(W), "divergent__": 0 * W}, "log_weight", "log_weights"),
    ],
)
def test_doubtful_weights_take_the_callers_word(extras, name, role):
    draws = {"theta": X} | extras
    with pytest.raises(ValueError, match=f"'{name}' may hold the draws' weights.*--name {name}={role}"):
        read_output(draws, LAYOUT)
    assert_allclose(read_output(draws, LAYOUT, {name: role}).log_weights, relative(np.log(W)))


def test_equal_weights_are_none_and_two_forms_must_agree():
    assert read_output(X, LAYOUT, log_weights=np.ones((2, 5)) * [[1], [7]]).log_weights is None
    assert read_output({"theta": X, "weight": W, "logw": np.log(W) + 3}, LAYOUT).log_weights is not None
    with pytest.raises(ValueError, match="give different weights"):
        read_output({"theta": X, "weight": W, "logw": W}, LAYOUT)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"log_weights": W.T}, r"shape \(5, 2\), but the draws have"),
        ({"log_weights": W[0]}, r"shape \(5,\)"),
        ({"log_weights": np.where(W == 7, np.nan, W)}, "not a number or -inf in draw 1 of chain 1"),
        ({"log_weights": np.where(W == 7, np.inf, W)}, "not a number or -inf"),
        ({"log_weights": np.where(W > 5, -np.inf, W)}, "no weight to any draw of chain 1"),
        ({"weights": W - 3}, "not a finite number from 0"),
        ({"log_evidence_se": 0.1}, "needs log_evidence"),
        ({"log_evidence": 1, "log_evidence_se": -1}, "must hold standard errors"),
        ({"log_evidence": [1, 2, 3, 4]}, "one for each of the 2 chains"),
        ({"log_evidence": "high"}, "must hold numbers"),
    ],
)
def test_bad_weights_and_evidence_are_named(stated, message):
    with pytest.raises(ValueError, match=message):
        read_output(X, LAYOUT, **stated)


def test_the_log_evidence_is_each_chains_last_estimate():
    stages = np.empty(2, object)
    stages[:] = [np.nan, -3.0], [np.nan, np.nan, -4.0]
    for draws in (
        {"theta": X, "log_evidence": [-3, -4]},
        {"theta": X, "logz": np.linspace([-9, -9], [-3, -4], 5).T},
        tree(log_marginal_likelihood=(("chain",), stages)),
        tree(log_marginal_likelihood=(("chain", "stage"), [[np.nan, -3, np.nan], [np.nan, np.nan, -4]])),
    ):
        assert_array_equal(read_output(draws, LAYOUT).log_evidence, [-3, -4])
    # A quantity of each draw that merely has such a name.
    assert read_output({"theta": X, "logZ": X[..., 0]}, LAYOUT).log_evidence == []


@pytest.mark.parametrize("key", ["theta[{}]", "theta.{}"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_dict_or_a_table_may_have_a_key_for_each_entry(key, first):
    entries = {key.format(i + first): X[..., i] for i in (2, 0, 1)}
    assert_array_equal(read_output(entries, LAYOUT).arrays["theta"], X)
    renamed = {name.replace("theta", "beta"): values.tolist() for name, values in entries.items()}
    assert_array_equal(read_output(renamed, LAYOUT, {"beta": "theta"}).arrays["theta"], X)
    table = pd.DataFrame({name: values.ravel() for name, values in entries.items()})
    table.index = pd.MultiIndex.from_product([range(2), range(5)], names=["chain", "draw"])
    assert_array_equal(read_output(table, LAYOUT).arrays["theta"], X)


def test_entries_that_are_missing_are_not_made_up():
    for kept in (1, 2), (2, 3), (1, 3):
        with pytest.raises(ValueError, match="theta"):
            read_output({f"theta[{i}]": X[..., 0] for i in kept}, LAYOUT)

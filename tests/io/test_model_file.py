import numpy as np
import pytest
from numpy.testing import assert_array_equal

from truepost.io import entries
from truepost.io.catalogue import load

TABLE = "t,a,b,dt,var,depth\n0,1,5,2,0.5,9\n2,,6,3,,8\n5,3,7,,4,7\n"
REGRESSION = {"kind": '"regression"', "y": '"a"', "X": '["t"]', "noise_sd": "1"}
TRAJECTORY = {"kind": '"trajectory"', "y": '["a", "b"]', "initial_mean": "0"} | dict.fromkeys(
    ("transition", "process_cov", "observation", "observation_cov", "initial_cov"), "1"
)


@pytest.fixture
def model(tmp_path):
    def model(base, **changes):
        keys = {"data": '"table.csv"'} | base | changes
        (tmp_path / "table.csv").write_text(TABLE)
        (tmp_path / "mine.toml").write_text("".join(f"{k} = {v}\n" for k, v in keys.items() if v is not None))
        return load(tmp_path / "mine.toml")

    return model


def test_a_regression(model):
    found = model(REGRESSION, intercept="true", noise_sd='"var"', prior_cov='"flat"')
    assert_array_equal(found.X, [[1, 0], [1, 2], [1, 5]])
    assert_array_equal(found.y, [1, np.nan, 3])
    assert_array_equal(found.noise_sd[[0, 2]], [0.5, 4])
    assert (found.name, found.coefficients, found.prior_cov) == ("mine", ("intercept", "t"), None)


def test_a_regression_on_vector_measurements(model):
    vector = REGRESSION | {"y": '["a", "b"]', "X": '[["t", 0], [0, "t"]]'}
    assert_array_equal(model(vector).X[2], [[5, 0], [0, 5]])
    assert_array_equal(model(vector, noise_sd="[1, 2]").noise_sd, [[1, 2]] * 3)
    assert_array_equal(model(vector, noise_sd=None, noise_cov='["var", 9]').noise_cov[2], [[4, 0], [0, 9]])


def test_numbers_may_stand_in_the_model_file(model):
    found = model(REGRESSION, data=None, y="[1, nan]", X="[3, 4]", intercept="true")
    assert_array_equal(found.X, [[1, 3], [1, 4]])


def test_a_row_holds_the_motion_to_the_next(model):
    found = model(
        TRAJECTORY, time='"t"', transition='[[1, "dt"], [0, 1]]', inputs='["t", 0]', process_cov='"dt"'
    )
    assert_array_equal(found.transition[:, 0, 1], [2, 3])
    assert_array_equal(found.inputs, [[0, 0], [2, 0]])
    assert_array_equal(found.process_cov, [2 * np.eye(2), 3 * np.eye(2)])
    assert (found.time, found.series) == ((0, 2, 5), ("a", "b"))


def test_a_cell_beside_a_gap_may_be_empty(model):
    found = model(TRAJECTORY, observation_cov='[["var", 0.1], [0.1, 2]]', observation_offset='["var", "t"]')
    assert_array_equal(found.observation_cov[[0, 2]], [[[0.5, 0.1], [0.1, 2]], [[4, 0.1], [0.1, 2]]])
    assert found.observation_cov[1, 1, 1] == found.observation_offset[1, 1] == 2


def test_a_prior_may_scale_a_covariance_that_varies(model):
    found = model(TRAJECTORY, process_cov='{ prior = "half-normal", scale = 2, times = ["dt", 1] }')
    assert found.unknowns["process_sd"].parameters == {"scale": 2}
    assert_array_equal(found.process_cov.times[1], [[3, 0], [0, 1]])


def test_a_flat_start_and_a_sum_of_terms(model):
    terms = '["dt", { prior = "flat", name = "own_sd", times = [0, 1] }]'
    found = model(
        TRAJECTORY, initial_mean=None, initial_cov='"flat"', y='"a"', observation="[1, 1]", process_cov=terms
    )
    assert found.initial_cov is None
    assert_array_equal(found.given(own_sd=2.0).process_cov[1], [[3, 0], [0, 7]])


def test_groups_and_weights(model):
    groups = '[{ by = "depth", sd = 1 }, { by = "a", X = "t", sd = { prior = "flat" } }]'
    found = model(REGRESSION, groups=groups, weights='"var"')
    labels = ["depth[7]", "depth[8]", "depth[9]", "a_t[1]", "a_t[3]", "a_t_sd"]
    assert list(map(found.layout.label, range(1, 7))) == labels
    assert_array_equal(found.groups[1].columns([0, 2]), [[0, 0], [0, 5]])
    assert_array_equal(found.weights[[0, 2]], [0.5, 4])
    inline = {"data": None, "y": "[1, 2]", "X": "[3, 4]", "weights": "[1, 4]"}
    found = model(REGRESSION | inline, groups='[{ name = "g", by = ["b", "a"], X = [5, 6], sd = 1 }]')
    assert_array_equal(found.groups[0].columns([0, 1]) / found.row_sd[:, None], [[0, 5], [12, 0]])


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["10", "9", "10"], (9, 10)),
        (["1.0", "2.0", "1.0"], (1, 2)),
        (["New  York ", "Caf\u00e9", "Cafe\u0301"], ("Café", "New York")),
        (["a", "A", "7"], ("7", "A", "a")),
        (["12345678901234567", "12345678901234568", "1"], ("1", "12345678901234567", "12345678901234568")),
        (["1.1", "1.10", "2"], "'1.10' and '1.1' may be one level or two"),
        (["North", "north", "South"], "row 3, column 'g': 'north' and 'North' may be one level"),
        (["North", "South", "North."], "may be one level"),
        (["Low", "None", "High"], "row 3, column 'g' is empty or marks a missing value"),
    ],
)
def test_a_column_of_levels(model, tmp_path, cells, levels):
    rows = "".join(f"{k * k},{k},{cell}\n" for k, cell in enumerate(cells))
    (tmp_path / "levels.csv").write_text(f"a,t,g\n{rows}", encoding="utf-8")
    keys = REGRESSION | {"data": '"levels.csv"', "groups": '[{ by = "g", sd = 1 }]'}
    if isinstance(levels, str):
        with pytest.raises(ValueError, match=levels):
            model(keys)
    else:
        assert model(keys).groups[0].levels == levels


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        (REGRESSION, {"noise_std": "1"}, "no key 'noise_std'; did you mean 'noise_sd'"),
        (REGRESSION, {"noise_sd": '{ prior = "half-normal", scal = 1 }'}, "did you mean 'scale'"),
        (REGRESSION, {"kind": None}, "kind must be"),
        (REGRESSION, {"intercept": '"no"'}, "intercept must be true or false"),
        (REGRESSION, {"prior_cov": '"wide"'}, 'or be "flat"'),
        (REGRESSION, {"noise_sd": "true"}, "neither a number nor the name of a column"),
        (REGRESSION, {"noise_sd": "1" + "0" * 400}, "too large"),
        (REGRESSION, {"noise_sd": "1 1"}, "not valid TOML"),
        (REGRESSION, {"X": '["dt"]'}, "row 4, column 'dt' is empty, but X needs it"),
        (REGRESSION, {"X": """["__import__('os')"]"""}, "has no column"),
        (REGRESSION, {"data": None}, "no `data` key"),
        (REGRESSION, {"data": '"."'}, "is not a file"),
        (REGRESSION, {"encoding": '"klingon"'}, "unknown encoding"),
        (REGRESSION, {"groups": '["b"]'}, r"groups\[0\] must be a table"),
        (REGRESSION, {"groups": '[{ by = "b", x = "t", sd = 1 }]'}, "has no key 'x'"),
        (REGRESSION, {"groups": '[{ by = "b" }]'}, "needs sd"),
        (REGRESSION, {"groups": '[{ by = ["a", "b"], sd = 1 }]'}, "must name one column"),
        (REGRESSION, {"groups": '[{ by = "b", sd = "t" }]'}, "must be a number or a prior"),
        (REGRESSION, {"groups": '[{ by = "dt", sd = 1 }]'}, "row 4, column 'dt' is empty"),
        (REGRESSION, {"groups": '[{ by = "c", sd = 1 }]'}, "has no column 'c'"),
        (REGRESSION, {"weights": '"t"'}, r"weights\[0\] must be positive"),
        (TRAJECTORY, {"initial_mean": None}, "needs initial_mean"),
        (TRAJECTORY, {"initial_cov": '"diffuse"'}, 'or be "flat"'),
        (TRAJECTORY, {"process_cov": '[1, { prior = "flat", nam = "a" }]'}, "did you mean 'name'"),
        (TRAJECTORY, {"transition": None}, "needs transition"),
        (TRAJECTORY, {"transition": "[[1, 0], [1]]"}, "rows differ in length"),
        (TRAJECTORY, {"process_cov": '"var"'}, "row 3, column 'var' is empty.* from this row to the next"),
        (TRAJECTORY, {"observation_cov": '[1, "var"]'}, "row 3, column 'var' is empty"),
        (TRAJECTORY, {"observation_cov": '[1, 1, "t"]'}, r"shape \(3,\)"),
        (TRAJECTORY, {"process_cov": "-1"}, "negative variance"),
        (TRAJECTORY, {"process_cov": '{ prior = "flat", times = true }'}, "neither a number"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(model, base, changes, message):
    with pytest.raises(ValueError, match=rf"mine\.toml.*{message}"):
        model(base, **changes)


def test_arrays_past_the_limit_are_refused(model, monkeypatch):
    with pytest.raises(ValueError, match=r"\(20000, 20000\), past the limit"):
        model(TRAJECTORY, initial_mean=str([0] * 20_000))
    monkeypatch.setattr(entries, "MAX_ENTRIES", 7)
    with pytest.raises(ValueError, match="past the limit"):
        model(TRAJECTORY, transition='"dt"')


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_list_of_sds_is_by_series_whatever_the_number_of_rows(model, rows):
    inline = {"data": None, "X": None, "intercept": "true", "y": str([[1, 2]] * rows)}
    assert_array_equal(model(REGRESSION | inline, noise_sd="[1, 10]").noise_sd, [[1, 10]] * rows)


def test_a_list_of_one_sd_is_for_the_only_series(model):
    assert model(REGRESSION, y='["a"]', noise_sd="[3]").noise_sd == 3


def test_a_prior_is_stated_only_if_the_file_gives_it(model):
    assert not model(REGRESSION).prior_is_stated
    assert model(REGRESSION, prior_cov="1").prior_is_stated


def test_the_file_may_vouch_for_the_order_of_the_rows(model):
    with pytest.raises(ValueError, match="ordered = true"):
        model(TRAJECTORY, time='"depth"')
    assert model(TRAJECTORY, time='"depth"', ordered="true").time == (9, 8, 7)

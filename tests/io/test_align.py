import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from truepost.io.align import align
from truepost.layout import Layout, Variable

LABELS = {"time": (0.1, 0.2, 0.3), "state": ("a", "b", "c")}
LAYOUT = Layout((Variable("x", (3, 3), ("time", "state"), LABELS), Variable("s", ())))
X = np.arange(90, dtype=np.float32).reshape(2, 5, 3, 3)
LABELLED = xr.DataArray(X, {dim: list(v) for dim, v in LABELS.items()}, ("chain", "draw", *LABELS), name="x")


@pytest.mark.parametrize(
    "draws",
    [
        {"x": X, "extra": "text"},
        LABELLED,
        LABELLED.to_dataset(),
        xr.DataTree.from_dict(
            {"posterior": LABELLED.to_dataset(), "warmup_posterior": -LABELLED.to_dataset()}
        ),
        LABELLED.rename(time="x_dim_0", state="x_dim_1").assign_coords(x_dim_0=[0, 1, 2], x_dim_1=[1, 2, 3]),
        LABELLED.assign_coords(time=np.float32(0.1) * np.arange(1, 4, dtype=np.float32), state=[0, 1, 2]),
    ],
)
def test_each_form_gives_the_stored_array_itself(draws):
    aligned = align(draws, LAYOUT)
    assert list(aligned) == ["x"]
    assert_array_equal(aligned["x"], X, strict=True)
    assert np.shares_memory(aligned["x"], X)


@given(st.permutations(LABELLED.dims), st.permutations(range(3)), st.permutations(range(3)), st.booleans())
def test_no_order_of_dimensions_or_labels_is_misread(dims, times, states, renamed):
    draws = LABELLED.isel(time=times, state=states).transpose(*dims).expand_dims("spare", -1)
    assert_array_equal(align(draws.rename(state="part") if renamed else draws, LAYOUT)["x"], X)


def test_default_positions_are_not_taken_for_labels():
    layout = Layout((Variable("g", (3,), ("group",), {"group": (2, 0, 1)}),))
    draws = xr.DataArray(X[..., 0], {"g_dim_0": [0, 1, 2]}, ("chain", "draw", "g_dim_0"))
    assert_array_equal(align(draws, layout)["g"], X[..., 0])
    assert_array_equal(align(draws.rename(g_dim_0="group"), layout)["g"], X[..., [2, 0, 1], 0])


def test_dates_match_their_text():
    days = ("2024-01-03", "2024-01-01", "2024-01-02")
    layout = Layout((Variable("g", (3,), ("day",), {"day": days}),))
    draws = xr.DataArray(X[..., 0], {"day": np.array(sorted(days), "M8[ns]")}, ("chain", "draw", "day"))
    assert_array_equal(align(draws, layout)["g"], X[..., [2, 0, 1], 0])


def test_one_array_is_the_flat_vector_and_axes_of_one_may_be_left_out():
    assert_array_equal(align(np.arange(20.0).reshape(1, 2, 10), LAYOUT)["s"], [[9, 19]])
    assert align(X[..., 0], Layout((Variable("x", (3, 1)),)))["x"].shape == (2, 5, 3, 1)


def test_names_map_variables_and_single_entries():
    assert_array_equal(align({"x": X[..., 0, 0], "z": X}, LAYOUT, {"z": "x", "x": "s"})["x"], X)
    line = Layout((Variable("theta", (2,), ("c",), {"c": ("intercept", "t")}),))
    draws, names = (
        {"beta": X[..., 0, 1], "alpha": X[..., 0, 0]},
        {"beta": "theta[t]", "alpha": "theta[intercept]"},
    )
    assert_array_equal(align(draws, line, names)["theta"], X[..., 0, :2])
    assert_array_equal(align(draws | {"theta": X[..., 1, :2]}, line, names)["theta"], X[..., 0, :2])


@pytest.mark.parametrize(
    ("draws", "names", "message"),
    [
        ({"x": X[..., :2]}, None, r"\(2, 5, 3, 2\).*\(3, 3\)"),
        ({"x": X[0]}, None, r"\(chain, draw, 3, 3\)"),
        ({"y": X}, None, "hold 'y', but the model's variables are 'x', 's'"),
        ({"x": X, "s": np.zeros((2, 4))}, None, "numbers of chains and draws"),
        ({"x": X.astype(complex)}, None, "real numbers"),
        ({"x": X}, {"z": "x"}, "names maps 'z'"),
        ({"z": X}, {"z": "w"}, "names maps to 'w'"),
        ({"s": X[..., 0, 0], "x[0.1, a]": X[..., 0, 0]}, None, "some entries of x"),
        (LABELLED.assign_coords(state=["a", "b", "d"]), None, "labelled 'a', 'b', 'd'"),
        (LABELLED.assign_coords(time=[0.2, 0.3, 0.4]), None, "labelled 0.2"),
    ],
)
def test_a_mismatch_is_named(draws, names, message):
    with pytest.raises(ValueError, match=message):
        align(draws, LAYOUT, names)


S = X[..., 0, 0]


@pytest.mark.parametrize("name", ["beta", "beta[0]", "beta_log__", "x_log__", "weights"])
def test_a_misnamed_variable_is_not_taken_for_one_left_out(name):
    with pytest.raises(ValueError, match=r"lack 'x'.*names=.*--name"):
        align({"s": S, name: X}, LAYOUT)
    assert list(align({"s": S, name: X}, LAYOUT, {name: None})) == ["s"]
    assert list(align({"s": S, "x": X, name: X}, LAYOUT)) == ["x", "s"]


def test_the_hint_can_be_pasted_into_a_shell():
    with pytest.raises(ValueError, match=r"--name 'My X=x'.*--name 'My X='"):
        align({"s": S, "My X": X}, LAYOUT)


def test_a_subset_may_come_with_the_samplers_own_output():
    extras = dict.fromkeys(("lp__", "lp", "energy", "accept_stat__", "tree_depth", "log_lik", "s_log__"), S)
    extras |= {"seed": 1, "note": "text", "kept": S > 0, "weights": np.ones((2, 5))}
    assert list(align({"s": S} | extras, LAYOUT)) == ["s"]
    assert list(align({"sigma": S, "sigma_log__": S}, LAYOUT, {"sigma": "s"})) == ["s"]


def test_a_variable_may_be_called_weight():
    assert_array_equal(align({"weight": S}, Layout((Variable("weight", ()),)))["weight"], S)
    assert_array_equal(align({"weight": S}, LAYOUT, {"weight": "s"})["s"], S)
    assert list(align({"x": X, "s": S, "w": S - 9}, LAYOUT)) == ["x", "s"]


def test_numbered_labels_under_another_dimensions_name():
    layout = Layout((Variable("g", (3,), ("group",), {"group": (2, 3, 1)}),))
    draws = xr.DataArray(X[..., 0], {"subject": [2, 3, 1]}, ("chain", "draw", "subject"), name="g")
    assert_array_equal(align(draws, layout)["g"], X[..., 0])
    with pytest.raises(ValueError, match="may be positions or the model's labels"):
        align(draws.sortby("subject"), layout)

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import truepost
from truepost import Regression

FRAME = pd.DataFrame({"days": [0.0, 1, 2, 3, 4, 5], "diet": list("CABCAB"), "dose": [10, 2, 2, 10, 10, 2]})
Y = [1.0, 2, 4, 3, 7, 5]
FACTORS = ["diet", "dose"]


def regression(X=FRAME, y=Y, **changes):
    return Regression(X, y, 1, **{"categorical": FACTORS, "intercept": True} | changes)


@pytest.mark.parametrize(
    ("intercept", "labels"),
    [
        (True, ("intercept", "days", "diet=B", "diet=C", "dose=10")),
        (False, ("days", "diet=A", "diet=B", "diet=C", "dose=10")),
    ],
)
def test_the_columns_are_those_of_an_r_formula(intercept, labels):
    from statsmodels.formula.api import ols

    model = regression(intercept=intercept, categorical=FACTORS[::-1])
    theirs = ols(f"y ~ {int(intercept)} + C(diet) + C(dose) + days", FRAME.assign(y=Y)).exog
    assert model.coefficients == labels
    days = labels.index("days")
    assert_array_equal(np.c_[np.delete(model.X, days, 1), model.X[:, days]], theirs)


def test_the_reference_is_first_in_the_alphabet_whatever_its_case():
    model = regression(FRAME.assign(diet=["Protein", "control", "Élevé"] * 2))
    assert model.coefficients[2:4] == ("diet=Élevé", "diet=Protein")


def test_a_constant_column_is_an_intercept():
    assert regression(FRAME.assign(one=1), intercept=False).coefficients[1:3] == ("diet=B", "diet=C")


def test_a_pandas_category_keeps_its_order_and_loses_its_unused_levels():
    model = regression(FRAME.assign(diet=pd.Categorical(FRAME.diet, list("ZCBA"))))
    assert model.coefficients[2:4] == ("diet=B", "diet=A")
    assert_array_equal(model.X[:3, 2:4], [[0, 0], [0, 1], [1, 0]])


def test_a_level_seen_only_beside_gaps_is_no_reference():
    model = regression(FRAME.assign(diet=[None, *"ABCAB"]), y=[np.nan, np.nan, 4, 3, np.nan, 5])
    assert model.coefficients == ("intercept", "days", "diet=C", "dose=10")


def test_new_rows_are_coded_as_the_models_own():
    model = replace(regression(), noise_sd=2)
    assert_array_equal(model.design(FRAME[["dose", "diet", "days"]][2:4]), model.X[2:4])
    assert_array_equal(model.design({"days": [2, 5], "diet": "B", "dose": 2.0}), model.X[[2, 5]])
    assert_array_equal(model.design(pd.DataFrame(model.X, columns=model.coefficients)), model.X)
    assert_array_equal(regression({}, categorical=[]).design(FRAME), np.ones((6, 1)))
    with pytest.raises(ValueError, match=r"X\['diet'\] has no level 'D' in the data; its levels are 'A'"):
        model.design(FRAME.assign(diet="D"))
    with pytest.raises(ValueError, match="X has no column 'dose'"):
        model.design(FRAME[["days", "diet"]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"categorical": ["dose"]}, r"X\['diet'\] holds text or categories; .* list it in categorical"),
        ({"X": FRAME.astype({"dose": "category"}), "categorical": ["diet"]}, "list it in categorical"),
        ({"categorical": "diet"}, "must be a list of X's columns"),
        ({"categorical": ["Diet"]}, "must be a list of X's columns"),
        ({"X": np.ones((6, 2))}, "X must be a DataFrame"),
        ({"X": FRAME.assign(diet="A")}, "only the level 'A'"),
        ({"X": FRAME.assign(diet=[*"ABCAB", None])}, r"X\['diet'\]\[5\] is missing"),
        ({"X": {"diet": range(6000), "dose": range(6000)}, "y": np.ones(6000)}, "many levels in groups"),
    ],
)
def test_a_bad_table_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        regression(**changes)


def test_a_group_keeps_the_names_of_its_columns():
    slope = regression(groups=[{"by": FRAME.diet, "X": FRAME.days, "sd": 1}]).groups[0]
    assert (slope.by_column, slope.X_column) == ("diet", "days")
    county = truepost.load("radon").groups[0]
    assert (county.by_column, county.X_column) == ("county", None)


def test_a_file_states_what_python_does(tmp_path):
    FRAME.assign(y=Y, diet=[" C", *"ABCAB"]).to_csv(tmp_path / "t.csv")
    keys = 'kind = "regression"\ndata = "t.csv"\ny = "y"\nnoise_sd = 1\nintercept = true\n'

    def load(X, categorical):
        (tmp_path / "m.toml").write_text(f"{keys}X = {X}\ncategorical = {categorical}\n")
        return truepost.load(tmp_path / "m.toml")

    model = load(list(FRAME), FACTORS)
    assert (model.coding, model.coefficients) == (regression().coding, regression().coefficients)
    assert_array_equal(model.X, regression().X)
    with pytest.raises(ValueError, match=r"row 2, column 'diet': 'C' is not a number; .* add 'diet' to"):
        load(list(FRAME), ["dose"])
    with pytest.raises(ValueError, match="categorical names 'diet', which X does not list"):
        load(["days"], ["diet"])
    with pytest.raises(ValueError, match="an X that lists columns"):
        load([1, "diet"], ["diet"])

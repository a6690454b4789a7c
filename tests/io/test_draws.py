import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from truepost.io import draws, rows
from truepost.io.align import align
from truepost.io.draws import read_draws
from truepost.io.output import read_output
from truepost.layout import Layout, Variable

X = np.random.default_rng(0).standard_normal((2, 5, 3, 2))
DIVERGING = X[..., 0, 0] > 0
COORDS = {"time": [1871, 1872, 1873], "state": ["east", "north"]}
LAYOUT = Layout((Variable("x", (3, 2), tuple(COORDS), {dim: tuple(v) for dim, v in COORDS.items()}),))
TREE = xr.DataTree.from_dict(
    {
        "posterior": xr.Dataset({"x": (("chain", "draw", *COORDS), X)}, COORDS).isel(state=[1, 0]),
        "sample_stats": xr.Dataset({"diverging": (("chain", "draw"), DIVERGING)}),
        "warmup_posterior": xr.Dataset({"x": (("chain", "draw", *COORDS), 0 * X)}),
    }
)


def frame(name, chain="chain", draw="draw"):
    entries = {name(i, j): X[..., i, j].ravel() for j in (1, 0) for i in range(3)}
    index = {chain: np.repeat([1, 2], 5), draw: np.tile(range(5), 2)}
    return pd.DataFrame(entries | index | {"diverging": DIVERGING.ravel(), "note": "fine"})


R = frame(lambda i, j: f"x[{i + 1},{j + 1}]", ".chain", ".iteration")
WRITERS = {
    "netCDF": lambda path: TREE.to_netcdf(path, engine="h5netcdf"),
    "Zarr": lambda path: TREE.to_zarr(path, consolidated=False),
    "npz": lambda path: np.savez(path, x=X, diverging=DIVERGING, seed=1, design=np.eye(3)),
    "R": lambda path: R.set_axis(range(1, 11)).to_csv(path, quoting=2),
    "R's csv2": lambda path: R.to_csv(path, sep=";", decimal=",", index=False),
    "R's data.frame": lambda path: frame(lambda i, j: f"x.{i + 1}.{j + 1}.").to_csv(path, index=False),
    "pandas, shuffled": lambda path: (
        frame(lambda i, j: f"x[{i}, {j}]").sample(frac=1, random_state=1).to_csv(path)
    ),
    "labels": lambda path: frame(lambda i, j: f"x[{1871 + i}, {COORDS['state'][j]}]").to_csv(path, sep="\t"),
    "unquoted": lambda path: path.write_text(R.to_csv(index=False).replace('"', "")),
    "spreadsheet": lambda path: path.write_bytes(
        ("\ufeffRun 7\n\n" + R.to_csv(lineterminator="\r\n\r\n")).encode()
    ),
}


@pytest.fixture(params=["by column where it can", "by row"])
def either_way(request, monkeypatch):
    if request.param == "by row":
        monkeypatch.setattr(rows, "_plain_rows", lambda *_: None)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_every_format_gives_the_same_draws(write, tmp_path, either_way):
    for name in ("a.npz", "b.npz"):
        write(tmp_path / name)
    tree = read_draws(tmp_path / "a.npz", tmp_path / "b.npz")
    assert_array_equal(align(tree, LAYOUT)["x"], np.concatenate([X, X]))
    assert_array_equal(tree.sample_stats["diverging"], np.concatenate([DIVERGING, DIVERGING]))


@pytest.mark.parametrize(
    ("name", "skipped", "variable", "shape"),
    [
        ("output_warmup1", 100, "Z", (100, 4, 6)),
        ("output_no_warmup1", 0, "Z", (100, 4, 6)),
        ("bernoulli_warmup", 1000, "theta", (1000,)),
        ("eight_schools_1", 0, "theta", (500, 8)),
        ("multidim_vars", 0, "y_rep", (20, 5, 4, 3)),
        ("bernoulli-pathfinder", 0, "theta", (1000,)),
        ("eta_big_output", 1, "mu", (1000, 2)),
    ],
)
def test_cmdstan(reference, either_way, name, skipped, variable, shape):
    path = reference / "cmdstan" / f"{name}.csv"
    table = pd.read_csv(path, comment="#")[skipped:]
    tree = read_draws(path)
    expected = table.filter(regex=rf"^{variable}\b").to_numpy().reshape(shape, order="F")
    np.testing.assert_allclose(tree.posterior[variable], expected[None], rtol=1e-14)
    assert not any(name.endswith("__") for name in tree.posterior)
    if "divergent__" in table:
        assert tree.sample_stats["diverging"].sum() == table["divergent__"].sum()


@pytest.mark.parametrize(
    "text",
    [
        "z|y|name\n|7,5|b c\n8,8|2|d\nNA|8,1|e\n",
        "z\tname\ty\n\t\t7,5\t\n1,1\ta\t2\t\n7,5\tb\t8,1\t\n",
        ' "y", "z"\n 7.5, 1\n 2, 1\n 8.1, 1',
        "y\n7.5,\n2,\n8.1,\n",
        "y,z\n" + "# a row of a dense metric: 1, 0\n" * 300 + "7.5,1\n2,1\n8.1,1\n",
    ],
)
def test_no_row_of_draws_is_taken_for_the_header(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert_array_equal(read_draws(tmp_path / "a.csv").posterior["y"], [[7.5, 2, 8.1]])


def test_warm_up_is_counted_where_no_comment_ends_it(tmp_path):
    settings = "# num_warmup = 3\n# save_warmup = true\n# thin = 2\n"
    (tmp_path / "a.csv").write_text(settings + "lp__,mu\n0,9\n0,9\n0,1\n0,2\n# Elapsed Time: 1\n")
    assert_array_equal(read_draws(tmp_path / "a.csv").posterior["mu"], [[1, 2]])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a,b\n1,2\n3\n"], "row 3: 1 cells under 2 headings"),
        (["a,b\n1,2\n3,x\n"], "row 3, column 'b': 'x' is not a number"),
        (["1,2\n3,4\n"], "needs a row of names"),
        (["a,a\n1,2\n"], "more than one column"),
        (["chain,a\n1,2\n1,3\n2,4\n"], "differ in length: 2, 1"),
        (["draw,k,a\n0,0,2\n0,1,3\n"], "rows 2 and 3 hold the same draw"),
        (["# method = optimize\nlp__,a\n1,2\n"], "optimisation"),
        (["# stan_version_major = 2\nlp__,a\n1,2.5\n1,2"], "cut short"),
        (["a\n1\n2\n", "a\n1\n"], "'draw': 2.*'draw': 1"),
        (["a\n1\n", "b\n1\n"], "differ in their variables"),
        (["PK\x03\x04 damaged"], "cannot be read as draws"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, texts, message):
    paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    with pytest.raises(ValueError, match=message) as error:
        read_draws(*paths)
    assert "0.csv" in str(error.value)


def test_one_file_is_not_two_chains(tmp_path):
    with pytest.raises(ValueError, match="named twice"):
        read_draws(tmp_path / "a.csv", tmp_path / "." / "a.csv")


@pytest.mark.parametrize("form", ["netCDF", "Zarr", "npz"])
def test_draws_past_the_limit_are_refused(form, tmp_path, monkeypatch):
    monkeypatch.setattr(draws, "MAX_DRAW_BYTES", 100)
    WRITERS[form](tmp_path / "a.npz")
    with pytest.raises(ValueError, match="the limit for all files is"):
        read_draws(tmp_path / "a.npz")


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([[{}]], dtype=object))
    with pytest.raises(ValueError, match="pickle"):
        read_draws(tmp_path / "a.npz")

    TREE.to_zarr(tmp_path / "store", zarr_format=2, consolidated=False)
    array = tmp_path / "store" / "posterior" / "x" / ".zarray"
    array.write_text(json.dumps(json.loads(array.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(ValueError, match="holds pickled data"):
        read_draws(tmp_path / "store")


def entries_read(folder, header, labels):
    paths = [folder / "a.csv", folder / "b.csv"]
    for path in paths:
        path.write_text(header + "\n" + ",".join(str(10 * n) for n in range(1, header.count(",") + 2)) + "\n")
    layout = Layout((Variable("x", (3,), ("group",), {"group": labels}),))
    return align(read_draws(*paths), layout)["x"][1, 0].tolist()


@pytest.mark.parametrize(
    ("header", "labels", "expected"),
    [
        ("x[2],x[3],x[1]", (2, 3, 1), [10, 20, 30]),
        ("x[2],x[0],x[1]", (2, 0, 1), [10, 20, 30]),
        ("x[3],x[2],x[1]", (2, 3, 1), [20, 10, 30]),
        ("x[2],x[3],x[1],lp__", ("2", "3", "1"), [10, 20, 30]),
        ("x[02],x[03],x[01]", ("02", "03", "01"), [10, 20, 30]),
        ("x.2.,x.3.,x.1.", (2.0, 3.0, 1.0), [10, 20, 30]),
        ("x[2],x[3],x[1]", (1, 2, 3), [30, 10, 20]),
        ("x[2],x[3],x[1]", ("a", "b", "c"), [30, 10, 20]),
        ("x[0],x[1],x[2]", (2, 3, 1), [10, 20, 30]),
        ("x[1],x[2],x[3]", (2, 0, 1), [10, 20, 30]),
        ("x.1,x.2,x.3", (2, 3, 1), [10, 20, 30]),
        ("x[1],x[2],x[3],lp__", (2, 3, 1), [10, 20, 30]),
    ],
)
def test_headings_are_labels_or_positions(tmp_path, header, labels, expected):
    assert entries_read(tmp_path, header, labels) == expected


@pytest.mark.parametrize(("header", "labels"), [("x[1],x[2],x[3]", (2, 3, 1)), ("x[0],x[1],x[2]", (2, 0, 1))])
def test_headings_that_may_be_either_are_refused(tmp_path, header, labels):
    with pytest.raises(ValueError, match="may be positions or the model's labels"):
        entries_read(tmp_path, header, labels)


WEIGHTS = xr.DataArray(np.arange(1.0, 11).reshape(2, 5), dims=("chain", "draw"))


def with_weights_in(group):
    tree = TREE.copy()
    tree[f"{group}/log_weight"] = WEIGHTS
    return lambda path: tree.to_netcdf(path, engine="h5netcdf")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: R.assign(weight=np.ravel(WEIGHTS)).to_csv(path),
        lambda path: R.assign(**{".log_weight": np.ravel(WEIGHTS)}).to_csv(path),
        lambda path: R.assign(log_weight__=np.ravel(WEIGHTS)).to_csv(path),
        lambda path: np.savez(path, x=X, weights=WEIGHTS),
        lambda path: np.savez(path, x=X, weights=np.ravel(WEIGHTS)),
        *map(with_weights_in, ("posterior", "sample_stats", "importance")),
    ],
)
def test_weights_are_read_and_not_ignored(tmp_path, write):
    write(tmp_path / "a.npz")
    tree = read_draws(tmp_path / "a.npz")
    [kept] = [group[name] for group in tree.children.values() for name in group if "weight" in name]
    assert_array_equal(np.ravel(kept), np.ravel(WEIGHTS))
    role = "log_weights" if "log" in kept.name else "weights"
    found = read_output(tree, LAYOUT, {kept.name: role}).log_weights
    expected = np.asarray(WEIGHTS if role == "log_weights" else np.log(WEIGHTS))
    np.testing.assert_allclose(found, expected - expected.max(1, keepdims=True))


def test_weights_are_not_lost_beside_a_file_without_them(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n2\n")
    (tmp_path / "b.csv").write_text("a,weight__\n1,1\n2,3\n")
    with pytest.raises(ValueError, match="has the weights 'weight'"):
        read_draws(tmp_path / "a.csv", tmp_path / "b.csv")

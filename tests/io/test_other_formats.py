"""The files of JAGS, emcee, posteriordb, R, Turing and Parquet."""

import gzip
import json
import zipfile

import emcee
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import truepost
from truepost.io.output import read_output
from truepost.layout import Layout, Variable

FLAT = np.random.default_rng(0).standard_normal((2, 6, 3))
LAYOUT = Layout((Variable("theta", (2,)), Variable("sigma", ())))
NAMES = "theta[1]", "theta[2]", "sigma"


def flat(*paths, **options):
    return LAYOUT.flatten(read_output(truepost.read_draws(*paths, **options), LAYOUT).arrays)


def write_coda(folder, index="CODAindex.txt", chain="CODAchain{}.txt", end="\n"):
    lines = [f"{name} {6 * i + 1} {6 * i + 6}" for i, name in enumerate(NAMES)]
    (folder / index).write_bytes((end.join(lines) + end).encode())
    for number, draws in enumerate(FLAT, 1):
        lines = [f"{1001 + i}  {value!r}" for entry in draws.T.tolist() for i, value in enumerate(entry)]
        (folder / chain.format(number)).write_bytes((end.join(lines) + end).encode())
    return folder / index, folder / chain.format(1), folder / chain.format(2)


@pytest.mark.parametrize("form", [(), ("codaIndex.txt", "coda{}.txt", "\r\n")], ids=["JAGS", "BUGS"])
def test_coda_is_read_from_its_index_its_chains_or_both(tmp_path, form):
    index, *chains = write_coda(tmp_path, *form)
    write_coda(tmp_path, "otherindex.txt", "otherchain{}.txt")
    for paths in [index], chains, [*chains, index]:
        assert_array_equal(flat(*paths), FLAT)
    assert_array_equal(flat(index, chains[1]), FLAT[1:])


def test_damaged_coda_is_refused(tmp_path):
    index, first, second = write_coda(tmp_path)
    second.write_text(second.read_text().rsplit("\n", 2)[0])
    with pytest.raises(ValueError, match=r"has 17 lines, but its index .* counts 18"):
        truepost.read_draws(index)
    index.unlink()
    with pytest.raises(ValueError, match="name its index file too"):
        truepost.read_draws(first)


def test_emcees_walkers_are_chains_and_its_warm_up_can_be_dropped(tmp_path):
    backend = emcee.backends.HDFBackend(tmp_path / "run.h5")
    sampler = emcee.EnsembleSampler(8, 3, lambda x: -x @ x / 2, backend=backend)
    sampler.run_mcmc(np.random.default_rng(0).standard_normal((8, 3)), 10)
    backend.grow(5, None)  # as in a run that was stopped
    assert_array_equal(flat(tmp_path / "run.h5", warmup=4), sampler.get_chain(discard=4).swapaxes(0, 1))
    with pytest.raises(ValueError, match="a chain has only 10 draws"):
        truepost.read_draws(tmp_path / "run.h5", warmup=10)


def test_posteriordbs_json_is_read_zipped_or_not(tmp_path):
    text = json.dumps([dict(zip(NAMES, chain.T.tolist(), strict=True)) for chain in FLAT], indent=1)
    (tmp_path / "a.json").write_text(text, encoding="utf-8-sig")
    with zipfile.ZipFile(tmp_path / "a.json.zip", "w") as archive:
        archive.writestr("a.json", text)
    assert_array_equal(flat(tmp_path / "a.json"), FLAT)
    assert_array_equal(flat(tmp_path / "a.json.zip"), FLAT)


def test_parquet_has_a_column_for_each_entry_or_each_vector(tmp_path):
    index = pd.MultiIndex.from_product([range(2), range(6)], names=["chain", "draw"])
    table = pd.DataFrame(FLAT.reshape(-1, 3), index, NAMES)
    table.sample(frac=1, random_state=0).astype(np.float32).to_parquet(tmp_path / "entries")
    assert truepost.read_draws(tmp_path / "entries")["posterior/sigma"].dtype == np.float32
    assert_array_equal(flat(tmp_path / "entries"), FLAT.astype(np.float32))
    table[["sigma"]].assign(theta=list(FLAT.reshape(-1, 3)[:, :2])).to_parquet(tmp_path / "vectors")
    assert_array_equal(flat(tmp_path / "vectors"), FLAT)


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize(("quote", "first_name"), [('"', 1), ('"', 501), ("", 1), ('"', None)])
@pytest.mark.parametrize("trailing", [False, True])
def test_rs_write_table_is_read_with_its_row_names(tmp_path, separator, quote, first_name, trailing):
    lines = [separator.join(f"{quote}{name}{quote}" for name in NAMES)]
    for number, row in enumerate(FLAT[0].tolist()):
        name = [] if first_name is None else [f"{quote}{first_name + number}{quote}"]
        lines.append(separator.join([*name, *map(repr, row)]))
    (tmp_path / "a.txt").write_text("".join(line + separator * trailing + "\n" for line in lines))
    assert_array_equal(flat(tmp_path / "a.txt"), FLAT[:1])


@pytest.mark.parametrize("text", ["a,b\n0.5,0.1,0.2\n0.7,0.3,0.4\n", "draw,a\n1,0.1,0.2\n2,0.3,0.4\n"])
def test_a_header_that_lacks_a_name_does_not_shift_the_columns(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match="3 cells under 2 headings"):
        truepost.read_draws(tmp_path / "a.csv")


def test_row_names_beside_an_empty_last_column_do_not_shift_the_columns(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\n1,0.5,7.5,\n2,0.7,8.5,\n")
    with pytest.raises(ValueError, match="if the first are row names"):
        truepost.read_draws(tmp_path / "a.csv")


def test_turings_numerical_errors_are_divergences(tmp_path):
    table = pd.DataFrame(FLAT[0], columns=NAMES).drop(columns="sigma")
    internals = dict.fromkeys(("lp", "max_hamiltonian_energy_error", "nom_step_size", "is_accept"), 1.5)
    table.assign(iteration=range(6), chain=1, numerical_error=[0.0, 1, 0, 1, 0, 0], **internals).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert read_output(truepost.read_draws(tmp_path / "a.csv"), LAYOUT).divergences == 2


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"Dear colleague, here are the draws.\n",
        b'{"a": 1}',
        b"[{}]",
        b"\x89PNG\r\n",
        gzip.compress(b"a\n1\n"),
    ],
)
def test_any_other_file_is_refused_with_the_formats(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", content)
    for name in "a", "a.xlsx":
        with pytest.raises(ValueError, match=r"the formats that are read are .* Parquet, CODA"):
            truepost.read_draws(tmp_path / name)

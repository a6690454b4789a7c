import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import truepost
from truepost.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run


def test_run_takes_a_procedure_and_leaves_out_models_that_lack_the_form(command, monkeypatch, tmp_path):
    (tmp_path / "own_run.py").write_text(
        "import truepost\ndef run(m, c, d, s): return {'b': truepost.solve(m).sample((c, d), s)['theta']}"
    )
    status, out, _ = command("run line --run own_run:run --name b=theta --tolerance 0.05 --allow-bias --json")
    [result] = json.loads(out)["results"]
    assert (status, result["run"]["sampler"], result["allow_bias"]) == (0, "own_run:run", True)
    assert result["bound"] <= 0.05

    monkeypatch.setattr("truepost.cli.run.catalogue", lambda: ("gas", "line"))
    status, out, err = command("run --parameterisation centred")
    assert (status, "gas is left out" in err, "gas" in out) == (0, True, False)
    assert command("run gas --parameterisation centred")[0] == 2


def test_run_prints_a_verdict_and_writes_a_report(command, tmp_path):
    status, out, err = command("run line nile --workers 2")
    assert status == 0
    assert [line.split()[:3] for line in out.splitlines()[1:3]] == [
        [n, "nutpie", "pass"] for n in ("line", "nile")
    ]
    assert "[2/2] nile" in err
    stored = json.loads((tmp_path / "truepost-report/results.json").read_text())
    assert stored["command"] == "truepost run line nile --workers 2"
    assert sum(result["alpha"] ** 2 for result in stored["results"]) == pytest.approx(1e-4)
    page = (tmp_path / "truepost-report/report.md").read_text(encoding="utf-8")
    for row, result in zip(out.splitlines()[1:3], stored["results"], strict=True):
        assert f"The error bound is {row.split()[3]} sd" in page
        assert result["bound"] <= float(row.split()[3])
    assert "data:image/png" in (tmp_path / "truepost-report/index.html").read_text()

    alone = json.loads(command("run line nile --workers 1 --json")[1])["results"]
    assert [result["evidence"] for result in alone] == [result["evidence"] for result in stored["results"]]


@pytest.mark.parametrize(
    ("sampler", "status", "verdict"),
    [("noisy", 0, "pass"), ("narrow", 1, "fail"), ("sticky", 3, "inconclusive")],
)
def test_the_status_is_the_verdict_and_json_stands_alone(command, sampler, status, verdict):
    options = "--json --draws 2000 --max-draws 2000 --tolerance 0.1"
    got, out, _ = command(f"run line {options} --sampler toy_samplers:{sampler}")
    assert (got, json.loads(out)["verdict"]) == (status, verdict)


def test_a_model_fault_exits_with_1(command, monkeypatch):
    from truepost.twins.pymc import to_pymc

    monkeypatch.setattr(
        "truepost.twins.pymc.to_pymc", lambda m, form: to_pymc(replace(m, noise_sd=0.15**2), form)
    )
    status, out, _ = command("run line")
    assert status == 1
    assert "line, model: " in out


def test_a_crash_exits_with_4_and_leaves_earlier_results(command, tmp_path):
    command("run line --sampler toy_samplers:independent --out out")
    before = (tmp_path / "out/results.json").read_bytes()
    status, _, err = command("run line --sampler toy_samplers:raising --out out")
    assert status == 4
    assert "a slip in the sampler" in err
    assert (tmp_path / "out/results.json").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run lime", "line"),
        ("run line --sampler nuts", "sampler must be"),
        ("run line --sampler nowhere:hmc", "cannot load nowhere:hmc"),
        ("run line nile --alpha 1.2", "alpha"),
        ("run line nile --workers 2 --tolerance -1", "tolerance must be"),
        ("run line nile --workers 0", "workers"),
        ("solve missing.toml", "missing.toml"),
        ("solve line --method kalman", "kalman"),
        ("check missing.nc --model line", "missing.nc"),
        ("check a.npz --model line --name beta", "THEIRS=OURS"),
        ("compare line --workers 0", "workers"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(command, line, cause):
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert cause in err
    assert "Traceback" not in err


def test_solve_gives_the_exact_moments(command):
    solved = json.loads(command("solve nile --json")[1])
    # Fulton (2017), computed there with statsmodels.
    assert solved["mean"]["x"][0][0] == pytest.approx(1107.20389814, abs=1e-8)
    assert solved["sd"]["x"][0][0] ** 2 == pytest.approx(4015.96493689, abs=1e-8)
    assert "1107.203898" in command("solve nile")[1]


def test_solve_prints_the_prior(command):
    assert "prior: x[0] ~ N(0, 1e+06)\n" in command("solve nile")[1]
    theta, noise = json.loads(command("solve line-conjugate --json")[1])["prior"]
    assert theta.startswith("theta ~ N(0, noise_sd^2 * ")
    assert noise.startswith("noise_sd^2 ~ inverse-gamma(")


@pytest.mark.parametrize("stated", ["", "prior_cov = 1"])
def test_a_prior_that_nobody_stated_is_called_the_default(command, tmp_path, stated):
    (tmp_path / "m.toml").write_text(f'kind = "regression"\nX = [[1.0]]\ny = [0.5]\nnoise_sd = 1\n{stated}')
    np.savez("few.npz", theta=np.arange(4.0).reshape(2, 2, 1) / 10)
    printed = command("solve m.toml")[1]
    command("check few.npz --model m.toml --out out")
    assert "prior: theta ~ N(0, 1)" in printed
    for text in (printed, (tmp_path / "out/report.md").read_text(encoding="utf-8")):
        assert ("the default" in text) == (not stated)


def test_list_names_the_catalogue(command):
    assert [model["name"] for model in json.loads(command("list --json")[1])] == list(truepost.catalogue())


def test_check_reads_draws_under_other_names(command, tmp_path):
    theta = truepost.solve(truepost.load("line")).sample((4, 1000), seed=1)["theta"]
    np.savez("right.npz", beta=theta)
    np.savez("shifted.npz", theta=theta + 0.02)
    assert command("check right.npz --model line --name beta=theta --alpha 1e-4 --out out")[0] == 0
    assert (tmp_path / "out/index.html").exists()
    status, out, _ = command("check shifted.npz --model line")
    assert status == 1
    assert "too high" in out


@pytest.mark.parametrize("stop", [SystemExit(0), SystemExit(), SystemExit(1), GeneratorExit()])
def test_no_way_of_stopping_passes_for_a_verdict(command, monkeypatch, stop):
    def stopping(*_, **__):
        raise stop

    monkeypatch.setattr(truepost, "solve", stopping)
    status, out, err = command("solve line")
    assert (status, out) == (4, "")
    assert "no verdict" in err


def test_a_module_that_exits_on_import_gives_no_verdict(command, tmp_path):
    (tmp_path / "exits_on_import.py").write_text("import sys\nsys.exit(0)\n")
    status, out, err = command("run line --sampler exits_on_import:hmc")
    assert (status, out) == (4, "")
    assert "sys.exit(0)" in err


def start(tmp_path, module):
    (tmp_path / "mine.py").write_text(module)
    line = [sys.executable, "-m", "truepost", "run", "line", "--sampler", "mine:hmc"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(line, cwd=tmp_path, text=True, **pipes)


@pytest.mark.parametrize(
    ("module", "status", "said"),
    [
        ("import os; os._exit(0)", 4, "no verdict"),
        ("import os; os._exit(1)", 4, "no verdict"),
        ("hmc = print(input())", 2, "typed"),
    ],
)
def test_only_the_command_sets_the_programs_status(tmp_path, module, status, said):
    program = start(tmp_path, module)
    out, err = program.communicate("typed\n", timeout=60)
    assert (program.returncode, out) == (status, "")
    assert said in err


def test_a_killed_command_leaves_no_process(tmp_path):
    program = start(tmp_path, "import time; print('ready', flush=True); time.sleep(100)")
    assert program.stderr.readline() == "ready\n"
    program.kill()
    program.communicate(timeout=60)  # The pipes stay open while any process holds them.


def test_a_name_that_stdout_cannot_encode_is_spelled_out(tmp_path):
    text = 'kind = "regression"\nX = [[1.0]]\ny = [0.5]\nnoise_sd = 1\ncoefficients = ["日"]\n'
    (tmp_path / "model.toml").write_text(text, encoding="utf-8")
    line = [sys.executable, "-m", "truepost", "solve", tmp_path / "model.toml"]
    run = subprocess.run(line, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert (run.returncode, rb"theta[\u65e5]" in run.stdout) == (0, True)


@pytest.mark.parametrize(("stream", "model", "status"), [("stdout", "line", 0), ("stderr", "lime", 2)])
def test_a_reader_that_has_left_changes_no_status(stream, model, status):
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([sys.executable, "-m", "truepost", "solve", model], **{stream: writer})
    os.close(writer)
    assert run.returncode == status


def test_check_says_what_it_left_out(command):
    np.savez("part.npz", theta=truepost.solve(truepost.load("line-conjugate")).sample((4, 500), 1)["theta"])
    assert "for theta only" in command("check part.npz --model line-conjugate")[1]
    result = json.loads(command("check part.npz --model line-conjugate --json")[1])
    assert result["coverage"]["left_out"] == ["noise_sd"]


def test_compare_runs_on_a_dask_cluster_and_resumes_without_it(command):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        status, out, _ = command(
            f"compare line --methods exact --json --scheduler {cluster.scheduler_address}"
        )
    assert (status, json.loads(out)["rows"][0]["status"]) == (0, "finished")
    assert command("compare line --methods exact --json")[1] == out


def test_power_and_lessons_write_their_pages(command, tmp_path):
    status, out, _ = command("power --only NaN --repeats 10 --workers 1 --json")
    assert (status, json.loads(out)["power"]["rows"][0]["fail"]["count"]) == (0, 2)
    assert (tmp_path / "truepost-report/power/report.md").exists()
    status, out, _ = command("lessons line --json")
    assert (status, (tmp_path / json.loads(out)["index"]).exists()) == (0, True)


def test_solving_loads_no_heavy_library():
    heavy = {"pymc", "arviz", "xarray", "matplotlib", "pandas"}
    code = "import sys; from truepost.cli import main; main(['solve', 'nile'])"
    code += f"; assert not {heavy} & set(sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], stdout=subprocess.DEVNULL, check=False).returncode == 0
    )

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import pytest
import toy_samplers

from truepost.studies.cells import Cell, run_cells


def logged(log, value, seconds=0):
    """A cell that notes each time it runs."""

    def call():
        with log.open("a") as file:
            print(value, file=file)
        time.sleep(seconds)
        return value

    return Cell(call, value)


def test_a_crash_or_an_overrun_costs_that_cell_alone():
    calls = [toy_samplers.raising, toy_samplers.dying, toy_samplers.hanging, partial(print, "chatter"), int]
    results = run_cells([Cell(call, index) for index, call in enumerate(calls)], workers=1, time_limit=3)
    assert [result.status for result in results] == [
        "crashed",
        "crashed",
        "overran",
        "finished",
        "finished",
    ]
    assert results[0].error == "ValueError: a slip in the sampler"
    assert results[-1].value == 0


def test_an_interrupted_study_resumes(tmp_path):
    log, options = tmp_path / "log", {"folder": tmp_path / "cells", "workers": 1}
    cells = [logged(log, value) for value in range(4)]

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_cells(cells, progress=interrupt, **options)
    assert [result.value for result in run_cells(cells, **options)] == [0, 1, 2, 3]
    assert [log.read_text().split().count(value) for value in "01"] == [1, 1]


def test_no_cell_is_reused_under_other_versions(tmp_path, monkeypatch):
    cells = [logged(tmp_path / "log", 7)]
    run_cells(cells, folder=tmp_path)
    monkeypatch.setattr("truepost.studies.cells._environment", lambda: "upgraded")
    run_cells(cells, folder=tmp_path)
    assert (tmp_path / "log").read_text().split() == ["7", "7"]


def test_any_executor_serves():
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        assert run_cells([Cell(partial(pow, 2, 5), None)], executor=executor)[0].value == 32


def test_a_dask_worker_killed_mid_run_loses_no_cell(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        workers = client.run(os.getpid)

        def kill_one(done, total):
            if done == 1:
                os.kill(next(iter(workers.values())), signal.SIGKILL)

        cells = [logged(tmp_path / "log", value, seconds=0.5) for value in range(8)]
        results = run_cells(cells, executor=client.get_executor(pure=False), progress=kill_one)
        assert set(client.run(os.getpid)) != set(workers)
    assert [result.value for result in results] == list(range(8))


BUSY_STUDY = """
import subprocess, sys
from truepost.studies.cells import Cell, run_cells

def busy():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    print("started", flush=True)
    sum(range(10**10))  # holds the GIL

run_cells([Cell(busy, None)], workers=1)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_its_study(ending):
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{BUSY_STUDY}"
    study = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE)
    assert study.stderr.readline() == b"started\n"
    study.send_signal(ending)
    study.communicate(timeout=30)  # the pipe stays open for as long as any of its descendants lives
    assert study.returncode == -ending

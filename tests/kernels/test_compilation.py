"""The cache of compiled kernels, as separate processes see it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import truepost

KERNEL = """
from truepost.kernels import kernel
from truepost.kernels.constants import STEP

@kernel
def inner(size):
    return len(size) * STEP

@kernel
def outer(size):
    return inner(size) + 0
"""
# Prints the result and the number of cache hits, once all of `count` processes are ready to save theirs.
CALL = """
import pathlib, sys, time
from numba.core import caching
from mine import outer

n, count = map(int, sys.argv[1:])
load_index = caching.IndexDataCacheFile._load_index

def in_step(self):
    index = load_index(self)
    if sys._getframe(1).f_code.co_name == "save":
        pathlib.Path(f"ready-{n}").touch()
        deadline = time.time() + 60
        while len(list(pathlib.Path().glob("ready-*"))) < count and time.time() < deadline:
            time.sleep(0.01)
    return index

caching.IndexDataCacheFile._load_index = in_step
print(outer((0,) * n), len(outer.dispatcher(((0,) * n,)).stats.cache_hits))
"""


@pytest.fixture
def start(tmp_path):
    """Starts a process on a copy of the package, which has one more module and no cache."""
    source = Path(truepost.__file__).parent
    shutil.copytree(source, tmp_path / "truepost", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "truepost/kernels/constants.py").write_text("STEP = 1")
    (tmp_path / "mine.py").write_text(KERNEL)
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}

    def start(n, count=1):
        command = [sys.executable, "-B", "-c", CALL, str(n), str(count)]
        return subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)

    return start


def printed(*processes):
    return [process.communicate()[0].strip() for process in processes]


def test_processes_that_compile_two_sizes_at_once_each_cache_their_own(start):
    assert printed(start(3, count=2), start(4, count=2)) == ["3 0", "4 0"]
    assert printed(start(3), start(4)) == ["3 1", "4 1"]


def test_a_change_to_any_source_file_is_compiled_anew(start, tmp_path):
    assert printed(start(3)) == ["3 0"]
    (tmp_path / "truepost/kernels/constants.py").write_text("STEP = 2")
    assert printed(start(3)) == ["6 0"]
    (tmp_path / "mine.py").write_text(KERNEL.replace("+ 0", "+ 1"))
    assert printed(start(3)) == ["7 0"]


def test_all_works_with_the_compiler_switched_off():
    code = """if True:
        import numpy as np, truepost
        from truepost.exact.trajectory import fast, posterior
        from truepost.kernels import Tiered
        # Small jobs take the ways of large ones.
        Tiered._worth_compiling, fast.FIXED_SIZE_ENTRIES, posterior.WIDE_ENTRIES = lambda *_: True, 0, 0
        for n in (8, posterior.WIDE_STATE):
            exact = truepost.solve(truepost.Trajectory(np.zeros((5, n)), 0, 1, 1, 1, 0, 1))
            assert np.allclose(exact.flat_sd**2, 0.5)
        line = truepost.solve(truepost.Trajectory([1.0, 2.0], 1, 1, 1, 1, 0, 1))
        assert truepost.check(line.sample((4, 500), seed=0), line, alpha=1e-6).verdict != "fail"
        """
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})

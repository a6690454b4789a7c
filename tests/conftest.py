import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# The tests run in a process for each core, whose BLAS threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# As in the command: the compilers' millions of objects live on, and need not be scanned so often.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of outside answers, which lies beside the checkout and is no part of it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "reference"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("TRUEPOST_REQUIRE_REFERENCE") else pytest.skip
        stop("the outside answers (../shared/reference) are absent")
    return folder

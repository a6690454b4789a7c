"""The adapter for a whole procedure of the user's: anything that turns a model into draws."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from truepost.api.check import check
from truepost.io.bambi_draws import intercepts_in_doubt
from truepost.io.output import read_output
from truepost.posterior.base import Posterior
from truepost.sampling.target import Request, Runner, Sampled
from truepost.sampling.user import crashes_of

# run(model, chains, draws, seed) -> anything that `check` takes.
Procedure = Callable[[Any, int, int, int], Any]

_COMPARED_DRAWS = 32


def procedure_runner(
    procedure: Procedure, model: object, exact: Posterior, names: Mapping[str, str | None] | None
) -> Runner:
    """Runs must be independent, so one that ignores its seed is refused."""
    starts: set[int] = set()

    def run(request: Request) -> Sampled:
        began = time.perf_counter()
        with crashes_of("the run"):
            # R and Stan take no larger seed.
            draws = procedure(model, int(request.chains), int(request.draws), request.seed % 2**31)
        seconds = time.perf_counter() - began
        if draws is None:
            raise ValueError("the run returned None; it must return its draws, in a form that check takes")
        if intercepts_in_doubt(draws, exact.layout):
            check(draws, exact, 1e-4, names=names)  # raises if Bambi's other intercept is all that is off
        output = read_output(draws, exact.layout, names)
        start = [array[:1, :_COMPARED_DRAWS] for array in output.arrays.values()]
        moves = sum(int((part[:, 1:] != part[:, :-1]).sum()) for part in start)
        key = hash(b"".join(part.tobytes() for part in start))
        if key in starts and moves >= _COMPARED_DRAWS // 4:
            raise ValueError(
                "the run gave the same draws for two seeds; it must use the seed that it is given"
            )
        starts.add(key)
        return Sampled(output, seconds)

    return run

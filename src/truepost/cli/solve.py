"""`truepost solve`: what a model's exact posterior says."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import truepost
from truepost.cli.terminal import Printout, lines
from truepost.io.catalogue import load
from truepost.markup import TextTable
from truepost.results.equations import priors
from truepost.results.strict_json import plain

MAX_PRINTED_ENTRIES = 400


def add_options(add: Callable[..., Any]) -> None:
    add(
        "--method",
        help="textbook, kalman, covariance, information or map; for a regression, textbook, batch "
        "or recursive",
    )


def solve(arguments: Namespace) -> Printout:
    """Print a model's exact posterior means and sds, and the prior that it used."""
    model = load(arguments.model)
    exact = truepost.solve(model, arguments.method)

    def text() -> str:
        def row(index: int) -> tuple[str, str, str]:
            return exact.layout.label(index), f"{exact.flat_mean[index]:.10g}", f"{exact.flat_sd[index]:.6g}"

        size, half = exact.layout.size, MAX_PRINTED_ENTRIES // 2
        if size <= MAX_PRINTED_ENTRIES:
            rows = [*map(row, range(size))]
        else:
            rows = [
                *map(row, range(half)),
                ("(--json has all)", "...", "..."),
                *map(row, range(size - half, size)),
            ]
        evidence = "none under a flat prior" if exact.log_evidence is None else f"{exact.log_evidence:.10g}"
        closing = lines(*(f"prior: {prior}" for prior in priors(model)), f"log evidence: {evidence}")
        return f"{TextTable(('entry', 'mean', 'sd'), rows).text()}\n\n{closing}"

    data = {"name": model.name, "mean": exact.mean, "sd": exact.sd, "log_evidence": exact.log_evidence}
    data["prior"] = priors(model)
    return Printout(text, lambda: plain(data))

"""`truepost check` and `list`, and what `run` shares with them. A command's docstring is its help."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import truepost
from truepost.cli.terminal import Printout, lines
from truepost.io.catalogue import catalogue, describe, load
from truepost.markup import TextTable
from truepost.report.folder import require_replaceable

# Over several models, the first of these that occurs is the verdict.
EXIT_STATUS = {"fail": 1, "inconclusive": 3, "pass": 0}


def check(arguments: Namespace) -> Printout:
    """Hold draws from files against a model's exact posterior."""
    if arguments.out is not None:
        require_replaceable(arguments.out)
    options = check_options(arguments)
    model, draws = load(arguments.model), truepost.read_draws(*arguments.files, warmup=arguments.warmup)
    result = truepost.check(draws, truepost.solve(model), arguments.alpha, **options)
    result = replace(result, name=model.name, model=model)
    closing = []
    if arguments.out is not None:
        page = truepost.write_report(result, arguments.out, command=arguments.command_line)
        closing.append(lines(f"Report: {page}"))
    text = "\n".join([result.verdict_box().text(), *closing])
    return Printout(lambda: text, result.to_dict, EXIT_STATUS[result.verdict])


def list_models(_: Namespace) -> Printout:
    """List the catalogue's models."""
    rows = [(name, describe(name)) for name in catalogue()]
    header = ("name", "description")
    return Printout(
        TextTable(header, rows, 2).text, lambda: [dict(zip(header, row, strict=True)) for row in rows]
    )


def find_sampler(name: str) -> Any:
    """A method's name as it is, or the function that package.module:function names."""
    from truepost.sampling.user import load_function

    return load_function(name) if ":" in name else name


def check_options(arguments: Namespace) -> dict[str, Any]:
    pairs = [pair.split("=") for pair in arguments.name or ()]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"--name takes THEIRS=OURS, as in beta=theta; got {arguments.name}")
    options = {name: getattr(arguments, name) for name in ("tolerance", "allow_bias", "independent")}
    return options | {"names": {theirs: ours or None for theirs, ours in pairs}}

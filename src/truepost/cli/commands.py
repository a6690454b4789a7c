"""The commands that give an answer or a verdict. Their docstrings are their help."""

import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import truepost
from truepost.cli.terminal import Printout, lines, warn
from truepost.io.catalogue import catalogue, describe, load
from truepost.markup import TextTable
from truepost.report.folder import require_replaceable
from truepost.report.stored import results_to_dict
from truepost.results import Result

# Over several models, the first of these that occurs is the verdict.
EXIT_STATUS = {"fail": 1, "inconclusive": 3, "pass": 0}


def run(arguments: Namespace) -> Printout:
    """Solve models exactly, sample their twins, give each a verdict and write a report."""
    from truepost.api.check import require_rates
    from truepost.sampling.user import load_function

    require_rates(arguments.alpha, arguments.tolerance)
    require_replaceable(arguments.out)
    models = [load(name) for name in arguments.models or catalogue()]
    if not arguments.models and arguments.parameterisation != "auto":
        models = [model for model in models if _has_form(model, arguments.parameterisation)]
    sampler, options = find_sampler(arguments.sampler), _check_options(arguments)
    if arguments.run is not None:
        options["run"] = load_function(arguments.run)
    results = []
    for number, model in enumerate(models, 1):
        warn(f"[{number}/{len(models)}] {model.name}: solving, compiling and sampling")
        result = truepost.validate(
            model,
            sampler,
            arguments.chains,
            arguments.draws,
            arguments.seed,
            parameterisation=arguments.parameterisation,
            # Each model fails a right sampler at most its alpha² of the time, and those rates add up.
            alpha=arguments.alpha / math.sqrt(len(models)),
            max_draws=arguments.max_draws,
            progress=True if sys.stderr.isatty() else None,
            **options,
        )
        results.append(result)
    page = truepost.write_report(results, arguments.out, command=arguments.command_line)
    verdict = next(verdict for verdict in EXIT_STATUS if any(r.verdict == verdict for r in results))
    return Printout(
        lambda: f"{_verdicts(results)}\n\n{lines(f'Report: {page}')}",
        lambda: {"verdict": verdict} | results_to_dict(results, arguments.command_line),
        EXIT_STATUS[verdict],
    )


def check(arguments: Namespace) -> Printout:
    """Hold draws from files against a model's exact posterior."""
    if arguments.out is not None:
        require_replaceable(arguments.out)
    options = _check_options(arguments)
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


def _has_form(model: Any, parameterisation: Any) -> bool:
    """All languages have the same forms, and writing Stan's loads no library."""
    try:
        truepost.to_stan(model, parameterisation)
    except ValueError as error:
        warn(f"{model.name} is left out: {error}")
        return False
    return True


def _check_options(arguments: Namespace) -> dict[str, Any]:
    pairs = [pair.split("=") for pair in arguments.name or ()]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"--name takes THEIRS=OURS, as in beta=theta; got {arguments.name}")
    options = {name: getattr(arguments, name) for name in ("tolerance", "allow_bias", "independent")}
    return options | {"names": {theirs: ours or None for theirs, ours in pairs}}


def _verdicts(results: Sequence[Result]) -> str:
    rows = [
        (
            result.name,
            result.run.sampler if result.run else "",
            result.qualified_verdict,
            "-" if result.printed_bound is None else f"{result.printed_bound:g} sd",
            f"{result.evidence.chains} x {result.evidence.draws}" if result.evidence else "-",
            f"{result.run.seconds:.1f} s" if result.run else "",
        )
        for result in results
    ]
    findings = [f"{r.name}, {f.source}: {f}" for r in results for f in r.findings]
    coverage = [f"{r.name}: {' '.join(r.coverage.sentences())}" for r in results if r.coverage]
    summary = TextTable(("model", "sampler", "verdict", "error bound", "draws", "sampling"), rows, 3)
    return "\n\n".join(filter(None, (summary.text(), lines(*findings), lines(*coverage))))

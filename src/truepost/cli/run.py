"""`truepost run`, the main job. Several models go to worker processes."""

import math
import os
import pickle
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

import truepost
from truepost.api.models import Statement
from truepost.cli.commands import EXIT_STATUS, check_options, find_sampler
from truepost.cli.terminal import Printout, lines, warn
from truepost.io.catalogue import catalogue, load
from truepost.markup import TextTable
from truepost.report.folder import require_replaceable
from truepost.report.stored import results_to_dict
from truepost.results import Result

# Each worker loads PyMC, and samples its chains on several threads.
MOST_WORKERS = 4


def run(arguments: Namespace) -> Printout:
    """Solve models exactly, sample their twins, give each a verdict and write a report."""
    from truepost.arrays import require_alpha, require_counts
    from truepost.sampling.user import load_function

    require_alpha(arguments.alpha)
    require_replaceable(arguments.out)
    models = [load(name) for name in arguments.models or catalogue()]
    if not arguments.models and arguments.parameterisation != "auto":
        models = [model for model in models if _has_form(model, arguments.parameterisation)]
    names = "chains", "draws", "seed", "parameterisation", "max_draws"
    options = check_options(arguments) | {name: getattr(arguments, name) for name in names}
    options["sampler"] = find_sampler(arguments.sampler)
    options["run"] = arguments.run and load_function(arguments.run)
    # Each model fails a right sampler at most its alpha² of the time, and those rates add up.
    options["alpha"] = arguments.alpha / math.sqrt(len(models))

    # The user's own code stays in this process, where their debugger is.
    is_own = callable(options["sampler"]) or options["run"]
    workers = 1 if is_own else min(os.cpu_count() or 1, MOST_WORKERS)
    workers = min(workers if arguments.workers is None else arguments.workers, len(models))
    require_counts(workers=workers)
    options["progress"] = True if sys.stderr.isatty() and workers == 1 else None
    if workers == 1:
        results = [_validated(model, options) for model in map(partial(_announced, models), models)]
    else:
        results = _in_workers(models, options, workers)

    page = truepost.write_report(results, arguments.out, command=arguments.command_line)
    verdict = next(verdict for verdict in EXIT_STATUS if any(r.verdict == verdict for r in results))
    return Printout(
        lambda: f"{_verdicts(results)}\n\n{lines(f'Report: {page}')}",
        lambda: {"verdict": verdict} | results_to_dict(results, arguments.command_line),
        EXIT_STATUS[verdict],
    )


def _announced(models: list[Statement], model: Statement) -> Statement:
    warn(f"[{models.index(model) + 1}/{len(models)}] {model.name}: solving, compiling and sampling")
    return model


def _validated(model: Statement, options: dict[str, Any]) -> Result:
    """With its figures drawn, and without its draws."""
    from truepost.report.verdicts import drawn

    return drawn(truepost.validate(model, **options))


def _in_workers(models: list[Statement], options: dict[str, Any], workers: int) -> list[Result]:
    """The first error stops them all."""
    from concurrent.futures import as_completed

    from truepost.studies.isolation import local_executor, run_isolated

    def call(model: Statement) -> Result:
        job = partial(_validated_or_refused, _announced(models, model), options)
        ended = run_isolated(pickle.dumps(job), sys.path, None)
        if ended.status != "finished":
            raise RuntimeError(f"{model.name}: {ended.error}. With --workers 1, the traceback shows where")
        if isinstance(ended.value, str):
            raise ValueError(ended.value)
        return ended.value

    with local_executor(workers) as executor:
        calls = [executor.submit(call, model) for model in models]
        for finished in as_completed(calls):
            finished.result()
    return [finished.result() for finished in calls]


def _validated_or_refused(model: Statement, options: dict[str, Any]) -> Result | str:
    try:
        return _validated(model, options)
    except (ValueError, OSError) as bad_input:
        return str(bad_input)


def _has_form(model: Statement, parameterisation: Any) -> bool:
    """All languages have the same forms, and writing Stan's loads no library."""
    try:
        truepost.to_stan(model, parameterisation)
    except ValueError as error:
        warn(f"{model.name} is left out: {error}")
        return False
    return True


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

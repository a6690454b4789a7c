"""The long commands. Their docstrings are their help."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from truepost.cli.commands import find_sampler
from truepost.cli.terminal import Printout, lines, show_count
from truepost.report.folder import require_replaceable


def compare(arguments: Namespace) -> Printout:
    """Rank inference methods against the exact posterior. An interrupted study resumes."""
    from truepost.report.compare import comparison_tables, write_comparison
    from truepost.studies.compare import compare

    methods = arguments.methods and [find_sampler(name) for name in arguments.methods]
    with _execution(arguments) as execution:
        comparison = compare(
            arguments.models or None,
            methods,
            arguments.parameterisations or ["auto"],
            arguments.seeds or [1],
            chains=arguments.chains,
            draws=arguments.draws,
            accuracy=arguments.accuracy,
            time_limit=arguments.time_limit,
            **execution,
        )
    page = write_comparison(comparison, arguments.out, command=arguments.command_line)

    def text() -> str:
        parts = [f"{lines(model)}\n{shown.text()}" for model, shown in comparison_tables(comparison).items()]
        errors = [f"{row.model}, {row.method}: {row.error}" for row in comparison.rows if row.error]
        return "\n\n".join([*parts, lines(*errors, f"Report: {page}")])

    return Printout(text, comparison.to_dict)


def power(arguments: Namespace) -> Printout:
    """Measure the check's false alarms and detection rates by simulation."""
    from truepost.report.power import power_summary, power_to_dict, write_power
    from truepost.studies.power import power

    with _execution(arguments) as execution:
        study = power(arguments.repeats, arguments.seed, only=tuple(arguments.only or ()), **execution)
    page, shown = write_power(study, arguments.out), power_summary(study)
    errors = [f"{case}: {error}" for case, error in study.errors.items()]
    text = f"{shown.text()}\n\n{lines(*errors, f'Report: {page}')}"
    return Printout(lambda: text, lambda: power_to_dict(study))


def lessons(arguments: Namespace) -> Printout:
    """Run the lessons on conjugacy against sampling, and write them as pages and Jupyter notebooks."""
    from truepost.lessons import render_lessons

    page = render_lessons(arguments.out, arguments.names or None)
    return Printout(lambda: lines(f"Lessons: {page}"), lambda: {"index": str(page)})


@contextmanager
def _execution(arguments: Namespace) -> Iterator[dict[str, Any]]:
    """Where the cells run and are kept."""
    options = {"folder": require_replaceable(arguments.out) / "cells", "progress": show_count}
    if arguments.scheduler is None:
        yield options | {"workers": arguments.workers}
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs truepost's optional extra [dask]") from None
    with Client(arguments.scheduler) as client:
        # Dask would take a second study's equal calls for the first one's.
        yield options | {"executor": client.get_executor(pure=False)}

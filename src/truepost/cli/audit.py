"""The command that audits a kernel or a sampler."""

from argparse import Namespace
from collections.abc import Callable

import truepost
from truepost.cli.commands import EXIT_STATUS, find_sampler
from truepost.cli.terminal import Printout, lines
from truepost.report.folder import require_replaceable


def add_options(add: Callable[..., object]) -> None:
    many = {"nargs": "+", "action": "extend"}
    add("--kernel", metavar="MODULE:FUNCTION", help="step(target, positions, step_size, rng) -> positions")
    add("--sampler", metavar="NAME", help="in place of a kernel, a whole sampler, as for run")
    add("--targets", **many, metavar="NAME", help="the audit's own targets, or models (default: its own)")
    add("--step-sizes", **many, type=float, metavar="SIZE", help="for a kernel (default: four a target)")
    add("--transitions", type=int, metavar="N", help="a kernel's budget (default: 1000000)")
    add("--chains", type=int, metavar="N", help="a sampler's independent chains (default: 4)")
    add("--draws", type=int, metavar="N", help="in each chain of a sampler's first run (default: 2000)")
    add("--seed", type=int, default=1, metavar="N", help="the random seed")
    add("--alpha", type=float, default=1e-4, help="a right kernel or sampler fails at most this often")
    add("--out", default="truepost-report/audit", metavar="DIR", help="the folder for the report")


def audit(arguments: Namespace) -> Printout:
    """Look for bugs in a Markov kernel or a whole sampler, on targets whose posteriors are known exactly."""
    from truepost.sampling.user import load_function

    if (arguments.kernel is None) == (arguments.sampler is None):
        raise ValueError("audit takes --kernel MODULE:FUNCTION or --sampler NAME, one of the two")
    require_replaceable(arguments.out)
    result = truepost.audit(
        kernel=None if arguments.kernel is None else load_function(arguments.kernel),
        sampler=None if arguments.sampler is None else find_sampler(arguments.sampler),
        seed=arguments.seed,
        alpha=arguments.alpha,
        targets=arguments.targets and [_target(name) for name in arguments.targets],
        step_sizes=arguments.step_sizes,
        transitions=arguments.transitions,
        chains=arguments.chains,
        draws=arguments.draws,
        progress=True,
    )
    page = truepost.write_report(result, arguments.out, command=arguments.command_line)
    text = f"{result.verdict_box().text()}\n{lines(f'Report: {page}')}"
    return Printout(lambda: text, result.to_dict, EXIT_STATUS[result.verdict])


def _target(name: str) -> "truepost.AuditTarget":
    is_model = name not in truepost.targets() and (name in truepost.catalogue() or name.endswith(".toml"))
    return truepost.target(truepost.load(name)) if is_model else truepost.target(name)

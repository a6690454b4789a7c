"""The command line's grammar."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

from truepost.cli import audit, commands, run, solve, studies

_MODEL = "a catalogue name, or the path of a model file"
_SAMPLERS = (
    "nutpie, nutpie-low-rank, pymc, numpyro, blackjax, stan, metropolis, smc, advi, full-rank-advi, laplace, "
    "importance, a step class as pymc:Slice, or your own as package.module:function"
)
_FORMS = ("auto", "centred", "non-centred")
_FOLDER = "truepost-report"


def parser() -> ArgumentParser:
    root = ArgumentParser(
        "truepost",
        description="Is my sampler right? Check MCMC draws against the exact posterior.",
        epilog="Exit status: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 a crash.",
    )
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        sub = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        sub.add_argument("--json", action="store_true", help="print the result alone, as JSON")
        sub.set_defaults(command=function)

        def add(*names: str, help: str, **options: Any) -> None:
            shown = "" if options.get("default") is None else " (default: %(default)s)"
            sub.add_argument(*names, help=help + shown, **options)

        return add

    audit.add_options(command("audit", audit.audit))

    add = command("run", run.run)
    _sampling_options(add)
    add("--sampler", default="nutpie", metavar="NAME", help=_SAMPLERS)
    add("--run", metavar="MODULE:FUNCTION", help="in place of a sampler, run(model, chains, draws, seed)")
    add("--parameterisation", default="auto", choices=_FORMS, help="the twin's form")
    add(
        "--max-draws",
        type=int,
        metavar="N",
        help="the most draws for each chain (default: 16 x draws, and more for a tolerance below 0.3)",
    )
    add("--seed", type=int, default=1, metavar="N", help="the random seed")
    add(
        "--workers",
        type=int,
        metavar="N",
        help="processes that share the models (default: one for each core, up to 4; for your own code, 1)",
    )
    _verdict_options(add, "a right sampler fails the whole run at most alpha squared of the time")
    _out_option(add, _FOLDER)

    add = command("solve", solve.solve)
    add("model", metavar="MODEL", help=_MODEL)
    solve.add_options(add)

    add = command("check", commands.check)
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="draws: netCDF, Zarr, npz, CSV, Parquet, CODA, emcee's HDF5 or posteriordb's JSON",
    )
    add("--model", required=True, help=_MODEL)
    add("--warmup", type=int, default=0, metavar="N", help="draws to drop from the start of each chain")
    _verdict_options(add, "right draws fail at most this often")
    _out_option(add, None)

    add = command("compare", studies.compare)
    _sampling_options(add)
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--methods", **many, metavar="NAME", help=f"exact (the control), {_SAMPLERS} (default: all)")
    add("--parameterisations", **many, choices=_FORMS, help="the twins' forms (default: auto)")
    add("--seeds", **many, type=int, metavar="N", help="one run for each (default: 1)")
    add(
        "--accuracy",
        type=float,
        default=0.01,
        metavar="SDS",
        help="the standard error to time each method to",
    )
    add("--time-limit", type=float, default=600, metavar="SECONDS", help="for each cell, with compilation")
    _executor_options(add)
    _out_option(add, f"{_FOLDER}/compare")

    add = command("power", studies.power)
    add("--repeats", type=int, default=1000, metavar="N", help="simulations in each cell")
    add("--only", action="append", metavar="PHRASE", help="only the cases that hold this phrase; repeatable")
    add("--seed", type=int, default=1, metavar="N", help="the random seed")
    _executor_options(add)
    _out_option(add, f"{_FOLDER}/power")

    add = command("lessons", studies.lessons)
    add("names", nargs="*", metavar="LESSON", help="which to render (default: all)")
    _out_option(add, f"{_FOLDER}/lessons")

    command("list", commands.list_models)
    return root


def _sampling_options(add: Callable[..., Any]) -> None:
    add("models", nargs="*", metavar="MODEL", help=f"{_MODEL} (default: the whole catalogue)")
    add("--chains", type=int, default=4, metavar="N", help="independent chains")
    add("--draws", type=int, default=1000, metavar="N", help="in each chain, after warm-up")


def _verdict_options(add: Callable[..., Any], alpha: str) -> None:
    add("--alpha", type=float, default=0.01, help=alpha)
    add("--tolerance", type=float, default=0.3, help="the error that a pass must rule out, in posterior sds")
    add("--allow-bias", action="store_true", help="fail only an error that is proved to exceed the tolerance")
    add("--independent", action="store_true", help="the draws are independent, whatever their order")
    add(
        "--name",
        action="append",
        metavar="THEIRS=OURS",
        help="maps a variable, as in beta=theta or w=weights, or sets one aside, as in y_rep=; repeatable",
    )


def _executor_options(add: Callable[..., Any]) -> None:
    add("--workers", type=int, metavar="N", help="local processes (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")


def _out_option(add: Callable[..., Any], default: str | None) -> None:
    add("--out", default=default, metavar="DIR", help="the folder for the report")

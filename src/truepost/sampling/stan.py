"""A Stan program as a Program, and Stan's NUTS on it. Both run CmdStan."""

import math
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from truepost.layout import Array, Layout, Variable
from truepost.sampling.cmdstan import executable
from truepost.sampling.program import Evaluation, add_statistics, labelled_draws
from truepost.sampling.target import Request, Runner, Sampled

DIGITS = 17  # enough to read back every float64
WARMUP = 1000
# CmdStan cannot be asked for its transformed parameters at a point. So each point starts a chain, whose one
# step is too short to move it. The draw has the variables, and its diagnostics the position and gradient.
STAY = (
    "sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=hmc engine=nuts max_depth=1 stepsize=1e-200"
)
# Each of those chains holds three files open.
CHAINS_AT_A_TIME = 64


class StanTarget:
    """A compiled program with its data. Its parameters are set on their declared scale.

    `parts` gives the variables that some of its generated vectors join. They take those vectors' places.
    """

    title = "the Stan program"

    def __init__(self, code: str, data: Mapping[str, Any], parts: Mapping[str, tuple[Variable, ...]]) -> None:
        self.executable, self.parts = executable(code), parts
        import stanio

        try:
            self.data = stanio.dump_stan_json(data)
        except TypeError as error:
            raise ValueError(f"the Stan program's data must be numbers or arrays: {error}") from None

    @cached_property
    def variables(self) -> Layout:
        own = self._layout(self._at_random[0][0]).variables
        return Layout(tuple(part for variable in own for part in self.parts.get(variable.name, (variable,))))

    @cached_property
    def parameters(self) -> Layout:
        # The diagnostics name each parameter three times: for its position, momentum and gradient.
        names = self._at_random[1][0]
        return self.variables.select(self._layout(names[: len(names) // 3]).names)[0]

    @cached_property
    def start(self) -> Array:
        return self._in_c_order(self._at_random[0][1])[0, : self.parameters.size]

    def evaluate(self, points: Array) -> Evaluation | None:
        draws, diagnostics = [], []
        for batch in np.array_split(points, math.ceil(len(points) / CHAINS_AT_A_TIME)):
            tables = self._stay([self.parameters.split(point) for point in batch])
            if isinstance(tables, str):
                return None
            draws.append(tables[0][1])
            diagnostics.append(tables[1][1])
        values = np.vstack(draws)
        position, _, potential_gradient = np.hsplit(np.vstack(diagnostics)[:, 1:], 3)
        return Evaluation(position, values[:, 0], -potential_gradient, self._in_c_order(values))

    @cached_property
    def _at_random(self) -> list[tuple[list[str], Array]]:
        tables = self._stay([{}])  # Stan draws the parameters that it is not given
        if isinstance(tables, str):
            raise ValueError(f"the Stan program cannot start on its data:\n{tables}")
        if not tables[1][0]:
            raise ValueError("the Stan program has no parameters")
        return tables

    def _stay(self, starts: list[dict[str, Array]]) -> list[tuple[list[str], Array]] | str:
        """The draws and the diagnostics, as `_read` gives them; or else what Stan said against a start."""
        import stanio

        suffixes = [f"_{chain}" for chain in range(1, len(starts) + 1)] if len(starts) > 1 else [""]
        with TemporaryDirectory() as folder:
            Path(folder, "data.json").write_text(self.data)
            for suffix, start in zip(suffixes, starts, strict=True):
                Path(folder, f"start{suffix}.json").write_text(stanio.dump_stan_json(start))
            arguments = (
                f"{STAY} num_chains={len(starts)} random seed=1 data file=data.json init=start.json "
                f"output file=draws.csv diagnostic_file=diagnostics.csv sig_figs={DIGITS} refresh=0"
            )
            done = subprocess.run(
                [self.executable, *arguments.split()],
                cwd=folder,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode < 0:
                raise RuntimeError(f"the Stan program was ended by signal {-done.returncode}: {done.stderr}")
            if done.returncode:
                return "\n".join((done.stderr or done.stdout).strip().splitlines()[-8:])
            return [
                _read([Path(folder, f"{table}{suffix}.csv") for suffix in suffixes])
                for table in ("draws", "diagnostics")
            ]

    def _in_c_order(self, draws: Array) -> Array:
        """From rows of Stan's draws, whose first index runs fastest."""
        columns = [
            1 + np.r_[self.variables.slices[v.name]].reshape(v.shape, order="F").ravel()
            for v in self.variables.variables
        ]
        return draws[:, np.concatenate(columns)]

    @staticmethod
    def _layout(columns: list[str]) -> Layout:
        import stanio

        # A tuple or a complex number is a plain row of its parts.
        return Layout(
            tuple(
                Variable(name, v.dimensions if v.num_elts() == v.elt_size() else (v.elt_size(),))
                for name, v in stanio.parse_header(",".join(columns)).items()
            )
        )


def _read(files: list[Path]) -> tuple[list[str], Array]:
    """From files of one draw: the names of the program's columns, and rows of lp__ and those columns."""
    tables = [[line for line in file.read_text().splitlines() if line[:1] not in "#"] for file in files]
    header = tables[0][0].split(",")
    own = [column for column, name in enumerate(header) if not name.endswith("__")]
    rows = np.loadtxt([table[1] for table in tables], delimiter=",", usecols=[0, *own], ndmin=2)
    return [header[column] for column in own], rows


def stan_nuts(target: StanTarget, layout: Layout) -> Runner:
    """Stan's NUTS at its defaults. The draws hold the variables of `layout`."""
    import cmdstanpy

    program = cmdstanpy.CmdStanModel(exe_file=target.executable)

    def run(request: Request) -> Sampled:
        # Its progress bars clear themselves on stdout, which may be carrying JSON.
        with TemporaryDirectory() as folder, cmdstanpy.disable_logging(), redirect_stdout(sys.stderr):
            (data := Path(folder, "data.json")).write_text(target.data)
            began = time.perf_counter()
            fit = program.sample(
                data,
                chains=int(request.chains),
                parallel_chains=request.cores,
                seed=int(np.random.default_rng(request.seed).integers(2**31)),
                iter_warmup=WARMUP,
                iter_sampling=int(request.draws),
                save_warmup=True,  # for its count of gradients
                sig_figs=DIGITS,
                output_dir=folder,
                show_progress=request.progress,
            )
            seconds = time.perf_counter() - began
            rows = fit.draws(inc_warmup=True).swapaxes(0, 1)
        kept, variables = rows[:, WARMUP:], fit.metadata.stan_vars
        joined = {part.name: name for name, parts in target.parts.items() for part in parts}
        wanted = dict.fromkeys(joined.get(name, name) for name in layout.names)
        values = {name: np.array(variables[name].extract_reshape(kept), order="C") for name in wanted}
        for name, parts in target.parts.items():
            values |= Layout(parts).split(values.pop(name))
        tree = labelled_draws(layout, values, "cmdstanpy")
        steps, divergent = (fit.column_names.index(name) for name in ("n_leapfrog__", "divergent__"))
        add_statistics(tree, n_steps=kept[..., steps].astype(int), diverging=kept[..., divergent] > 0)
        return Sampled(tree, seconds, int(rows[..., steps].sum()))

    return run

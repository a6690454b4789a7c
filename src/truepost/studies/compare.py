"""Ranks inference methods against the truth: models x methods x parameterisations x seeds."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepost.api.models import Model, Statement, as_sampled, name_of
from truepost.api.sample import entries_in_a_draw
from truepost.arrays import require_counts
from truepost.io.catalogue import catalogue, load
from truepost.results.versions import installed_versions
from truepost.sampling.limits import require_run_fits
from truepost.sampling.methods import METHODS, require_installed, sampler_name
from truepost.sampling.target import Request
from truepost.studies.cells import Cell, derive_seed, digest, run_cells
from truepost.studies.fingerprints import fingerprint
from truepost.studies.isolation import Status
from truepost.studies.scoring import CONTROL, Method, Score, score
from truepost.twins.forms import Parameterisation, require_parameterisation

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ComparisonRow:
    """One cell. Only a finished cell has a score."""

    model: str
    method: str
    parameterisation: str | None
    seed: int
    status: Status
    error: str | None
    score: Score | None

    @property
    def ess_per_second(self) -> float | None:
        return self.score.ess / self.score.seconds if self.score and self.score.ess else None

    @property
    def ess_per_gradient(self) -> float | None:
        score = self.score
        return score.ess / score.gradients if score and score.ess and score.gradients else None

    def seconds_to(self, accuracy: float) -> float | None:
        """The time, projected at 1/√N, until every mean's standard error is `accuracy` sds.

        None unless the run passed: more draws do not remove a bias, nor does a short run rule one out.
        """
        rate = self.ess_per_second
        return 1 / (accuracy**2 * rate) if rate and self.score and self.score.verdict == "pass" else None


@dataclass(frozen=True)
class Comparison:
    rows: tuple[ComparisonRow, ...]
    chains: int
    draws: int
    accuracy: float
    versions: dict[str, str] = field(default_factory=installed_versions, compare=False)
    command: str | None = None  # that made it, where it was read from a report

    def to_dict(self) -> dict[str, Any]:
        settings = {"chains": self.chains, "draws": self.draws, "accuracy": self.accuracy}
        return {**settings, "rows": [self._record(row) for row in self.rows]}

    def to_dataframe(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.to_dict()["rows"])

    def _repr_html_(self) -> str:
        return self.to_dataframe().to_html()

    def _record(self, row: ComparisonRow) -> dict[str, Any]:
        record = asdict(row)
        scores = record.pop("score") or dict.fromkeys(Score.__annotations__)
        rates = {"ess_per_second": row.ess_per_second, "ess_per_gradient": row.ess_per_gradient}
        return record | scores | rates | {"seconds_to_accuracy": row.seconds_to(self.accuracy)}


def default_methods() -> list[Method]:
    methods: list[Method] = [CONTROL]
    for name in METHODS:
        with suppress(ValueError):
            require_installed(name)
            methods.append(name)
    return methods


def compare(
    models: Model | str | Path | Iterable[Model | str | Path] | None = None,
    methods: Method | Iterable[Method] | None = None,
    parameterisations: Parameterisation | Iterable[Parameterisation] = ("auto",),
    seeds: int | Iterable[int] = (1,),
    *,
    chains: int = 4,
    draws: int = 1000,
    accuracy: float = 0.01,
    time_limit: float | None = 600,
    folder: str | Path | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Runs each method on each model, and scores it against the exact posterior.

    A cell is one model, method, parameterisation and seed. It runs on one core, in a child process, so a
    crash is recorded in its row and the others go on.

    Args:
        models: Models, catalogue names or paths of model files; by default the catalogue.
        methods: Samplers as for `sample`, or "exact" for independent draws from the closed form; by
            default all that are installed.
        parameterisations: The twins' forms; see `to_pymc`. A `pm.Model` is sampled as it is written.
        seeds: One run for each.
        chains: The number of chains in a run.
        draws: The length of each chain, after warm-up.
        accuracy: The standard error, in posterior sds, to which each method's time is projected.
        time_limit: The seconds that a cell may take, compilation included; None for no limit.
        folder: Where to keep finished cells, so that the study can resume.
        executor: Runs the cells; by default, local processes do.
        workers: The number of local processes; by default one for each core.
        progress: Called with the number of cells done and their total, as each one ends.

    Returns:
        One row for each cell.
    """
    loaded = [load(m) if isinstance(m, str | Path) else m for m in _listed(models, catalogue())]
    methods, seeds = _listed(methods, default_methods()), _listed(seeds, ())
    parameterisations = _listed(parameterisations, ())
    for parameterisation in parameterisations:
        require_parameterisation(parameterisation)
    require_counts(chains=chains, draws=draws)
    for seed in seeds:
        require_counts(seed=seed)
    if not accuracy > 0:
        raise ValueError(f"accuracy must be positive; got {accuracy}")
    for model in loaded:
        require_run_fits(entries_in_a_draw(model), chains, draws)
    model_names = _distinct([name_of(model) for model in loaded])
    loaded = [model if isinstance(model, Statement) else as_sampled(model) for model in loaded]
    method_names = _distinct([CONTROL if method == CONTROL else sampler_name(method) for method in methods])

    for method in methods:
        require_installed(method)

    labels, cells = [], []
    for model, model_name in zip(loaded, model_names, strict=True):
        model_key = fingerprint(model)
        for method, method_name in zip(methods, method_names, strict=True):
            method_key = fingerprint(method)
            has_forms = isinstance(model, Statement) and method != CONTROL
            for form, seed in product(parameterisations if has_forms else [None], map(int, seeds)):
                label = (model_name, method_name, form, seed)
                request = Request(chains, draws, derive_seed(*label), cores=1)
                setup = digest([model_key, method_key, form])
                labels.append(label)
                cells.append(
                    Cell(
                        partial(score, model, method, form or "auto", request, setup),
                        [setup, asdict(request)],
                    )
                )

    results = run_cells(
        cells, executor=executor, workers=workers, folder=folder, time_limit=time_limit, progress=progress
    )
    rows = (
        ComparisonRow(*label, result.status, result.error, result.value and Score(**result.value))
        for label, result in zip(labels, results, strict=True)
    )
    return Comparison(tuple(rows), chains, draws, accuracy)


def _listed(values: Any, default: Iterable[Any]) -> list[Any]:
    """One value stands for a list of one."""
    if values is None:
        return list(default)
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _distinct(names: list[str]) -> list[str]:
    counts = (names[: index + 1].count(name) for index, name in enumerate(names))
    return [name if count == 1 else f"{name} ({count})" for name, count in zip(names, counts, strict=True)]

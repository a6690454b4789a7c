"""Ranks inference methods against the truth: models x methods x parameterisations x seeds."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepost.api.models import Statement, require_model
from truepost.arrays import require_counts
from truepost.io.catalogue import catalogue, load
from truepost.sampling.methods import METHODS, sampler_name
from truepost.sampling.target import Request
from truepost.studies.cells import Cell, derive_seed, digest, run_cells
from truepost.studies.fingerprints import model_fingerprint, sampler_fingerprint
from truepost.studies.scoring import CONTROL, Score, score
from truepost.twins.pymc import require_parameterisation

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Row:
    """One cell. `status` is "finished", "crashed" or "overran"; only a finished cell has a score."""

    model: str
    method: str
    parameterisation: str | None
    seed: int
    status: str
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
    rows: tuple[Row, ...]
    chains: int
    draws: int
    accuracy: float

    def to_dict(self) -> dict[str, Any]:
        settings = {"chains": self.chains, "draws": self.draws, "accuracy": self.accuracy}
        return {**settings, "rows": [self._record(row) for row in self.rows]}

    def to_dataframe(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.to_dict()["rows"])

    def _repr_html_(self) -> str:
        return self.to_dataframe().to_html()

    def _record(self, row: Row) -> dict[str, Any]:
        record = asdict(row)
        scores = record.pop("score") or dict.fromkeys(Score.__annotations__)
        rates = {"ess_per_second": row.ess_per_second, "ess_per_gradient": row.ess_per_gradient}
        return record | scores | rates | {"seconds_to_accuracy": row.seconds_to(self.accuracy)}


def default_methods() -> list[str]:
    return [CONTROL, *(name for name in METHODS if name != "numpyro" or find_spec("numpyro"))]


def compare(
    models: Iterable[Any] | None = None,
    methods: Iterable[Any] | None = None,
    parameterisations: Iterable[str] = ("auto",),
    seeds: Iterable[int] = (1,),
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

    Models are statements, catalogue names, paths or `pm.Model`s; by default the catalogue. Methods are
    names or samplers; by default all that are installed. Finished cells are kept in `folder`, so that
    the study can resume. A cell may take `time_limit` seconds, compilation included.
    """
    loaded = [load(m) if isinstance(m, str | Path) else m for m in _listed(models, catalogue())]
    methods, seeds = _listed(methods, default_methods()), _listed(seeds, ())
    parameterisations = _listed(parameterisations, ())
    for model in loaded:
        require_model(model)
    for parameterisation in parameterisations:
        require_parameterisation(parameterisation)
    for seed in seeds:
        require_counts(chains=chains, draws=draws, seed=seed)
    if not accuracy > 0:
        raise ValueError(f"accuracy must be positive; got {accuracy}")
    model_names = _distinct([model.name or "PyMC model" for model in loaded])
    method_names = _distinct([CONTROL if method == CONTROL else sampler_name(method) for method in methods])

    labels, cells = [], []
    for model, model_name in zip(loaded, model_names, strict=True):
        model_key = model_fingerprint(model)
        for method, method_name in zip(methods, method_names, strict=True):
            method_key = sampler_fingerprint(method)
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

    outcomes = run_cells(
        cells, executor=executor, workers=workers, folder=folder, time_limit=time_limit, progress=progress
    )
    rows = (
        Row(*label, outcome.status, outcome.error, outcome.value and Score(**outcome.value))
        for label, outcome in zip(labels, outcomes, strict=True)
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

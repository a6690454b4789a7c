"""Which variables of a user's model may stand for those of a `Regression` or `Trajectory`."""

import itertools
from dataclasses import dataclass

import numpy as np

from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.parse import ParsedModel
from truepost.layout import Array, Indices, Layout, Variable
from truepost.models.quadratic import Quadratic


@dataclass(frozen=True, eq=False)
class Match:
    """Each of `parts`, side by side, is a Gaussian variable of the statement, and `sd_names` are its sds."""

    parsed: ParsedModel
    parts: tuple[tuple[str, ...], ...]
    sd_names: tuple[str, ...]

    def indices(self, layout: Layout, wanted: Layout) -> Indices:
        """Where each wanted entry lies in the flat vector of the model's layout."""
        joined = (
            np.concatenate([np.r_[layout.slices[name]].reshape(*v.shape[:-1], -1) for name in parts], -1)
            for v, parts in zip(wanted.variables, self.parts, strict=True)
        )
        return np.concatenate([places.ravel() for places in joined])

    def sds(self, values: Array) -> Array:
        """The unknown sds at some values of the model's hyperparameters, of which they may be functions."""
        graphs, own = (
            self.parsed.graphs,
            dict(zip((h.name for h in self.parsed.hyperparameters), values, strict=True)),
        )
        evaluator = Evaluator({graphs.model[n]: v for n, v in self.parsed.variables.by_name(values).items()})
        with graphs.blaming(" or ".join(self.sd_names)):
            sds = [
                np.asarray(own[n] if n in own else evaluator(graphs.model[n]), float) for n in self.sd_names
            ]
        if any(sd.size != 1 for sd in sds):
            raise ValueError(f"{list(self.sd_names)} stand for noise sds, and must be single numbers")
        return np.array([sd.item() for sd in sds])

    def log_jacobian(self, values: Array) -> float:
        """log |∂ sds / ∂ hyperparameters|, by central differences."""
        hyperparameters = self.parsed.hyperparameters
        if set(self.sd_names) == {h.name for h in hyperparameters}:
            return 0.0
        steps = 1e-5 * np.where(values != 0, np.abs(values), [h.spread for h in hyperparameters])
        rises = [self.sds(values + step) - self.sds(values - step) for step in np.diag(steps)]
        return float(np.linalg.slogdet(np.array(rises) / (2 * steps[:, None]))[1])


def matches(
    named: dict[str, tuple[str, ...]], wanted: Layout, unknowns: list[str], parsed: ParsedModel
) -> list[Match]:
    """Every match of the `wanted` Gaussian variables and the unknown sds that the names and shapes allow."""
    statement = parsed.at(parsed.typical)
    fitting = itertools.product(*(_options(named, target, statement) for target in wanted.variables))
    own = [hyperparameter.name for hyperparameter in parsed.hyperparameters]
    choices = itertools.product(*(named.get(unknown, own) for unknown in unknowns))
    distinct = [sd_names for sd_names in choices if len(set(sd_names)) == len(sd_names)]
    if not distinct:
        raise ValueError(f"names gives one variable for two of {unknowns}")
    return [Match(parsed, parts, sd_names) for parts in fitting for sd_names in distinct]


def _options(
    named: dict[str, tuple[str, ...]], target: Variable, statement: Quadratic
) -> list[tuple[str, ...]]:
    shapes = {variable.name: variable.shape for variable in statement.layout.variables}
    options = [(name,) for name in shapes] + [statement.free.names]
    labels = target.coords.get(target.dims[-1] or "", ())
    if target.name in named:
        options = [named[target.name]]
    elif target.name in ("theta", "x") and labels and set(labels) <= set(shapes):
        options = [tuple(labels)]
    fitting = [parts for parts in dict.fromkeys(options) if _fits([shapes[name] for name in parts], target)]
    if not fitting:
        raise ValueError(
            f"cannot tell what stands for {target.name}, of shape {target.shape}, among {shapes}; "
            f'say so with names={{"{target.name}": ...}}, giving one name or a list to join on the last axis'
        )
    return fitting


def _fits(shapes: list[tuple[int, ...]], target: Variable) -> bool:
    *steps, width = target.shape
    if any(list(shape[: len(steps)]) != steps for shape in shapes):
        return False
    return sum(np.prod(shape[len(steps) :]) for shape in shapes) == width

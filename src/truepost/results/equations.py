"""A model's priors, as lines of plain text."""

import numpy as np

from truepost.layout import Array
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

MAX_SHOWN = 16


def priors(model: Regression | Trajectory) -> list[str]:
    """The prior of each variable, in the names of the model's arguments."""
    if isinstance(model, Trajectory):
        mean, cov = model.initial_mean, model.initial_cov
        lines = ["x[0] ~ flat" if cov is None else f"x[0] ~ N({_vector(mean)}, {_matrix(cov)})"]
    else:
        mean, cov, scale = model.prior_mean, model.prior_cov, "noise_sd^2 * " * model.is_conjugate
        prior = "flat" if cov is None else f"N({_vector(mean)}, {scale}{_matrix(cov)}){default_remark(model)}"
        sds = ((g.name, g.sd_name if isinstance(g.sd, Prior) else f"{g.sd:g}") for g in model.groups)
        lines = [f"theta ~ {prior}", *(f"{name} ~ N(0, {sd}^2 I)" for name, sd in sds)]
    return [*lines, *(_prior(name, prior) for name, prior in model.unknowns.items())]


def prior_in_words(prior: Prior) -> str:
    parameters = ", ".join(f"{key} {value:g}" for key, value in prior.parameters.items())
    if prior.family == "conjugate":
        return f"its square is inverse-gamma({parameters})"
    return prior.family + (parameters and f"({parameters})")


def default_remark(model: Regression) -> str:
    return "" if model.prior_is_stated else " (the default, as prior_cov was left out)"


def _prior(name: str, prior: Prior) -> str:
    if prior.family == "conjugate":
        return f"{name}^2 ~ {prior_in_words(Prior('inverse-gamma', prior.parameters))}"
    return f"{name} ~ {prior_in_words(prior)}"


def _numbers(values: Array) -> str:
    return ", ".join(f"{value:g}" for value in values)


def _vector(vector: Array) -> str:
    if (vector == vector[0]).all():
        return f"{vector[0]:g}"
    return f"({_numbers(vector)})" if len(vector) <= MAX_SHOWN else f"of length {len(vector):,}"


def _matrix(matrix: Array) -> str:
    size = " × ".join(map(str, matrix.shape[-2:]))
    if matrix.size == 1:
        return f"{matrix.item():g}"
    diagonal = np.diag(matrix)
    if np.array_equal(matrix, np.diag(diagonal)):
        if (diagonal == diagonal[0]).all():
            return f"{diagonal[0]:g} I".removeprefix("1 ")
        if len(diagonal) <= MAX_SHOWN:
            return f"diag({_numbers(diagonal)})"
    if matrix.size > MAX_SHOWN:
        return f"a {size} matrix"
    return f"[{'; '.join(map(_numbers, matrix))}]".replace(",", "")

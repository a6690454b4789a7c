"""A model statement in symbols, and the value of each symbol in a few words."""

import numpy as np

from truepost.layout import Array
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import ScaledCovariance, Trajectory

MAX_SHOWN = 16


def equations(model: Regression | Trajectory) -> str:
    if isinstance(model, Regression):
        prior = "flat" if model.prior_cov is None else "N(m₀, σ² P₀)" if _is_conjugate(model) else "N(m₀, P₀)"
        noise = "σ²" if model.noise_cov is None else "R"
        return f"θ    ~ {prior}\ny[i] = X[i] θ + N(0, {noise})"
    A, u, Q, C, d, R = (
        symbol + "[k]" * (len(stack) > 1) for symbol, stack in zip("AuQCdR", model.stacks, strict=True)
    )
    u, d = (
        f" + {symbol}" * bool(v.any()) for symbol, v in ((u, model.inputs), (d, model.observation_offset))
    )
    return f"x[0]   ~ N(m₀, P₀)\nx[k+1] = {A} x[k]{u} + N(0, {Q})\ny[k]   = {C} x[k]{d} + N(0, {R})"


def settings(model: Regression | Trajectory) -> tuple[tuple[str, str], ...]:
    gaps = int(np.isnan(model.y).sum())
    observed = _count(model.y.size - gaps, "observation") + f" and {_count(gaps, 'gap')}" * (gaps > 0)
    if isinstance(model, Regression):
        rows = [("y", observed), ("θ, theta", _names(model.coefficients, model.X.shape[-1]))]
        if model.noise_cov is not None:
            rows.append(("R, noise_cov", _matrix(model.noise_cov, "row")))
        elif isinstance(model.noise_sd, Prior):
            rows.append(("σ, noise_sd", f"unknown; {_prior('σ', model.noise_sd)}"))
        elif (sd := model.noise_sd) is not None:
            rows.append(
                ("σ, noise_sd", f"from {sd.min():g} to {sd.max():g}" if sd.size > 1 else f"{sd.item():g}")
            )
        if model.prior_cov is not None:
            rows += [
                ("m₀, prior_mean", _vector(model.prior_mean)),
                ("P₀, prior_cov", _matrix(model.prior_cov) + _default(model)),
            ]
        return tuple(rows)
    vectors = (("u, inputs", model.inputs), ("d, observation_offset", model.observation_offset))
    return (
        ("y", f"{observed}, in {_count(len(model.y), 'step')}"),
        ("x", _names(model.states, len(model.initial_mean))),
        ("A, transition", _matrix(model.transition)),
        ("Q, process_cov", _noise("process_sd", model.process_cov)),
        ("C, observation", _matrix(model.observation)),
        ("R, observation_cov", _noise("observation_sd", model.observation_cov)),
        *((name, _vector(vector)) for name, vector in vectors if vector.any()),
        ("m₀, initial_mean", _vector(model.initial_mean)),
        ("P₀, initial_cov", _matrix(model.initial_cov)),
    )


def priors(model: Regression | Trajectory) -> list[str]:
    """The prior of each variable, in the names of the model's arguments."""
    if isinstance(model, Trajectory):
        first = f"x[0] ~ N({_vector(model.initial_mean)}, {_matrix(model.initial_cov)})"
    elif model.prior_cov is None:
        first = "theta ~ flat"
    else:
        scale = "noise_sd^2 * " * _is_conjugate(model)
        first = f"theta ~ N({_vector(model.prior_mean)}, {scale}{_matrix(model.prior_cov)}){_default(model)}"
    return [first, *(_prior(name, prior).replace("²", "^2") for name, prior in model.unknowns.items())]


def _is_conjugate(model: Regression) -> bool:
    return isinstance(model.noise_sd, Prior) and model.noise_sd.family == "conjugate"


def _default(model: Regression) -> str:
    return "" if model.prior_is_stated else " (the default, as prior_cov was left out)"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _names(labels: tuple[object, ...] | None, size: int) -> str:
    return ", ".join(map(str, labels)) if labels and size <= MAX_SHOWN else f"of length {size:,}"


def _prior(name: str, prior: Prior) -> str:
    parameters = ", ".join(f"{key} {value:g}" for key, value in prior.parameters.items())
    if prior.family == "conjugate":
        return f"{name}² ~ inverse-gamma({parameters})"
    return f"{name} ~ {prior.family}" + (parameters and f"({parameters})")


def _noise(name: str, noise: Array | ScaledCovariance) -> str:
    if not isinstance(noise, ScaledCovariance):
        return _matrix(noise)
    times = _matrix(noise.times)
    return f"{name}²" + f" times {times}" * (times not in ("1", "I")) + f", with {_prior(name, noise.prior)}"


def _numbers(values: Array) -> str:
    return ", ".join(f"{value:g}" for value in values)


def _vector(vector: Array) -> str:
    if vector.ndim == 2:
        return "varies by step"
    if (vector == vector[0]).all():
        return f"{vector[0]:g}"
    return f"({_numbers(vector)})" if len(vector) <= MAX_SHOWN else f"of length {len(vector):,}"


def _matrix(matrix: Array, along: str = "step") -> str:
    size = " × ".join(map(str, matrix.shape[-2:]))
    if matrix.ndim == 3:
        return f"{size}, varies by {along}"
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

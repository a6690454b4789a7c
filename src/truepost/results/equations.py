"""A model statement in symbols, and the value of each symbol in a few words."""

import numpy as np

from truepost.layout import Array
from truepost.models.groups import Group
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import Covariance, Trajectory

MAX_SHOWN = 16
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def equations(model: Regression | Trajectory) -> str:
    if isinstance(model, Regression):
        prior = "flat" if model.prior_cov is None else "N(m₀, σ² P₀)" if model.is_conjugate else "N(m₀, P₀)"
        noise = "R" if model.noise_cov is not None else "σ²" if model.weights is None else "σ² / w[i]"
        lines, mean = [f"θ    ~ {prior}"], "X[i] θ"
        for j, group in _numbered(model):
            lines.append(f"{f'u{j}':4} ~ N(0, τ{j}² I)")
            mean += f" + {f'z{j}[i] ' * _is_slope(group)}u{j}[g{j}[i]]"
        return "\n".join([*lines, f"y[i] = {mean} + N(0, {noise})"])
    A, u, Q, C, d, R = (
        symbol + "[k]" * (len(stack) > 1) for symbol, stack in zip("AuQCdR", model.stacks, strict=True)
    )
    u, d = (
        f" + {symbol}" * bool(v.any()) for symbol, v in ((u, model.inputs), (d, model.observation_offset))
    )
    start = "flat" if model.initial_cov is None else "N(m₀, P₀)"
    return f"x[0]   ~ {start}\nx[k+1] = {A} x[k]{u} + N(0, {Q})\ny[k]   = {C} x[k]{d} + N(0, {R})"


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
            rows.append(("σ, noise_sd", _range(sd)))
        if model.weights is not None:
            rows.append(("w, weights", _range(model.weights)))
        for j, group in _numbered(model):
            what = f"a slope on z{j}" if _is_slope(group) else "an intercept"
            scale = (
                f"unknown; {_prior(f'τ{j}', group.sd)}" if isinstance(group.sd, Prior) else f"{group.sd:g}"
            )
            rows += [
                (f"u{j}, {group.name}", f"{what} for each level of g{j}, which has {len(group.levels):,}"),
                (f"τ{j}, {group.sd_name}", scale),
            ]
        if model.prior_cov is not None:
            rows += [
                ("m₀, prior_mean", _vector(model.prior_mean)),
                ("P₀, prior_cov", _matrix(model.prior_cov) + _default(model)),
            ]
        return tuple(rows)
    vectors = (("u, inputs", model.inputs), ("d, observation_offset", model.observation_offset))
    start = []
    if model.initial_cov is not None:
        start = [
            ("m₀, initial_mean", _vector(model.initial_mean)),
            ("P₀, initial_cov", _matrix(model.initial_cov)),
        ]
    return (
        ("y", f"{observed}, in {_count(len(model.y), 'step')}"),
        ("x", _names(model.states, len(model.initial_mean))),
        ("A, transition", _matrix(model.transition)),
        ("Q, process_cov", _noise(model.process_cov)),
        ("C, observation", _matrix(model.observation)),
        ("R, observation_cov", _noise(model.observation_cov)),
        *((name, _vector(vector)) for name, vector in vectors if vector.any()),
        *start,
    )


def priors(model: Regression | Trajectory) -> list[str]:
    """The prior of each variable, in the names of the model's arguments."""
    if isinstance(model, Trajectory):
        mean, cov = model.initial_mean, model.initial_cov
        lines = ["x[0] ~ flat" if cov is None else f"x[0] ~ N({_vector(mean)}, {_matrix(cov)})"]
    else:
        mean, cov, scale = model.prior_mean, model.prior_cov, "noise_sd^2 * " * model.is_conjugate
        prior = "flat" if cov is None else f"N({_vector(mean)}, {scale}{_matrix(cov)}){_default(model)}"
        sds = ((g.name, g.sd_name if isinstance(g.sd, Prior) else f"{g.sd:g}") for g in model.groups)
        lines = [f"theta ~ {prior}", *(f"{name} ~ N(0, {sd}^2 I)" for name, sd in sds)]
    return [*lines, *(_prior(name, prior).replace("²", "^2") for name, prior in model.unknowns.items())]


def _numbered(model: Regression) -> list[tuple[str, Group]]:
    """Each group, with its subscript."""
    return [(str(j).translate(SUBSCRIPTS), group) for j, group in enumerate(model.groups, 1)]


def _is_slope(group: Group) -> bool:
    return bool((group.X != 1).any())


def _range(values: Array) -> str:
    return f"from {values.min():g} to {values.max():g}" if values.size > 1 else f"{values.item():g}"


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


def _noise(noise: Covariance) -> str:
    if isinstance(noise, np.ndarray):
        return _matrix(noise)
    terms, priors = [], []
    for term in noise if isinstance(noise, tuple) else (noise,):
        times = _matrix(term.times)
        if term.name and term.prior:
            times = f"{term.name}²" + f" times {times}" * (times not in ("1", "I"))
            priors.append(_prior(term.name, term.prior))
        terms.append(times)
    return f"{' + '.join(terms)}, with {' and '.join(priors)}"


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

"""A model statement as a statistician writes it. The formulas are LaTeX, with none of the user's names."""

from typing import NamedTuple

import numpy as np

from truepost.layout import Array
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.structural import MAX_PERIOD, structural
from truepost.models.trajectory import ScaledCovariance, Trajectory
from truepost.results.equations import default_remark, prior_in_words

MAX_SIDE = 8
MAX_NAMES = 16
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class Symbol(NamedTuple):
    latex: str
    name: str  # of the model's argument or variable
    words: str


Typeset = tuple[list[str], list[Symbol]]


def typeset(model: Regression | Trajectory) -> Typeset:
    """The equations and then the matrices, and what each of their symbols stands for."""
    if isinstance(model, Regression):
        return _regression(model)
    return _structural(model) or _state_space(model)


def _regression(model: Regression) -> Typeset:
    symbols = [
        Symbol("y_i", "y", _observations(model.y)),
        Symbol(r"\theta", "theta", _names(model.coefficients, model.X.shape[-1])),
    ]
    mean, laws = r"x_i^\top \theta" if model.y.ndim == 1 else r"X_i \theta", []
    for j, group in enumerate(model.groups, 1):
        is_slope = bool((group.X != 1).any())
        mean += " + " + f"z_{{{j},i}} \\, " * is_slope + f"u_{{{j},g_{{{j}}}(i)}}"
        laws.append(_normal(f"u_{{{j},g}}", rf"\tau_{{{j}}}^2"))
        number = str(j).translate(_SUBSCRIPTS)
        what = f"a slope on z{number}" if is_slope else "an intercept"
        what += f" for each level of g{number}, which has {len(group.levels):,}"
        symbols += [Symbol(f"u_{{{j}}}", group.name, what), _sd(rf"\tau_{{{j}}}", group.sd_name, group.sd)]

    arrays = []
    if model.noise_cov is not None:
        variance = "R" + "_i" * (model.noise_cov.ndim == 3)
        arrays.append(_matrix("R", "noise_cov", model.noise_cov, "row"))
    else:
        assert model.noise_sd is not None
        variance = r"\sigma_i^2" if np.ndim(model.noise_sd) else r"\sigma^2"  # type: ignore[arg-type]
        symbols.append(_sd(r"\sigma", "noise_sd", model.noise_sd))
    if model.weights is not None:
        variance += " / w_i"
        symbols.append(Symbol("w_i", "weights", _range(model.weights)))
    prior = r"\theta &\sim \text{flat}"
    if model.prior_cov is not None:
        prior = _normal(r"\theta", r"\sigma^2 " * model.is_conjugate + "P_0", "m_0")
        formula, symbol = _matrix("P_0", "prior_cov", model.prior_cov)
        symbol = symbol._replace(words=symbol.words + default_remark(model))
        arrays += [_vector("m_0", "prior_mean", model.prior_mean), (formula, symbol)]
    likelihood = _rows(rf"y_i &= {mean} + \varepsilon_i", _normal(r"\varepsilon_i", variance))
    return _with_arrays([likelihood, _rows(prior, *laws)], symbols, arrays)


def _state_space(model: Trajectory) -> Typeset:
    A, u, Q, C, d, R = (s + "_k" * (len(stack) > 1) for s, stack in zip("AuQCdR", model.stacks, strict=True))
    has_inputs, has_offset = bool(model.inputs.any()), bool(model.observation_offset.any())
    start, start_arrays = _start(model, "x_0")
    equations = _rows(
        f"x_{{k+1}} &= {A} x_k{f' + {u}' * has_inputs} + w_k", f"y_k &= {C} x_k{f' + {d}' * has_offset} + v_k"
    )
    symbols = [_series(model, "y_k"), Symbol("x_k", "x", _names(model.states, len(model.initial_mean)))]
    sds = {name: rf"\sigma_{{{j}}}" for j, name in enumerate(model.unknowns, 1)}
    symbols += [_sd(sds[name], name, prior) for name, prior in model.unknowns.items()]
    arrays = [
        _matrix("A", "transition", model.transition),
        _sum("Q", "process_cov", model.process_terms, sds),
        _matrix("C", "observation", model.observation),
        _sum("R", "observation_cov", model.observation_terms, sds),
        *[_vector("u", "inputs", model.inputs)] * has_inputs,
        *[_vector("d", "observation_offset", model.observation_offset)] * has_offset,
        *start_arrays,
    ]
    return _with_arrays([equations, _rows(_normal("w_k", Q), _normal("v_k", R), start)], symbols, arrays)


def _structural(model: Trajectory) -> Typeset | None:
    """In the notation of Durbin and Koopman (2012), or None if the matrices are not those of such a model."""
    if (form := _slope_and_period(model)) is None:
        return None
    has_slope, period = form
    parts = [(r"\mu", r"\xi", "level", rf"\mu_t{r' + \nu_t' * has_slope}")]
    if has_slope:
        parts.append((r"\nu", r"\zeta", "slope", r"\nu_t"))
    if period:
        past = [r"\gamma_t", *(rf"\gamma_{{t-{lag}}}" for lag in range(1, period - 1))]
        total = " + ".join(past if len(past) <= 3 else [past[0], r"\cdots", past[-1]])
        parts.append((r"\gamma", r"\omega", "seasonal", f"-({total})"))
    sds = _diagonal_sds(model.process_terms, [f"{name}_sd" for _, _, name, _ in parts])
    noise_sds = _diagonal_sds(model.observation_terms, ["observation_sd"])
    if sds is None or noise_sds is None:
        return None

    equations = [rf"y_t &= \mu_t{r' + \gamma_t' * bool(period)} + \varepsilon_t"]
    equations += [f"{state}_{{t+1}} &= {mean} + {noise}_t" for state, noise, _, mean in parts]
    noises = [r"\varepsilon", *(noise for _, noise, _, _ in parts)]
    symbols = [_series(model, "y_t")]
    for j, (state, _, name, _) in enumerate(parts):
        words = (
            f"the seasonal effect, with a period of {period} steps" if name == "seasonal" else f"the {name}"
        )
        symbols.append(Symbol(f"{state}_t", str(model.states[j]) if model.states else f"x[:, {j}]", words))
    symbols += [_sd(rf"\sigma_{noise}", *sd) for noise, sd in zip(noises, noise_sds + sds, strict=True)]
    start, arrays = _start(model, "x_0")
    symbols.append(Symbol("x_0", "x[0]", "the first state" + ", under a flat prior" * (not arrays)))
    laws = _rows(*(_normal(f"{noise}_t", rf"\sigma_{noise}^2") for noise in noises), *[start] * bool(arrays))
    return _with_arrays([_rows(*equations), laws], symbols, arrays)


def _slope_and_period(model: Trajectory) -> tuple[bool, int | None] | None:
    size, observation = len(model.initial_mean), model.observation
    if observation.shape != (1, size) or model.inputs.any() or model.observation_offset.any():
        return None
    has_slope = bool(size > 1 and observation[0, 1] == 0)
    period = size - has_slope if size > 1 + has_slope else None
    if period and period > MAX_PERIOD:
        return None
    slope_sd, seasonal_sd = (1 if has_part else None for has_part in (has_slope, period))
    like = structural(
        [0, 0], level_sd=1, observation_sd=1, slope_sd=slope_sd, period=period, seasonal_sd=seasonal_sd
    )
    is_alike = np.array_equal(like.transition, model.transition) and (like.observation == observation).all()
    return (has_slope, period) if is_alike else None


def _diagonal_sds(
    terms: tuple[ScaledCovariance, ...], names: list[str]
) -> list[tuple[str, Prior | float]] | None:
    """The name and value of each sd, if the covariance is a diagonal that starts with their squares."""
    sds: list[tuple[str, Prior | float]] = [(name, 0.0) for name in names]
    for term in terms:
        steps, rows, columns = np.nonzero(term.times)
        if len(term.times) > 1 or (rows != columns).any() or (rows >= len(names)).any():
            return None
        for row, variance in zip(rows, term.times[steps, rows, rows], strict=True):
            if sds[row][1] or (term.prior and (variance != 1 or len(rows) > 1)):
                return None
            sds[row] = term.name or names[row], term.prior or float(np.sqrt(variance))
    return sds


def _start(model: Trajectory, symbol: str) -> tuple[str, list[tuple[str | None, Symbol]]]:
    if model.initial_cov is None:
        return rf"{symbol} &\sim \text{{flat}}", []
    mean, cov = model.initial_mean, model.initial_cov
    return _normal(symbol, "P_0", "m_0"), [
        _vector("m_0", "initial_mean", mean),
        _matrix("P_0", "initial_cov", cov),
    ]


def _with_arrays(
    formulas: list[str], symbols: list[Symbol], arrays: list[tuple[str | None, Symbol]]
) -> Typeset:
    return [*formulas, *(formula for formula, _ in arrays if formula)], [*symbols, *(s for _, s in arrays)]


def _rows(*rows: str) -> str:
    return rf"\begin{{aligned}} {r' \\ '.join(rows)} \end{{aligned}}"


def _normal(symbol: str, variance: str, mean: str = "0") -> str:
    return rf"{symbol} &\sim \mathcal{{N}}({mean}, {variance})"


def _sd(latex: str, name: str, sd: Prior | Array | float) -> Symbol:
    return Symbol(latex, name, f"unknown; {prior_in_words(sd)}" if isinstance(sd, Prior) else _range(sd))


def _series(model: Trajectory, latex: str) -> Symbol:
    name = _names(model.series, model.y.shape[1]) if model.series else "y"
    return Symbol(latex, name, f"{_observations(model.y)}, in {_count(len(model.y), 'step')}")


def _vector(latex: str, name: str, vector: Array) -> tuple[str | None, Symbol]:
    """Its formula, if it needs one and is small enough, and its row of the table."""
    if vector.ndim == 2:
        return None, Symbol(latex, name, "varies by step")
    if (vector == vector[0]).all():
        return None, Symbol(latex, name, f"{vector[0]:g}")
    formula = f"{latex} = ({_numbers(vector)})" if len(vector) <= MAX_SIDE else None
    return formula, Symbol(latex, name, f"of length {len(vector):,}")


def _matrix(latex: str, name: str, matrix: Array, along: str = "step") -> tuple[str | None, Symbol]:
    size = " × ".join(map(str, matrix.shape[-2:]))
    if matrix.ndim == 3:
        return None, Symbol(latex, name, f"{size}, varies by {along}")
    if _is_multiple_of_identity(matrix):
        words = f"{matrix[0, 0]:g}" + " I" * (matrix.size > 1)
        return None, Symbol(latex, name, words.removeprefix("1 "))
    entries = _entries(matrix)
    return entries and f"{latex} = {entries}", Symbol(latex, name, size)


def _sum(
    latex: str, name: str, terms: tuple[ScaledCovariance, ...], sds: dict[str, str]
) -> tuple[str | None, Symbol]:
    """A covariance, whose unknown `sds` have those symbols."""
    if len(terms) == 1 and not terms[0].name:
        return _matrix(latex, name, terms[0].times[0] if len(terms[0].times) == 1 else terms[0].times)
    written = []
    for j, term in enumerate(terms, 1):
        times = (len(term.times) == 1 and _entries(term.times[0])) or f"{latex}_{{{j}}}"
        written.append(rf"{sds[term.name]}^2 \, {'' if times == '1' else times}" if term.name else times)
    words = " × ".join(map(str, terms[0].times.shape[1:]))
    varies = ", varies by step" * any(len(term.times) > 1 for term in terms)
    return f"{latex} = {' + '.join(written)}", Symbol(latex, name, words + varies)


def _entries(matrix: Array) -> str | None:
    if _is_multiple_of_identity(matrix):
        return (_numbers(matrix[0, :1]) + r" \, I" * (matrix.size > 1)).removeprefix(r"1 \, ")
    if max(matrix.shape) > MAX_SIDE:
        return None
    if np.array_equal(matrix, np.diag(np.diag(matrix))):
        return rf"\text{{diag}}({_numbers(np.diag(matrix))})"
    return rf"\begin{{bmatrix}} {r' \\ '.join(_numbers(row, ' & ') for row in matrix)} \end{{bmatrix}}"


def _is_multiple_of_identity(matrix: Array) -> bool:
    return np.array_equal(matrix, matrix[0, 0] * np.eye(len(matrix)))


def _numbers(values: Array, between: str = ", ") -> str:
    written = []
    for value in values:
        digits, _, power = f"{value:zg}".partition("e")
        written.append(
            rf"{digits} \times 10^{{{int(power)}}}".removeprefix(r"1 \times ") if power else digits
        )
    return between.join(written)


def _range(values: Array | float) -> str:
    low, high = np.min(values), np.max(values)
    return f"from {low:g} to {high:g}" if low < high else f"{low:g}"


def _observations(y: Array) -> str:
    gaps = int(np.isnan(y).sum())
    return _count(y.size - gaps, "observation") + f" and {_count(gaps, 'gap')}" * (gaps > 0)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _names(labels: tuple[object, ...] | None, size: int) -> str:
    return ", ".join(map(str, labels)) if labels and size <= MAX_NAMES else f"of length {size:,}"

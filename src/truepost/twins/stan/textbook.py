"""The "centred" and "non-centred" twins: each model as a textbook writes it."""

from collections import defaultdict
from textwrap import dedent, indent
from typing import Any

import numpy as np

from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import ScaledCovariance, Trajectory
from truepost.twins.stan.priors import SD_PRIORS
from truepost.twins.stan.program import SD_NAMES, StanProgram, named_parts
from truepost.twins.statement import (
    correlated_noise,
    each_step,
    observed_groups,
    observed_levels,
    observed_rows,
    prior_factor,
    process_factors,
    process_noise,
)

BLOCKS = ("data", "parameters", "transformed parameters", "model", "generated quantities")


class _Draft:
    """A program that grows block by block. `sds` has the code's name for each unknown sd."""

    def __init__(self, model: Regression | Trajectory) -> None:
        self.model = model
        self.sds = {
            name: name if name in SD_NAMES else f"unknown_sd_{k}" for k, name in enumerate(model.unknowns, 1)
        }
        self.blocks: dict[str, list[str]] = defaultdict(list)
        self.data: dict[str, Any] = {}

    def add(self, block: str, code: str, **data: Any) -> None:
        self.blocks[block].append(indent(dedent(code).strip(), "  ") + "\n")
        self.data |= data

    def program(self) -> StanProgram:
        blocks = (f"{name} {{\n{''.join(self.blocks[name])}}}\n" for name in BLOCKS if name in self.blocks)
        return StanProgram("".join(blocks), self.data, named_parts(self.model))


def regression(model: Regression, parameterisation: str) -> StanProgram:
    stan, d = _Draft(model), model.X.shape[-1]
    stan.add("data", "int<lower=1> D;  // coefficients", D=d)
    _unknown_sds(stan)

    if model.prior_cov is None:
        stan.add("parameters", "vector[D] theta;  // with a flat prior")
    else:
        stan.add(
            "data",
            """
            vector[D] prior_mean;
            matrix[D, D] prior_factor;  // the prior covariance is prior_factor * prior_factor'
            """,
            prior_mean=model.prior_mean,
            prior_factor=prior_factor(model, parameterisation),
        )
        scale = "noise_sd * " if model.is_conjugate else ""
        if parameterisation == "centred":
            stan.add("parameters", "vector[D] theta;")
            stan.add("model", f"theta ~ multi_normal_cholesky(prior_mean, {scale}prior_factor);")
        else:
            stan.add("parameters", "vector[D] w;")
            stan.add("transformed parameters", f"vector[D] theta = prior_mean + {scale}prior_factor * w;")
            stan.add("model", "w ~ std_normal();")

    if model.noise_cov is None:
        X, y, row_sd = observed_rows(model)
        stan.add(
            "data", "int<lower=0> N;  // measurements\nmatrix[N, D] X;\nvector[N] y;", N=len(y), X=X, y=y
        )
        mean, sd = " + ".join(["X * theta", *_group_effects(stan, model, parameterisation)]), "noise_sd"
        if "noise_sd" not in model.unknowns:
            stan.add("data", "vector<lower=0>[N] noise_sd;", noise_sd=row_sd)
        elif model.weights is not None:
            stan.add("data", "vector<lower=0>[N] row_scale;  // 1 / sqrt(weight)", row_scale=row_sd)
            sd = "noise_sd * row_scale"
        stan.add("model", f"y ~ normal({mean}, {sd});")
    else:
        rows, m = len(model.y), model.noise_cov.shape[-1]
        stan.add(
            "data",
            """
            int<lower=0> T;  // measurements
            int<lower=1> M;  // entries of a measurement
            array[T] matrix[M, D] X;
            """,
            T=rows,
            M=m,
            X=model.X.reshape(rows, m, d),
        )
        _observe(stan, "X[t] * theta")
    return stan.program()


def _group_effects(stan: _Draft, model: Regression, parameterisation: str) -> list[str]:
    """Returns what each group adds to the mean."""
    terms, joined = [], ""
    for j, (group, (level, z)) in enumerate(zip(model.groups, observed_levels(model), strict=True), 1):
        stan.add(
            "data",
            f"""
            int<lower=1> G_{j};  // levels of a factor
            array[N] int<lower=1, upper=G_{j}> level_{j};
            vector[N] Z_{j};  // what multiplies the level's effect: 1 for an intercept
            """,
            **{f"G_{j}": len(group.levels), f"level_{j}": 1 + level, f"Z_{j}": z},
        )
        sd, effect = stan.sds.get(group.sd_name, f"known_sd_{j}"), f"group_effect_{j}"
        if not isinstance(group.sd, Prior):
            stan.add("data", f"real<lower=0> {sd};", **{sd: group.sd})
        if parameterisation == "centred":
            stan.add("parameters", f"vector[G_{j}] {effect};")
            stan.add("model", f"{effect} ~ normal(0, {sd});")
        else:
            stan.add("parameters", f"vector[G_{j}] group_w_{j};")
            stan.add("transformed parameters", f"vector[G_{j}] {effect} = {sd} * group_w_{j};")
            stan.add("model", f"group_w_{j} ~ std_normal();")
        terms.append(f"Z_{j} .* {effect}[level_{j}]")
        joined = f"append_row({joined}, {effect})" if joined else effect
    if terms:
        size = " + ".join(f"G_{j}" for j in range(1, 1 + len(terms)))
        stan.add("generated quantities", f"vector[{size}] effects = {joined};")
    return terms


def trajectory(model: Trajectory, parameterisation: str) -> StanProgram:
    A, u, _, C, d, _ = model.stacks
    stan, (T, m) = _Draft(model), model.y.shape
    stan.add(
        "data",
        """
        int<lower=1> T;  // steps
        int<lower=1> N;  // entries of the state
        int<lower=1> M;  // series
        array[T - 1] matrix[N, N] A;
        array[T - 1] vector[N] u;
        array[T] matrix[M, N] C;
        array[T] vector[M] d;
        """,
        T=T,
        N=len(model.initial_mean),
        M=m,
        A=each_step(A, T - 1),
        u=each_step(u, T - 1),
        C=each_step(C, T),
        d=each_step(d, T),
    )
    if model.initial_cov is not None:
        stan.add(
            "data",
            """
            vector[N] initial_mean;
            matrix[N, N] initial_factor;  // a covariance is its factor times that factor's transpose
            """,
            initial_mean=model.initial_mean,
            initial_factor=prior_factor(model, parameterisation),
        )
    _unknown_sds(stan)
    (_centred_states if parameterisation == "centred" else _non_centred_states)(stan, model)
    observed_groups(model)  # refuses a noise that has no density
    _observe(stan, "C[t] * x[t] + d[t]")
    return stan.program()


def _centred_states(stan: _Draft, model: Trajectory) -> None:
    process_noise(model)  # refuses a noise that has no density
    Q = _covariance(stan, "Q", model.process_terms, "array[T - 1] matrix[N, N]", len(model.y) - 1, "[t]")
    stan.add("parameters", "array[T] vector[N] x;")
    if model.initial_cov is not None:
        stan.add("model", "x[1] ~ multi_normal_cholesky(initial_mean, initial_factor);")
    stan.add("model", f"for (t in 1:T - 1) {{\n  x[t + 1] ~ multi_normal(A[t] * x[t] + u[t], {Q});\n}}")


def _non_centred_states(stan: _Draft, model: Trajectory) -> None:
    factors, names = process_factors(model)
    stan.add(
        "data",
        "int<lower=N> P;  // noises in a step\narray[T - 1] matrix[N, P] Q_factor;",
        P=len(names),
        Q_factor=factors,
    )
    noise, first = "w[t + 1]", "initial_mean + initial_factor * w[1, 1:N]"
    if any(names):
        places = [1 + [None, *stan.sds].index(name) for name in names]
        stan.add(
            "data", "array[P] int noise_scale;  // each noise's place among the scales", noise_scale=places
        )
        noise = f"(to_vector([1, {', '.join(stan.sds.values())}][noise_scale]) .* {noise})"
    if model.initial_cov is None:
        stan.add("parameters", "vector[N] x_first;  // with a flat prior")
        first = "x_first"
    stan.add("parameters", "array[T] vector[P] w;")
    stan.add(
        "transformed parameters",
        f"""
        array[T] vector[N] x;
        x[1] = {first};
        for (t in 1:T - 1) {{
          x[t + 1] = A[t] * x[t] + u[t] + Q_factor[t] * {noise};
        }}
        """,
    )
    stan.add("model", "for (t in 1:T) {\n  w[t] ~ std_normal();\n}")


def _covariance(
    stan: _Draft, symbol: str, terms: tuple[ScaledCovariance, ...], kind: str, steps: int, index: str
) -> str:
    """Declares each term's matrices, and returns the code of the sum at `index`."""
    parts = []
    for j, term in enumerate(terms, 1):
        name = symbol if len(terms) == 1 else f"{symbol}_{j}"
        stan.add("data", f"{kind} {name};", **{name: each_step((term.times + term.times.mT) / 2, steps)})
        parts.append((f"square({stan.sds[term.name]}) * " if term.name else "") + name + index)
    return " + ".join(parts)


def _unknown_sds(stan: _Draft) -> None:
    if named := [sd for sd in stan.sds.values() if sd not in SD_NAMES]:
        stan.add("generated quantities", f"vector[{len(named)}] named_sds = [{', '.join(named)}]';")
    for sd, prior in zip(stan.sds.values(), stan.model.unknowns.values(), strict=True):
        names = {key: f"{sd}_{key}" for key in prior.parameters}
        for key, name in names.items():
            stan.add("data", f"real {name};", **{name: prior.parameters[key]})
        bounds = "lower={lower}, upper={upper}".format(**names) if prior.family == "uniform" else "lower=0"
        stan.add("parameters", f"real<{bounds}> {sd};")
        stan.add("model", SD_PRIORS[prior.family].format(sd=sd, **names))


def _observe(stan: _Draft, mean: str) -> None:
    """y[t] ~ N(mean, R[t]) for the entries that are there."""
    y, terms, _ = correlated_noise(stan.model)
    gaps, R = np.isnan(y), _covariance(stan, "R", terms, "array[T] matrix[M, M]", len(y), "[t, seen, seen]")
    stan.add(
        "data",
        """
        array[T] vector[M] y;  // 0 in a gap
        array[T] int<lower=0, upper=M> count;  // of the entries of y[t] that are there
        array[T, M] int<lower=1, upper=M> entries;  // those come first
        """,
        y=np.where(gaps, 0.0, y),
        count=(~gaps).sum(1),
        entries=1 + np.argsort(gaps, axis=1, kind="stable"),
    )
    stan.add(
        "model",
        f"""
        for (t in 1:T) {{
          if (count[t] > 0) {{
            array[count[t]] int seen = entries[t, 1:count[t]];
            vector[M] mu = {mean};
            y[t, seen] ~ multi_normal(mu[seen], {R});
          }}
        }}
        """,
    )

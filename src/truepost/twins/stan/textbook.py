"""The "centred" and "non-centred" twins: each model as a textbook writes it."""

from collections import defaultdict
from textwrap import dedent, indent
from typing import Any

import numpy as np

from truepost.layout import Array
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.stan.priors import SD_PRIORS
from truepost.twins.stan.program import StanProgram
from truepost.twins.statement import each_step, is_conjugate, observed_groups, observed_rows, prior_factors

BLOCKS = ("data", "parameters", "transformed parameters", "model")


class _Draft:
    """A program that grows block by block."""

    def __init__(self) -> None:
        self.blocks: dict[str, list[str]] = defaultdict(list)
        self.data: dict[str, Any] = {}

    def add(self, block: str, code: str, **data: Any) -> None:
        self.blocks[block].append(indent(dedent(code).strip(), "  ") + "\n")
        self.data |= data

    def program(self) -> StanProgram:
        blocks = (f"{name} {{\n{''.join(self.blocks[name])}}}\n" for name in BLOCKS if name in self.blocks)
        return StanProgram("".join(blocks), self.data)


def regression(model: Regression, parameterisation: str) -> StanProgram:
    stan, d = _Draft(), model.X.shape[-1]
    stan.add("data", "int<lower=1> D;  // coefficients", D=d)
    _unknown_sds(stan, model)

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
            prior_factor=prior_factors(model, parameterisation)[0],
        )
        scale = "noise_sd * " if is_conjugate(model) else ""
        if parameterisation == "centred":
            stan.add("parameters", "vector[D] theta;")
            stan.add("model", f"theta ~ multi_normal_cholesky(prior_mean, {scale}prior_factor);")
        else:
            stan.add("parameters", "vector[D] w;")
            stan.add("transformed parameters", f"vector[D] theta = prior_mean + {scale}prior_factor * w;")
            stan.add("model", "w ~ std_normal();")

    if model.noise_cov is None:
        X, y, known_sd = observed_rows(model)
        stan.add(
            "data", "int<lower=0> N;  // measurements\nmatrix[N, D] X;\nvector[N] y;", N=len(y), X=X, y=y
        )
        if not model.unknowns:
            stan.add("data", "vector<lower=0>[N] noise_sd;", noise_sd=known_sd)
        stan.add("model", "y ~ normal(X * theta, noise_sd);")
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
        _observe(stan, model.y.reshape(rows, m), "X[t] * theta", model.noise_cov.reshape(-1, m, m), "")
    return stan.program()


def trajectory(model: Trajectory, parameterisation: str) -> StanProgram:
    A, u, _, C, d, R = model.stacks
    stan, (T, m) = _Draft(), model.y.shape
    factors = prior_factors(model, parameterisation)
    observed_groups(model.y, R, "observation_cov")  # refuses a noise that has no density
    stan.add(
        "data",
        """
        int<lower=1> T;  // steps
        int<lower=1> N;  // entries of the state
        int<lower=1> M;  // series
        vector[N] initial_mean;
        matrix[N, N] initial_factor;  // each covariance is its factor times that factor's transpose
        array[T - 1] matrix[N, N] A;
        array[T - 1] vector[N] u;
        array[T - 1] matrix[N, N] Q_factor;
        array[T] matrix[M, N] C;
        array[T] vector[M] d;
        """,
        T=T,
        N=len(model.initial_mean),
        M=m,
        initial_mean=model.initial_mean,
        initial_factor=factors[0],
        A=each_step(A, T - 1),
        u=each_step(u, T - 1),
        Q_factor=factors[1:],
        C=each_step(C, T),
        d=each_step(d, T),
    )
    _unknown_sds(stan, model)

    scale = "process_sd * " if "process_sd" in model.unknowns else ""
    if parameterisation == "centred":
        stan.add("parameters", "array[T] vector[N] x;")
        stan.add(
            "model",
            f"""
            x[1] ~ multi_normal_cholesky(initial_mean, initial_factor);
            for (t in 1:T - 1) {{
              x[t + 1] ~ multi_normal_cholesky(A[t] * x[t] + u[t], {scale}Q_factor[t]);
            }}
            """,
        )
    else:
        stan.add("parameters", "array[T] vector[N] w;")
        stan.add(
            "transformed parameters",
            f"""
            array[T] vector[N] x;
            x[1] = initial_mean + initial_factor * w[1];
            for (t in 1:T - 1) {{
              x[t + 1] = A[t] * x[t] + u[t] + {scale}Q_factor[t] * w[t + 1];
            }}
            """,
        )
        stan.add("model", "for (t in 1:T) {\n  w[t] ~ std_normal();\n}")
    variance = "square(observation_sd) * " if "observation_sd" in model.unknowns else ""
    _observe(stan, model.y, "C[t] * x[t] + d[t]", R, variance)
    return stan.program()


def _unknown_sds(stan: _Draft, model: Regression | Trajectory) -> None:
    for sd, prior in model.unknowns.items():
        names = {key: f"{sd}_{key}" for key in prior.parameters}
        for key, name in names.items():
            stan.add("data", f"real {name};", **{name: prior.parameters[key]})
        bounds = "lower={lower}, upper={upper}".format(**names) if prior.family == "uniform" else "lower=0"
        stan.add("parameters", f"real<{bounds}> {sd};")
        stan.add("model", SD_PRIORS[prior.family].format(sd=sd, **names))


def _observe(stan: _Draft, y: Array, mean: str, covs: Array, variance: str) -> None:
    """y[t] ~ N(mean, variance R[t]) for the entries that are there."""
    gaps = np.isnan(y)
    stan.add(
        "data",
        """
        array[T] matrix[M, M] R;
        array[T] vector[M] y;  // 0 in a gap
        array[T] int<lower=0, upper=M> count;  // of the entries of y[t] that are there
        array[T, M] int<lower=1, upper=M> entries;  // those come first
        """,
        R=each_step((covs + covs.mT) / 2, len(y)),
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
            y[t, seen] ~ multi_normal(mu[seen], {variance}R[t, seen, seen]);
          }}
        }}
        """,
    )

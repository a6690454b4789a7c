"""The "auto" twin: the coordinates "z", and one factor of standard normal residuals."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import sparse

from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.numpyro.priors import sd_prior
from truepost.twins.statement import typical_sd, typical_sds
from truepost.twins.tuned import residual_form
from truepost.twins.tuned.residuals import split


def tuned(model: Regression | Trajectory) -> Callable[[], None]:
    form, typical = residual_form(model), typical_sds(model)
    values = _affine(form.values)
    terms = [(term, _affine(term.matrix)) for term in form.terms_by_sd(model.unknowns)]
    table = form.stretch_table(model.unknowns)

    def twin() -> None:
        sds = {name: _unknown_sd(name, prior) for name, prior in model.unknowns.items()}
        v = numpyro.sample("z", dist.ImproperUniform(dist.constraints.real_vector, (), (form.size,)))
        log_density = form.log_constant
        ratios = jnp.array([1.0, *(sds[name] / typical[name] for name in sds)])
        if table is not None:
            ratio = ratios[table.sd]
            stretch = ratio / jnp.sqrt(1 - table.centring + table.centring * ratio**2)
            v = v * stretch[table.row]
            log_density += jnp.dot(table.counts, jnp.log(stretch))
        if (partition := form.partition) is not None:
            parts, variance = partition.parts(v, list(ratios))
            own = ratios[partition.sd, None] ** 2 * partition.variances
            log_density += (jnp.log(own).sum() - jnp.log(variance).sum()) / 2
            v = jnp.concatenate(parts)

        for term, residuals in terms:
            if term.shares is not None:
                variances = jnp.dot(term.shares, jnp.array([1.0, *sds.values()]) ** 2)
                log_density -= 0.5 * jnp.sum(residuals(v) ** 2 / variances + jnp.log(2 * np.pi * variances))
            else:
                sd = sds[term.sd] if term.sd else 1.0
                log_density -= 0.5 * jnp.sum(residuals(v) ** 2) / sd**2
                log_density -= term.count * jnp.log(sd * np.sqrt(2 * np.pi))
        numpyro.factor("log_density", log_density)
        for name, value in model.gaussian.split(values(v)).items():
            numpyro.deterministic(name, value)

    return twin


def _unknown_sd(name: str, prior: Prior) -> jax.Array:
    """The free variable is the sd over its typical value, so that chains start alike in any units."""
    typical, support = typical_sd(prior), dist.constraints.positive
    if prior.family == "uniform":
        support = dist.constraints.interval(*(prior.parameters[end] / typical for end in ("lower", "upper")))
    sd = typical * numpyro.sample(f"{name}_ratio", dist.ImproperUniform(support, (), ()))
    numpyro.factor(f"{name}_prior", sd_prior(prior).log_prob(sd) + np.log(typical))
    return numpyro.deterministic(name, sd)


def _affine(matrix: sparse.csr_array) -> Callable[[jax.Array], jax.Array]:
    offset, linear = split(matrix)
    if isinstance(linear, np.ndarray):
        return lambda v: offset + jnp.dot(linear, v)
    entries = linear.tocoo()
    return lambda v: jnp.asarray(offset).at[entries.row].add(entries.data * v[entries.col])

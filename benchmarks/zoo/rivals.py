"""The tests that the kernel audit is compared with: `validate` and the ArviZ recipe, over the catalogue.

Both need a whole sampler, so each kernel gets the same warm-up. The chains are rows of one array.
"""

import math
from functools import cache
from types import SimpleNamespace

import jax
import numpy as np
from arviz_stats.base import array_stats

import truepost
from truepost.api.reruns import check_with_reruns
from truepost.api.sample import twin_target
from truepost.sampling.target import Request, Sampled, starting_point
from truepost.studies.power.peers import arviz_recipe
from zoo import Specimen

ALPHA, CHAINS, DRAWS = 1e-4, 4, 1000
# Transitions of a right HMC, and then of the kernel under test.
BURN_IN, TUNING = 300, 100
MODELS = "line", "line-conjugate", "longley", "nile", "nile-unknown", "robot", "tracking"
ACCEPTANCE = {"NUTS": 0.8, "HMC": 0.8, "dense HMC": 0.8, "MALA": 0.57, "Barker": 0.5, "Metropolis": 0.3}
# On the trajectories, a slow kernel would run for minutes and still settle nothing.
MAX_TRAJECTORY_DRAWS = {"slice": 1000, "Gibbs": 1000} | dict.fromkeys(ACCEPTANCE, 4000)


@cache
def catalogue():
    """Each model's exact posterior, its default twin, and the twin's density and gradient on many rows."""
    jax.config.update("jax_enable_x64", True)
    models = [truepost.load(name) for name in MODELS]
    twins = [(model.name, truepost.solve(model), twin_target(model, "auto")) for model in models]
    return [(name, exact, twin, on_rows(twin, exact.is_gaussian)) for name, exact, twin in twins]


def on_rows(twin, is_quadratic):
    """A quadratic log density is read off the twin's gradient, and is then quicker to call than JAX."""
    both = jax.jit(jax.vmap(jax.value_and_grad(twin.logp)))
    if not is_quadratic:
        return both
    dim = len(twin.initial_point)
    values, gradients = map(np.array, both(np.eye(dim + 1, dim, k=-1)))
    hessian = gradients[1:] - gradients[0]

    def quadratic(x):
        gradient = gradients[0] + x @ hessian
        return values[0] + (x * (gradients[0] + gradient)).sum(1) / 2, gradient

    return quadratic


class Scaled:
    """A twin in units of `scale`, which is how a diagonal mass matrix acts. It counts what it evaluates."""

    def __init__(self, both, chains, dim, is_gaussian):
        self.both, self.rows, self.scale = both, np.zeros((chains, dim)), np.ones(dim)
        self.exact = SimpleNamespace(is_gaussian=is_gaussian)
        self.counts, self.last = [0, 0], (None, None)

    def _evaluate(self, x, which):
        self.counts[which] += len(x)
        if x is not self.last[0]:
            self.rows[: len(x)] = x * self.scale  # one shape, and so one compilation
            self.last = x, [np.array(part)[: len(x)] for part in self.both(self.rows)]
        return self.last[1][which]

    def logp(self, x):
        return self._evaluate(x, 0).copy()

    def grad(self, x):
        return self._evaluate(x, 1) * self.scale


def tuned(specimen, target, x, transitions, rng):
    """The positions, and a step size that was steered towards the usual acceptance rate."""
    step, positions = 0.5 if specimen.family in ACCEPTANCE else 1.5, []
    for i in range(transitions):
        x, acceptance = specimen.transition(target, x, step, rng)
        target.last = None, None
        positions.append(x)
        if acceptance is not None:
            rate = 0.5 if i < transitions / 2 else 0.1
            step = max(1e-3, step * math.exp(rate * (np.mean(acceptance) - ACCEPTANCE[specimen.family])))
    return np.array(positions), step


@np.errstate(all="ignore")
def sample(specimen, exact, twin, both, request):
    """A right HMC finds the posterior and each entry's scale, which a slow kernel would not do in time."""
    rng = np.random.default_rng(request.seed)
    x = np.array([starting_point(twin, rng) for _ in range(request.chains)])
    target = Scaled(both, *x.shape, exact.is_gaussian)
    for _ in range(3):
        seen = tuned(Specimen("HMC"), target, x / target.scale, BURN_IN // 3, rng)[0] * target.scale
        x, target.scale = seen[-1], seen[len(seen) // 2 :].std((0, 1)).clip(1e-3, 1e3)
    target.counts = [0, 0]
    seen, step = tuned(specimen, target, x / target.scale, TUNING, rng)
    x, positions = seen[-1], np.empty((request.chains, request.draws, x.shape[1]))
    for i in range(request.draws):
        x = specimen(target, x, step, rng)
        target.last = None, None
        positions[:, i] = x * target.scale
    return Sampled(twin.to_draws(positions), 0.0, max(target.counts))


def recipe_alarms(draws, exact, alpha):
    """A mean or an sd beyond ArviZ's MCSE with a Bonferroni cut, in a run whose R-hat is below 1.05."""
    flat = exact.layout.flatten({name: draws["posterior"][name].to_numpy() for name in exact.layout.names})
    if not np.isfinite(flat).all():
        return True
    return arviz_recipe(flat, exact, alpha) and bool(array_stats.rhat(np.moveaxis(flat, -1, 0)).max() < 1.05)


def rivals(specimen, gradients, seed):
    """The first model on which each test fails the kernel, if any, and what `validate` left unsettled.

    The recipe gets at least so many gradients in all, and never less than `validate`'s first runs.
    """
    found, unsettled, models = {"validate": None, "recipe": None}, 0, catalogue()
    for name, exact, twin, both in models:
        runs = []

        def run(request, exact=exact, twin=twin, both=both, runs=runs):
            runs.append(sample(specimen, exact, twin, both, request))
            return runs[-1]

        first, level = Request(CHAINS, DRAWS, seed), math.sqrt(ALPHA / len(models))
        if found["validate"] is None:
            longest = MAX_TRAJECTORY_DRAWS[specimen.family] if exact.layout.size >= 100 else None
            verdict = check_with_reruns(
                run, exact, first, sampler="zoo", alpha=level, max_draws=longest
            ).verdict
            found["validate"], unsettled = (
                name if verdict == "fail" else None,
                unsettled + (verdict == "inconclusive"),
            )
        if found["recipe"] is None:
            sampled = runs[0] if runs else run(first)
            if (times := gradients / len(models) / sampled.gradients) > 1:
                sampled = run(Request(CHAINS * 2 ** math.ceil(math.log2(times)), DRAWS, seed))
            found["recipe"] = name if recipe_alarms(sampled.draws, exact, ALPHA / len(models)) else None
        if all(found.values()):
            break
    return found | {"unsettled": unsettled}

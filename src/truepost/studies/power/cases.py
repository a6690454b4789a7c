"""The study's cases: for each, a posterior, a way to draw from it, and what the check ought to say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, Literal

import numpy as np

from truepost.kernels import reference_samplers
from truepost.layout import Array
from truepost.posterior.base import Posterior
from truepost.posterior.gaussian import Gaussian
from truepost.studies.power import samplers
from truepost.studies.power.chains import Chains
from truepost.studies.power.samplers import hamiltonian, langevin
from truepost.studies.power.targets import nuts
from truepost.studies.power.weighted import Drawn, Problem, importance

Simulator = Callable[[Posterior, np.random.Generator], Array]
Change = Callable[[Array, np.random.Generator], Array]
Expectation = Literal["no fail", "fail", "no pass", "unknown"]

USUAL = Chains()
_LONG_SLICE = partial(
    samplers.markov_chains, sampler=reference_samplers.slice_sampler, chains=1, draws=10_000
)
_PROBLEMS = {"2-D": Problem(2, 10), "3-D with a strong prior": Problem(3, 0.5), "8-D": Problem(8, 3)}
_MIDDLE = 100  # x[25, east] of tracking


@dataclass(frozen=True)
class Case:
    """`share` is the part of the study's repeats that it gets, and `peer_share` the part that ArviZ sees."""

    group: str
    name: str
    expect: Expectation
    target: str | int | Problem
    simulate: Callable[[Posterior, np.random.Generator], Array | Drawn]
    share: float = 1
    peer_share: float = 0.2

    @property
    def key(self) -> str:
        return f"{self.group}: {self.name}"


@cache
def cases() -> dict[str, Case]:
    right = (
        _right(),
        _right_unknown_noise(),
        _no_moments(),
        _real(),
        _families(),
        _stored(),
        _weighted(),
        _within_tolerance(),
        _past_the_limits(),
    )
    groups = *right, _planted(), _broken(), _wrong_weights(), _never_a_pass()
    return {case.key: case for group in groups for case in group}


def _right() -> Iterator[Case]:
    for size, chains in product((1, 2, 20, 200), (4, 1)):
        slow = min(3, max(size // 2, 1))
        mixings = {f"autocorrelation {rho}": Chains(rho, chains) for rho in (-0.5, 0, 0.5, 0.9, 0.97)}
        mixings[f"{slow} slow direction{'s' * (slow > 1)} at 0.995"] = Chains(0, chains, slow=slow)
        mixings |= {f"200 draws, autocorrelation {rho}": Chains(rho, chains, draws=200) for rho in (0.5, 0.9)}
        target, peer_share = ("tracking", 0.1) if size == 200 else (size, 0.2)
        for mixing, simulate in mixings.items():
            name = f"{size}-D, {chains} chain{'s' * (chains > 1)}, {mixing}"
            yield Case("simulated", name, "no fail", target, simulate.right, peer_share=peer_share)


def _right_unknown_noise() -> Iterator[Case]:
    case = partial(Case, "unknown noise", expect="no fail")
    for target, (rho, chains) in product(
        ("line-conjugate", "eight-schools"), ((0.5, 4), (0.97, 4), (0.9, 1))
    ):
        name = f"{target}, {chains} chain{'s' * (chains > 1)}, autocorrelation {rho}"
        yield case(name, target=target, simulate=Chains(rho, chains).right)
    yield case(
        "nile-unknown, 4 chains, autocorrelation 0.5", target="nile-unknown", simulate=USUAL.right, share=0.2
    )


def _no_moments() -> Iterator[Case]:
    for target, rho in product(("Student-t(2)", "Cauchy", "funnel"), (0, 0.9)):
        name = f"{target}, autocorrelation {rho}"
        yield Case("no moments", name, "no fail", target, Chains(rho).right, share=0.5, peer_share=0)


def _families() -> Iterator[Case]:
    case = partial(Case, "other samplers", expect="no fail", peer_share=0.1)
    for size in 3, 10:
        ensemble = _markov(reference_samplers.stretch_ensemble, chains=32)
        random_walk = _markov(reference_samplers.random_walk, draws=2500)
        simulators: dict[str, Simulator] = {
            "random-walk Metropolis, 4 x 2,500": random_walk,
            "random-walk Metropolis, each chain permuted": _then(samplers.shuffle_draws, random_walk),
            "independence Metropolis": _markov(reference_samplers.independence),
            "slice": _markov(reference_samplers.slice_sampler),
            "Gibbs": _markov(reference_samplers.gibbs),
            "parallel tempering, 4 x 2,500": _markov(reference_samplers.parallel_tempering, draws=2500),
            "ensemble, 32 x 1,000": ensemble,
            "ensemble, labels shuffled at each step": _then(samplers.shuffle_labels, ensemble),
            "importance sample, resampled in order": partial(samplers.resampled, chains=4, shuffled=False),
            "importance sample, resampled and shuffled": partial(samplers.resampled, chains=1, shuffled=True),
        }
        for name, simulate in simulators.items():
            yield case(f"{size}-D, {name}", target=size, simulate=simulate, share=1 if size == 3 else 0.5)
    yield case("3-D, slice, one chain of 10,000", target=3, simulate=_LONG_SLICE)
    tempering = _markov(reference_samplers.parallel_tempering, draws=2500)
    yield case(
        "two modes, parallel tempering, 4 x 2,500", target="two modes", simulate=tempering, peer_share=0
    )


def _past_the_limits() -> Iterator[Case]:
    case = partial(Case, "past the limits", expect="unknown", target=3, share=0.5, peer_share=0.1)
    gibbs = _markov(reference_samplers.gibbs)
    yield case("3-D, Gibbs, each chain permuted", simulate=_then(samplers.shuffle_draws, gibbs))
    yield case("3-D, 1 chain, 1 slow direction at 0.999", simulate=Chains(0, 1, slow=1, slow_rho=0.999).right)


def _real() -> Iterator[Case]:
    runs = [
        ("tracking", "auto", 0.2),
        ("tracking", "centred", 0.02),
        ("longley", "auto", 0.2),
        ("line-conjugate", "auto", 0.2),
        ("eight-schools", "auto", 0.2),
    ]
    for target, form, share in runs:
        name = f"NUTS on {target}" + (", centred" if form == "centred" else "")
        yield Case("real samplers", name, "no fail", target, partial(nuts, target=target, form=form), share)
    case = partial(Case, "real samplers", expect="no fail", target=20, share=0.2)
    yield case("Langevin with the accept step, 20-D", simulate=partial(langevin, accept_step=True))
    yield case("HMC, 20-D", simulate=partial(hamiltonian, mass=1))


def _stored() -> Iterator[Case]:
    def six_digits(x: Array, _: np.random.Generator) -> Array:
        unit = 10 ** (np.floor(np.log10(np.abs(x))) - 5)
        return np.rint(x / unit) * unit

    for name, store in (("float32", lambda x, _: x.astype(np.float32)), ("six digits", six_digits)):
        yield Case("stored", f"tracking, {name}", "no fail", "tracking", _then(store), 0.2, 0.2)


def _weighted() -> Iterator[Case]:
    case = partial(Case, "weighted", expect="no fail", share=0.5, peer_share=0)
    four, one = Chains(0), Chains(0, 1, 4000)
    proposals: dict[str, tuple[str | int, dict[str, Any]]] = {
        "3-D, a Student-t": (3, {"mixing": four, "scale": 1, "df": 5}),
        "10-D, a Student-t, one chain of 4,000": (10, {"mixing": one, "scale": 1.2, "df": 5}),
        "10-D, a normal 50% too wide": (10, {"mixing": four, "scale": 1.5}),
        "3-D, a normal 15% too narrow": (3, {"mixing": four, "scale": 0.85}),
        "1-D, a normal 30% too narrow": (1, {"mixing": four, "scale": 0.7}),
        "2-D, a normal 1 sd off": (2, {"mixing": one, "scale": 1, "shift": 1}),
        "5-D, tempered chains at autocorrelation 0.9": (5, {"mixing": Chains(0.9), "scale": 1.3}),
        "line-conjugate, a normal 30% too wide": ("line-conjugate", {"mixing": four, "scale": 1.3}),
    }
    for name, (target, proposal) in proposals.items():
        yield case(f"importance sampling, {name}", target=target, simulate=partial(importance, **proposal))
    for name, problem in _PROBLEMS.items():
        of = partial(case, target=problem, share=0.5 if problem.size < 8 else 0.2)
        yield of(f"SMC, {name}, 4 x 1,000", simulate=partial(problem.smc, chains=4, particles=1000))
        yield of(f"SMC, {name}, 1 x 4,000", simulate=partial(problem.smc, chains=1, particles=4000))
        nested = partial(problem.nested, chains=1, live=400)
        yield of(f"nested sampling, {name}, 400 live points", simulate=nested)
        yield of(f"nested sampling, {name}, the same shuffled", simulate=partial(_shuffled, simulate=nested))
        yield of(f"nested sampling, {name}, 4 x 100", simulate=partial(problem.nested, chains=4, live=100))


def _within_tolerance() -> Iterator[Case]:
    case = partial(Case, "bias allowed", expect="no fail", share=0.5, peer_share=0)
    slow = Chains(0.9)
    errors: dict[str, tuple[int, Simulator]] = {
        "every mean off by 0.2 sd": (5, partial(USUAL.shifted, by=0.2)),
        "every sd 20% low": (5, partial(USUAL.scaled, by=0.8)),
        "every sd 20% high": (5, partial(USUAL.scaled, by=1.2)),
        "one mean off by 0.2 sd, autocorrelation 0.9": (1, partial(slow.shifted, by=0.2)),
        "one sd 20% low, autocorrelation 0.9": (1, partial(slow.scaled, by=0.8)),
    }
    for name, (size, simulate) in errors.items():
        yield case(f"{size}-D, {name}", target=size, simulate=_told(simulate, allow_bias=True, tolerance=0.2))


def _wrong_weights() -> Iterator[Case]:
    case = partial(Case, "wrong weights", expect="fail", share=0.2, peer_share=0)
    problem = _PROBLEMS["2-D"]
    smc = partial(problem.smc, chains=4, particles=1000)

    def changed(exact: Posterior, rng: np.random.Generator, **by: Callable[[Array], Array]) -> Drawn:
        draws, told = smc(exact, rng)
        return draws, told | {name: change(told[name]) for name, change in by.items()}

    def flattened(exact: Posterior, rng: np.random.Generator) -> Drawn:
        draws, told = importance(exact, rng, Chains(0), scale=1.5)
        return draws, {"log_weights": 0.8 * told["log_weights"]}

    yield case("importance sampling, 3-D, the weights raised to the power 0.8", target=3, simulate=flattened)
    yield case("SMC, 2-D, tempering stops at 0.8", target=problem, simulate=partial(smc, power=0.8))
    lacking = partial(changed, log_evidence=lambda estimates: estimates + np.log(2 * np.pi) / 2)
    yield case("SMC, 2-D, the evidence lacks one factor √(2π)", target=problem, simulate=lacking)
    nested = partial(problem.nested, chains=1, live=400, shrinkage=1.25)
    yield case("nested sampling, 2-D, the volumes shrink 25% too fast", target=problem, simulate=nested)


def _planted() -> Iterator[Case]:
    def smooth(exact: Any, rng: np.random.Generator) -> Array:
        column = exact.pair_cov(np.arange(exact.layout.size), np.array(_MIDDLE)) / exact.flat_sd
        return USUAL.shifted(exact, rng, 0.2 * column / column.max())

    def correlated(exact: Posterior, rng: np.random.Generator) -> Array:
        cov = exact.cov().copy()
        cov[[0, 4], [4, 0]] += 0.15 * exact.flat_sd[0] * exact.flat_sd[4]
        return USUAL.right(Gaussian(exact.flat_mean, cov), rng)

    def tied(exact: Posterior, rng: np.random.Generator, r: float) -> Array:
        x = USUAL.right(exact, rng)
        x[..., 40] = r * x[..., 3] + np.sqrt(1 - r**2) * x[..., 40]
        return x

    in_tracking: dict[str, Simulator] = {
        "every sd 0.8% low": partial(USUAL.scaled, by=0.992),
        "every sd 0.8% high": partial(USUAL.scaled, by=1.008),
        "every mean off by 0.02 sd": partial(USUAL.shifted, by=0.02),
        "one position's mean off by 0.03 sd": partial(USUAL.shifted, by=0.03 * np.eye(200)[_MIDDLE]),
        "steps drawn independently": USUAL.independent_steps,
        "Student-t tails, 30 degrees of freedom": partial(USUAL.student, df=30),
        "every sd 3% low, autocorrelation 0.9": partial(Chains(0.9).scaled, by=0.97),
        "a smooth error of the mean, peaking at 0.2 sd": smooth,
    }
    for name, simulate in in_tracking.items():
        yield Case("planted", f"tracking, {name}", "fail", "tracking", simulate, peer_share=0.1)
    yield Case("planted", "2-D, one sd 8% low", "fail", 2, partial(USUAL.scaled, by=np.array([0.92, 1])))
    yield Case("planted", "5-D, one correlation off by 0.15", "fail", 5, correlated)

    case = partial(Case, "planted", expect="fail", share=0.2, peer_share=0)
    bump = np.zeros(1001)
    bump[480:520] = 0.32 * np.sin(np.linspace(0, np.pi, 40)) ** 2
    yield case(
        "unknown noise, sds up to 32% high over 40 of 1,000 steps",
        target="long walk",
        simulate=partial(USUAL.scaled, by=1 + bump),
        share=0.03,
        peer_share=0.01,
    )
    for name, r in ("x[40] = x[3]", 1.0), ("one correlation off by 0.2", 0.2):
        yield case(
            f"500-D, {name}",
            target="500 independent",
            simulate=partial(tied, r=r),
            share=0.1,
            peer_share=0.01,
        )
    for target in "Student-t(2)", "Cauchy":
        yield case(f"{target}, scale 25% high", target=target, simulate=_then(lambda x, _: 1.25 * x))
    yield case(
        "funnel, one scale 30% high",
        target="funnel",
        simulate=_then(lambda x, _: x * (1 + 0.3 * np.eye(10)[4])),
    )


def _broken() -> Iterator[Case]:
    def filtered(exact: Any, rng: np.random.Generator) -> Array:
        return USUAL.stepwise(exact.filtered.mean, exact.filtered.cov, rng)

    case = partial(Case, "broken samplers", expect="fail", share=0.2)
    yield case(
        "Langevin without the accept step, 20-D", target=20, simulate=partial(langevin, accept_step=False)
    )
    yield case(
        "HMC with a kinetic energy 5% low, 20-D", target=20, simulate=partial(hamiltonian, mass=1 / 0.95)
    )
    yield case(
        "filtered draws passed off as smoothed, tracking", target="tracking", simulate=filtered, share=0.1
    )
    dropped = partial(nuts, target="line-conjugate", form="no Jacobian")
    yield case("NUTS without the Jacobian, line-conjugate", target="line-conjugate", simulate=dropped)
    funnel = partial(nuts, target="eight-schools", form="centred", draws=10_000)
    yield case("centred NUTS, 4 x 10,000, eight-schools", target="eight-schools", simulate=funnel, share=0.05)


def _never_a_pass() -> Iterator[Case]:
    def with_nan(x: Array, _: np.random.Generator) -> Array:
        x[2, 500, 1] = np.nan
        return x

    def shifted_slice(exact: Posterior, rng: np.random.Generator, by: Array) -> Array:
        return _LONG_SLICE(exact, rng) + by * exact.flat_sd

    spoilers: dict[str, Change] = {
        "a constant": lambda x, _: np.broadcast_to(x[0, 0], x.shape),
        "one stuck chain of four": lambda x, _: np.concatenate([x[:3], x[3:, :1].repeat(x.shape[1], 1)]),
        "four copies of one chain": lambda x, _: x[[0, 0, 0, 0]],
        "one NaN": with_nan,
        "20 draws a chain": lambda x, _: x[:, :20],
    }
    for name, spoil in spoilers.items():
        yield Case("never a pass", f"2-D, {name}", "no pass", 2, _then(spoil), share=0.2)

    beyond = _told(partial(USUAL.scaled, by=np.array([1.22, 1])), allow_bias=True, tolerance=0.2)
    yield Case(
        "never a pass",
        "2-D, bias allowed, one sd 22% high at a tolerance of 0.2",
        "no pass",
        2,
        beyond,
        0.5,
        0,
    )

    # The standard error of each mean is about 0.0125 sd.
    for name, shift in ("every mean", np.full(3, 0.125)), ("one mean", np.array([0, 0.125, 0])):
        yield Case(
            "never a pass",
            f"3-D, slice, one chain of 10,000, {name} 10 standard errors off",
            "no pass",
            3,
            partial(shifted_slice, by=shift),
            peer_share=0.1,
        )


def _then(change: Change, simulate: Simulator = USUAL.right) -> Simulator:
    return lambda exact, rng: change(simulate(exact, rng), rng)


def _told(simulate: Simulator, **options: Any) -> Callable[[Posterior, np.random.Generator], Drawn]:
    return lambda exact, rng: (simulate(exact, rng), options)


def _shuffled(exact: Posterior, rng: np.random.Generator, simulate: Callable[..., Drawn]) -> Drawn:
    draws, told = simulate(exact, rng)
    order = rng.permutation(draws.shape[1])
    return draws[:, order], told | {"log_weights": told["log_weights"][:, order]}


def _markov(sampler: Callable[..., None], chains: int = 4, draws: int = 1000) -> Simulator:
    return partial(samplers.markov_chains, sampler=sampler, chains=chains, draws=draws)

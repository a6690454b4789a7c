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

Simulator = Callable[[Posterior, np.random.Generator], Array]
Change = Callable[[Array, np.random.Generator], Array]
Expectation = Literal["no fail", "fail", "no pass", "unknown"]

USUAL = Chains()
_LONG_SLICE = partial(
    samplers.markov_chains, sampler=reference_samplers.slice_sampler, chains=1, draws=10_000
)
_MIDDLE = 100  # x[25, east] of tracking


@dataclass(frozen=True)
class Case:
    """`share` is the part of the study's repeats that it gets, and `peer_share` the part that ArviZ sees."""

    group: str
    name: str
    expect: Expectation
    target: str | int
    simulate: Simulator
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
        _past_the_limits(),
    )
    groups = *right, _planted(), _broken(), _never_a_pass()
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


def _markov(sampler: Callable[..., None], chains: int = 4, draws: int = 1000) -> Simulator:
    return partial(samplers.markov_chains, sampler=sampler, chains=chains, draws=draws)

"""The study's cases: for each, a posterior, a source of draws, and what the check ought to say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, Literal

import numpy as np

from truepost.layout import Array
from truepost.posterior.base import Posterior
from truepost.posterior.gaussian import Gaussian
from truepost.studies.power.chains import Chains
from truepost.studies.power.samplers import hamiltonian, langevin
from truepost.studies.power.targets import nuts

Source = Callable[[Posterior, np.random.Generator], Array]
Expectation = Literal["no fail", "fail", "no pass"]

USUAL = Chains()
_MIDDLE = 100  # x[25, east] of tracking


@dataclass(frozen=True)
class Case:
    """`share` is the part of the study's repeats that it gets, and `peer_share` the part that ArviZ sees."""

    group: str
    name: str
    expect: Expectation
    target: str | int
    source: Source
    share: float = 1
    peer_share: float = 1

    @property
    def key(self) -> str:
        return f"{self.group}: {self.name}"


@cache
def cases() -> dict[str, Case]:
    groups = _right(), _right_unknown_noise(), _real(), _stored(), _planted(), _broken(), _degenerate()
    return {case.key: case for group in groups for case in group}


def _right() -> Iterator[Case]:
    for size, chains in product((1, 2, 20, 200), (4, 1)):
        slow = min(3, max(size // 2, 1))
        mixings = {f"autocorrelation {rho}": Chains(rho, chains) for rho in (-0.5, 0, 0.5, 0.9, 0.97)}
        mixings[f"{slow} slow direction{'s' * (slow > 1)} at 0.995"] = Chains(0, chains, slow=slow)
        mixings |= {f"200 draws, autocorrelation {rho}": Chains(rho, chains, draws=200) for rho in (0.5, 0.9)}
        target, peer_share = ("tracking", 0.2) if size == 200 else (size, 1)
        for mixing, source in mixings.items():
            name = f"{size}-D, {chains} chain{'s' * (chains > 1)}, {mixing}"
            yield Case("simulated", name, "no fail", target, source.right, peer_share=peer_share)


def _right_unknown_noise() -> Iterator[Case]:
    case = partial(Case, "unknown noise", expect="no fail")
    for target, (rho, chains) in product(
        ("line-conjugate", "eight-schools"), ((0.5, 4), (0.97, 4), (0.9, 1))
    ):
        name = f"{target}, {chains} chain{'s' * (chains > 1)}, autocorrelation {rho}"
        yield case(name, target=target, source=Chains(rho, chains).right)
    yield case(
        "nile-unknown, 4 chains, autocorrelation 0.5", target="nile-unknown", source=USUAL.right, share=0.2
    )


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
    yield case("Langevin with the accept step, 20-D", source=partial(langevin, accept_step=True))
    yield case("HMC, 20-D", source=partial(hamiltonian, mass=1))


def _stored() -> Iterator[Case]:
    def six_digits(x: Array) -> Array:
        unit = 10 ** (np.floor(np.log10(np.abs(x))) - 5)
        return np.rint(x / unit) * unit

    for name, store in (("float32", lambda x: x.astype(np.float32)), ("six digits", six_digits)):
        yield Case("stored", f"tracking, {name}", "no fail", "tracking", _then(store), 0.2, 0.2)


def _planted() -> Iterator[Case]:
    def smooth(exact: Any, rng: np.random.Generator) -> Array:
        column = exact.pair_cov(np.arange(exact.layout.size), np.array(_MIDDLE)) / exact.flat_sd
        return USUAL.shifted(exact, rng, 0.2 * column / column.max())

    def correlated(exact: Posterior, rng: np.random.Generator) -> Array:
        cov = exact.cov().copy()
        cov[[0, 4], [4, 0]] += 0.15 * exact.flat_sd[0] * exact.flat_sd[4]
        return USUAL.right(Gaussian(exact.flat_mean, cov), rng)

    in_tracking: dict[str, Source] = {
        "every sd 0.8% low": partial(USUAL.scaled, by=0.992),
        "every sd 0.8% high": partial(USUAL.scaled, by=1.008),
        "every mean off by 0.02 sd": partial(USUAL.shifted, by=0.02),
        "one position's mean off by 0.03 sd": partial(USUAL.shifted, by=0.03 * np.eye(200)[_MIDDLE]),
        "steps drawn independently": USUAL.independent_steps,
        "Student-t tails, 30 degrees of freedom": partial(USUAL.student, freedom=30),
        "every sd 3% low, autocorrelation 0.9": partial(Chains(0.9).scaled, by=0.97),
        "a smooth error of the mean, peaking at 0.2 sd": smooth,
    }
    for name, source in in_tracking.items():
        yield Case("planted", f"tracking, {name}", "fail", "tracking", source, peer_share=0.1)
    yield Case("planted", "2-D, one sd 8% low", "fail", 2, partial(USUAL.scaled, by=np.array([0.92, 1])))
    yield Case("planted", "5-D, one correlation off by 0.15", "fail", 5, correlated)


def _broken() -> Iterator[Case]:
    def filtered(exact: Any, rng: np.random.Generator) -> Array:
        return USUAL.stepwise(exact.filtered.mean, exact.filtered.cov, rng)

    case = partial(Case, "broken samplers", expect="fail", share=0.2)
    yield case(
        "Langevin without the accept step, 20-D", target=20, source=partial(langevin, accept_step=False)
    )
    yield case(
        "HMC with a kinetic energy 5% low, 20-D", target=20, source=partial(hamiltonian, mass=1 / 0.95)
    )
    yield case(
        "filtered draws passed off as smoothed, tracking", target="tracking", source=filtered, share=0.1
    )
    dropped = partial(nuts, target="line-conjugate", form="no Jacobian")
    yield case("NUTS without the Jacobian, line-conjugate", target="line-conjugate", source=dropped)
    funnel = partial(nuts, target="eight-schools", form="centred", draws=10_000)
    yield case("centred NUTS, 4 x 10,000, eight-schools", target="eight-schools", source=funnel, share=0.05)


def _degenerate() -> Iterator[Case]:
    def with_nan(x: Array) -> Array:
        x[2, 500, 1] = np.nan
        return x

    spoilers: dict[str, Callable[[Array], Array]] = {
        "a constant": lambda x: np.broadcast_to(x[0, 0], x.shape),
        "one stuck chain of four": lambda x: np.concatenate([x[:3], x[3:, :1].repeat(x.shape[1], 1)]),
        "four copies of one chain": lambda x: x[[0, 0, 0, 0]],
        "one NaN": with_nan,
        "20 draws a chain": lambda x: x[:, :20],
    }
    for name, spoil in spoilers.items():
        yield Case("degenerate", f"2-D, {name}", "no pass", 2, _then(spoil), share=0.2)


def _then(change: Callable[[Array], Array]) -> Source:
    return lambda exact, rng: change(USUAL.right(exact, rng))

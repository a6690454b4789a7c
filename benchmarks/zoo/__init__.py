"""Right kernels, and bugs planted in them. Each bug is a few lines behind `if bug == ...`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from zoo.coordinates import gibbs, slice_sampler
from zoo.nuts import nuts
from zoo.proposals import barker, hmc, mala, metropolis

FAMILIES: dict[str, Callable] = {
    "NUTS": nuts,
    "HMC": hmc,
    "dense HMC": partial(hmc, dense=True),
    "MALA": mala,
    "Barker": barker,
    "Metropolis": metropolis,
    "slice": slice_sampler,
    "Gibbs": gibbs,
}


@dataclass(frozen=True)
class Specimen:
    """A kernel in the shape that `audit` takes. `held_out` bugs were first run after the audit was tuned."""

    family: str
    bug: str | None = None
    report: str = ""
    held_out: bool = False

    def __call__(self, target, positions, step_size, rng):
        return self.transition(target, positions, step_size, rng)[0]

    def transition(self, target, positions, step_size, rng):
        """The new positions; and the rows' acceptance statistics, if the kernel has any."""
        return FAMILIES[self.family](target, positions, step_size, rng, self.bug)

    def __str__(self):
        return f"{self.family}: {self.bug or 'right'}"


held_out = partial(Specimen, held_out=True)

RIGHT = tuple(map(Specimen, FAMILIES))
BUGS = (
    Specimen("NUTS", "a subtree's boundary is the point before it", "stan#2178"),
    Specimen("NUTS", "stale edge momenta", "stan#2800"),
    Specimen("NUTS", "no U-turn check in subtrees"),
    Specimen("NUTS", "subtrees favour their second half"),
    Specimen("NUTS", "a rejected subtree can give the draw"),
    Specimen("NUTS", "weights ignore the energy"),
    Specimen("NUTS", "a NaN energy error counts as zero"),
    Specimen("NUTS", "the U-turn check looks at one end"),
    Specimen("NUTS", "the total weight is not accumulated"),
    Specimen("NUTS", "the direction is drawn once"),
    held_out("NUTS", "the start has no weight"),
    held_out("NUTS", "weights are capped at 1"),
    held_out("NUTS", "rho sums the half-step momenta"),
    held_out("NUTS", "a second half's U-turn is forgotten"),
    held_out("NUTS", "a subtree's weight is its larger half's"),
    held_out("NUTS", "the edge's gradient is the forward end's"),
    held_out("NUTS", "one of the two checks across subtrees is missing"),
    Specimen("HMC", "the momentum is 0.5% too wide"),
    Specimen("HMC", "the last half step is a whole one"),
    Specimen("HMC", "the energy error has the wrong sign"),
    Specimen("HMC", "a NaN is accepted"),
    Specimen("HMC", "the step shrinks where the gradient is large"),
    held_out("HMC", "a divergence is accepted"),
    held_out("HMC", "the momentum is uniform"),
    held_out("HMC", "the momentum is clipped at 3"),
    held_out("HMC", "energy errors under 0.2 are ignored"),
    Specimen("dense HMC", "a transposed factor of the mass matrix", "blackjax#531"),
    held_out("dense HMC", "the kinetic energy uses the mass matrix's diagonal"),
    Specimen("MALA", "no proposal correction"),
    Specimen("MALA", "the reverse move uses the old gradient"),
    held_out("MALA", "the proposal's variance is doubled in the ratio"),
    held_out("MALA", "the drift is clipped in the proposal only"),
    Specimen("Barker", "the correction has the wrong sign"),
    Specimen("Barker", "the correction is a mean, not a sum"),
    held_out("Barker", "one uniform sets every sign"),
    Specimen("Metropolis", "a rejection is tried again"),
    Specimen("Metropolis", "proposals off the support are drawn again"),
    Specimen("Metropolis", "densities are divided, and underflow"),
    Specimen("Metropolis", "the ratio is tempered by 2%"),
    held_out("Metropolis", "the proposal is off centre by 2%"),
    held_out("Metropolis", "the proposal's width depends on the position"),
    held_out("Metropolis", "the proposal's noise decides acceptance"),
    held_out("Metropolis", "the acceptance probability is at least 0.1%"),
    Specimen("slice", "the bracket's right end is a whole width away", "pymc#5815"),
    Specimen("slice", "the level is uniform in the log"),
    Specimen("slice", "each side may step out 3 times"),
    held_out("slice", "a NaN is inside the slice"),
    held_out("slice", "steps out double, with no check"),
    held_out("slice", "the fifth try is kept, in the slice or not"),
    Specimen("Gibbs", "every coordinate sees the old values"),
    Specimen("Gibbs", "the log density is not updated in a sweep"),
    held_out("Gibbs", "the conditional's variance is used as its sd"),
    held_out("Gibbs", "1e-6 is added to the conditional's variance"),
)

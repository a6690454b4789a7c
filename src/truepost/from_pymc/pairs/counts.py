"""The pairs whose prior is beta, gamma or Dirichlet (Gelman et al., Bayesian Data Analysis).

For an entry x, each of their densities, prior or likelihood, is a constant times

    x^successes (1 - x)^failures exp(-exposure x)

so the posterior is found by adding up those three numbers.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import gammaln, xlogy

from truepost.exact.pairs.families import Beta, Dirichlet, Family, Gamma
from truepost.from_pymc.hyperparameter_ops import op_name
from truepost.from_pymc.interpret import MOVES, UNCHANGED
from truepost.from_pymc.pairs.parameters import Entries, Reader, family, parameters, refusal
from truepost.layout import Array

PRIORS: dict[str | None, type[Beta | Gamma | Dirichlet]] = {
    "Beta": Beta,
    "Uniform": Beta,
    "Gamma": Gamma,
    "Exponential": Gamma,
    "HalfFlat": Gamma,
    "Dirichlet": Dirichlet,
}
# For each likelihood: what its unknown parameter is called, the priors that suit it, and that in words.
_PROBABILITY = "probability", (Beta,), "an entry of a Beta or Uniform(0, 1) variable, or one minus that"
_PROBABILITIES = "probabilities", (Beta, Dirichlet), "the entries of a Dirichlet variable"
_RATE = "rate", (Gamma,), "an entry of a Gamma or Exponential variable, times a known exposure"
LIKELIHOODS: dict[str | None, tuple[str, tuple[type, ...], str]] = {
    **dict.fromkeys(("Bernoulli", "Binomial", "Geometric", "NegativeBinomial"), _PROBABILITY),
    **dict.fromkeys(("Categorical", "Multinomial"), _PROBABILITIES),
    **dict.fromkeys(("Poisson", "Exponential", "Gamma"), _RATE),
}


class Exponents:
    """The three numbers for each free entry, and the log of the constant, summed over the likelihoods."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self.log_constant = reader, 0.0
        self.successes, self.failures, self.exposure = np.zeros((3, reader.layout.size))

    def observe(self, rv: Any, y: Array) -> None:
        """Adds the likelihood of y, or refuses it. The unknown parameter is the last of each family."""
        *others, last = parameters(rv)
        name, known = family(rv), [self._reader.constant(rv, other) for other in others]
        unknown = self._unknown(rv, _reciprocal(last) if name in ("Exponential", "Gamma") else last)
        match name:
            case "Bernoulli" | "Binomial":
                n = known[0] if known else 1
                self._trials(rv, unknown, y, n - y)
                constant = gammaln(n + 1) - gammaln(y + 1) - gammaln(n - y + 1)
            case "Geometric":
                self._trials(rv, unknown, np.ones(y.shape), y - 1)
                constant = np.zeros(())
            case "NegativeBinomial":
                self._trials(rv, unknown, known[0] + 0 * y, y)
                constant = gammaln(y + known[0]) - gammaln(known[0]) - gammaln(y + 1)
            case "Categorical":
                shape = np.broadcast_shapes((*y.shape, 1), unknown.slope.shape)
                chosen = np.broadcast_to(y, shape[:-1]).astype(int).clip(0, shape[-1] - 1)[..., None]
                picked = (np.take_along_axis(np.broadcast_to(part, shape), chosen, -1) for part in unknown)
                self._powers(Entries._make(picked), np.ones(()))
                constant = np.zeros(())
            case "Multinomial":
                self._powers(unknown, y)
                constant = gammaln(y.sum(-1) + 1) - gammaln(y + 1).sum(-1)
            case "Poisson":
                self._events(unknown, y, np.ones(y.shape))
                constant = -gammaln(y + 1)
            case _:
                alpha = known[0] if known else 1
                self._events(unknown, alpha + 0 * y, y)
                constant = xlogy(alpha - 1, y) - gammaln(alpha)
        self.log_constant += constant.sum()

    def posterior(self, rv: Any) -> tuple[Family, float]:
        """That of a free variable, and the log of its normaliser over its prior's."""
        kind, shape, place = (
            PRIORS[family(rv)],
            self._reader.graphs.shapes[rv],
            self._reader.layout.slices[rv.name],
        )
        prior = [np.broadcast_to(part, shape) for part in self._prior(rv)]
        counts = self.successes, self.exposure if kind is Gamma else self.failures
        updated = [
            np.array(part + count[place].reshape(shape)) for part, count in zip(prior, counts, strict=False)
        ]
        if not all((part > 0).all() for part in updated):
            raise refusal(rv, "an entry has a flat prior and no data, and so an improper posterior")
        of_prior = 0.0 if family(rv) == "HalfFlat" else kind.log_normaliser(*prior)
        return kind(rv.name, *updated), kind.log_normaliser(*updated) - of_prior

    def _prior(self, rv: Any) -> list[Array]:
        """The parameters of the prior, as a member of its posterior's family."""
        name, given = family(rv), parameters(rv)
        if name in ("Gamma", "Exponential"):
            given[-1] = _reciprocal(given[-1])
        known = [self._reader.constant(rv, parameter) for parameter in given]
        if name == "Uniform":
            if (known[0] != 0).any() or (known[1] != 1).any():
                raise refusal(rv, "only from 0 to 1 is it a beta distribution")
            return [np.ones(()), np.ones(())]
        if name == "HalfFlat":
            return [np.ones(()), np.zeros(())]
        return [np.ones(()), *known] if name == "Exponential" else known

    def _unknown(self, rv: Any, parameter: Any) -> Entries:
        """Each entry is c, c x or c (1 - x), for an x whose prior suits the likelihood."""
        found = self._reader.entries(parameter)
        if found is None or not self._suits(rv, found):
            raise self._unsuited(rv)
        return found

    def _suits(self, rv: Any, entries: Entries) -> bool:
        column, slope, offset = entries
        _, priors, _ = LIKELIHOODS[family(rv)]
        return (
            bool(((slope == 0) | (offset == np.maximum(-slope, 0))).all())
            and all(PRIORS.get(family(x)) in priors for x in self._reader.owners(column[slope != 0]))
            and all(PRIORS.get(family(x)) is Beta for x in self._reader.owners(column[slope < 0]))
        )

    def _unsuited(self, rv: Any) -> Exception:
        what, _, wanted = LIKELIHOODS[family(rv)]
        involved = self._reader.involved(parameters(rv)[-1])
        return refusal(rv, f"it makes its {what} of {involved}, where a closed form needs {wanted}")

    def _trials(self, rv: Any, p: Entries, successes: Array, failures: Array) -> None:
        complement = Entries(p.column, -p.slope, 1 - p.offset)
        if not self._suits(rv, complement):
            raise self._unsuited(rv)
        self._powers(p, successes)
        self._powers(complement, failures)

    def _events(self, rate: Entries, counts: Array, times: Array) -> None:
        """rate^counts exp(-times · rate)"""
        self._powers(rate, counts)
        column, slope, offset, times = np.broadcast_arrays(*rate, times)
        np.add.at(self.exposure, column, slope * times)
        self.log_constant -= (offset * times).sum()

    def _powers(self, entries: Entries, exponents: Array) -> None:
        """entries^exponents"""
        column, slope, offset, exponents = np.broadcast_arrays(*entries, exponents)
        np.add.at(self.successes, column, exponents * (slope > 0))
        np.add.at(self.failures, column, exponents * (slope < 0))
        self.log_constant += xlogy(exponents, np.where(slope > 0, slope, offset)).sum()


def _reciprocal(scale: Any) -> Any:
    """PyMC holds a rate as its reciprocal, which is undone here wherever the graph shows it."""
    op, inputs = (scale.owner.op, scale.owner.inputs) if scale.owner else (None, [])
    if isinstance(op, MOVES + UNCHANGED) and len(scale.owner.outputs) == 1:
        return op(_reciprocal(inputs[0]), *inputs[1:])
    if op_name(op) == "Reciprocal":
        return inputs[0].astype("float64")
    if op_name(op) == "TrueDiv":
        return inputs[1].astype("float64") / inputs[0]
    return pt.reciprocal(scale.astype("float64"))

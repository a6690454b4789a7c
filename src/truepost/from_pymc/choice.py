"""Which of a model's variables to integrate numerically, and what to tell the user if no choice will do.

A variable whose prior is not Gaussian must be a hyperparameter. A Normal or Flat one becomes one only when a
refusal names it as a remedy: as a factor of a product, or as the argument of a function that is not linear.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from truepost.errors import NotExactError
from truepost.from_pymc import priors
from truepost.from_pymc.forms import Refusal, named
from truepost.from_pymc.graphs import Graphs, NotGaussian, Term
from truepost.models.hyperparameter import MAX_HYPERPARAMETERS

MAX_CHOICES = 60
PAST_THE_LIMIT = f"hyperparameters, and at most {MAX_HYPERPARAMETERS} can be integrated"
# A refusal of any other distribution is put down to the distribution, and not to its parameters.
MAY_BE_GAUSSIAN = {
    "Normal",
    "MvNormal",
    "MatrixNormal",
    "KroneckerNormal",
    "ZeroSumNormal",
    "Flat",
    "CAR",
    "ICAR",
}
MAY_BE_GAUSSIAN |= {
    "RandomWalk",
    "AutoRegressive",
    "EulerMaruyama",
    "PartialObserved",
    "LogNormal",
    "LogitNormal",
}


def with_fewest_hyperparameters[T](graphs: Graphs, parse: Callable[[list[Any]], T]) -> T:
    """The first choice that `parse` takes, the smallest first."""

    def size(choice: Collection[Any]) -> int:
        return sum(priors.count(rv, graphs.shapes[rv]) for rv in choice)

    def sized(rvs: Collection[Any]) -> str:
        return " and ".join(rv.name + f" ({size([rv]):,} numbers)" * (size([rv]) > 1) for rv in rvs)

    transforms, needed = graphs.model.rvs_to_transforms, []
    for rv in graphs.free:
        is_transformed = transforms[rv] is not None and not graphs.zero_sums[rv]
        if priors.family(rv) not in (None, "Normal", "Flat") or (priors.family(rv) and is_transformed):
            needed.append(rv)
        elif is_transformed:
            raise NotExactError(_wrong_family(priors.title(rv), is_data=False))
    if size(needed) > MAX_HYPERPARAMETERS:
        raise NotExactError(
            f"the priors of {sized(needed)} are not Gaussian. That makes {size(needed):,} {PAST_THE_LIMIT}. "
            "Give the others Normal priors, let them share one value, or fix them with pm.do"
        )

    waiting, refusals = [frozenset(needed)], dict[frozenset[Any], NotGaussian]()
    while waiting and len(refusals) < MAX_CHOICES:
        waiting.remove(choice := min(waiting, key=size))
        try:
            with graphs.blaming("the model"):
                return parse([rv for rv in graphs.free if rv in choice])
        except NotGaussian as refusal:
            refusals[choice] = refusal
            for wider in (choice.union(rvs) for rvs in refusal.remedies if all(map(priors.family, rvs))):
                if size(wider) <= MAX_HYPERPARAMETERS and wider not in (*waiting, *refusals):
                    waiting.append(wider)

    (_, first), last = next(iter(refusals.items())), refusals[choice]
    message = str(first)
    if last is not first:
        added = [rv for rv in graphs.free if rv in choice and rv not in needed]
        message += f". With {named(added)} integrated numerically, {last}"
    if remedies := sorted(last.remedies, key=size):
        message += f". Fixing {', or '.join(map(sized, remedies))} would mend that, as pm.do can. "
        if (total := size(choice.union(remedies[0]))) > MAX_HYPERPARAMETERS:
            message += f"Left free, that makes {total:,} {PAST_THE_LIMIT}"
        else:
            message += "To be integrated, a variable needs a prior such as Normal or HalfNormal"
    raise NotExactError(message)


@contextmanager
def in_its_own_terms(term: Term, is_prior: bool) -> Iterator[None]:
    """Says that a distribution is not Gaussian, in place of what its log density does."""
    try:
        yield
    except Refusal:
        op = term.variable.owner.op
        is_written_out = term.logp is term.variable or type(op).__name__.startswith("Custom")
        if is_prior or is_written_out or priors.distribution(op) in MAY_BE_GAUSSIAN:
            raise
        raise NotGaussian(_wrong_family(term.title, term.is_data)) from None


def _wrong_family(title: str, is_data: bool) -> str:
    if is_data:
        return (
            f"the likelihood of {title} is not Gaussian. An exact answer needs data that are Normal, "
            "MvNormal or LogNormal given a few hyperparameters, or a conjugate pair. To test a sampler on "
            "other shapes, use truepost.audit"
        )
    return (
        f"the prior of {title} is not Gaussian, nor one that a hyperparameter may have, such as a "
        "HalfNormal, Gamma, Beta, StudentT or LKJCholeskyCov. Use one of those, or fix it with pm.do"
    )

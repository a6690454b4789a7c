"""Rejected tests in the user's words and units, worst first.

One fault sets off many statistics. The wording looks for the simplest explanation of them: one error that a
group of entries shares, then single entries, and only then a combination in whitened coordinates.
"""

from truepost.checks.draws import Draws
from truepost.checks.error_bound import MomentErrors
from truepost.checks.explain import joint, marginals, shapes
from truepost.checks.significance import Rejection
from truepost.checks.summary import Summary
from truepost.results import Finding


def describe(
    summary: Summary, errors: MomentErrors, rejections: list[Rejection], original: Draws
) -> list[Finding]:
    explanations = [
        *shapes.hyperparameter_tails(summary, rejections),
        *marginals.means(summary, errors, rejections),
        *marginals.sds(summary, errors, rejections),
        *marginals.chains(summary, rejections),
        *marginals.outliers(summary, rejections, original),
    ]
    explanations += joint.dependence(summary, rejections, marginals_right=not explanations)
    explanations = explanations or list(joint.combinations(summary, rejections))
    # Normal scores are bounded, so an error of the centre or scale changes their shape too.
    if summary.exact.is_gaussian or not explanations:
        explanations += shapes.tails_and_skews(summary, rejections, alone=not explanations)
    explanations = explanations or [joint.last_resort(summary, rejections)]
    explanations.sort(key=lambda each: -each.size)
    return [Finding(each.message, each.kind, p_value=each.p_value) for each in explanations]

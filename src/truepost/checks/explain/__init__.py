"""Signals in the user's words and units, worst first.

One fault sets off many statistics. The wording looks for the simplest account of them: one error that a
group of entries shares, then single entries, and only then a combination in whitened coordinates.
"""

from truepost.checks.explain import joint, marginals, shapes
from truepost.checks.precision import Errors
from truepost.checks.run import Run
from truepost.checks.significance import Signal
from truepost.results import Finding


def describe(run: Run, errors: Errors, signals: list[Signal]) -> list[Finding]:
    accounts = [
        *shapes.scalar_tails(run, signals),
        *marginals.means(run, errors, signals),
        *marginals.sds(run, errors, signals),
        *marginals.chains(run, signals),
        *marginals.outliers(run, signals),
    ]
    accounts += joint.dependence(run, signals, marginals_right=not accounts)
    accounts = accounts or list(joint.combinations(run, signals))
    accounts += shapes.tails_and_skews(run, signals, alone=not accounts)
    accounts = accounts or [joint.last_resort(run, signals)]
    accounts.sort(key=lambda account: -account.size)
    return [Finding(account.message, account.kind, p_value=account.p_value) for account in accounts]

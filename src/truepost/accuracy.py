"""What "exact" means in numbers."""

import sys

# The largest error of a closed form: of a mean in posterior sds, and of a covariance in products of two sds.
LIMIT = 1e-6
# The spacing of float64 numbers at 1.
EPS = sys.float_info.epsilon


def evidence_unit(log_evidence: float) -> float:
    """A log evidence is right to LIMIT of this unit: to six decimals, or to ten digits if it is large."""
    return max(1.0, 1e-4 * abs(log_evidence))

"""What a check concludes, with all that a report needs to show it."""

from truepost.results.evidence import AuditCell, Covariances, Diagnostics, ErrorCurve, Evidence, Moments
from truepost.results.result import Coverage, Finding, Result, Run, Verdict, rounded_up

__all__ = [
    "AuditCell",
    "Covariances",
    "Coverage",
    "Diagnostics",
    "ErrorCurve",
    "Evidence",
    "Finding",
    "Moments",
    "Result",
    "Run",
    "Verdict",
    "rounded_up",
]

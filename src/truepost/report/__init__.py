"""Pages and plots, from results alone. Matplotlib loads only when something is drawn."""

from truepost.report.stored import read_results
from truepost.report.verdicts import write_report

__all__ = ["read_results", "write_report"]

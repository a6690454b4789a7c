"""Pages, plots and text, from results alone. Matplotlib loads only when something is drawn."""

from truepost.report.document import write_report
from truepost.report.stored import read_results, result_to_dict
from truepost.report.summary import result_to_dataframe, result_to_html

__all__ = ["read_results", "result_to_dataframe", "result_to_dict", "result_to_html", "write_report"]

"""From a results folder to findings, charts and paper tables. Torch is never imported."""

from graphgym_ext.report.charts.render import save_charts
from graphgym_ext.report.comparisons import Comparison, compare
from graphgym_ext.report.study import Study
from graphgym_ext.report.write import write_report

__all__ = ["Comparison", "Study", "compare", "save_charts", "write_report"]

"""report.html: one offline page without scripts, rendered from stored JSON."""

from tfrec_debias.evaluation.report.pages import render_chart, render_comparison, render_run

__all__ = ["render_chart", "render_comparison", "render_run"]

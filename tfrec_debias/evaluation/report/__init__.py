"""Renders report.html, an offline page without scripts, from the JSON that a run or a comparison stores."""

from tfrec_debias.evaluation.report.pages import Evaluation, render_comparison, render_run

__all__ = ["Evaluation", "render_comparison", "render_run"]

"""Draws how the interval of a blocked region's rate narrows as more of it is explored."""

import pandas as pd

from tfrec_debias.evaluation.report.chart import BLUE, ORANGE, format_ticks, new_axes, report_style, to_svg


def draw_narrowing(steps: pd.DataFrame, truth: float) -> str:
    """Returns an SVG. `steps` has `whatif`'s total after each number of impressions, which is its index."""
    with report_style():
        axes, places = new_axes("Explored impressions", "Conversion rate in the region", width=560), range(len(steps))
        axes.figure.set_facecolor("white")
        axes.vlines(places, steps["cvr_lower"], steps["cvr_upper"], BLUE, linewidth=3)
        axes.plot(places, steps["cvr"], "o", color=BLUE, markersize=8, label="predicted, with its 90% interval")
        axes.axhline(truth, color=ORANGE, linestyle="--", label="true")
        axes.set(xticks=places, xticklabels=[f"{count:,}" for count in steps.index], xlim=(-0.5, len(steps) - 0.5))
        axes.set_ylim(bottom=0)
        format_ticks(axes.yaxis, percent=True)
        return str(to_svg(axes, "The interval of the region's conversion rate against the explored impressions"))

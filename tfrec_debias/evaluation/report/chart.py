"""Matplotlib in the report's style, with SVG output that can stand inside a page."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from markupsafe import Markup
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, PURPLE, GREY = "#1f62a8", "#c8550a", "#12805c", "#84489c", "#4a5058"
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so that it can be searched and copied
    "svg.hashsalt": "report",  # the same numbers always give the same file
    "text.parse_math": False,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 12,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], "#30353c"),
    **dict.fromkeys(["axes.spines.left", "axes.spines.right", "axes.spines.top", "ytick.left"], False),
    **dict.fromkeys(["axes.grid", "axes.axisbelow"], True),
    "axes.grid.axis": "y",
    "axes.edgecolor": "#8a9099",
    "axes.formatter.useoffset": False,
    **dict.fromkeys(["legend.frameon", "legend.borderaxespad", "legend.labelspacing"], 0),
    "legend.columnspacing": 1.2,
    "grid.color": "#e1e4e8",
    "lines.linewidth": 2,
}
_SVG = Markup(
    '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" width="{0:g}" height="{1:g}" '
    'viewBox="0 0 {0:g} {1:g}" role="img" aria-label="{2}" stroke-linejoin="round">'
)
_LOCK = threading.RLock()  # Matplotlib's settings belong to the whole process


@contextmanager
def report_style() -> Iterator[None]:
    """Replaces the user's Matplotlib settings for a while. Draw and save each chart inside it."""
    with _LOCK, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has fonts of its own
        yield


def new_axes(x_label: str, y_label: str, *, width: int = 440, height: int = 270) -> Axes:
    """Returns an empty chart of that size in pixels. Its margins are fixed, since fitting them takes a second pass."""
    figure = Figure((width / 72, height / 72), dpi=72)
    axes = figure.add_axes((66 / width, 44 / height, 1 - 86 / width, 1 - 78 / height), xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    return axes


def format_ticks(axis: Axis, *, percent: bool) -> None:
    """Labels an axis with plain numbers or percentages. Call it after the data are drawn and the scale is set."""
    if axis.get_scale() == "log":
        low, high = axis.get_data_interval()
        if high / low < 10:
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        else:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,), numticks=7))
        axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda tick, _: f"{100 * tick:g}%" if percent else f"{tick:g}")


def to_svg(axes: Axes, title: str) -> Markup:
    """Returns the chart, with its legend, as an `<svg>` element. `title` is its name for screen readers."""
    # Left to itself, the legend would skip every label that starts with an underscore, and not only the default ones.
    named = [each for each in (*axes.patches, *axes.lines) if not re.fullmatch(r"(_child\d+)?", str(each.get_label()))]
    axes.legend(handles=named, loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    axes.figure.canvas.print_figure(file := io.StringIO(), format="svg")
    # The file starts with a style sheet that would apply to the whole page, and its groups' ids repeat in each chart.
    body = re.sub(r'<g id="[^"]*"', "<g", file.getvalue().partition("</defs>")[2])
    return _SVG.format(*axes.figure.bbox.size, title) + Markup(re.sub(r"\s*\n\s*", " ", body))

"""The geometry of a small chart, which templates/chart.svg draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Literal

import numpy as np

BLUE, ORANGE, GREEN, PURPLE, GREY = "#1f62a8", "#c8550a", "#12805c", "#84489c", "#4a5058"
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 18, 30, 42
_LEGEND_KEY, _LETTER = 46, 5.5  # pixels


@dataclass(frozen=True)
class Axis:
    label: str
    percent: bool = False
    log: bool = False
    from_zero: bool = False
    whole: bool = False


@dataclass(frozen=True)
class Series:
    """`steps` has one more x than y. `low` and `high` give `dots` whiskers, and a line a band."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    colour: str = BLUE
    kind: Literal["line", "marked", "dots", "steps"] = "line"
    dashed: bool = False
    low: Sequence[float] = ()
    high: Sequence[float] = ()


class Scale:
    """Maps the range of `values` onto the pixels from `start` to `end`, with round ticks."""

    def __init__(self, axis: Axis, values: Sequence[float], start: float, end: float) -> None:
        self._axis, self.start, self.end = axis, start, end
        low, high = min([*values, *[0] * axis.from_zero]), max(values)
        if high - low <= 1e-5 * abs(high):
            margin = 1 if axis.whole else abs(high) / 20 or 1
            low, high = low - margin * (not axis.from_zero), high + margin
        ticks = _log_ticks(low, high) if axis.log else []
        if len(ticks) < 3:
            ticks = _linear_ticks(low, high, axis.whole)
        if axis.log:
            ticks = [tick for tick in ticks if low <= tick <= high]
        else:
            low, high = ticks[0], ticks[-1]
        self._low, self._high = map(self._stretch, (low, high))
        self.ticks = list(zip(map(self, ticks), _labels(ticks, axis), strict=True))

    def _stretch(self, value: float) -> float:
        return math.log(value) if self._axis.log else value

    def __call__(self, value: float) -> float:
        share = (self._stretch(value) - self._low) / (self._high - self._low)
        return round(self.start + share * (self.end - self.start), 1)


def _labels(ticks: list[float], axis: Axis) -> list[str]:
    """Those of a linear axis all have as many decimals."""
    factor, unit = (100, "%") if axis.percent else (1, "")
    if axis.log:
        return [f"{tick * factor:g}{unit}" for tick in ticks]
    decimals = max(-math.floor(math.log10((ticks[1] - ticks[0]) * factor) + 1e-3), 0)
    return [f"{tick * factor:.{decimals}f}{unit}" for tick in ticks]


def _linear_ticks(low: float, high: float, whole: bool) -> list[float]:
    least = max((high - low) / 6, whole)
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** math.floor(math.log10(least))) >= least)
    return [index * step for index in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    factors = (1, 2, 5) if high / low < 500 else (1,)
    ticks = [tick for power in powers for factor in factors if low <= (tick := factor * 10.0**power) <= high]
    return ticks[:: len(ticks) // 9 + 1]


@dataclass(frozen=True)
class Chart:
    title: str
    x_axis: Axis
    y_axis: Axis
    series: Sequence[Series]
    caption: str = ""
    shaded: tuple[float, str] | None = None
    """From which x on to shade the chart, and what to write there."""
    width: int = field(default=440, kw_only=True)
    height: int = field(default=270, kw_only=True)

    @cached_property
    def x(self) -> Scale:
        return Scale(self.x_axis, [x for each in self.series for x in each.x], _LEFT, self.width - _RIGHT)

    @cached_property
    def y(self) -> Scale:
        values = [y for each in self.series for y in (*each.y, *each.low, *each.high)]
        return Scale(self.y_axis, values, self.height - _BOTTOM, _TOP)

    @property
    def legend(self) -> list[tuple[float, Series]]:
        """Each named series, and where its key starts."""
        named = [each for each in self.series if each.label]
        starts = accumulate((_LEGEND_KEY + round(_LETTER * len(each.label)) for each in named), initial=_LEFT)
        return list(zip(starts, named, strict=False))

    def line(self, series: Series) -> str:
        if series.kind == "steps":
            return self._points(np.repeat(series.x, 2), [0, *np.repeat(series.y, 2), 0])
        return self._points(series.x, series.y)

    def band(self, series: Series) -> str:
        return self._points([*series.x, *reversed(series.x)], [*series.low, *reversed(series.high)])

    def _points(self, xs: Sequence[float] | np.ndarray, ys: Sequence[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))

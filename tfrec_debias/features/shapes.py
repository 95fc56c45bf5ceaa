"""The layout that follows from an encoder's statistics."""

from math import prod

from tfrec_debias.features import calendar, sequences
from tfrec_debias.features.layout import Field, Layout
from tfrec_debias.features.statistics import Statistics

CROSS_BINS, _MOST_CROSS_ROWS = 10, 2_000_000


def level_counts(statistics: Statistics) -> dict[str, int]:
    """Counts the levels of each feature that can be crossed. The embedded features come first."""
    counts = {name: vocabulary.size + 1 for name, vocabulary in statistics.categorical.items()}
    counts |= {part: calendar.SIZES[part] + 1 for part in statistics.calendar}
    return counts | dict.fromkeys(statistics.numeric, CROSS_BINS)


def layout_of(statistics: Statistics) -> Layout:
    levels = level_counts(statistics)
    fields = [Field(name, levels[name]) for name in [*statistics.categorical, *statistics.calendar]]
    crosses = []
    for index, cross in enumerate(statistics.crosses):
        most = _MOST_CROSS_ROWS if index in statistics.growing_crosses else max(2 * statistics.rows, 1_000)
        rows = min(prod(levels[name] for name in cross), most, _MOST_CROSS_ROWS) + 1
        crosses.append(Field(" x ".join(cross), rows, is_cross=True))
    computed = [f"{wave}({part})" for part in statistics.calendar if statistics.cyclic for wave in ("sin", "cos")]
    computed += [f"missing({name})" for name, each in statistics.vectors.items() if each.missing]
    computed += [f"{summary}({name})" for name in statistics.sequences for summary in sequences.SUMMARIES]
    computed += [f"rate({', '.join(each.columns)})" for each in statistics.target_encodings]
    lists = [Field(name, v.size + 1, v.slots, is_list=True) for name, v in statistics.multi_valued.items()]
    for name, each in statistics.sequences.items():
        lists.append(Field(name, levels[each.shares], each.slots, is_list=True, shares=each.shares))
    vectors = tuple((name, len(each.axes[0])) for name, each in statistics.vectors.items())
    flagged = tuple(name for name, column in statistics.numeric.items() if column.missing)
    return Layout((*fields, *crosses, *lists), tuple(statistics.numeric), flagged, tuple(computed), vectors)

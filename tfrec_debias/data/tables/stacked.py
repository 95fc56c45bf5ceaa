"""Reads the features of a small DataFrame, for which the time goes into the columns and not the rows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.data.cells.kinds import Kind, plain
from tfrec_debias.data.files.formats import to_arrow
from tfrec_debias.data.files.sources import MAX_COLUMNS, Batch
from tfrec_debias.data.tables.inputs import read_features, to_arrays
from tfrec_debias.data.tables.reader import Reader, Rows

FRAME = "the DataFrame"
_CELLWISE = (Kind.CATEGORY, Kind.NUMBER)
_MOST_ROWS, _MOST_CELLS = 4096, 1 << 21  # such a frame is one batch


def read_stacked(frame: Any, reader: Reader, kinds: Mapping[str, Kind]) -> dict[str, np.ndarray]:
    """Returns those features that can be read many at a time, which is none unless `frame` is a small DataFrame.

    Columns of one type and kind are laid end to end and read as one, since a category or a number depends on no
    other cell. An error would name the wrong cell, so after one, read the columns apart.
    """
    if not (isinstance(frame, pd.DataFrame) and 0 < len(frame) <= _MOST_ROWS and frame.size <= _MOST_CELLS):
        return {}
    places = {str(name): place for place, name in enumerate(frame.columns.tolist())}
    stacks: defaultdict[tuple[Kind, Any], dict[str, Any]] = defaultdict(dict)
    for name, kind in kinds.items() if len(places) == frame.shape[1] <= MAX_COLUMNS else ():
        if kind in _CELLWISE and name in places and name not in reader.expressions:
            cells = frame._get_column_array(places[name])  # type: ignore[operator]  # a Series takes 20 times as long
            if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
                stacks[kind, cells.dtype][name] = cells
            elif isinstance(cells, pd.arrays.ArrowStringArray):
                stacks[kind, str][name] = cells.__arrow_array__()
            else:  # the type of a column of objects depends on its cells
                cells = plain(to_arrow(frame.iloc[:, places[name]]))
                stacks[kind, str(cells.type)][name] = pa.chunked_array([cells])
    columns: dict[str, np.ndarray] = {}
    for (kind, dtype), stack in stacks.items():
        if isinstance(dtype, np.dtype):
            cells = pa.array(np.concatenate([*stack.values()]), from_pandas=True)
        else:
            cells = pa.concat_arrays([chunk for column in stack.values() for chunk in column.chunks])
        name = next(iter(stack))
        rows = Rows(reader, Batch(pa.table({name: cells}), FRAME))
        columns |= zip(stack, to_arrays(read_features(rows, {name: kind}))[name].reshape(len(stack), -1), strict=True)
    return columns

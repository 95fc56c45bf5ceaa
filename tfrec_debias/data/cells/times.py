"""Numbers that are times in another notation than epoch seconds, as which they would all fall in 1970."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPREADSHEET, EPOCH = "spreadsheet", "epoch"
_SERIAL_DATES = 36_526, 55_000  # the years 2000 to 2050
_SHORT_DATE = r"^[1-3]\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_SHORT_FORMATS = {"%y%m%d": f"{_SHORT_DATE}$", "%y%m%d%H": rf"{_SHORT_DATE}([01]\d|2[0-3])$"}


def lookalike(numbers: pa.Array) -> str | None:
    """Returns the `time_format` that all of these numbers, given as text, seem to have."""
    if not len(numbers) or abs(float(numbers[0].as_py())) >= 1e8:
        return None
    values = numbers.cast(pa.float64()).to_numpy()
    if _SERIAL_DATES[0] <= values.min() and values.max() < _SERIAL_DATES[1]:
        return SPREADSHEET
    fitting = (each for each, form in _SHORT_FORMATS.items() if not pc.match_substring_regex(numbers, form).false_count)
    return next(fitting, None)


def serial_seconds(days: np.ndarray) -> np.ndarray:
    """Converts a spreadsheet's days since 1900 to seconds since 1970 on the same clock. Others become NaN."""
    return np.where((days > 60) & (days < 100_000), np.round((days - 25_569) * 86_400), np.nan)

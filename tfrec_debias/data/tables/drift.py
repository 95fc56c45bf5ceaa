"""Notes where a table to score looks unlike training's, which is how a wrong column or unit shows."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from tfrec_debias.data.sampling import spread
from tfrec_debias.data.tables.inputs import to_arrays

_SAMPLE, _FEWEST_ROWS = 1024, 50
_FAR, _MOST = 0.2, 0.5  # as shares of the rows


class Profile(BaseModel):
    """One feature in training. `unseen` is for categories, and `usual`, which holds 97% of the values, for numbers."""

    missing: float
    unseen: float | None = None
    usual: tuple[float, float] | None = None


class Drift:
    """Compares a sample of each batch with the profiles. `find_unseen` marks the categories that the model lacks."""

    def __init__(self, profiles: Mapping[str, Profile], find_unseen: Callable[[np.ndarray], np.ndarray]) -> None:
        self._profiles, self._find_unseen, self._rows = profiles, find_unseen, 0
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, features: pa.Table) -> None:
        if self._counts_in(len(features)):
            sample = features.select(list(self._profiles)).take(spread(len(features), _SAMPLE))
            self._add(to_arrays(sample), len(features))

    def add_columns(self, columns: Mapping[str, np.ndarray]) -> None:
        if self._counts_in(rows := len(next(iter(columns.values())))):
            sample = spread(rows, _SAMPLE) if rows > _SAMPLE else slice(None)
            self._add({name: columns[name][sample] for name in self._profiles}, rows)

    def _counts_in(self, rows: int) -> bool:
        return bool(self._profiles) and (rows >= _FEWEST_ROWS or self._rows > 0)

    def _add(self, sample: Mapping[str, np.ndarray], rows: int) -> None:
        def count(what: str, names: list[str], cells: np.ndarray) -> None:
            self._counts.update(
                dict(zip(((name, what) for name in names), (cells.mean(1) * rows).tolist(), strict=True))
            )

        if names := [name for name, profile in self._profiles.items() if profile.unseen is not None]:
            count("unseen", names, self._find_unseen(np.column_stack([sample[name] for name in names])).T)
        if names := [name for name, values in sample.items() if values.dtype == object]:
            count("missing", names, ~np.stack([sample[name] for name in names]).astype(bool))
        if names := [name for name, values in sample.items() if values.dtype != object]:
            # A vector is missing as a whole, so its first entry stands for it.
            values = np.stack([each if each.ndim == 1 else each[:, 0] for each in map(sample.__getitem__, names)])
            low, high = np.array([self._profiles[name].usual or (-np.inf, np.inf) for name in names], values.dtype).T
            count("missing", names, np.isnan(values))
            count("unusual", names, (values < low[:, None]) | (values > high[:, None]))
        self._rows += rows

    def notes(self, origin: str) -> list[str]:
        notes = []
        for name, profile in self._profiles.items() if self._rows else ():
            missing, unseen, unusual = (
                self._counts[name, what] / self._rows for what in ("missing", "unseen", "unusual")
            )
            if abs(missing - profile.missing) > _FAR:
                notes.append(
                    f"{name!r} is missing in {missing:.0%} of {origin}, against {profile.missing:.0%} in training."
                )
            if profile.unseen is not None and unseen - profile.unseen > _FAR:
                notes.append(
                    f"{name!r} has an unseen value in {unseen:.0%} of {origin}, against {profile.unseen:.0%} in "
                    "validation. Check that it is the same column, written alike."
                )
            if profile.usual and unusual > _MOST:
                notes.append(
                    f"{name!r} lies outside {profile.usual[0]:g} to {profile.usual[1]:g} in {unusual:.0%} of {origin}, "
                    "and hardly ever did in training. Check its unit."
                )
        return notes

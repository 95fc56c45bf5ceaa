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
        if not self._profiles or (len(features) < _FEWEST_ROWS and not self._rows):
            return
        rows = spread(len(features), _SAMPLE)
        columns, found = to_arrays(features.select(list(self._profiles)).take(rows)), {}
        if categories := [name for name, profile in self._profiles.items() if profile.unseen is not None]:
            unseen = self._find_unseen(np.column_stack([columns[name] for name in categories]))
            found = {(name, "unseen"): cells for name, cells in zip(categories, unseen.T, strict=True)}
        for name, values in columns.items():
            found[name, "missing"] = values == b"" if values.dtype == object else np.isnan(values)
            if usual := self._profiles[name].usual:
                found[name, "unusual"] = (values < usual[0]) | (values > usual[1])
        self._counts.update({key: cells.mean() * len(features) for key, cells in found.items()})
        self._rows += len(features)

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

"""Side tables, joined by lookup so that the rows of the log keep their number and order."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from tfrec_debias.config import Join
from tfrec_debias.data.kinds import Kind, convert
from tfrec_debias.data.sources import Source, concatenate
from tfrec_debias.errors import InputError, suggest


def combine_keys(parts: Sequence[pa.Array]) -> pa.Array:
    """One text key from category columns; null where any part is missing."""
    return pc.binary_join_element_wise(*(pc.if_else(pc.equal(p, ""), None, p) for p in parts), "\x1f")


class SideTable:
    """A side table, held in memory."""

    def __init__(self, join: Join, expected: Collection[str]) -> None:
        source = Source(join.table, expected)
        self.name = "the side DataFrame" if isinstance(join.table, pd.DataFrame) else source.name
        self.key = join.key
        for name in self.key:
            if name not in source.columns:
                raise InputError(f"{self.name} has no key column {name!r}. {suggest(name, source.columns)}")
        self.columns = [name for name in source.columns if name and name not in self.key]
        parts = [batch.table for batch in source.batches(self.key + self.columns)]
        if not parts:
            raise InputError(f"{self.name} has no rows. Fill it or remove it from data.join.")
        self.table = concatenate(parts)

    @cached_property
    def _keys(self) -> pa.Array:
        keys = combine_keys([convert(self.table[name], Kind.CATEGORY) for name in self.key])
        counts = keys.drop_null().value_counts()
        if len(repeated := counts.filter(pc.greater(counts.field("counts"), 1))):
            value = repeated[0]["values"].as_py().replace("\x1f", ", ")
            raise InputError(
                f"{self.name}: the key {', '.join(self.key)} = {value!r} is on more than one row. "
                "Keep one row for each key, or add the column that tells them apart to `key`."
            )
        return keys

    def locate(self, keys: Sequence[pa.Array]) -> pa.Array:
        """The row of this table for each key, or null."""
        return pc.index_in(combine_keys(keys), self._keys, skip_nulls=True)

    def save(self, path: Path) -> None:
        pyarrow.parquet.write_table(self.table, path)

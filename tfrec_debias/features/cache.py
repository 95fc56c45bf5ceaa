"""Encoded features on disk, and the tf.data pipeline that reads them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfrec_debias._memory import reuse_freed_memory, scoring_rows
from tfrec_debias._threads import in_threads
from tfrec_debias.data.logs.log import Log
from tfrec_debias.data.sampling import spread
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.layout import PADDING, Field, Layout
from tfrec_debias.features.statistics import QUANTILES

Arrays = dict[str, np.ndarray]

UNKNOWN_RATE = 0.01
"""The share of training ids replaced by their out-of-vocabulary id, so that its row is trained."""
CONFOUNDER_BINS = QUANTILES // 2
_BLOCK_ROWS, _WINDOW_BLOCKS = 1024, 1024


@dataclass(frozen=True)
class Cache:
    """Memory-mapped matrices with one row for each row of the log."""

    layout: Layout
    ids: np.ndarray
    dense: np.ndarray
    highest_ids: np.ndarray | None = None  # by slot; a higher id reads as unknown
    dense_range: tuple[np.ndarray, np.ndarray] | None = None  # dense values are clipped to it

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def write(cls, log: Log, encoder: Encoder, folder: Path, confounders: Encoder | None = None) -> Self:
        """Encodes the log. Confounders become extra fields at the end, numeric ones by quantile."""
        reuse_freed_memory()
        layout, stored = encoder.layout, encoder.layout
        if confounders:
            binned = (Field(name, CONFOUNDER_BINS + 1) for name in confounders.layout.numeric)
            stored = replace(layout, fields=(*layout.fields, *confounders.layout.fields, *binned))

        def encode(batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
            features = encoder.encode_batch(batch)
            matrix = np.asarray(features["ids"])
            if confounders:
                extra, numeric = confounders.encode_batch(batch), len(confounders.layout.numeric)
                ranks = extra["dense"].numpy()[:, numeric : 2 * numeric]
                bins = np.minimum(ranks * CONFOUNDER_BINS, CONFOUNDER_BINS - 1).astype(np.int32) + 1
                bins += stored.unknown_ids[stored.slots - numeric :]
                matrix = np.hstack([matrix, extra["ids"].numpy() + (layout.table_rows - 1), bins])
            return matrix, np.asarray(features["dense"])

        with (folder / "ids").open("wb") as ids_file, (folder / "dense").open("wb") as dense_file:
            for ids, dense in in_threads(encode, log.batches()):
                ids.tofile(ids_file)
                dense.tofile(dense_file)
        return cls(
            stored,
            _map(folder / "ids", np.int32, (len(log), stored.slots)),
            _map(folder / "dense", np.float32, (len(log), stored.dense_width)),
        )

    def restricted(self, layout: Layout) -> Self:
        """Returns a view of the fields of `layout`, which must be the first of this cache."""
        highest = None if self.highest_ids is None else self.highest_ids[: layout.slots]
        return replace(self, layout=layout, ids=self.ids[:, : layout.slots], highest_ids=highest)

    def before_refit(self, encoder: Encoder) -> Self:
        """Returns a view in which an id that only the validation rows made known reads as unknown."""
        highest = self.layout.first_rows[1:] - 1
        for index, field in enumerate(encoder.layout.fields):
            if (vocabulary := encoder.vocabulary(field.name)) and not vocabulary.buckets:
                highest[index] = self.layout.first_rows[index] + vocabulary.trained
        return replace(self, highest_ids=highest[self.layout.field_of_slot])

    def take(self, rows: np.ndarray) -> Arrays:
        ids = self.ids[rows]
        if self.highest_ids is not None:
            ids = np.where(ids > self.highest_ids, self.layout.unknown_ids, ids)
        dense = self.dense.take(rows, axis=0)
        return {"ids": ids, "dense": dense if self.dense_range is None else dense.clip(*self.dense_range, out=dense)}

    def id_counts(self, rows: np.ndarray) -> np.ndarray:
        """Counts how often a pass of `dataset` over `rows` reads each row of the embedding table."""
        size = self.layout.table_rows
        counts = sum(np.bincount(batch["ids"].ravel(), minlength=size) for batch in self.batches(rows, 1 << 18))
        return counts + np.bincount(self.layout.unknown_ids, minlength=size) * UNKNOWN_RATE * len(rows)

    def batches(self, rows: np.ndarray, batch_size: int | None = None) -> Iterator[Arrays]:
        """Yields the numbered rows in order. No rows give one empty batch, so that a result has the right shape."""
        batch_size = batch_size or scoring_rows(self.layout.slots + len(self.layout.numeric))
        for start in range(0, max(len(rows), 1), batch_size):
            yield self.take(rows[start : start + batch_size])

    def dataset(
        self,
        rows: np.ndarray,
        columns: Mapping[str, np.ndarray],
        steps: int,
        *,
        seed: int | None = None,
        epochs: int | None = 1,
        start: int = 0,
        share: tuple[range, int] = (range(1), 1),
    ) -> tf.data.Dataset:
        """Returns batches of `ids`, `dense` and the `columns` as float32. A column covers all cached rows.

        A pass over `rows` is `steps` batches of equal size.
        With a seed the rows are shuffled, anew on each pass, and a few ids are made unknown.
        With `epochs=None` the batches never end, and may `start` at any step.
        `share` says into how many parts to cut each batch, and which of them to give.
        """
        passes = count(start // steps)

        def generate() -> Iterator[Arrays]:
            for epoch in count() if epochs is None else range(epochs):
                random = None if seed is None else np.random.default_rng([seed, next(passes)])
                order = rows if random is None else _shuffled(rows, random)
                for step, chosen in enumerate(np.array_split(order, steps)):
                    draws = None if random is None else random.random((len(chosen), self.layout.slots), np.float32)
                    if not epoch and step < start % steps:
                        continue
                    for part in (slice(first, None, share[1]) for first in share[0]):
                        batch = self.take(chosen[part])
                        if draws is not None:
                            hidden = (draws[part] < UNKNOWN_RATE) & (batch["ids"] != PADDING)
                            np.copyto(batch["ids"], self.layout.unknown_ids, where=hidden)
                        yield batch | {name: each[chosen[part]].astype(np.float32) for name, each in columns.items()}

        specs = signature(self.layout) | {name: tf.TensorSpec([None], tf.float32) for name in columns}
        dataset = tf.data.Dataset.from_generator(generate, output_signature=specs)
        if epochs is not None:
            dataset = dataset.apply(tf.data.experimental.assert_cardinality(epochs * steps))
        # Closing an autotuned pipeline can wait for the tuner's next round, which takes as long as all earlier ones.
        options = tf.data.Options()
        options.autotune.enabled = False
        return dataset.prefetch(4).with_options(options)


def signature(layout: Layout) -> dict[str, tf.TensorSpec]:
    return {
        "ids": tf.TensorSpec([None, layout.slots], tf.int32),
        "dense": tf.TensorSpec([None, layout.dense_width], tf.float32),
    }


def _map(path: Path, dtype: type, shape: tuple[int, int]) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r+", shape=shape)) if shape[1] else np.zeros(shape, dtype)


def _shuffled(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Mixes runs of neighbouring rows a million rows at a time, so that the cache need not fit in memory."""
    blocks = np.array_split(rows, -(-len(rows) // _BLOCK_ROWS))
    order = random.permutation(len(blocks))
    windows = np.array_split(order, -(-len(order) // _WINDOW_BLOCKS))
    return np.concatenate([random.permutation(np.concatenate([blocks[i] for i in window])) for window in windows])


def spread_evenly(mask: np.ndarray, most: int) -> np.ndarray:
    """Returns the numbers of at most `most` rows of `mask`, spread evenly over all of them."""
    rows = np.flatnonzero(mask)
    return rows[spread(len(rows), most)]

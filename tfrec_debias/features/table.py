"""A table that has been read, checked, split and encoded."""

from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Unpack

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfrec_debias._threads import in_threads
from tfrec_debias.config import Config, FeaturesConfig
from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.settings import Settings
from tfrec_debias.data.logs.arrivals import Arrivals
from tfrec_debias.data.logs.delays import end_of
from tfrec_debias.data.logs.launches import without_rows_before_launch
from tfrec_debias.data.logs.loading import read_log
from tfrec_debias.data.logs.log import Log
from tfrec_debias.data.logs.thinning import thin
from tfrec_debias.data.tables.inputs import feature_kinds
from tfrec_debias.data.tables.reader import Reader, notation_of
from tfrec_debias.errors import InputError
from tfrec_debias.features.arrivals import with_delays
from tfrec_debias.features.cache import Cache
from tfrec_debias.features.columns import Columns, fit_statistics
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.history import History
from tfrec_debias.features.screening import Screened, screen_crosses, user_crosses
from tfrec_debias.features.target_encoding import NO_TALLY, Tally, TargetEncoder

_KEYED_ROWS = 1 << 17


@dataclass(frozen=True)
class EncodedTable:
    """The encoder fitted to a table, and the table's rows encoded on disk.

    The files are deleted by `close`, or when this object is gone.
    """

    config: Config
    reader: Reader
    log: Log
    encoder: Encoder
    cache: Cache  # with the `propensity_only` features as its last fields
    screening: list[Screened]  # the ranking of crosses, if the config asks for one
    history: History
    origins: np.ndarray | None  # in a warm start: for each row of the cache's table, the earlier run's row
    arrivals: Arrivals | None  # how soon conversions come, if the log says when they did
    _folder: TemporaryDirectory[str] = field(repr=False)

    def dataset(
        self, split: Literal["train", "validation", "all"], *, batch_size: int = 1024, **columns: np.ndarray
    ) -> tf.data.Dataset:
        """Returns dicts of `ids`, `dense`, `shown`, `observed`, `label`, `weight` and any further `columns`.

        All but the first two are float32 of shape [batch].
        Only `train` is shuffled. A further column has one entry for each row of `all`. `weight` is how many rows of
        the population a row stands for. Pending conversions are only in `all`, unobserved and with weight 0.
        """
        log, outcomes = self.log, self.log.outcomes
        final = ~outcomes.pending
        rows = {"train": final & ~log.validation, "validation": final & log.validation, "all": np.ones_like(final)}[
            split
        ]
        for name, column in columns.items():
            if np.shape(column) != (len(log),):
                raise ValueError(f"{name} must have the shape ({len(log)},), got {np.shape(column)}.")
        weight = final * outcomes.weight / log.sampling_rate
        known = {"shown": outcomes.shown, "observed": outcomes.labelled, "label": outcomes.label, "weight": weight}
        seed = self.config.training.seed if split == "train" else None
        cache = self.cache.restricted(self.encoder.layout)
        return cache.dataset(np.flatnonzero(rows), known | columns, -(-int(rows.sum()) // batch_size), seed=seed)

    def close(self) -> None:
        """Deletes the encoded rows. The encoder stays usable."""
        self._folder.cleanup()


def encode_config(
    config: Config, folder: str | PathLike[str] | None = None, earlier: History | None = None
) -> EncodedTable:
    """Reads and encodes the tables of `config` in a temporary folder, inside `folder` if given.

    With the history of an `earlier` run, it reads only later rows, and encodes them as that run did.
    """
    temporary = TemporaryDirectory(prefix=".cache-", dir=folder and Path(folder))
    try:
        return _encode(config, temporary, earlier)
    except BaseException:
        temporary.cleanup()
        raise


def _encode(config: Config, folder: TemporaryDirectory[str], earlier: History | None) -> EncodedTable:
    if earlier:  # the earlier weights belong to the categories as that run read them
        config = config.replace(data={"na_is_missing": earlier.served.na_is_missing})
    reader = Reader.for_config(config.data, config.features, earlier.expression_kinds if earlier else None)
    reader.vector_lengths.known |= earlier.served.vector_lengths if earlier else {}
    continued: dict[str, Any] = {"after": earlier.frontier, "kinds": earlier.kinds} if earlier else {}
    log = read_log(config.data, config.features, config.training, reader, Path(folder.name), **continued)
    encoder, confounders = _fit_encoders(log, config, earlier)
    encoder, screening = (encoder, []) if earlier else _with_screened_crosses(encoder, log, config.features)
    # Thinning comes after the vocabularies. Otherwise, being in one would tell that an id was clicked.
    log = thin(log, config.data.target, config.training, earlier.unobserved_rate if earlier else None)
    log = without_rows_before_launch(log, config.data, config.features.categorical)
    cache = Cache.write(log, encoder, Path(folder.name), confounders)
    origins = tallies = None
    if earlier:
        log.notes.extend(earlier.check_sequel(log))
        origins, tallies = earlier.carry_over(encoder, confounders, cache.layout.table_rows, log.weight_unit)
    encoder, tallies = _with_target_encodings(encoder, log, config, cache, tallies)

    is_waiting = log.outcomes.pending.any()
    conversions, arrivals = [], None
    if config.data.conversion_time:
        served, stored = cache.restricted(encoder.layout), earlier.conversions if earlier else []
        log, kept, arrivals = with_delays(log, served, config.training.seed, stored, origins)
        conversions = kept.stored
    history = History(
        served=encoder.for_warm_start(),
        confounders=confounders.statistics if confounders else None,
        tallies=tallies,
        kinds=log.kinds,
        expression_kinds=reader.expression_kinds,
        frontier=log.frontier,
        waiting_until=end_of(log.time[~log.candidate]) if log.time is not None and is_waiting else None,
        unobserved_rate=log.unobserved_rate,
        conversions=conversions,
    )
    return EncodedTable(config, reader, log, encoder, cache, screening, history, origins, arrivals, folder)


def _fit_encoders(log: Log, config: Config, earlier: History | None) -> tuple[Encoder, Encoder | None]:
    """Fits an encoder to the served features, and another to any that only the propensity model sees."""
    data, features = config.data, config.features
    # A candidate is no evidence that a category is common, and a refit will learn validation's ids.
    train, held_out = ~log.validation & ~log.candidate, log.validation & ~log.candidate
    shipped, kinds = ~log.candidate if config.training.refit else train, feature_kinds(features, data.time)

    def take(name: str, rows: np.ndarray) -> list[pa.Array]:
        return [batch[name] for batch in log.batches(rows, [name])]

    columns = Columns(log.column, take, kinds, notation_of(data), train, shipped, held_out, ~log.validation, log.notes)
    served = fit_statistics(columns, features, earlier.served if earlier else None)
    if not earlier:
        served = replace(served, crosses=served.crosses + user_crosses(log, data, features, served))
    if not features.propensity_only:
        return Encoder(served), None
    columns = replace(columns, kinds={name: log.kinds[name] for name in features.propensity_only})
    plain = features.model_copy(update={"calendar": [], "cyclic": False, "crosses": [], "rates": [], "sequence": {}})
    return Encoder(served), Encoder(fit_statistics(columns, plain, earlier.confounders if earlier else None))


def _with_screened_crosses(encoder: Encoder, log: Log, features: FeaturesConfig) -> tuple[Encoder, list[Screened]]:
    if not (count := features.screened_crosses):
        return encoder, []
    ranking, crosses = screen_crosses(log, encoder, features.screening_min_rows), encoder.statistics.crosses
    new = [entry["cross"] for entry in ranking if set(entry["cross"]) not in map(set, crosses)]
    return Encoder(replace(encoder.statistics, crosses=crosses + new[:count])), ranking


def _with_target_encodings(
    encoder: Encoder, log: Log, config: Config, cache: Cache, earlier: list[Tally] | None
) -> tuple[Encoder, list[Tally]]:
    """Fits the target encodings, and caches each row's own. Only here does training see other values than serving."""
    if not (groups := config.features.rates):
        return encoder, []
    learner = TargetEncoder(log, config.data, config.features, config.training, continues=bool(earlier))
    tables, tallies = [], []
    parts = [{"ids": ids} for ids in np.array_split(cache.ids, len(cache) // _KEYED_ROWS + 1)]
    for column, group in enumerate(groups, -len(groups)):
        keys = np.concatenate([*map(np.asarray, in_threads(partial(encoder.group_key, group), parts))])
        table, cache.dense[:, column], tally = learner.fit(group, keys, earlier[column] if earlier else NO_TALLY)
        tables.append(table)
        tallies.append(tally)
    return Encoder(replace(encoder.statistics, target_encodings=tables)), tallies


def encode(table: Any, **settings: Unpack[Settings]) -> EncodedTable:
    """Reads and splits a table, fits an encoder to its training rows, and encodes all rows, for your own fit script.

    Args:
        table: A DataFrame, a file, a glob, a folder or a config, as for `td.fit`.
        **settings: The settings of `td.fit`, which name at least one label and one feature.

    Example:
        >>> table = td.features.encode(log, click="clicked", categorical=["shop_id"], numeric=["price"])
        >>> batch = next(iter(table.dataset("train", batch_size=64)))
        >>> batch["ids"].shape[1], batch["dense"].shape[1]
        (1, 2)
    """
    if isinstance(table, tf.data.Dataset):
        raise InputError("encode takes a table. For a tf.data.Dataset, use td.features.fit_encoder.")
    return encode_config(to_config(table, settings).replace(training={"refit": False, "unclicked_per_click": None}))

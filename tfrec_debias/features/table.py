"""A table that has been read, checked, split and encoded."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfrec_debias.config import Config
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.log import Log, read_log
from tfrec_debias.data.reader import Reader
from tfrec_debias.features.cache import Cache
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.rates import RateLearner
from tfrec_debias.features.screening import Screened, screen_crosses
from tfrec_debias.features.statistics import fit_statistics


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
    _folder: TemporaryDirectory[str] = field(repr=False)

    def dataset(
        self, split: Literal["train", "validation", "all"], *, batch_size: int = 1024, **columns: np.ndarray
    ) -> tf.data.Dataset:
        """Batches of `ids`, `dense`, `shown`, `observed`, `label`, `weight` and any further `columns`.

        Only `train` is shuffled. A further column has one entry for each row of `all`.
        """
        log, outcomes = self.log, self.log.outcomes
        rows = {"train": ~log.validation, "validation": log.validation, "all": np.ones(len(log), bool)}[split]
        for name, column in columns.items():
            if np.shape(column) != (len(log),):
                raise ValueError(f"{name} must have the shape ({len(log)},), got {np.shape(column)}.")
        known = {name: getattr(outcomes, name) for name in ("shown", "observed", "label", "weight")}
        seed = self.config.training.seed if split == "train" else None
        cache = self.cache.restricted(self.encoder.layout)
        return cache.dataset(np.flatnonzero(rows), known | columns, -(-int(rows.sum()) // batch_size), seed=seed)

    def close(self) -> None:
        self._folder.cleanup()


def encode_config(config: Config, folder: str | PathLike[str] | None = None) -> EncodedTable:
    """Reads and encodes the tables of `config` in a temporary folder, inside `folder` if given."""
    temporary = TemporaryDirectory(prefix=".cache-", dir=folder and Path(folder))
    try:
        reader = Reader.for_config(config)
        log = read_log(config, reader, Path(temporary.name))
        encoder, screening = _with_screened_crosses(Encoder(fit_statistics(log, config)), log, config)
        confounders = (
            Encoder(fit_statistics(log, config, confounders=True)) if config.features.propensity_only else None
        )
        cache = Cache.write(log, encoder, Path(temporary.name), confounders)
        encoder = _with_rates(encoder, log, config, cache)
    except BaseException:
        temporary.cleanup()
        raise
    return EncodedTable(config, reader, log, encoder, cache, screening, temporary)


def _with_screened_crosses(encoder: Encoder, log: Log, config: Config) -> tuple[Encoder, list[Screened]]:
    if not (count := config.features.screened_crosses):
        return encoder, []
    ranking, crosses = screen_crosses(log, encoder, config.features.screening_min_rows), encoder.statistics.crosses
    new = [entry["cross"] for entry in ranking if set(entry["cross"]) not in map(set, crosses)]
    return Encoder(replace(encoder.statistics, crosses=crosses + new[:count])), ranking


def _with_rates(encoder: Encoder, log: Log, config: Config, cache: Cache) -> Encoder:
    """Also writes each row's rates into the cache: the one place where training does not see what serving would."""
    if not (groups := config.features.rates):
        return encoder
    learner, tables = RateLearner(log, config), []
    for column, group in enumerate(groups, -len(groups)):
        keys = encoder.group_key(group, {"ids": cache.ids}).numpy()
        table, cache.dense[:, column] = learner.fit(group, keys)
        tables.append(table)
    return Encoder(replace(encoder.statistics, rates=tables))


def encode(table: Any, **settings: Any) -> EncodedTable:
    """Fits an encoder to a table's training rows, for a fit script of your own. Takes what `td.fit` takes."""
    return encode_config(to_config(table, settings).replace(training={"refit": False}))

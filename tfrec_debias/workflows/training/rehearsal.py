"""Rehearses an exploration on a trained ExtraDebias model whose hidden labels are known, as in a simulation.

The networks never learn from explored rows, so correcting the model gives what training again would give.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf

from tfrec_debias.data.tables.inputs import feature_kinds, read_features
from tfrec_debias.features.cache import Arrays
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.methods.extradebias.explored import Explored
from tfrec_debias.methods.extradebias.served import Extrapolator
from tfrec_debias.serving import signatures
from tfrec_debias.serving.scorer import Scorer
from tfrec_debias.workflows.evaluating.labelled import encoded_batches, stack
from tfrec_debias.workflows.scoring.pairs import Amount, Pairs
from tfrec_debias.workflows.scoring.tables import Scores, Scoring

_POPULATION_ROWS = 5_000


@dataclass(frozen=True)
class Rehearsal:
    """Stands in for the exported graph, so that `whatif` and `explore` can use a model that was never exported."""

    table: EncodedTable
    scorer: Scorer
    signatures = (signatures.WITH_ERRORS,)

    @property
    def outputs(self) -> list[str]:
        return list(signatures.OUTPUTS)

    @property
    def model(self) -> Extrapolator:
        assert isinstance(self.scorer.predictor, Extrapolator)
        return self.scorer.predictor

    def with_errors(self) -> Self:
        return self

    def score(self, table: pa.Table) -> Scores:
        features = tf.nest.map_structure(tf.constant, self.encoded(table))
        return {
            name: each.numpy() for name, each in (self.scorer(features) | self.model.shared_errors(features)).items()
        }

    def rates(self, frame: pd.DataFrame) -> np.ndarray:
        return self.scorer(tf.nest.map_structure(tf.constant, self._read(frame)))[self.scorer.target.output].numpy()

    def encoded(self, table: pa.Table) -> Arrays:
        return stack(list(encoded_batches(self.table, table)))

    def pairs(self, by: str | None = None, impressions: Amount = None) -> Pairs:
        config = self.table.config
        return Pairs(config, Scoring.for_config(config, self.table.reader, self), by, impressions)

    def after(self, shown: pd.DataFrame, chance: np.ndarray, blocked: pd.DataFrame) -> Self:
        """The model once the rows `shown`, with their labels, have been drawn from the `blocked` pairs by `chance`."""
        data, features = self.table.config.data, self._read(shown)
        observed = shown[data.click].to_numpy(bool) if data.target.needs_click else np.ones(len(shown), bool)
        columns = features["ids"], features["dense"], shown[data.target.column].to_numpy(bool), 1 / chance
        labelled = Explored(*(each[observed] for each in columns))
        clicks = replace(Explored(*columns), label=observed)
        if not self.model.backtests.models_clicks:
            clicks = Explored(*(each[:0] for each in columns))
        population = self._read(blocked[:: len(blocked) // _POPULATION_ROWS + 1])
        return replace(self, scorer=replace(self.scorer, predictor=self.model.corrected(labelled, clicks, population)))

    def _read(self, frame: pd.DataFrame) -> Arrays:
        reader, kinds = self.table.reader, feature_kinds(self.table.config.features, self.table.config.data.time)
        return stack([self.encoded(read_features(rows, kinds)) for rows in reader.scan(reader.open(frame), kinds)])

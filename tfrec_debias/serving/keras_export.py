"""Exports an encoder and a Keras model that the user has trained, with the signatures of any other model."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.config import Config, MethodConfig
from tfrec_debias.config.model import BackboneConfig
from tfrec_debias.config.settings import Roles
from tfrec_debias.data.files.writing import export_folder, sync
from tfrec_debias.errors import InputError, suggest
from tfrec_debias.features import EncodedTable, Encoder
from tfrec_debias.serving.export import export
from tfrec_debias.serving.keras_predictor import KerasPredictor
from tfrec_debias.serving.manifest import TABLE, UNNAMED, Manifest

_ROLES = tuple(Roles.__annotations__)
_SAMPLE_ROWS = 16


def export_keras(
    source: Encoder | EncodedTable, model: Callable[..., Any], path: Path, output: str | None, roles: Mapping[str, Any]
) -> None:
    """Writes the SavedModel to `path`, which appears only once it is whole and checked. See `td.export`."""
    if not isinstance(source, Encoder | EncodedTable) or not callable(model):
        raise InputError(
            f"Give the encoder and then the Keras model, got {type(source).__name__} and {type(model).__name__}."
        )
    if path.is_symlink() or (path.exists() and (path.is_file() or any(path.iterdir()))):
        raise InputError(f"{path} already exists. Choose a new folder, and publish from there under a base path.")
    for name in roles.keys() - _ROLES:
        raise InputError(f"{name!r} is not a setting of an export. {suggest(name, ['output', *_ROLES])}")
    if output not in (None, "cvr", "ctr"):
        raise InputError(f"output must be 'cvr' or 'ctr', got {output!r}.")
    encoder = source if isinstance(source, Encoder) else source.encoder
    sample = _made_up_rows(encoder)
    predictor = KerasPredictor(model, encoder)
    config = _config(source, output, roles, has_click_logit="click" in predictor.logit_names)
    kinds = source.reader.expression_kinds if isinstance(source, EncodedTable) else {}
    manifest = Manifest.describing(config, kinds, encoder.statistics.profiles(), {"tensorflow": tf.__version__})
    path.parent.mkdir(parents=True, exist_ok=True)
    with export_folder(path.parent) as staging:
        staged, scorer = Path(staging, "model"), partial(predictor.outputs, config.data.target)
        export(encoder, scorer, sample, manifest, staged, resources=predictor.resources)
        sync(staged)
        staged.rename(path)  # it fails if files have arrived there meanwhile


def _config(
    source: Encoder | EncodedTable, output: str | None, roles: Mapping[str, Any], *, has_click_logit: bool
) -> Config:
    """Returns the config by which tables are read for this model. A placeholder stands for a label without a name."""
    if isinstance(source, EncodedTable):
        data, features = dict(source.config.data), dict(source.config.features)
    else:
        statistics = source.statistics
        data = {key: getattr(statistics, key) for key in ("time", "time_zone", "na_is_missing")}
        features = {
            key: list(getattr(statistics, key)) for key in ("categorical", "numeric", "multi_valued", "calendar")
        }
        features["vector"] = list(statistics.vectors)
        features["sequence"] = {name: each.shares for name, each in statistics.sequences.items()}
    data |= {"value": None, "conversion_time": None, **roles}
    if isinstance(data.get("conversion"), list):  # the model has one rate
        data["conversion"] = data["conversion"][0]
    click, conversion = data.get("click"), data.get("conversion")
    output = output or ("ctr" if click and not conversion and not has_click_logit else "cvr")
    if output == "ctr":
        if has_click_logit:
            raise InputError("With output='ctr', the logit `rate` is the click's. Leave out the logit `click`.")
        data |= {"click": click or UNNAMED["click"], "conversion": None, "conversion_window": None}
    elif has_click_logit or not conversion:
        data |= {"click": click or UNNAMED["click"], "conversion": conversion or UNNAMED["conversion"]}
    # The candidates mattered to training alone. Naming a table spares a conversion-only model `user` and `item`.
    data |= {"train": TABLE, "candidates": TABLE, "pair_within": None}
    return Config(
        data=data, features=features, method=MethodConfig(name="keras"), backbone=BackboneConfig(name="keras")
    )


def _made_up_rows(encoder: Encoder) -> dict[str, np.ndarray]:
    """Returns rows of common categories and usual numbers, on which the export is compared with the Keras model."""
    statistics, rows = encoder.statistics, {}
    for name, vocabulary in (statistics.categorical | statistics.multi_valued).items():
        tokens = [token.encode() for token in vocabulary.tokens[:_SAMPLE_ROWS]] or [b"1", b"2"]
        rows[name] = np.resize(np.array(tokens, object), _SAMPLE_ROWS)
    for name, distribution in statistics.numeric.items():
        rows[name] = np.quantile(distribution.quantiles, np.linspace(0, 1, _SAMPLE_ROWS)).astype(np.float32)
    for name, sequence in statistics.sequences.items():
        rows[name] = rows[sequence.shares][::-1] + b"," + rows[sequence.shares]
    for name, projection in statistics.vectors.items():
        rows[name] = (projection.center + np.outer(np.linspace(-1, 1, _SAMPLE_ROWS), projection.spread)).astype(
            "float32"
        )
    if statistics.time:
        rows[statistics.time] = 1_700_000_000 + 100_000 * np.arange(_SAMPLE_ROWS, dtype=np.int64)
    return rows

"""The earlier run that a warm start continues."""

from pathlib import Path

from tfrec_debias.config import Config, ExtraDebiasConfig
from tfrec_debias.errors import InputError
from tfrec_debias.features.history import History
from tfrec_debias.storage import run_folder
from tfrec_debias.storage.identity import Identity, changes
from tfrec_debias.training.checkpoints import require_all_stages

_SHAPE_THE_WEIGHTS = (
    *("features.", "backbone.", "method.", "training.optimizer", "training.propensity_model"),
    *(f"data.{key}" for key in ("derive", "user", "item", "time_zone", "shown", "click", "value", "conversion_time")),
)
_BY_WHOLE_NAME = ("data.conversion", "data.time")  # as prefixes they would take in conversion_window and time_format
_MAY_CHANGE = (
    *(f"features.{key}" for key in ("min_count", "max_vocabulary", "max_list_length", "known_in_advance")),
    *("method.trend", "method.trees"),
)


def can_be_continued(config: Config) -> bool:
    """Trees cannot take over what they have learned, and neither can a meta-learner."""
    method = config.method.teacher if isinstance(config.method, ExtraDebiasConfig) else config.method
    return method.name not in ("catboost", "stack")


def read_history(run: Path, config: Config, identity: Identity) -> History:
    if not can_be_continued(config):
        raise InputError("A stack or CatBoost cannot be warm-started. Train it anew on all days.")
    if not (run / run_folder.METRICS).exists():
        raise InputError(f"{run} is no finished run, so there is nothing to start from.")

    def shape(settings: Identity) -> Identity:
        named = {key: settings.get(key) for key in _BY_WHOLE_NAME}
        return named | {k: v for k, v in settings.items() if k.startswith(_SHAPE_THE_WEIGHTS) and k not in _MAY_CHANGE}

    if changed := changes(shape(run_folder.RunFile.read(run).identity), shape(identity)):
        raise InputError(f"The weights of {run} do not fit after a change in {', '.join(changed)}. Train anew.")
    try:
        require_all_stages(run / run_folder.WEIGHTS)
        return History.read(run / run_folder.WEIGHTS)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{run / run_folder.WEIGHTS} is missing or damaged ({error}). Train anew.") from None

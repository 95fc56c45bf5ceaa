"""A learning rate: a number, or a Keras schedule in the form in which Keras serialises one."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, JsonValue, PositiveFloat, Tag

from tfrec_debias.config.section import Section

SCHEDULE_CLASSES: dict[str, Any] = {}
"""By name, the classes of the schedules that this process has been given, which may be the user's own."""


class ScheduleConfig(Section):
    class_name: str
    """A class of `keras.optimizers.schedules`."""
    config: dict[str, JsonValue] = {}
    """Its arguments."""


def _serialised(value: Any) -> Any:
    if not callable(value):
        return value
    try:
        config = value.get_config()
    except AttributeError, NotImplementedError:
        raise ValueError(
            "a schedule must be a Keras LearningRateSchedule with get_config, so that it can be stored"
        ) from None
    SCHEDULE_CLASSES[type(value).__name__] = type(value)
    return {
        "class_name": type(value).__name__,
        "config": {k: list(v) if isinstance(v, tuple) else v for k, v in config.items()},
    }


LearningRate = Annotated[
    Annotated[PositiveFloat, Tag("number")] | Annotated[ScheduleConfig, Tag("schedule")],
    Discriminator(lambda value: "schedule" if isinstance(value, dict | ScheduleConfig) else "number"),
    BeforeValidator(_serialised),
]

"""The optimizers of a stage, which can be put back to their start for the next network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfrec_debias._keras import keras, tfrs
from tfrec_debias.config import BackboneConfig, TrainingConfig
from tfrec_debias.config.schedules import SCHEDULE_CLASSES, ScheduleConfig
from tfrec_debias.errors import InputError, first_line
from tfrec_debias.features.layout import Layout

INITIAL_ACCUMULATOR = 0.5
_WARM_UP, _FIRST_SHARE = 0.1, 0.04


@dataclass(frozen=True)
class Settings:
    learning_rate: float | ScheduleConfig
    embedding_learning_rate: float | ScheduleConfig
    weight_decay: float

    @property
    def schedules(self) -> list[ScheduleConfig | None]:
        both = self.learning_rate, self.embedding_learning_rate
        return [each if isinstance(each, ScheduleConfig) else None for each in both]


def default_settings(training: TrainingConfig, backbone: BackboneConfig, layout: Layout, labels: int) -> Settings:
    """The optimizers' settings for a stage with that many labels, with the defaults filled in."""
    inputs = layout.embedded_width(backbone.embedding_dim)
    return Settings(
        # Adam moves every weight alike, so a unit's noise grows with the number of its inputs.
        training.learning_rate or 0.015 * min(300 / max(inputs, 1), 1),
        training.embedding_learning_rate or backbone.embedding_learning_rate,
        backbone.prior_precision / max(labels, 1) if training.weight_decay is None else training.weight_decay,
    )


def falling(done: tf.Tensor) -> tf.Tensor:
    """Falls from 1 to nearly 0, so that validation sees settled weights."""
    return 1 - done


def one_cycle(done: tf.Tensor) -> tf.Tensor:
    """Rises for the first tenth and then falls, both along a cosine."""
    rising = 1 - (1 - _FIRST_SHARE) * tf.cos(math.pi / 2 * done / _WARM_UP) ** 2
    return tf.where(done < _WARM_UP, rising, tf.cos(math.pi / 2 * (done - _WARM_UP) / (1 - _WARM_UP)) ** 2)


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    """The variable `peak`, times the user's schedule or else a `shape` that repeats every `period` steps."""

    def __init__(self, given: ScheduleConfig | None, shape: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self.peak, self.period = tf.Variable(1.0, trainable=False), tf.Variable(1.0, trainable=False)
        self._given, self._shape = given and _built(given), shape

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        share = self._given(step) if self._given else self._shape(step % self.period / self.period)
        return self.peak * tf.cast(share, tf.float32)

    def restart(self, learning_rate: float | ScheduleConfig, scale: float, period: int) -> None:
        self.peak.assign(scale if isinstance(learning_rate, ScheduleConfig) else scale * learning_rate)
        self.period.assign(period)


def _built(schedule: ScheduleConfig) -> Callable[[tf.Tensor], tf.Tensor]:
    try:
        kind = SCHEDULE_CLASSES.get(schedule.class_name) or getattr(keras.optimizers.schedules, schedule.class_name)
        return kind.from_config(schedule.config)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"The learning rate's schedule {schedule.class_name!r} cannot be built: {first_line(error)}"
        ) from None


class _AdamW(keras.optimizers.AdamW):
    @property
    def lr(self) -> tf.Variable:
        """What Keras's callbacks read and set."""
        return self._learning_rate.peak


class Optimizers:
    """By default Adagrad for the `sparse` tables, whose step reads only the batch's rows, and Adam for the rest."""

    def __init__(
        self, name: str, settings: Settings, sparse: Sequence[tf.Variable], dense: Sequence[tf.Variable]
    ) -> None:
        self._is_adamw, (of_dense, of_sparse) = name == "adamw", settings.schedules
        self.schedule = Schedule(of_dense, one_cycle if self._is_adamw else falling)
        self._embedding_schedule, self._epoch_steps = (
            Schedule(of_sparse, tf.ones_like),
            tf.Variable(1.0, trainable=False),
        )
        if self._is_adamw:
            self.combined = self._adam = _AdamW(self.schedule, settings.weight_decay, jit_compile=False)
            self._adam.build([*sparse, *dense])
            self._starts, self.accumulators = [(self._adam, 0.0)], []
        else:
            # The legacy optimizers update a variable in one fused kernel.
            self._adam = keras.optimizers.legacy.Adam(self.schedule)
            adagrad = keras.optimizers.legacy.Adagrad(self._embedding_schedule, INITIAL_ACCUMULATOR)
            self.combined = tfrs.experimental.optimizers.CompositeOptimizer(
                [(adagrad, lambda: sparse), (self._adam, lambda: dense)]
            )
            self.combined._set_hyper("learning_rate", self.schedule.peak)  # which Keras's callbacks read and set
            self._starts = [(adagrad, INITIAL_ACCUMULATOR), (self._adam, 0.0)]
            # Made now and not by the first step, so that a checkpoint can fill them.
            adagrad._create_all_weights(sparse)
            self._adam._create_all_weights(dense)
            self.accumulators = [adagrad.get_slot(table, "accumulator") for table in sparse]

    @property
    def state(self) -> list[tf.Variable]:
        return [variable for optimizer, _ in self._starts for variable in optimizer.variables()]

    @property
    def epoch(self) -> tf.Tensor:
        return tf.cast(self._adam.iterations, tf.float32) / self._epoch_steps

    def restart(
        self, settings: Settings, scales: tuple[float, float], epoch_steps: int, epochs: int, settles: bool
    ) -> None:
        """`scales` holds a factor on each learning rate. AdamW always makes one cycle over all `epochs`."""
        self._epoch_steps.assign(epoch_steps)
        period = epoch_steps if settles and not self._is_adamw else epoch_steps * epochs
        self.schedule.restart(settings.learning_rate, scales[0], period)
        self._embedding_schedule.restart(settings.embedding_learning_rate, scales[1], epoch_steps)
        for optimizer, start in self._starts:
            for state in optimizer.variables():
                state.assign(tf.fill(state.shape, start) if state.dtype.is_floating else 0)

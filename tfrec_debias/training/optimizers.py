"""The optimizers of a stage, which can be put back to their start for the next network."""

import math
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfrec_debias._keras import keras, tfrs
from tfrec_debias.config import BackboneConfig, TrainingConfig
from tfrec_debias.features.layout import Layout
from tfrec_debias.training.stage import Stage

INITIAL_ACCUMULATOR = 0.5
_WARM_UP, _FIRST_SHARE = 0.1, 0.04


def default_settings(
    training: TrainingConfig, backbone: BackboneConfig, layout: Layout, labels: int
) -> dict[str, float]:
    """The optimizers' settings for a stage with that many labels, with the defaults filled in."""
    inputs = layout.embedded_width(backbone.embedding_dim)
    decay = backbone.prior_precision / max(labels, 1) if training.weight_decay is None else training.weight_decay
    return {
        # Adam moves every weight alike, so a unit's noise grows with the number of its inputs.
        "learning_rate": training.learning_rate or 0.015 * min(300 / max(inputs, 1), 1),
        "embedding_learning_rate": training.embedding_learning_rate or backbone.embedding_learning_rate,
        "weight_decay": decay,
    }


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    """Falls from `peak` to nearly zero over each epoch, so that validation sees settled weights.

    Given `cycle_epochs`, it instead rises for a tenth of them and then falls, both along a cosine (one cycle).
    """

    def __init__(self, peak: float, cycle_epochs: int | None = None) -> None:
        self.peak, self.cycle_epochs, self.epoch_steps = peak, cycle_epochs, tf.Variable(1.0, trainable=False)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        if self.cycle_epochs is None:
            return self.peak * (1 - step % self.epoch_steps / self.epoch_steps)
        done = tf.minimum(step / self.epoch_steps / self.cycle_epochs, 1)
        rising = 1 - (1 - _FIRST_SHARE) * tf.cos(math.pi / 2 * done / _WARM_UP) ** 2
        falling = tf.cos(math.pi / 2 * (done - _WARM_UP) / (1 - _WARM_UP)) ** 2
        return self.peak * tf.where(done < _WARM_UP, rising, falling)


class Optimizers:
    """By default Adagrad for the `sparse` tables, whose step reads only the batch's rows, and Adam for the rest."""

    def __init__(
        self,
        training: TrainingConfig,
        settings: Mapping[str, float],
        stage: Stage,
        sparse: Sequence[tf.Variable],
        dense: Sequence[tf.Variable],
    ) -> None:
        adamw, scale = training.optimizer == "adamw", stage.learning_rate_scale
        self._schedule = Schedule(
            scale * settings["learning_rate"], (stage.epochs or training.max_epochs) if adamw else None
        )
        if adamw:
            self.combined = self._adam = keras.optimizers.AdamW(
                self._schedule, settings["weight_decay"], jit_compile=False
            )
            self._adam.build([*sparse, *dense])
            self._starts, self.accumulators = [(self._adam, 0.0)], []
        else:
            # The legacy optimizers update a variable in one fused kernel.
            self._adam = keras.optimizers.legacy.Adam(self._schedule)
            adagrad = keras.optimizers.legacy.Adagrad(scale * settings["embedding_learning_rate"], INITIAL_ACCUMULATOR)
            self.combined = tfrs.experimental.optimizers.CompositeOptimizer(
                [(adagrad, lambda: sparse), (self._adam, lambda: dense)]
            )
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
        return tf.cast(self._adam.iterations, tf.float32) / self._schedule.epoch_steps

    def restart(self, epoch_steps: int) -> None:
        self._schedule.epoch_steps.assign(epoch_steps)
        for optimizer, start in self._starts:
            for state in optimizer.variables():
                state.assign(tf.fill(state.shape, start) if state.dtype.is_floating else 0)

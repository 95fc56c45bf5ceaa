"""ExtraDebias in a Keras fit script of your own, from tf.data to a published SavedModel."""

import tempfile

import tensorflow as tf
import tf_keras as keras

import tfrec_debias as td

CATEGORICAL = ["user_id", "shop_id", "segment", "cuisine", "tier"]
NUMERIC = ["distance_km", "price", "budget", "rating"]


class Student(keras.Model):
    def __init__(self, teacher):
        super().__init__()
        self.network, self.risk = td.backbones.DCN(teacher.embedding.layout), td.losses.ExtraDebiasLoss()
        self.network.copy_from(teacher)

    def call(self, batch):
        logits = self.network(batch)
        self.add_loss(self.risk(logits, batch["lower"], batch["upper"]))
        return logits


def fit(model, rows, learning_rate, epochs, seed, loss=None):
    """Makes 128 steps in each epoch, at a learning rate that falls to zero."""
    count = len(tf.nest.flatten(rows)[0])
    batches = tf.data.Dataset.from_tensor_slices(rows).shuffle(count, seed).batch(count // 128)
    schedule = keras.optimizers.schedules.PolynomialDecay(learning_rate, epochs * len(batches), 0)
    model.compile(keras.optimizers.Adam(schedule), loss, weighted_metrics=[])
    model.fit(batches, epochs=epochs, verbose=2)
    return model


def train(raw, base_path):
    """`raw` is a dataset of batches of columns, blocked pairs included."""
    encoder = td.features.fit_encoder(raw, categorical=CATEGORICAL, numeric=NUMERIC, calendar=["hour"], time="ts")
    encoded = raw.map(lambda batch: (encoder(batch), batch["clicked"] > 0, batch["ordered"]))
    features, clicked, ordered = encoded.rebatch(1 << 30).get_single_element()

    # Step 1: the propensities, and the region where they are zero.
    found = td.extradebias.estimate_propensities(encoder, features, clicked)
    print("Never shown:", found.rules)

    # The teachers start from the click model, and learn from the clicks under damped inverse propensities.
    clicks = tf.nest.map_structure(lambda column: column[clicked], (features, ordered, tf.sqrt(found.weight)))
    teachers = [td.backbones.DCN(encoder.layout) for _ in range(4)]
    for seed, teacher in enumerate(teachers):
        teacher.copy_from(found.click_model)
        fit(teacher, clicks, 0.008, 1, seed, keras.losses.BinaryCrossentropy(from_logits=True))

    # Step 2: bounds in the region. Step 3: one student, under the worst-case loss.
    bounds = td.extradebias.search_bounds(
        encoder, teachers, features, label=ordered, observed=clicked, region=found.region
    )
    student = fit(Student(teachers[0]), features | {"lower": bounds.lower, "upper": bounds.upper}, 0.005, 3, 0)

    def logits(batch):
        return {"rate": student.network(batch), "click": found.click_model(batch)}

    with tempfile.TemporaryDirectory() as folder:
        return td.export(encoder, logits, f"{folder}/model", click="clicked", conversion="ordered").export(base_path)


def dataset(log):
    columns = [*CATEGORICAL, *NUMERIC, "ts", "clicked", "ordered"]
    return tf.data.Dataset.from_tensor_slices({name: log[name].to_numpy() for name in columns}).batch(8192)


if __name__ == "__main__":
    print("Published", train(dataset(td.datasets.simulate(100_000)), "saved_models/fit_script"))

"""IPS in a Keras fit script of your own: the encoder, the backbone and a loss layer, with no trainer."""

import tensorflow as tf
import tf_keras as keras

import tfrec_debias as td

log = td.datasets.simulate(50_000).query("shown == 1")
table = td.features.encode(
    log,
    click="clicked",
    conversion="ordered",
    categorical=["shop_id", "segment", "cuisine", "tier"],
    numeric=["distance_km", "price", "budget", "rating"],
)


class Conversions(keras.Model):
    def __init__(self):
        super().__init__()
        self.network = td.backbones.DCN(table.encoder.layout, seed=1)
        self.ips = td.losses.IPSLoss(floor=0.02)

    def call(self, batch):
        logits = self.network(batch)
        self.add_loss(self.ips(logits, batch["label"], batch["observed"], batch["propensity"]))
        return tf.sigmoid(logits)


def fit(model, train, validation, loss=None):
    rate = keras.optimizers.schedules.ExponentialDecay(0.003, len(train), 0.3)  # settles the mean of a rare label
    model.compile(optimizer=keras.optimizers.Adam(rate), loss=loss)
    stop = keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True)
    model.fit(train, validation_data=validation, epochs=10, callbacks=[stop], verbose=2)


# Step 1: the click rate, which is the propensity of a conversion label being observed.
clicks = td.backbones.DCN(table.encoder.layout, seed=0)
splits = [table.dataset(split, batch_size=256) for split in ("train", "validation")]
labelled = [split.map(lambda batch: (batch, batch["observed"])) for split in splits]
fit(clicks, *labelled, loss=keras.losses.BinaryCrossentropy(from_logits=True))
propensity = tf.sigmoid(clicks.predict(table.dataset("all"), verbose=0)).numpy()

# Step 2: conversions, with each click weighted by the inverse of its propensity.
conversions = Conversions()
splits = [table.dataset(split, batch_size=256, propensity=propensity) for split in ("train", "validation")]
fit(conversions, *splits)

predicted = conversions.predict(table.dataset("all", propensity=propensity), verbose=0)
print(f"Mean cvr among clicks: {log.query('clicked == 1')['ordered'].mean():.4f}")
print(f"Mean cvr of all shown rows: true {log['true_cvr'].mean():.4f}, predicted {predicted.mean():.4f}")

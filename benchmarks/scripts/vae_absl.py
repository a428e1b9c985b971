"""A variational autoencoder that draws with tf.random in its own train_step, with options from absl."""

import keras
import tensorflow as tf
from absl import app, flags
from sklearn.datasets import load_digits

LATENT = flags.DEFINE_integer("latent", 4, "The size of the code.")
EPOCHS = flags.DEFINE_integer("epochs", 40, "How long to train.")


class VAE(keras.Model):
    def __init__(self, latent):
        super().__init__()
        self.encoder = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dense(2 * latent)])
        self.decoder = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dense(64, "sigmoid")])
        self.total = keras.metrics.Mean(name="loss")

    def train_step(self, data):
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(self.encoder(data), 2, axis=1)
            code = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            error = tf.reduce_sum(tf.square(self.decoder(code) - data), axis=1)
            loss = tf.reduce_mean(error - 0.05 * tf.reduce_sum(1 + log_variance - mean**2 - tf.exp(log_variance), 1))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.total.update_state(loss)
        return {"loss": self.total.result()}


def main(_):
    model = VAE(LATENT.value)
    model.compile("adam")
    model.fit((load_digits().data / 16).astype("float32"), epochs=EPOCHS.value)


if __name__ == "__main__":
    app.run(main)

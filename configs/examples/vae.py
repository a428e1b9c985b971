"""A variational autoencoder with its own train_step and test_step."""

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

import runner


@runner.register_data
def unlabelled_digits() -> runner.Data:
    """The digits' pixels, with no targets."""
    return runner.Data(train=(load_digits().data / 16,), task="custom")


@runner.register_model("vae")
class VariationalAutoencoder(keras.Model):
    """Encodes to a Gaussian of `latent` dimensions, and decodes a sample of it."""

    def __init__(self, spec: runner.DataSpec, latent: int = 8, hidden: int = 128) -> None:
        super().__init__()
        self.encoder = keras.Sequential([keras.layers.Dense(hidden, "relu"), keras.layers.Dense(2 * latent)])
        self.decoder = keras.Sequential([keras.layers.Dense(hidden, "relu"), keras.layers.Dense(spec.input_shape[-1])])
        self.seeds = keras.random.SeedGenerator()  # unlike tf.random's, this state is in the checkpoint

    def call(self, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        mean, log_variance = tf.split(self.encoder(pixels), 2, axis=-1)
        noise = keras.random.normal(tf.shape(mean), seed=self.seeds)
        return self.decoder(mean + tf.exp(log_variance / 2) * noise), mean, log_variance

    def train_step(self, pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            losses = self.test_step(pixels)
        self.optimizer.apply(tape.gradient(losses["loss"], self.trainable_weights), self.trainable_weights)
        return losses

    def test_step(self, pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        logits, mean, log_variance = self(pixels)
        reconstruction = tf.reduce_mean(tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(pixels, logits), -1))
        kl = tf.reduce_mean(tf.reduce_sum(mean**2 + tf.exp(log_variance) - 1 - log_variance, -1)) / 2
        return {"loss": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}

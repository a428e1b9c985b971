"""A generative adversarial network with an optimizer for each of its two parts, and a hook that logs its samples."""

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import runner


@runner.register_data
def digit_pictures() -> runner.Data:
    """The 8×8 digits, with pixels from 0 to 1 and no targets."""
    return runner.Data(train=(load_digits().images / 16,), task="custom")


@runner.register_model("gan")
class Gan(keras.Model):
    """A generator draws pictures from `latent` random numbers, and a critic tells them from real ones."""

    def __init__(self, spec: runner.DataSpec, latent: int = 16, hidden: int = 128) -> None:
        super().__init__()
        self.latent = latent
        self.generator = _perceptron((latent,), hidden, int(np.prod(spec.input_shape)), "generator")
        self.generator.add(keras.layers.Activation("sigmoid"))
        self.generator.add(keras.layers.Reshape(spec.input_shape))
        self.critic = _perceptron(spec.input_shape, hidden, 1, "critic")
        self.seeds = keras.random.SeedGenerator()  # unlike tf.random's, this state is in the checkpoint

    def train_step(self, real: tf.Tensor) -> dict[str, tf.Tensor]:
        noise = keras.random.normal((tf.shape(real)[0], self.latent), seed=self.seeds)
        with tf.GradientTape(persistent=True) as tape:
            real_logits = tf.cast(self.critic(real, training=True), tf.float32)
            fake_logits = tf.cast(self.critic(self.generator(noise, training=True), training=True), tf.float32)
            losses = {
                "generator": tf.reduce_mean(tf.nn.softplus(-fake_logits)),
                "critic": tf.reduce_mean(tf.nn.softplus(-real_logits) + tf.nn.softplus(fake_logits)),
            }
            scaled = {name: self.optimizers[name].scale_loss(loss) for name, loss in losses.items()}
        weights = {"generator": self.generator.trainable_weights, "critic": self.critic.trainable_weights}
        gradients = {name: tape.gradient(scaled[name], weights[name]) for name in losses}
        for name in losses:
            self.optimizers[name].apply(gradients[name], weights[name])
        return {f"{name}_loss": loss for name, loss in losses.items()}


def _perceptron(shape: tuple[int, ...], hidden: int, outputs: int, name: str) -> keras.Sequential:
    layers = [keras.layers.Dense(hidden, "leaky_relu") for _ in range(2)]
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Flatten(), *layers, keras.layers.Dense(outputs)], name=name
    )


@runner.register_hook
class Samples(runner.Hook):
    """Log `count` pictures, always from the same noise, so that they show how the generator changes."""

    def __init__(self, count: int = 36) -> None:
        self.count = count

    def trigger(self, context: runner.Context) -> None:
        noise = np.random.default_rng(0).normal(size=(self.count, context.model.latent))
        pictures = context.model.generator(noise)
        context.log_image("samples", pictures)
        context.log_histogram("the critic's logits for the samples", context.model.critic(pictures))

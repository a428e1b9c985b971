"""A GAN in a GradientTape loop."""

import keras
import tensorflow as tf
from keras.layers import Dense, Dropout
from sklearn.datasets import load_digits

import runner

epochs = 25

dataset = tf.data.Dataset.from_tensor_slices((load_digits().data / 16).astype("float32")).shuffle(2000).batch(32)
generator = keras.Sequential([keras.Input((8,)), Dense(32, "relu"), Dense(64, "sigmoid")])
critic = keras.Sequential([keras.Input((64,)), Dense(32, "relu"), Dropout(0.1), Dense(1)])
g_optimizer, c_optimizer = keras.optimizers.Adam(1e-3), keras.optimizers.Adam(1e-3)


@tf.function
def train_step(real):
    with tf.GradientTape(persistent=True) as tape:
        fake = critic(generator(tf.random.normal((tf.shape(real)[0], 8))), training=True)
        g_loss = tf.reduce_mean(tf.nn.softplus(-fake))
        c_loss = tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-critic(real, training=True)))
    for optimizer, model, loss in ((g_optimizer, generator, g_loss), (c_optimizer, critic, c_loss)):
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return {"g_loss": g_loss, "c_loss": c_loss}


with runner.track("runs/gan", generator=generator, critic=critic, g=g_optimizer, c=c_optimizer) as run:
    for batch in run.batches(dataset, epochs=epochs):
        run.log(**train_step(batch))

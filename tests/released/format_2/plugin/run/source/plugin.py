"""Data that needs no file, a model with a second optimizer, and a hook whose memory steers the rate."""

import keras
import numpy as np
import tensorflow as tf

import runner


@runner.register_data("corners")
def corners(points: int = 90) -> runner.Data:
    x = np.random.default_rng(0).uniform(size=(points, 3)).astype("float32")
    return runner.Data(train=(x, x.argmax(axis=1)), task="classification")


@runner.register_model("two_optimizers")
class TwoOptimizers(keras.Model):
    def __init__(self, spec: runner.DataSpec) -> None:
        super().__init__()
        self.body = keras.layers.Dense(4, "tanh")
        self.dropout = keras.layers.Dropout(0.1)
        self.head = keras.layers.Dense(spec.outputs)
        self.head_optimizer = keras.optimizers.SGD(0.1, momentum=0.9)

    def call(self, x, training=False):
        return self.head(self.dropout(self.body(x), training=training))

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=y, y_pred=self(x, training=True))
        body, head = tape.gradient(loss, [self.body.trainable_weights, self.head.trainable_weights])
        self.optimizer.apply(body, self.body.trainable_weights)
        self.head_optimizer.apply(head, self.head.trainable_weights)
        return {"loss": loss}


@runner.register_hook("tally")
class Tally(runner.Hook):
    def __init__(self) -> None:
        self.total = 0.0

    def observe(self, context, values):
        self.total += float(values["loss"].sum())

    def after_validation(self, context):
        context.log("total_loss", self.total)

    def trigger(self, context):
        context.scale_learning_rate(1 - 1 / (2 + self.total))

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]

"""Small scripts of the kinds that Keras users write. Each returns a compiled model and the arguments of `fit`."""

import keras
import numpy as np
import polars as pl
import tensorflow as tf
from keras import layers, ops

from runner import drop_in
from tests.helpers import blobs

X, Y = blobs(70)
GENERATOR = np.random.default_rng(0)
PICTURES = GENERATOR.random((40, 6, 6, 1), np.float32)
TOKENS = GENERATOR.integers(0, 12, (40, 5))
SCRIPTS = {}


def script(function):
    def seeded(seed=0):
        keras.utils.clear_session(free_memory=False)
        keras.utils.set_random_seed(seed)
        model, arguments = function()
        return model, {"epochs": 3, "verbose": 0, "shuffle": False} | arguments

    SCRIPTS[function.__name__] = seeded
    return seeded


def classifier(units=6, rate=0.05):
    model = keras.Sequential([keras.Input((5,)), layers.Dense(units, "relu"), layers.Dropout(0.2), layers.Dense(3)])
    model.compile(keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    return model


@script
def plain():
    return classifier(), {"x": X, "y": Y, "batch_size": 16, "validation_split": 0.2}


@script
def imbalanced_frame():
    model = keras.Sequential([layers.Dense(4, "tanh", kernel_regularizer="l2"), layers.Dense(1, "sigmoid")])
    model.compile("rmsprop", "binary_crossentropy", metrics=[keras.metrics.AUC()], weighted_metrics=["accuracy"])
    data = {"x": pl.DataFrame(X).to_numpy(), "y": (Y == 0).astype(int), "class_weight": {1: 3.0}}
    return model, data | {"validation_split": 0.3, "validation_freq": 2, "validation_batch_size": 8}


@script
def convolutions():
    stack = [layers.RandomFlip(), layers.Conv2D(3, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU()]
    model = keras.Sequential(
        [keras.Input((6, 6, 1)), *stack, layers.GlobalAveragePooling2D(), layers.Dense(3, "softmax")]
    )
    model.compile(keras.optimizers.SGD(0.1, 0.9), "categorical_crossentropy", metrics=[keras.metrics.F1Score()])
    return model, {"x": PICTURES, "y": np.eye(3)[Y[:40]], "batch_size": 13}  # the last batch has one row


@script
def sentences():
    texts = np.array([" ".join(f"w{token}" for token in row if token) for row in TOKENS])
    vectorize = layers.TextVectorization(output_sequence_length=5)
    vectorize.adapt(texts)
    inputs = keras.Input((), dtype="string")
    hidden = layers.GRU(3)(layers.Embedding(14, 3)(vectorize(inputs)))
    model = keras.Model(inputs, layers.Dense(1)(hidden))
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    return model, {"x": tf.constant(texts), "y": TOKENS[:, 0] % 2, "batch_size": 10}


@script
def attention_with_a_schedule():
    inputs = keras.Input((5,), dtype="int32")
    x = layers.Embedding(12, 4, mask_zero=True)(inputs)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(1, 4, use_bias=False)(x, x))
    model = keras.Model(inputs, layers.Dense(12)(x))
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 10, warmup_target=0.02, warmup_steps=2)
    model.compile(keras.optimizers.AdamW(schedule, clipnorm=1.0), keras.losses.SparseCategoricalCrossentropy(True))
    return model, {"x": TOKENS, "y": np.roll(TOKENS, 1, 1), "sample_weight": (TOKENS > 1) * 0.5, "batch_size": 10}


@script
def named_inputs_and_outputs():
    inputs = {"numbers": keras.Input((5,)), "token": keras.Input((), dtype="int32")}
    x = layers.Concatenate()([inputs["numbers"], layers.Embedding(3, 2)(inputs["token"])])
    model = keras.Model(
        inputs, {"size": layers.Dense(1, name="size")(x), "kind": layers.Dense(3, "softmax", name="kind")(x)}
    )
    losses = {"size": "huber", "kind": "sparse_categorical_crossentropy"}
    model.compile("nadam", losses, loss_weights={"size": 0.3, "kind": 1.0}, metrics={"kind": ["accuracy"]})
    data = {"numbers": X, "token": Y[::-1]}, {"size": X[:, :1] * 2, "kind": Y}
    return model, {"x": data[0], "y": data[1], "validation_data": data, "validation_steps": 2, "initial_epoch": 1}


@script
def twin_towers():
    left, right, tower = keras.Input((5,)), keras.Input((5,)), layers.Dense(3)
    distance = ops.sum(layers.Lambda(lambda pair: (pair[0] - pair[1]) ** 2)([tower(left), tower(right)]), 1, True)
    model = keras.Model([left, right], [distance, layers.Dense(1)(right)])
    model.compile("sgd", [lambda y, d: ops.abs(y - d), "mse"])
    weights = np.linspace(0, 1, 70)
    return model, {"x": [X, X[::-1]], "y": [Y * 1.0, X[:, 0]], "sample_weight": [weights, 1 - weights]}


class Autoencoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = layers.Dense(4), layers.Dense(5)
        self.seeds = keras.random.SeedGenerator(1)
        self.divergence = keras.metrics.Mean(name="divergence")

    def call(self, x):
        mean, log_variance = ops.split(self.encoder(x), 2, axis=1)
        divergence = -0.5 * ops.mean(1 + log_variance - mean**2 - ops.exp(log_variance))
        self.add_loss(divergence)
        self.divergence.update_state(divergence)
        return self.decoder(mean + ops.exp(log_variance / 2) * keras.random.normal(ops.shape(mean), seed=self.seeds))


@script
def variational_with_averages():
    model = Autoencoder()
    model.compile(keras.optimizers.Adam(0.01, use_ema=True, ema_momentum=0.5), "mse")
    return model, {"x": X, "y": X, "validation_split": 0.2}


class Adversaries(keras.Model):
    def __init__(self):
        super().__init__()
        self.critic = keras.Sequential([keras.Input((5,)), layers.Dense(1)])
        self.generator = keras.Sequential([keras.Input((2,)), layers.Dense(5)])
        self.seeds = keras.random.SeedGenerator(3)

    def compile(self, critic_optimizer, generator_optimizer):
        super().compile()
        self.critic_optimizer, self.generator_optimizer = critic_optimizer, generator_optimizer

    def train_step(self, real):
        noise = keras.random.normal((ops.shape(real)[0], 2), seed=self.seeds)
        with tf.GradientTape(persistent=True) as tape:
            fake = self.critic(self.generator(noise))
            critic_loss = ops.mean(ops.softplus(fake) + ops.softplus(-self.critic(real)))
            generator_loss = ops.mean(ops.softplus(-fake))
        for optimizer, loss, part in (
            (self.critic_optimizer, critic_loss, self.critic),
            (self.generator_optimizer, generator_loss, self.generator),
        ):
            optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
        return {"critic_loss": critic_loss, "generator_loss": generator_loss}


@script
def adversarial():
    model = Adversaries()
    model.compile(keras.optimizers.Adam(0.02), keras.optimizers.Adam(0.01))
    return model, {"x": tf.data.Dataset.from_tensor_slices(X).batch(16)}


class Student(keras.Model):
    def __init__(self):
        super().__init__()
        self.teacher, self.student = layers.Dense(3, trainable=False), layers.Dense(3)

    def call(self, x):
        return self.student(x)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return super().compute_loss(x, y, y_pred, sample_weight) + ops.mean(ops.square(self.teacher(x) - y_pred))


@script
def distillation_from_an_endless_pipeline():
    model = Student()
    model.compile("adagrad", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    data = tf.data.Dataset.from_tensor_slices((X, Y))
    train = data.shuffle(70, seed=5).repeat().batch(8)
    return model, {"x": train, "steps_per_epoch": 4, "validation_data": data.batch(32), "class_weight": {0: 0.5}}


class Windows(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.generator, self.starts = np.random.default_rng(1), np.arange(60)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        starts = self.starts[15 * index : 15 * (index + 1)]
        return X[starts[:, None] + np.arange(6)], X[starts + 6, :1]

    def on_epoch_end(self):
        self.generator.shuffle(self.starts)


@script
def forecast_from_a_py_dataset():
    model = keras.Sequential([keras.Input((6, 5)), layers.Conv1D(2, 3), layers.Flatten(), layers.Dense(1)])
    model.compile("adam", "mae", metrics=[keras.metrics.RootMeanSquaredError()])
    return model, {"x": Windows(), "validation_data": Windows()}


def restart():
    """Forget this process's calls, as a new start of the script would have."""
    drop_in._sequences.clear()


TWO_STAGES = """
    from pathlib import Path

    import keras
    import numpy as np

    rate = 0.1
    x = np.random.normal(size=(64, 3)).astype("float32")
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    for _ in range(2):
        model.compile(keras.optimizers.SGD(rate), "mse")
        model.fit(x, x.sum(axis=1), epochs=2, batch_size=16, verbose=0)
    Path("result.txt").write_text("trained")
"""

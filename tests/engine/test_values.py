"""Losses and metrics against NumPy and scikit-learn, on a model that gives known outputs."""

import keras
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

import runner
from tests.helpers import Recorder, blobs, train_on

RANDOM = np.random.default_rng(0)


class Echo(keras.layers.Layer):
    """Gives its input back, whatever training does to its weight."""

    def build(self, shape):
        self.idle = self.add_weight(shape=(), initializer="zeros")

    def call(self, x):
        return x + 0 * self.idle


def echo(spec):
    inputs = keras.Input(spec.input_shape)
    outputs = Echo()(inputs)
    if spec.output == "probabilities":
        outputs = keras.layers.Activation("softmax" if spec.outputs > 1 else "sigmoid")(outputs)
    return keras.Model(inputs, outputs)


def scores(outputs, y, *overrides, weights=None, task=None):
    """The history row of a run whose training and validation splits are both this."""
    split = (outputs.astype("float32"), y, weights)
    data = runner.Data(train=split, validation=split, task=task)
    return train_on(data, echo, "training.epochs=1", "training.batch_size=16", *overrides).history[0]


def assert_scores(row, expected, training_tolerance=1e-5):
    for name, value in expected.items():
        assert row[f"val_{name}"] == pytest.approx(value, rel=1e-5, abs=1e-6), name
        assert row[name] == pytest.approx(value, rel=training_tolerance, abs=1e-6), name


def logits_for(y, classes):
    return 1.5 * np.eye(classes)[y] + RANDOM.normal(size=(*y.shape, classes))


def cross_entropy(logits, y):
    return -np.take_along_axis(special.log_softmax(logits, -1), y[..., None], -1)[..., 0]


@pytest.mark.parametrize("batch_size", [1, 2, 4, 5])
def test_five_rows_have_the_same_loss_at_any_batch_size(batch_size):
    y = np.array([0, 1, 2, 1, 0])
    logits = logits_for(y, 3)
    row = scores(logits, y, f"training.batch_size={batch_size}", task="classification")
    assert_scores(row, {"loss": cross_entropy(logits, y).mean()})


@pytest.mark.parametrize("output", ["logits", "probabilities"])
def test_metrics_on_two_classes_are_scikit_learns(output):
    y = RANDOM.integers(2, size=150)
    logits = 2.0 * y - 1 + 2 * RANDOM.normal(size=150)
    chosen = logits > 0
    listed = (
        "[accuracy, auc, precision, recall, f1, true_positives, binary_accuracy, {name: fbeta, beta: 2, label: f2}]"
    )
    row = scores(logits[:, None], y, f"training.metrics={listed}", f"model.output={output}")
    assert_scores(row, {"auc": metrics.roc_auc_score(y, logits)}, training_tolerance=2e-3)
    expected = {
        "loss": metrics.log_loss(y, special.expit(logits)),
        "accuracy": metrics.accuracy_score(y, chosen),
        "binary_accuracy": metrics.accuracy_score(y, chosen),
        "precision": metrics.precision_score(y, chosen),
        "recall": metrics.recall_score(y, chosen),
        "f1": metrics.f1_score(y, chosen),
        "f2": metrics.fbeta_score(y, chosen, beta=2),
        "true_positives": (chosen & (y == 1)).sum(),
    }
    assert_scores(row, expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_on_several_classes_are_scikit_learns(weighted):
    y = RANDOM.choice(4, size=150, p=[0.1, 0.2, 0.3, 0.4])
    logits, w = logits_for(y, 4), RANDOM.random(150) if weighted else None
    chosen, probabilities = logits.argmax(1), special.softmax(logits, 1)
    listed = (
        "[auc, precision, recall, f1, {name: f1, average: weighted, label: f1w}, categorical_accuracy, mean_iou,"
        " {name: sparse_top_k_categorical_accuracy, k: 2, label: top2}, categorical_crossentropy]"
    )
    row = scores(logits, y, f"training.metrics={listed}", weights=w)
    area = metrics.roc_auc_score(y, probabilities, multi_class="ovr", sample_weight=w)
    assert_scores(row, {"auc": area}, training_tolerance=2e-3)
    macro = {"average": "macro", "sample_weight": w}
    expected = {
        "precision": metrics.precision_score(y, chosen, **macro),
        "recall": metrics.recall_score(y, chosen, **macro),
        "f1": metrics.f1_score(y, chosen, **macro),
        "f1w": metrics.f1_score(y, chosen, average="weighted", sample_weight=w),
        "mean_iou": metrics.jaccard_score(y, chosen, **macro),
        "categorical_accuracy": metrics.accuracy_score(y, chosen, sample_weight=w),
        "top2": metrics.top_k_accuracy_score(y, probabilities, k=2, sample_weight=w),
        "categorical_crossentropy": metrics.log_loss(y, probabilities, sample_weight=w),
    }
    assert_scores(row, expected)


def test_a_matrix_of_zeros_and_ones_is_multilabel():
    y = RANDOM.integers(2, size=(90, 3))
    logits = 2.0 * y - 1 + RANDOM.normal(size=y.shape)
    row = scores(logits, y, "training.metrics=[accuracy, auc, f1]")
    expected = {
        "loss": metrics.log_loss(y.ravel(), special.expit(logits).ravel()),
        "accuracy": ((logits > 0) == y).mean(),
        "f1": metrics.f1_score(y, logits > 0, average="macro"),
    }
    assert_scores(row, expected)
    assert row["val_auc"] == pytest.approx(metrics.roc_auc_score(y, logits))


@pytest.mark.parametrize("shape", [(70,), (70, 1), (70, 3)])
def test_regression_metrics_hold_for_targets_far_from_zero(shape):
    y = (5000 + RANDOM.normal(size=shape)).astype("float32")
    outputs = (y + 0.5 * RANDOM.normal(size=shape)).astype("float32").reshape(70, -1)
    row = scores(outputs, y, "training.metrics=[mae, rmse, r2, pearson_correlation]")
    y, outputs = y.astype(float).reshape(70, -1), outputs.astype(float)
    expected = {
        "loss": metrics.mean_squared_error(y, outputs),
        "mae": metrics.mean_absolute_error(y, outputs),
        "rmse": metrics.mean_squared_error(y, outputs) ** 0.5,
        "r2": metrics.r2_score(y, outputs),
        "pearson_correlation": stats.pearsonr(y, outputs).statistic.mean(),
    }
    assert_scores(row, expected)


def test_other_keras_losses_get_labels_in_their_own_form():
    y = RANDOM.integers(3, size=40)
    logits = logits_for(y, 3)
    one_hot, probabilities = np.eye(3)[y], special.softmax(logits, 1)
    smoothed = -((0.9 * one_hot + 0.1 / 3) * np.log(probabilities)).sum(1).mean()
    others = "training.metrics=[mse, kl_divergence, hinge, categorical_hinge, categorical_focal_crossentropy]"
    row = scores(logits, y, "training.loss={name: CategoricalCrossentropy, label_smoothing: 0.1}", others)
    right = (probabilities * one_hot).sum(1)
    expected = {
        "loss": smoothed,
        "mse": ((one_hot - probabilities) ** 2).mean(),
        "kl_divergence": -np.log(right).mean(),
        "hinge": np.maximum(0, 1 - (2 * one_hot - 1) * logits).mean(),
        "categorical_hinge": keras.losses.categorical_hinge(one_hot, logits).numpy().mean(),
        "categorical_focal_crossentropy": (-0.25 * (1 - right) ** 2 * np.log(right)).mean(),
    }
    assert_scores(row, expected)


def test_a_loss_for_several_classes_works_on_two():
    y = RANDOM.integers(2, size=40)
    logits = RANDOM.normal(size=(40, 1))
    row = scores(logits, y, "training.loss=sparse_categorical_crossentropy")
    assert_scores(row, {"loss": metrics.log_loss(y, special.expit(logits))})


def test_the_loss_is_the_mean_over_the_weighted_positions_only():
    y = RANDOM.integers(7, size=(1, 2708))
    logits, weights = logits_for(y, 7), np.zeros((1, 2708))
    weights[0, RANDOM.choice(2708, 140, replace=False)] = 1
    row = scores(logits, y, weights=weights, task="classification")
    counted = weights > 0
    expected = {"loss": cross_entropy(logits, y)[counted].mean(), "accuracy": (logits.argmax(-1) == y)[counted].mean()}
    assert_scores(row, expected)


def test_a_weight_for_each_value_of_a_regression():
    y, outputs, weights = RANDOM.normal(size=(40, 3)), RANDOM.normal(size=(40, 3)), RANDOM.random((40, 3))
    r2 = np.mean([metrics.r2_score(y[:, i], outputs[:, i], sample_weight=weights[:, i]) for i in range(3)])
    assert_scores(
        scores(outputs, y, weights=weights), {"loss": np.average((y - outputs) ** 2, weights=weights), "r2": r2}
    )


def test_class_weights_apply_to_the_training_loss_only():
    y = RANDOM.choice(3, size=48, p=[0.2, 0.2, 0.6])
    logits = logits_for(y, 3)
    row = scores(logits, y, "training.class_weights=balanced")
    losses = cross_entropy(logits, y)
    assert row["loss"] == pytest.approx(np.average(losses, weights=1 / np.bincount(y)[y]), rel=1e-5)
    assert row["val_loss"] == pytest.approx(losses.mean(), rel=1e-5)
    assert row["accuracy"] == row["val_accuracy"]


def test_both_losses_include_regularisation():
    x, y = blobs()
    run = train_on(runner.Data(train=(x, y), validation=(x, y)), "mlp", "model.l2=0.01", "training.epochs=1")
    model = run.load_model()
    penalty = 0.01 * sum((weight.numpy() ** 2).sum() for weight in model.weights if weight.name == "kernel")
    assert run.history[0]["val_loss"] == pytest.approx(cross_entropy(model(x).numpy(), y).mean() + penalty, rel=1e-5)
    assert run.history[0]["loss"] > penalty


@pytest.mark.parametrize("mode", ["graph", "xla"])
@pytest.mark.slow
def test_training_computes_what_keras_does(mode):
    from runner.data.splits import epoch_order

    x, y = blobs(50)
    settings = {"learning_rate": 0.01, "weight_decay": 0.1, "clipnorm": 0.5}

    def network(spec=None):
        keras.utils.set_random_seed(0)
        dense = keras.layers.Dense(8, "tanh", kernel_regularizer="l2")
        return keras.Sequential([keras.Input((5,)), dense, keras.layers.BatchNormalization(), keras.layers.Dense(3)])

    recorder = Recorder()
    overrides = [f"optimizer.{key}={value}" for key, value in settings.items()] + [f"training.compile={mode}"]
    run = train_on(runner.Data(train=(x, y), validation=(x, y)), network, *overrides, hooks=[recorder])
    plain = network()
    plain.compile(keras.optimizers.Adam(**settings), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    for epoch in (1, 2):
        order = epoch_order(50, 0, epoch)
        plain.fit(x[order], y[order], batch_size=32, shuffle=False, verbose=0)
    assert recorder.all("rows").tolist() == [32, 18, 32, 18]
    for ours, theirs in zip(run.load_model("last").get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_registered_losses_and_metrics_take_settings():
    @runner.register_loss
    def pinball(y_true, y_pred, quantile: float = 0.5):
        return keras.ops.mean(keras.ops.maximum(quantile * (y_true - y_pred), (quantile - 1) * (y_true - y_pred)), -1)

    @runner.register_metric
    def within(tolerance: float):
        return lambda y_true, y_pred: keras.ops.abs(y_true - y_pred) < tolerance

    @runner.register_metric
    class LargestError(keras.metrics.Metric):
        def __init__(self):
            super().__init__()
            self.largest = self.add_variable((), "zeros")

        def update_state(self, y_true, y_pred):
            self.largest.assign(keras.ops.maximum(self.largest, keras.ops.max(keras.ops.abs(y_true - y_pred))))

        def result(self):
            return self.largest

    y, outputs = RANDOM.normal(size=40), RANDOM.normal(size=40)
    listed = "training.metrics=[{name: within, tolerance: 1}, largest_error]"
    row = scores(outputs[:, None], y, "training.loss={name: pinball, quantile: 0.9}", listed)
    errors = np.abs(y - outputs)
    loss = metrics.mean_pinball_loss(y, outputs, alpha=0.9)
    assert_scores(row, {"loss": loss, "within": (errors < 1).mean(), "largest_error": errors.max()})

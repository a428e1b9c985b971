"""Each reach into Keras and TensorFlow has its effect. A new version of either fails here first."""

import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from keras import callbacks as keras_callbacks
from keras import layers as keras_layers

from runner.internals import (
    averages,
    callbacks,
    datasets,
    layers,
    metrics,
    models,
    optimizers,
    replicas,
    seeds,
    session,
    tensorflow,
)
from runner.internals.patching import patched


def dense(*more):
    return keras.Sequential([keras.Input((2,)), keras_layers.Dense(2, name="first"), *more])


def test_patched_undoes_itself_and_refuses_a_name_that_is_gone():
    layer = keras_layers.Dense(1)
    with patched(layer, "call", len):
        assert layer.call is len
    assert "call" not in vars(layer)
    with pytest.raises(AttributeError), patched(layer, "gone", 1):
        pass


def test_a_pipelines_stages_are_told_apart():
    source = tf.data.Dataset.from_tensor_slices([5, 6])
    last = source.shuffle(2, seed=7).cache().repeat(3).map(abs, 2, deterministic=False).batch(2)
    stages = list(datasets.pipeline_stages(last))
    tests = datasets.is_batch, datasets.is_unordered, datasets.is_cache, datasets.is_shuffle
    assert [[index for index, each in enumerate(stages) if test(each)] for test in tests] == [[0], [1], [3], [4]]
    assert [datasets.repeat_count(each) for each in stages] == [1, 1, 3, 1, 1, 1]
    assert datasets.shuffle_seeds(stages[4])[1] == 7
    assert datasets.held_tensors(source)[0].numpy().tolist() == [5, 6]


def test_a_shuffle_is_set_to_any_of_its_iterations():
    shuffled = tf.data.Dataset.range(20).shuffle(20, seed=1)
    orders = [list(shuffled.as_numpy_iterator()) for _ in range(3)]
    for count in (2, 0):
        datasets.set_shuffle_count(shuffled, count)
        assert list(shuffled.as_numpy_iterator()) == orders[count]


def test_batches_become_tensors_with_their_varying_axes_open():
    batches = [datasets.batch_tensor(scipy.sparse.csr_matrix(np.ones((2, width), "float32"))) for width in (3, 4)]
    assert datasets.common_spec(batches) == tf.SparseTensorSpec((None, None))


def test_nested_layers_plain_variables_and_moving_statistics_are_found():
    frozen, moving = keras_layers.BatchNormalization(trainable=False), keras_layers.BatchNormalization()
    model = dense(dense(frozen, moving))
    moving.plain = tf.Variable(1.0)
    assert moving in layers.all_layers(model)
    assert layers.model_variables(model)[-1] is moving.plain
    assert [each.path for each in layers.moving_statistics(model)] == [each.path for each in moving.weights[2:]]


def test_a_mask_is_found_on_a_layers_output():
    output = keras_layers.Embedding(3, 1, mask_zero=True)(tf.constant([[1, 0]]))
    assert layers.keras_mask(output).numpy().tolist() == [[True, False]]


def test_each_weight_is_announced():
    shapes = []
    with layers.before_each_weight(lambda layer, shape: shapes.append(shape)):
        dense()
    assert shapes == [(2, 2), (2,)]


def test_a_normalization_layer_takes_up_assigned_weights():
    model = keras.Sequential([keras.Input((1,)), keras_layers.Normalization()])
    model.weights[0].assign([3.0])
    layers.refresh_constants(model)
    assert float(model(tf.constant([[3.0]]))[0, 0]) == 0


def test_vocabularies_are_told_apart():
    def digests(words):
        return layers.vocabulary_digests(keras.Sequential([keras_layers.StringLookup(vocabulary=words)]))

    assert layers.same_digests(digests(["a", "b"]), digests(["a", "b"]))
    assert not layers.same_digests(digests(["a", "b"]), digests(["b", "a"]))


def test_losses_and_metrics_tell_their_settings():
    for kind in (keras.losses.BinaryCrossentropy, keras.metrics.BinaryCrossentropy, keras.metrics.AUC):
        assert [metrics.has_from_logits(kind(from_logits=each)) for each in (True, False)] == [True, False]
    assert [metrics.direction_of(each) for each in (keras.metrics.AUC(), keras.metrics.Hinge())] == ["max", "min"]
    assert float(metrics.averaged_function(keras.metrics.MeanAbsoluteError())([1.0], [4.0])) == 3
    assert metrics.averaged_function(keras.metrics.BinaryAccuracy()) is not None


def test_adam_is_fused_and_unfused():
    def operations():
        step = tf.function(lambda: adam.apply([tf.ones(2)], [weight]) and None, autograph=False)
        return {each.type for each in step.get_concrete_function().graph.get_operations()}

    adam, weight = keras.optimizers.Adam(), keras.Variable(np.ones(2, "float32"))
    adam.build([weight])
    optimizers.fuse_update(adam)
    assert "ResourceApplyAdam" in operations()
    optimizers.unfuse_update(adam)
    assert "ResourceApplyAdam" not in operations()


def test_an_optimizers_averages_and_rate_are_found_through_loss_scaling():
    model, inner = dense(), keras.optimizers.SGD(0.5, use_ema=True)
    scaling = keras.optimizers.LossScaleOptimizer(inner)
    scaling.build(model.trainable_weights)
    assert [average.shape for _, average in averages.moving_averages(scaling)] == [(2, 2), (2,)]
    assert (float(optimizers.rate_variable(scaling)), optimizers.first_plain(scaling)) == (0.5, inner)
    scheduled = keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5))
    assert (optimizers.rate_variable(scheduled), optimizers.rate_at(scheduled, 2)) == (None, 0.25)


def test_gradients_are_combined_once_before_the_update():
    weight, optimizer = keras.Variable(0.0), keras.optimizers.SGD(1.0)
    with replicas.combining_gradients(lambda gradients: [3 * each for each in gradients]):
        optimizer.apply([tf.constant(1.0)], [weight])
    assert float(weight) == -3


def test_a_model_is_detached_from_its_strategy_and_a_copy_leads_to_its_variable():
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    with strategy.scope():
        model = dense()
    assert model.distribute_strategy is strategy
    replicas.detach_strategy(model)
    assert model.distribute_strategy is not strategy
    variable = model.weights[0].value
    assert tensorflow.mirrored_variable(variable.values[0]) is variable


def test_another_thread_can_be_given_the_global_seed_generator():
    def draw():
        seeds.set_global_seed_generator(generator)
        keras.random.normal(())

    generator = seeds.global_seed_generator()
    before = generator.state.numpy().tolist()
    thread = threading.Thread(target=draw)
    thread.start()
    thread.join()
    assert generator.state.numpy().tolist() != before


def test_determinism_is_turned_on_and_off_again():
    with tensorflow.deterministic_operations():
        assert tensorflow.is_deterministic()
    assert not tensorflow.is_deterministic()


def test_a_separate_session_restarts_names_and_seeds():
    def made():
        with session.separate_session(3), session.standard_settings("float64"):
            shuffle = tf.data.Dataset.range(2).shuffle(2)
            return keras_layers.Dense(1).name, keras.Input((1,)).dtype, datasets.shuffle_seeds(shuffle)

    first = made()
    keras_layers.Dense(1)
    assert first == made()
    assert (*first[:2], first[2][0], keras.config.floatx()) == ("dense", "float64", 3, "float32")


def test_only_callbacks_that_work_by_batches_need_them():
    by_epochs = [
        keras_callbacks.TerminateOnNaN(),
        keras_callbacks.ModelCheckpoint("m.keras"),
        keras_callbacks.History(),
    ]
    by_batches = [keras_callbacks.ModelCheckpoint("m.keras", save_freq=2), keras_callbacks.TensorBoard(update_freq=2)]
    assert [callbacks.needs_batches(each, "train") for each in by_epochs + by_batches] == [False] * 3 + [True] * 2


def test_a_callback_decides_its_direction_at_once():
    stopping = keras_callbacks.EarlyStopping("score")
    callbacks.settle_direction(stopping, {"score": "max"})
    assert stopping.monitor_op(2, 1)


def test_a_csv_log_is_cut_back_continued_and_closed():
    logger = keras_callbacks.CSVLogger("log.csv")
    Path("log.csv").write_text("kept\nlost\n")
    with callbacks.continuing_file(logger, 5):
        logger.on_train_begin()
    file = logger.csv_file
    assert callbacks.transient_attributes(logger) >= {"csv_file", "writer"} <= set(vars(logger))
    callbacks.release_files(logger)
    assert (file.closed, Path("log.csv").read_text()) == (True, "kept\n")


def test_a_model_tells_how_it_was_connected_and_compiled():
    inputs = keras.Input((2,), name="x")
    model = keras.Model(inputs, keras_layers.Dense(1, name="y")(inputs))
    model.compile("sgd", "mse")
    assert [[each.name for each in node] for node in models.inbound_layers(model)] == [["x"], ["y", "x"]]
    assert models.compile_arguments(model)["loss"] == "mse"

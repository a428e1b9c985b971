"""Export as a TensorFlow SavedModel."""

from pathlib import Path

import keras
import tensorflow as tf

from runner.data.preprocessor import Tensors
from runner.data.spec import Target, named
from runner.errors import UsageError
from runner.inference.trained import Trained, class_names, titled
from runner.models.building import has_forward_pass


def write(trained: Trained, folder: Path) -> Tensors:
    """Save an endpoint `serve` that goes from raw values to predictions, and return its signature."""
    if not has_forward_pass(trained.model):
        raise UsageError(f"{type(trained.model).__name__} has no `call`, so there is nothing to serve.")
    inputs = trained.serving_inputs()
    archive = keras.export.ExportArchive()
    archive.track(trained.model)
    for layers in filter(None, keras.tree.flatten(inputs.layers)):
        archive.track(layers)

    def serve(raw: Tensors) -> dict[str, tf.Tensor]:
        results = {}
        for name, prediction in trained.decide(trained.outputs(named(inputs.encode(raw)))).items():
            results[titled(name, "prediction")] = _as_label(prediction.value, trained.spec.targets.get(name))
            if prediction.probabilities is not None:
                results[titled(name, "probabilities")] = prediction.probabilities
        return results

    archive.add_endpoint("serve", serve, [inputs.signature])
    archive.write_out(str(folder), verbose=False)
    return inputs.signature


def _as_label(value: tf.Tensor, target: Target | None) -> tf.Tensor:
    """Turn a class's index into its label. Any other value stays as it is."""
    if target is None or target.task != "classification":
        return value
    labels = list(target.classes or ())
    return tf.gather(labels if all(isinstance(label, int) for label in labels) else class_names(target), value)

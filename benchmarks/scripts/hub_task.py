"""A keras-hub task, which overrides fit, on a small BERT with random weights."""

import keras
import keras_hub
import numpy as np

epochs = 6

tokens = np.random.default_rng().integers(1, 50, (800, 12)).astype("int32")
features = {"token_ids": tokens, "segment_ids": np.zeros_like(tokens), "padding_mask": np.ones_like(tokens)}
backbone = keras_hub.models.BertBackbone(50, 1, 2, 16, 32, max_sequence_length=12)
task = keras_hub.models.BertTextClassifier(backbone, num_classes=2, preprocessor=None)
task.compile(optimizer=keras.optimizers.Adam(1e-3), jit_compile=False)
task.fit(features, (tokens[:, 0] > 25).astype("int32"), batch_size=16, epochs=epochs)

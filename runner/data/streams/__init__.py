"""Splits that are read batch by batch: tf.data pipelines and PyDatasets."""

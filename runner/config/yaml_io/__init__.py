"""Reading and writing the YAML of configs."""

from runner.config.yaml_io.reading import MAX_DEPTH, MAX_VALUES, parse, read_scalar
from runner.config.yaml_io.writing import dump, dump_inline

__all__ = ["MAX_DEPTH", "MAX_VALUES", "dump", "dump_inline", "parse", "read_scalar"]

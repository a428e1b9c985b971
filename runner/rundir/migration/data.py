"""Writing down the rules by which an earlier format read, split and encoded its data."""

from runner.aliases import JsonObject


def upgrade_run(record: JsonObject, version: int) -> None:
    """Change a run.json in place. Its `data_spec` is empty if the record was lost, and is then fitted again."""
    if version < 2:
        record["data_spec"].setdefault("preprocessing", {})


def upgrade_sweep(record: JsonObject, version: int) -> None:
    """Change a sweep.json in place. Its later trials get `checked.preprocessing`, and the settings in `fixed`."""
    if version < 2:
        record["checked"].setdefault("preprocessing", {})

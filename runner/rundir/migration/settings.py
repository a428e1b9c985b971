"""The settings under which an earlier format's arithmetic goes on bit for bit."""

from runner.aliases import JsonObject


def former_settings(config: JsonObject, version: int) -> JsonObject:
    """Return them as `section.key`, where the format had no such setting and today's default would differ.

    `config` is a run's, with every default filled in, or a sweep's, as the user wrote it.
    """
    settings: JsonObject = {}
    if version < 2:
        settings["training.batch_norm_on_single_row"] = True
    return settings

"""Writing down the rules by which an earlier format read, split and encoded its data."""

from runner.aliases import JsonObject

SETTINGS_BEFORE_FORMAT_3 = {"data.default_positive": "last", "data.group_copies": False}
_RULES_BEFORE_FORMAT_3 = dict.fromkeys(
    ("folds_case", "reads_zones", "reads_currencies", "orders_series", "mends_utf_8"), False
)


def upgrade_run(record: JsonObject, version: int) -> None:
    """Change a run.json in place. Its `data_spec` is empty if the record was lost, and is then fitted again."""
    spec = record["data_spec"]
    if version < 2:
        spec.setdefault("preprocessing", {})
    if version < 3:
        if record["config"]["data"]["name"] in ("table", "series"):
            spec.setdefault("preprocessing", {"rules": _RULES_BEFORE_FORMAT_3})
        table = _upgrade_table(spec.get("preprocessing"))
        for text in table.get("texts", ()) if record["config"]["model"]["name"] != "tabular" else ():
            text |= {"vocabularies": [], "counts_terms": False}


def upgrade_sweep(record: JsonObject, version: int) -> None:
    """Change a sweep.json in place. Its later trials get `checked.preprocessing`, and the settings in `fixed`."""
    if version < 2:
        record["checked"].setdefault("preprocessing", {})
    if version < 3:
        _upgrade_table(record["checked"].get("preprocessing"))


def _upgrade_table(preprocessing: JsonObject | None) -> JsonObject:
    table: JsonObject = (preprocessing or {}).get("series", preprocessing or {}).get("table", {})
    if "rules" in table:  # without any, it has those of format 1
        table["rules"] |= _RULES_BEFORE_FORMAT_3
        table["time_column"] = None  # it only named the column in a warning
    return table

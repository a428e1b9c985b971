"""Writing down the rules by which an earlier format read, split and encoded its data."""

from runner.aliases import JsonObject

SETTINGS_BEFORE_FORMAT_3 = {"data.default_positive": "last", "data.group_copies": False}
_RULES_OF_FORMAT_2 = dict.fromkeys(
    (
        *("folds_case", "reads_zones", "reads_currencies", "orders_series", "levels_series", "mends_utf_8"),
        *("finds_counts", "learns_effects"),
    ),
    False,
)
RULES_OF_FORMAT_1: JsonObject = {
    **_RULES_OF_FORMAT_2,
    **dict.fromkeys(("typed_cells", "percent_as_fraction", "more_notations", "truth_values"), False),
    **dict.fromkeys(("signs_as_categories", "strict_layout", "limits_size"), False),
    "first_year": 1969,
    "default_encoding": "Windows-1252",
}
_SIGMAS_OF_A_RANGE = 4.0  # format 1 stored a column's mean and deviation, but not its range


def upgrade_run(record: JsonObject, version: int) -> None:
    """Change a run.json in place. Its `data_spec` is empty if the record was lost, and is then fitted again."""
    spec, source = record["data_spec"], record["config"]["data"]["name"]
    if source in ("table", "series"):
        spec.setdefault("preprocessing", {"rules": dict(RULES_OF_FORMAT_1 if version < 2 else _RULES_OF_FORMAT_2)})
    elif version < 2:
        spec.setdefault("preprocessing", {})
    if "preprocessing" not in spec:
        return
    if "table" in spec["preprocessing"]:
        spec["preprocessor"] = "table"
    if source == "image_folder" or spec.get("scale") is not None:
        spec["preprocessing"].setdefault("images", _images_of_format_1())
    for target in spec.get("targets", {}).values():
        _rename_statistics(target)
    _upgrade_table(spec["preprocessing"], keeps_terms=record["config"]["model"]["name"] == "tabular")


def upgrade_sweep(record: JsonObject, version: int) -> None:
    """Change a sweep.json in place. Its later trials get `checked.preprocessing`, and the settings in `fixed`."""
    checked = record["checked"]
    if checked.get("preprocessing", {}) == {}:  # a sweep that began in format 1
        checked["preprocessing"] = {"rules": dict(RULES_OF_FORMAT_1), "images": _images_of_format_1()}
    _upgrade_table(checked["preprocessing"] or {}, keeps_terms=True)


def _images_of_format_1() -> JsonObject:
    return {"decoding": {"levels": None}}


def _upgrade_table(preprocessing: JsonObject, keeps_terms: bool) -> None:
    series = preprocessing.get("series", {})
    if not (table := (series or preprocessing).get("table")):
        return
    rules = table["rules"] = table.get("rules", RULES_OF_FORMAT_1) | _RULES_OF_FORMAT_2
    rules["limits_size"] = rules["first_year"] is None  # only the rules of format 1 name a year
    table["time_column"] = None  # it only named the column in a warning
    features, windows = table["encoder"]["features"], series.get("encoder", {})
    if "frequency" in windows:
        windows["calendar"] = windows.pop("frequency")
    for feature in (*features, *windows.get("past", ()), *windows.get("known", ())):
        _upgrade_feature(feature, rules)
    for statistics in (*table["encoder"].get("gaps", ()), windows.get("target", {})):
        _rename_statistics(statistics)
    for text in table.pop("texts", ()):
        terms = {} if keeps_terms else {"vocabularies": [], "counts_terms": False}
        features.append(text | terms | {"kind": "text", "seen": {"missing": text["missing"]}})


def _upgrade_feature(feature: JsonObject, rules: JsonObject) -> None:
    feature["truth_values"], feature["seen"] = rules["truth_values"], feature.get("seen") or {}
    if scaler := feature.get("scaler"):
        _rename_statistics(scaler)
        reach = _SIGMAS_OF_A_RANGE * scaler["std"]
        feature["seen"] = feature["seen"] or {"low": scaler["mean"] - reach, "high": scaler["mean"] + reach}


def _rename_statistics(stored: JsonObject) -> None:
    for old, new in (("usual", "baseline"), ("spread", "std")):
        if old in stored:
            stored[new] = stored.pop(old)

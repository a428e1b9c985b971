"""One raw value means one thing: in any case, zone or currency, in training, in `predict` and in an export."""

import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf

from runner.data.columns.keys import keys_by_characters, keys_by_patterns
from runner.data.preprocessor import ReadRequest
from runner.data.spec import named
from runner.errors import UsageError
from runner.tables.cells.spelling import Spelling
from tests.exports import export
from tests.helpers import prepare, train
from tests.tables import load, read_column, save

ROWS = 60
NOISE = np.random.default_rng(0).normal(size=ROWS).round(3)


def table(**columns):
    return pl.DataFrame(
        {name: (cells * ROWS)[:ROWS] for name, cells in columns.items()} | {"a": NOISE, "y": NOISE[::-1]}
    )


def encoded(data, **columns):
    """Return the model's inputs as `predict` makes them."""
    preprocessor, rows = data.source.preprocessor, pl.DataFrame(columns).with_columns(a=0.0)
    return preprocessor.transform(preprocessor.read_rows(rows, ReadRequest("rows", data.spec, False)).x)


def exported(data, **columns):
    """Return the same as a .keras file and a SavedModel make them."""
    raw = {name: tf.constant(np.array(cells)) for name, cells in columns.items()}
    raw["a"] = tf.zeros(len(next(iter(columns.values()))), tf.float64)
    preprocessor = data.source.preprocessor
    return keras.Model(*preprocessor.export(data.spec))(raw), preprocessor.serving_inputs(data.spec).encode(raw)


@pytest.mark.parametrize("folds_case", [True, False])
def test_exports_find_the_key_of_any_spelling(folds_case):
    known = [
        "gold",
        "30",
        "-7",
        "1.5",
        "v1.0",
        "Straße",
        "ΟΔΌΣ",
        "Köln",
        "İzmir",
        "\u0131l\u0131k",
        "서울",
        "a|b*",
        "sssß",
        "",
    ]
    changes = (str, str.upper, str.lower, " {}\u00a0".format, "{}.00".format, "{}0".format, "{}.".format, "x {}".format)
    texts = [
        unicodedata.normalize(form, change(each)) for each in known for change in changes for form in ("NFC", "NFD")
    ]
    texts = [each for each in texts if "\u0307" not in each]  # the dot of İ, on its own
    spelling = Spelling(folds_case)
    keys = list(map(spelling.key, known))
    expected = [key if (key := spelling.key(each)) in keys else None for each in texts]
    assert (spelling.key("STRASSE ") == spelling.key("Straße")) == folds_case
    for find in (keys_by_characters, keys_by_patterns):
        found = [each.decode() for each in find(tf.constant(texts), keys, spelling).numpy()]
        assert [key if key in keys else None for key in found] == expected


def test_a_category_is_one_in_any_case_and_spacing():
    data = load(table(tier=["gold", "Gold", "gold", "30", "Щёлк", None]))
    assert set(data.source.preprocessor.encoder.features[1].categories) == {"gold", "30", "Щёлк", ""}
    assert any("'Gold' is read as 'gold'" in note for note in data.notes)
    odd = ["GOLD ", "30.0", "ЩЁЛК", " n/A", "new"]
    expected = encoded(data, tier=["gold", "30", "Щёлк", None, "other"])
    for found in (encoded(data, tier=odd), *exported(data, tier=odd)):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["AA", "Aa", "aa"], {}),
        (["M", "m", "k"], {"case_sensitive": "unit"}),
        (["M", "m", "k"], {"category_map": {"unit": {"M": "mega", "m": "milli"}}}),
    ],
)
def test_case_is_kept_where_it_tells_categories_apart(cells, settings):
    assert len(np.unique(encoded(load(table(unit=cells), **settings), unit=cells), axis=0)) == 3


def test_labels_are_one_class_in_any_case_and_in_every_file():
    rows = table().with_columns(y=pl.Series(["Да же", "да же", "да же", "other", "Other", "third"] * 10))
    rows.with_columns(pl.col("y").str.to_uppercase(), a=NOISE + 9).write_csv("test.csv")
    assert load(rows, test_path="test.csv").spec.classes == ["other", "third", "да же"]
    assert len(load(rows, case_sensitive="y").spec.classes) == 5


def test_labels_that_may_be_one_class_are_refused_until_the_config_says():
    rows = table().with_columns(y=pl.Series([">50K", ">50K", ">50K.", "less"] * 15))
    with pytest.raises(UsageError, match=r'one class, set data.label_map to {">50K.": ">50K"}'):
        load(rows)
    assert [len(load(rows, label_map={">50K.": name}).spec.classes) for name in (">50K", ">50K.")] == [2, 3]


def test_text_is_the_same_in_capitals_in_every_script():
    texts = ["хороший товар, Große Straße", "καλός δρόμος", "\u0131l\u0131k su için", "Việt Nam"]
    rows, data = table(review=texts), {"target": "y", "columns": {"review": "text"}}
    run = train({"data": data, "model": {"name": "tabular", "units": []}, "training": {"steps": 1}}, data=rows)
    cased = [*texts, *map(str.upper, texts), *(unicodedata.normalize("NFD", each.title()) for each in texts)]
    predictions = run.predict({"review": cased, "a": [0.0] * 12})["prediction"].to_numpy().reshape(3, 4)
    assert len(set(predictions[0])) == 4
    np.testing.assert_allclose(predictions, predictions[[0, 0, 0]], atol=1e-7)
    export(run, "m.keras")
    found = keras.saving.load_model("m.keras")({"review": tf.constant(cased), "a": tf.zeros(12, tf.float64)})
    np.testing.assert_allclose(np.ravel(found), predictions.ravel(), atol=1e-6)


def test_a_model_with_its_own_tokenizer_gets_the_text_as_it_is_and_no_word_is_stored():
    data = load(table(review=["Secret Words", "Other Words"]), columns={"review": "text"})
    assert "secret" not in str(data.spec.to_json()).lower()
    assert named(encoded(data, review=["Ünder Case"]))["text_1"].tolist() == ["Ünder Case"]


def prices(*currencies):
    return table(price=[currencies[row % len(currencies)].format(row + 0.5) for row in range(ROWS)])


def test_an_amount_and_its_currency_are_two_inputs():
    data = load(prices("{} USD", "${}", "¥{}", "jpy {}", "({} €)").write_csv())
    assert set(data.source.preprocessor.encoder.features[2].categories) == {"USD", "JPY", "EUR"}
    expected = encoded(data, price=["12 USD", "12 JPY", "-12 EUR", None])
    assert len(np.unique(expected, axis=0)) == 4
    for found in exported(data, price=[12, 12, -12, np.nan], price_currency=["$", "jpy ", "EUR", ""]):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError):
        exported(data, price=[12.0], price_currency=["GBP"])


@pytest.mark.parametrize(
    ("trained", "fine", "wrong", "cause"),
    [
        (["${}"], ["12", "12 USD"], "12 EUR", "is in EUR, but the run reads this column in USD"),
        (["${}", "€{}"], ["12 EUR"], "£12", "is in GBP"),
        (["${}", "€{}"], ["12 EUR"], "12", "has no currency"),
        (["{}"], ["12", "12 EUR"], "12 USD", "is in USD"),
    ],
)
def test_another_currency_than_in_training_is_refused(trained, fine, wrong, cause):
    data = load(prices(*trained))
    assert len(np.unique(encoded(data, price=fine), axis=0)) == 1
    with pytest.raises(UsageError, match=f"row {len(fine) + 1}: .* {cause}"):
        encoded(data, price=[*fine, wrong])


def test_a_target_in_several_currencies_is_refused():
    with pytest.raises(UsageError, match="table:3: the target 'price' has amounts in USD and in JPY"):
        load(prices("{} USD", "{} JPY").write_csv(), "price")
    assert load(prices("{} USD", "${}"), "price").spec.task == "regression"


def test_times_follow_the_instant_whatever_their_zone():
    same = ["2024-07-01T12:00:00Z", "2024-07-01T08:00:00-04:00", "2024-07-01 17:30:00.5+0530", "2024-07-01 14:00 CEST"]
    same += ["July 1, 2024 5:00 AM PDT", "2024-07-01 21:00 Asia/Tokyo", "2024-07-01T13:00+01:00[Europe/London]"]
    assert len(set(read_column(pl.DataFrame({"t": same}), "t")[0])) == 1
    for cell, cause in (("2024-07-01 12:00", "has no zone"), ("2024-07-01 12:00 IST", "unknown or ambiguous")):
        with pytest.raises(UsageError, match=f"row 8: .*{cause}"):
            read_column(pl.DataFrame({"t": [*same, cell]}), "t")


def test_typed_times_keep_their_distance_across_a_clock_change():
    instants = pl.Series("t", [datetime(2024, 10, 27, hour, tzinfo=UTC) for hour in range(4)])
    assert set(np.diff(read_column(instants.dt.convert_time_zone("Europe/Berlin").to_frame(), "t")[0])) == {3600}


def moments(hours, zones):
    start = datetime(2024, 5, 6, tzinfo=UTC)
    zones = [ZoneInfo(each) if isinstance(each, str) else timezone(timedelta(hours=each)) for each in zones]
    return [
        (start + timedelta(hours=hour)).astimezone(zones[row % len(zones)]).isoformat()
        for row, hour in enumerate(hours)
    ]


def test_splits_and_exports_go_by_the_instant():
    data = load(table(t=moments(range(ROWS), [9, -8, 9])), order_by="t")
    assert data.source.row_labels.labels.tolist() == list(range(1, 43))
    written = moments([5, 70], [2, -3])
    expected = encoded(data, t=moments([5, 70], [0]))
    seconds = [datetime.fromisoformat(each).timestamp() for each in written]
    served = data.source.preprocessor.serving_inputs(data.spec)
    as_text = served.encode({"t": tf.constant(written), "a": tf.zeros(2, tf.float64)})
    for found in (encoded(data, t=written), as_text, *exported(data, t=seconds)):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_series_in_changing_zones_keeps_its_order():
    def windows(zones):
        path = save("s.csv", table(t=moments(range(ROWS), zones)).write_csv())
        return prepare(name="series", path=path, time="t", target="y", horizon=2).splits["train"].take(slice(None))

    for zones in ([0, 9, 0, -4], [0, 1, 0]):
        np.testing.assert_equal(windows(zones), windows([0]))

from pathlib import Path

import numpy as np
import pytest
import yaml

import runner
from tests.helpers import assert_resumes_exactly, cli, prepare, resume, train
from tests.tables import VARIANTS, as_csv, load, numbered, sales, save

ROWS = sales()


def table(content=ROWS, target="price", **settings):
    path = save("table", as_csv(content) if isinstance(content, list) else content)
    return prepare(name="table", path=path, target=target, **settings)


def changed(index, **cells):
    return [row | cells if position == index else row for position, row in enumerate(ROWS)]


def features(data):
    return {each["column"]: each for each in data.spec.preprocessing["table"]["encoder"]["features"]}


def column(data, split, name):
    """A number column's values in a split, from its standard scores."""
    assert list(features(data)) == [name]
    scaler = features(data)[name]["scaler"]
    return np.round(data.splits[split].take(slice(None))["x"][""][:, 0] * scaler["std"] + scaler["mean"])


def test_columns_are_typed_and_the_useless_ones_left_out_with_a_note():
    data = table([row | {"remark": f"a long remark number {row['id']}", "shop": "main"} for row in ROWS])
    kinds = {name: each["kind"] for name, each in features(data).items()}
    assert kinds == {"area": "number", "grade": "category", "sold": "date", "town": "category", "visits": "number"}
    assert "Left out: id (like an ID), remark (free text), shop (the same in every row)" in data.notes
    assert len(features(data)["sold"]["cycles"]) == 3
    assert (data.spec.task, table(target="grade").spec.classes) == ("regression", ["high", "low"])
    assert "id" in features(table(columns={"ID": "number"}))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_gives_the_same_examples(variant):
    clean, other = table(), table(VARIANTS[variant](ROWS))
    assert other.fingerprint.splits == clean.fingerprint.splits
    assert other.spec.targets == clean.spec.targets


def test_codes_stay_four_categories():
    rows = [row | {"code": ["NA", "US", "007", "7"][index % 4]} for index, row in enumerate(ROWS)]
    assert sorted(features(table(rows))["code"]["categories"]) == ["007", "7", "NA", "US"]


def test_everything_is_fitted_on_the_training_split_alone():
    before = table()
    held_out = int(
        np.flatnonzero(
            np.isclose(
                [row["price"] for row in ROWS],
                before.spec.targets[""].in_units(before.splits["test"].labels("")[:1])[0, 0],
            )
        )[0]
    )
    after = table(changed(held_out, area=1e6, town="Oslo", price=10**9))
    assert after.spec == before.spec
    assert after.fingerprint.splits["train"] == before.fingerprint.splits["train"]
    assert after.fingerprint.splits["test"] != before.fingerprint.splits["test"]
    labels = after.splits["train"].labels("")
    assert (labels.mean(), labels.std()) == pytest.approx((0, 1), abs=1e-6)


def test_rows_without_a_target_are_dropped_with_a_count():
    data = table([row | {"grade": None} if row["id"] % 10 == 0 else row for row in ROWS], "grade")
    assert sum(data.rows.values()) == 108
    assert "table: dropped 12 of 120 rows, which have no target." in data.notes


def test_splits_keep_groups_whole_or_follow_an_order():
    rows = [{"shop": f"s{index % 12}", "copy": index % 12, "price": row["price"]} for index, row in enumerate(ROWS)]
    grouped = table(rows, group_by="shop")
    shops = [set(column(grouped, split, "copy")) for split in grouped.splits]
    assert [len(each) for each in shops] == [8, 2, 2]
    assert len(set.union(*shops)) == 12
    ordered = table(rows, order_by="copy", ignore="shop")
    assert [set(column(ordered, split, "copy")) for split in ("validation", "test")] == [{8, 9}, {10, 11}]


def test_several_targets_are_labels_or_values():
    rows = [row | {"a": "yes" if row["id"] % 2 else "no", "b": row["id"] % 3 == 0} for row in ROWS]
    labels, values = table(rows, ["a", "b"]).spec, table(rows, ["price", "visits"]).spec
    assert (labels.task, labels.classes, values.task, values.outputs) == ("multilabel", ["a", "b"], "regression", 2)


def test_a_label_only_in_the_test_file_points_to_label_map():
    headerless = {"content": as_csv(ROWS, pad=" ").partition("\n")[2], "target": "column_7", "test_path": "test.csv"}
    save("test.csv", as_csv([row | {"grade": row["grade"] + "."} for row in sales(30, 1)]).partition("\n")[2])
    with pytest.raises(runner.DataError, match=r'test.csv:1: the label .* data.label_map to {.*"low.": "low"'):
        table(**headerless)
    assert table(**headerless, label_map={"low.": "low", "high.": "high"}).rows == {
        "train": 102,
        "validation": 18,
        "test": 30,
    }


EARLY_DAYS = [row | {"sold": row["sold"].replace(day=row["id"] % 12 + 1)} for row in ROWS]
ONLY_THOUSANDS = [{"visits": row["visits"], "grade": row["grade"]} for row in ROWS if row["visits"] >= 1000]


@pytest.mark.parametrize(
    ("rows", "written", "setting"),
    [
        (EARLY_DAYS, {"date": "{:%d/%m/%Y %H:%M}".format}, {"day_first": True}),
        (ONLY_THOUSANDS, {"delimiter": ";", "number": "{:,}".format}, {"decimal": "point"}),
    ],
)
def test_an_ambiguous_column_is_named_with_the_setting_that_decides(rows, written, setting):
    with pytest.raises(
        runner.DataError, match=rf"table:\d+: .* in the column '(sold|visits)' .* data.{next(iter(setting))}="
    ):
        table(as_csv(rows, **written), "grade")
    assert (
        table(as_csv(rows, **written), "grade", **setting).fingerprint.splits == table(rows, "grade").fingerprint.splits
    )


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (changed(40, area="large"), {}, "table:42: 'large' in the column 'area' is not a number"),
        (changed(40, price="ask"), {}, "table:42: 'ask' in the column 'price' is not a number"),
        (changed(40, area="12,5"), {}, "table:42: '12,5' .* not written like"),
        (changed(40, sold="2023-02-30"), {}, "table:42: '2023-02-30' in the column 'sold' is not a date"),
        (
            as_csv(changed(3, town="two\nlines"), above=[["title"], []], below=[[1, 2]]),
            {},
            "table:125: this row has 2 cells",
        ),
        (as_csv(ROWS) + '1,"open', {}, "table:122: a quote"),
        (as_csv(ROWS).partition("\n")[0], {}, "has no rows"),
        ("", {}, "is empty"),
        ('{"price": 1}\n{"price": ', {}, "table:2: not valid JSON"),
        (b"PAR1 and no more", {}, "not an intact Parquet file"),
        (b"PK\x03\x04 and no more", {}, "not a workbook"),
        (ROWS, {"target": "prize"}, "no column 'prize'. Did you mean 'price'"),
        (ROWS, {"ignore": ["twon"]}, "Did you mean 'town'"),
        (ROWS, {"group_by": "town"}, "table:7: the column 'town' is empty"),
        (ROWS, {"target": "sold"}, "too many for classes"),
        (ROWS, {"sheet": "Sales"}, "not a workbook"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_data_gives_the_place_and_the_cause(content, settings, message):
    with pytest.raises(runner.RunnerError, match=message) as caught:
        table(content, **settings)
    assert caught.value.exit_code == 2


@pytest.mark.slow
def test_init_writes_its_decisions_and_the_config_trains_and_resumes():
    Path("data").mkdir()
    save("data/sales.csv", as_csv([row | {"no": row["id"] % 2, "a: [b]": row["id"] % 3} for row in sales(400)]))
    result = cli("init", "data/sales.csv", "--target", "price", "--output", "configs/sales.yaml")
    assert "Dates: sold" in result.stderr
    data = yaml.safe_load(Path("configs/sales.yaml").read_text())["data"]
    assert (data["path"], data["task"], data["ignore"]) == ("../data/sales.csv", "regression", ["id"])
    assert {"sold": "date", "no": "number", "a: [b]": "number"}.items() <= data["columns"].items()
    settings = "training.epochs=15", "training.batch_size=32", "cross_validation=false"
    run = assert_resumes_exactly(lambda **options: train("configs/sales.yaml", *settings, **options))
    assert run.stats["test"]["r2"] > 0.8
    assert 1000 < run.stats["test"]["mae"] < 20_000, "in the target's own units"


def test_a_changed_table_is_named_and_a_moved_one_accepted():
    save("sales.csv", as_csv(ROWS))
    run = train({"data": {"name": "table", "path": "sales.csv", "target": "grade"}, "model": "mlp"}, pause_at_step=2)
    Path("sales.csv").rename("moved.csv")
    save("sales.csv", as_csv(changed(3, visits=1)))
    with pytest.raises(runner.DataError, match=r"sales.csv is not as it was"):
        resume(run)
    assert resume(run, "data.path=moved.csv").status == "completed"


def test_category_map_makes_one_category_of_several_spellings():
    def towns(other):
        return numbered("town,y", lambda i: f"{['Bern', 'Oslo', 'Bern', other][i % 4]},{i % 7 % 2}")

    assert 'set data.category_map to {"town": {"Bern.": "Bern"}}' in " ".join(load(towns("Bern.")).notes)
    merged = load(towns("Bern."), category_map={"Town": {"Bern.": "Bern"}})
    assert "category_map" not in " ".join(merged.notes)
    np.testing.assert_equal(merged.splits["train"].arrays, load(towns("Bern")).splits["train"].arrays)
    with pytest.raises(runner.ConfigError, match=r"data\.category_map\.y: 'y' is not an input of categories"):
        load(towns("Bern."), category_map={"y": {"0": "1"}})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("exponent", [300, 307, -300])
def test_huge_and_tiny_numbers_give_the_inputs_of_ordinary_ones(exponent):
    def inputs(suffix):
        content = numbered("a,b,y", lambda i: f"{i % 13 - 4}.5{suffix},{i % 5}.5{suffix},{i % 11}.25")
        return load(content).splits["train"].arrays["x"][""]

    np.testing.assert_allclose(inputs(f"e{exponent}"), inputs(""), atol=1e-6)


def test_a_target_beyond_the_runs_precision_is_refused():
    with pytest.raises(runner.DataError, match=r"y holds 5e\+299 in row 0, .* too large for float32"):
        load(numbered("a,y", lambda i: f"{i % 7},{i % 11}.5e300"))

"""New files and exported models read cells as training did."""

import contextlib
import csv
import io
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf

from runner.data.preprocessor import ReadRequest
from runner.inference.single import SingleModel
from runner.rundir.folder import RunFolder
from runner.tables.files import text
from tests.helpers import cli, train
from tests.tables import numbered, save, workbook

HEADER = "class,from,self,share,sign,y"
QUESTIONS = "Member?,1,Age?,Share?,Sign?,Why?"


def row(i):
    member, town = ["True", "False"][i % 2], ["Köln", "Київ", "not given"][i % 3]
    return f"{member},{town},{-999 if i % 7 == 0 else 20 + i % 11},{i % 13 + 10}%,{['+', '-', ''][i % 5 % 3]},{i % 9}.5"


def rows_as(**columns):
    frame = pl.read_csv(numbered(HEADER, row, 20).encode(), infer_schema=False)
    return frame.with_columns(cells.alias(name) for name, cells in columns.items())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("marked")):
        content = numbered(f"{HEADER}\n{QUESTIONS}", row, 100).replace(",", "~").replace("ö", "o")
        data = {"delimiter": "~", "encoding": "cp1251", "skip_rows": 2, "missing": ["Not given", -999]}
        data |= {"name": "table", "path": save("t.txt", content, "cp1251"), "target": "y"}
        return train({"data": data, "model": "mlp", "training": {"epochs": 1}}).path.absolute()


def predict(run, content, *arguments):
    result = cli("predict", run, save("new", content), *arguments)
    assert result.exit_code == 0, result.stderr
    return [float(each["prediction"]) for each in csv.DictReader(io.StringIO(result.stdout))], result.stderr


CLEAN = rows_as().write_csv().replace("ö", "o")


def test_the_runs_settings_are_the_defaults_and_skip_only_the_row_that_it_skipped(run):
    expected, said = predict(run, CLEAN)
    assert (len(expected), said) == (20, "")
    same_kind = CLEAN.replace("\n", f"\n{QUESTIONS}\n", 1).replace(",", "~").encode("cp1251")
    assert predict(run, same_kind)[0] == expected


def test_truth_values_percentages_and_marks_may_be_spelled_otherwise(run):
    def fill(book, sheet):
        sheet.write_row(0, 0, HEADER.split(","))
        for line, (member, town, age, share, sign, _) in enumerate(csv.reader(CLEAN.splitlines()[1:]), start=1):
            sheet.write_row(line, 0, [member == "True", town.replace("not given", ""), int(age), None, sign])
            sheet.write(line, 3, int(share[:-1]) / 100, book.add_format({"num_format": "0%"}))

    expected = predict(run, CLEAN)
    assert predict(run, workbook(fill)) == expected
    assert predict(run, CLEAN.replace("True", "1").replace("False", "no").replace("-999", "")) == expected


def test_a_column_of_0_and_1_takes_truth_values_and_a_missing_header_is_remembered():
    content = numbered("", lambda i: f"{i % 2},{'abc'[i % 3]},{'pq'[i % 5 > 2]}")
    data = {"name": "table", "path": save("t.csv", content), "target": "column_3", "header": False}
    run = train({"data": data, "model": "mlp", "training": {"steps": 1}}).path
    outputs = [cli("predict", run, save("new", new)).stdout for new in ("1,a\n0,b\n", "True,a\nFalse,b\n")]
    assert (len(outputs[0].splitlines()), outputs[0]) == (3, outputs[1])


def test_exported_models_read_cells_as_predict_does(run):
    expected = predict(run, CLEAN)[0]
    assert cli("export", run, "served").exit_code == cli("export", run, "model.keras").exit_code == 0
    cells = pl.read_csv(CLEAN.encode(), infer_schema=False).fill_null("N/A")
    inputs = {
        "class_": tf.constant(cells["class"].replace({"True": "1", "False": "false"}).to_list()),
        "from_": tf.constant(cells["from"].to_list()),
        "self_": tf.constant([np.inf, *cells["self"].cast(pl.Float64)[1:]], tf.float64),
        "share": tf.constant(cells["share"].str.head(-1).cast(pl.Float64).to_numpy() / 100),
        "sign": tf.constant(cells["sign"].to_list()),
    }
    served = tf.saved_model.load("served")
    np.testing.assert_allclose(served.signatures["serving_default"](**inputs)["prediction"], expected, rtol=1e-5)
    np.testing.assert_allclose(np.ravel(keras.saving.load_model("model.keras")(inputs)), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"share": pl.lit(None)}, "The column 'share' is empty in every row"),
        ({"from": pl.lit("Oslo")}, "from: 20 of 20 rows have a category that is rare or new, such as 'Oslo'"),
        ({"share": pl.col("share").str.head(-1)}, "share: 20 of 20 rows lie outside what training saw, which is 0.1"),
        ({"self": pl.lit("0.25")}, "self: 20 of 20 rows lie outside"),
    ],
)
def test_input_that_is_unlike_the_training_data_gets_a_warning(run, columns, warning):
    said = predict(run, rows_as(**columns).write_csv().replace("ö", "o"))[1]
    assert (said.count("warning: "), f"warning: {warning}" in said) == (1, True)


def test_a_frame_is_read_like_a_file_and_keeps_its_empty_rows(run):
    trained = SingleModel(RunFolder(run), "best")
    table, request = trained.preprocessor, ReadRequest(Path(save("new", CLEAN)), trained.spec, False)
    frame = pl.read_csv("new")
    [block] = table.read_source(pl.concat([frame, frame.clear(1)]), request, is_whole=True)
    assert len(block.x) == 21
    assert (table.transform(block.x)[:20] == table.transform(table.read(request).x)).all()


def test_blocks_give_what_the_whole_file_gives_even_if_only_the_last_shows_the_date_order(home, monkeypatch):
    def sale(i):
        day = f"{25 if i == 199 else i % 12 + 1}/03/2023"
        return f'"{i}\n=",{day},{day},{"Nice" if i % 9 else "Oslo"},{50 + i},2000,high'

    save("new.csv", numbered("id,sold,listed on,town,area,visits,grade", sale, 200) + "Total,,,,1,2,\n")
    whole = cli("predict", home / "price", "new.csv", "--keep", "id")
    monkeypatch.setattr(text, "BLOCK_BYTES", 2048)
    trained = SingleModel(RunFolder(home / "price"), "best")
    assert len(list(trained.preprocessor.read_blocks(ReadRequest(Path("new.csv"), trained.spec, False)))) > 3
    blocks = cli("predict", home / "price", "new.csv", "--keep", "id")
    expected, found = (pl.read_csv(each.stdout.encode()) for each in (whole, blocks))
    assert (len(found), found["id"].to_list()) == (200, expected["id"].to_list())
    np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=1e-5)
    assert "town: 23 of 200 rows" in blocks.stderr


def test_an_error_in_a_later_block_leaves_no_file(run, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 128)
    result = cli("predict", run, save("new", CLEAN + "True,Koln,old,1%,+,1\n"), "-o", "out.csv")
    assert (result.exit_code, "new:22: 'old'" in result.stderr, list(Path().glob("*out*"))) == (2, True, [])

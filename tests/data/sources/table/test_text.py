"""Free text, from `init` to an export."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tensorflow as tf
import yaml

from runner.data.columns.text import Vocabulary
from runner.models.tabular.text import count_terms
from runner.tables.cells.prose import is_free_text
from tests.exports import export
from tests.helpers import assert_resumes_exactly, cli, train

FILLERS = {
    "latin": (
        ["the", "room", "we", "had", "last", "week", "and", "its", "view", "Was", "really", "rather"],
        " ",
        ("awful", "lovely"),
    ),
    "chinese": (list("我们上周住的房间和风景真是"), "", ("糟糕", "漂亮")),
    "emoji": (list("🏨🛏🌆🧳🚕🔑🗓🚪"), "", ("😡", "😍")),
}


def reviews(script, rows=400, seed=0):
    generator, (fillers, space, signs) = np.random.default_rng(seed), FILLERS[script]
    liked = generator.integers(2, size=rows)
    texts = [space.join(generator.permutation([*generator.choice(fillers, 10), signs[each]])) for each in liked]
    return pl.DataFrame({"said": texts, "liked": np.array(["no", "yes"])[liked]})


def init(frame):
    frame.write_csv("reviews.csv")
    result = cli("init", "reviews.csv", "--target", "liked")
    assert result.exit_code == 0, result.stderr
    return yaml.safe_load(Path("config.yaml").read_text())


@pytest.mark.parametrize("script", FILLERS)
@pytest.mark.slow
def test_init_finds_text_in_any_script_and_the_model_learns_from_it(script):
    assert init(reviews(script))["data"]["columns"] == {"said": "text"}
    new = reviews(script, 40, seed=1)
    run = train("config.yaml", "cross_validation=false", "training.epochs=8")
    assert (run.predict(new)["prediction"] == new["liked"]).mean() > 0.9
    texts = [f"{text}; a; b" if index % 2 else f"{text}, c" for index, text in enumerate(new["said"])]
    expected = run.predict({"said": texts})
    for style in ("necessary", "never"):
        pl.DataFrame({"said": texts}).write_csv("alone.csv", quote_style=style)
        assert run.predict("alone.csv").equals(expected), "a file of one column has no delimiter"


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.7, 0.2, 0.1]])
def test_a_model_on_text_starts_from_the_shares_of_the_classes(shares):
    init(
        reviews("latin").with_columns(
            liked=np.repeat(["a", "b", "c"][: len(shares)], np.multiply(shares, 400).astype(int))
        )
    )
    untrained = "optimizer.learning_rate=1e-9", "training.epochs=1", "training.calibrate=false", "blend=false"
    found = train("config.yaml", "cross_validation=false", *untrained).predict({"said": ["zzz"]})
    assert [found[f"probability_{label}"][0] for label in "abc"[: len(shares)]] == pytest.approx(shares, abs=0.02)


@pytest.mark.slow
def test_text_beside_other_columns_has_folds_resumes_exactly_and_exports():
    frame = reviews("latin", 160).with_columns(nights=np.arange(160) * 7 % 9)
    init(frame.with_columns(pl.when(pl.col("nights") > 0).then("said")))
    short = "training.epochs=3", "training.batch_size=32", "blend=[model, linear]"
    assert_resumes_exactly(lambda **options: train("config.yaml", "cross_validation=false", *short, **options), 5)
    run = train("config.yaml", "cross_validation.folds=2", *short)
    served = export(run, "served")["model"].serve(
        {"said": frame["said"].to_list(), "nights": frame["nights"].to_numpy() * 1.0}
    )
    np.testing.assert_allclose(served["probabilities"], run.predict(frame).drop("prediction"), atol=1e-5)
    export(run.path / "folds/1", "one.keras")
    assert set(run.evaluate(importance=True)["importance"]) == {"said", "nights"}


@pytest.mark.parametrize("unit", ["word", "character"])
def test_the_model_counts_the_terms_that_the_vocabulary_was_made_from(unit):
    texts = ["Don't  STOP, don't! Éa", "don't stop\tÉa 你好 😍😍", "你好 😍", ""]
    vocabulary = Vocabulary(unit, 2).fit(pl.Series(texts))
    counts = tf.sparse.to_dense(count_terms(tf.constant(texts), vocabulary, "terms"))[:, 1:]
    assert len(vocabulary.terms) > 3
    assert counts.numpy().tolist() == [
        [vocabulary.split(text).count(term) for term in vocabulary.terms] for text in texts
    ]


@pytest.mark.parametrize(
    ("header", "cell"),
    [("customer", "Mrs Ada Q{0} Lovelace"), ("link", "https://example.org/a/b/{0}"), ("code", "AB-{0}-XY 77")],
)
def test_names_links_and_codes_are_no_text(header, cell):
    letters = ["".join(chr(97 + int(digit)) for digit in str(number)) for number in range(200)]
    assert not is_free_text(pl.Series(header, [cell.format(each) for each in letters]))

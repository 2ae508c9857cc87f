"""Lists of labels, as features and as targets."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from epochal.frames import Source
from epochal.inference.extras import Extras
from epochal.pipeline import predict_rows
from epochal.planning.stacking import stack
from epochal.spec.job import JobSpec
from epochal.tables.listing import list_rows
from tests.library.formats.runtimes import check_javascript, check_onnx
from tests.tabular import (
    LIMITS,
    codes,
    dense,
    evaluated,
    plan,
    predict_file,
    read,
    refused,
    trained,
)

QUICK = {"epochs": 30, "batch_size": 50, "optimizer": {"learning_rate": 0.1}}
PRICES = {"pool": 30.5, "garage": 10.25, "007": -5}


def houses(rows, seed=0):
    generator = np.random.default_rng(seed)
    lists = ([tag for tag in PRICES if generator.random() < 0.5] for _ in range(rows))
    return [{"has": tags, "price": 100 + sum(map(PRICES.get, tags))} for tags in lists]


def weather(rows, seed=0):
    return [
        {"heat": heat, "rain": rain, "day": ["hot"] * (heat > 0) + ["wet"] * (rain > 0)}
        for heat, rain in np.random.default_rng(seed).normal(size=(rows, 2)).tolist()
    ]


def test_lists_of_strings_are_tags_also_as_pandas_writes_them():
    lists = [["a", "it's"], [], None, ["b, c", "a", "a"]]

    for data in ([{"n": 1, "t": each} for each in lists], pd.DataFrame({"t": lists}).to_csv()):
        table = read(data)

        summary = table.summary.columns[-1]
        assert (summary.type, summary.missing, summary.distinct) == ("tags", 1, 3)
        listed = [row["values"]["t"] for row in list_rows(table, 0, 9)[0]]
        assert listed == [["a", "it's"], [], None, ["b, c", "a"]]


def test_each_tag_of_a_feature_has_its_effect_however_it_is_written(node):
    model = trained(houses(200), target="price", task="regression", network=dense(), training=QUICK)
    cells = [["garage", "pool"], ["Pool", "garage", "pool"], "pool; garage", ["007"], [], None]

    alone = [predict_rows(model, [{"has": cell}]).predictions[0] for cell in cells]
    unseen = predict_rows(model, [["pool", "moat"]], extras=Extras(explain=True))

    assert alone == pytest.approx([140.75, 140.75, 140.75, 95, 100, 100], abs=0.5)
    assert predict_file(model, "has,id\npool|garage,1\n").predictions == pytest.approx(alone[:1])
    assert codes(unseen.warnings) == ["unseen_category"]
    assert unseen.to_lists()["reasons"][0]["contributions"]["has"] == pytest.approx(30.5, abs=0.5)
    check_javascript(node, model, [{"has": cell} for cell in [*cells, ["moat"]]])


def test_a_target_of_tags_is_answered_with_lists(node):
    model, test = (
        trained(weather(300), target="day", network=dense(), training=QUICK),
        weather(200, 1),
    )

    answer, scores = predict_rows(model, test), evaluated(model, test)["metrics"]

    flags = MultiLabelBinarizer().fit([["hot", "wet"]]).transform
    expected = f1_score(
        flags(row["day"] for row in test), flags(answer.predictions), average="micro"
    )
    assert 0.95 < scores["f1"] == pytest.approx(expected)
    clear = predict_rows(model, [{"heat": 2, "rain": 2}, {"heat": -2, "rain": -2}])
    assert clear.predictions == clear.to_arrow()["prediction"].to_pylist() == [["hot", "wet"], []]
    assert clear.to_csv().startswith(b'prediction,probability_hot,probability_wet\n"[""hot"",')
    check_javascript(node, model, test[:9])
    check_onnx(model, test[:9])
    assert evaluated(model, [row | {"day": []} for row in test[:3]])["rows"] == 3
    with refused("unknown_class", "'snow'", row=2):
        evaluated(model, [test[0], test[1] | {"day": ["hot", "snow"]}])


def test_tables_with_tags_are_read_as_one():
    parts = {"first": read(houses(5)), "second": read(houses(5, 1))}

    table = stack(parts, JobSpec(dataset="d", target="price"), LIMITS)

    listed = [row["values"]["has"] for row in list_rows(table, 0, 10)[0]]
    assert listed == [row["has"] for row in houses(5) + houses(5, 1)]


def tags_in(table):
    return [row["values"]["t"] for row in list_rows(table, 0, 99)[0]]


@pytest.mark.parametrize(
    ("second", "columns", "expected"),
    [
        ([{"t": []}, {"t": None}], {}, [[], None]),
        ("t,n\n[],1\n,2\n", {}, [[], None]),
        ([{"t": ["007"]}, {"t": ["7", "8"]}], {}, [["007"], ["7", "8"]]),
        ([{"t": [7]}, {"t": [7, 8]}], {"t": "tags"}, [["7"], ["7", "8"]]),
        ("t,n\na;b,1\nc,2\n", {"t": "tags"}, [["a", "b"], ["c"]]),
    ],
)
def test_tags_are_stacked_however_each_table_has_them(second, columns, expected):
    parts = {"first": read([{"t": ["a"]}]), "second": read(second)}
    spec = JobSpec(dataset="d", target="t", features=["x"], columns=columns)

    assert tags_in(stack(parts, spec, LIMITS)) == [["a"], *expected]
    if columns:
        with refused("mismatched_datasets", "`columns`", column="t"):
            stack(parts, spec.model_copy(update={"columns": {}}), LIMITS)


def test_tags_that_look_like_numbers_keep_their_spelling():
    lists = [["007"], ["7", "1.10"], [], ["1.1", "12345678901234567890"]]
    frame = Source.of(pd.DataFrame({"t": lists}), None).to_file()

    assert tags_in(read([{"t": each} for each in lists])) == tags_in(read(frame)) == lists


def test_numbers_in_quotes_are_still_an_array_where_one_is_wanted():
    rows = [{"v": [str(x), str(x % 3)], "y": x / 2} for x in range(30)]
    fractions = [{"v": [f"{x}.5"]} for x in range(30)]

    model = trained(rows, target="y", columns={"v": "array"}, network=dense(), training=QUICK)

    first, second, gap = (predict_rows(model, [{"v": v}]) for v in (["4", "1"], [4, 1], []))
    assert first.predictions == second.predictions != gap.predictions
    assert read(fractions).columns["v"].type == "array"


@pytest.mark.parametrize("training", [{"loss": "cross_entropy"}, {"loss": "poisson"}])
def test_a_loss_that_cannot_learn_tags_is_refused(training):
    with refused("unfit_loss"):
        plan(weather(40), target="day", training=training)

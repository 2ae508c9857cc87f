"""Preprocessing and decoding, for each type of column and of target."""

from datetime import datetime, timedelta

import numpy as np
import onnx
import orjson
import pytest

from epochal.features.calibration import Calibration
from epochal.features.power import Power
from epochal.formats.javascript import module
from epochal.formats.onnx import model as onnx_model
from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows
from epochal.problems import Problem
from tests.library.formats.runtimes import assert_same, check_javascript, check_onnx, jolted
from tests.service import ROOT
from tests.tabular import LIMITS, dense, pets, read, refused, trained

AWKWARD = ["__proto__", "</script><!--", "\"'`${x}\\", "constructor", "a\u2028b", "_cast_1"]
FROZEN = ROOT / "tests" / "frozen" / "0.1.0"


def table(count=60):
    generator = np.random.default_rng(0)
    return [
        pet
        | {
            "stamp": 1.7e12 + round(generator.normal(0, 500)),
            "age": None if at % 7 == 0 else at % 11,
            "day": (datetime(2023, 1, 1) + timedelta(hours=211 * at)).isoformat(),
            "born": None if at % 9 == 0 else f"{at % 28 + 1}/{at % 12 + 1}/{at % 30 + 70}",
            "price": f"{at * 137},{at % 10}5 €",
            "tame": None if at % 5 == 0 else at % 2 == 0,
            "home": {"city": ["New York", "Straße", None, "ΟΔΟΣ"][at % 4], "floor": at % 3},
            "grade": ["1", "2", "3+"][at % 3],
            "toys": {"ball": at, "rope": at % 4},
            "size": [at % 5, 2000 + at % 3],
            "walks": generator.normal(size=(at % 4 + 1, 2)).tolist(),
        }
        for at, pet in enumerate(pets(count))
    ]


def flat(row):
    """With `home` as the columns that it is read as."""
    members = {f"home.{key}": value for key, value in row["home"].items()}
    return {key: value for key, value in row.items() if key != "home"} | members


ROWS = table()
ROW = flat(ROWS[1])
FEATURES = [name for name in ROW if name != "kind"]
UNUSUAL = [
    dict.fromkeys(ROW),
    ROW | {"weight": 1e9, "stamp": 0, "age": -40, "day": "1950-06-01", "size": [1e6, None]},
    ROW | {"coat": "feathers", "home.city": "NEW YORK ", "grade": 2.0, "tame": "No"},
    ROW | {"coat": "N/A", "home.city": "", "grade": "2.0", "toys": {"bone": 1, "rope": None}},
    ROW | {"toys": {}, "walks": [[None, 1], [2, 3]] * 20},
]


def quickly(rows, **fields):
    fields["training"] = {"epochs": 1, "batch_size": 32} | fields.get("training", {})
    return jolted(trained(rows, **fields))


@pytest.fixture(scope="module")
def classifier():
    training = {"members": 2, "calibrate": True}
    model = quickly(ROWS, target="kind", features=FEATURES, bins=4, training=training)
    assert model.file.targets[0].temperature != 1
    return model


def check_both(node, model, rows):
    check_onnx(model, rows)
    check_javascript(node, model, rows)


def test_every_type_of_column_is_encoded_inside_the_export(node, classifier):
    check_both(node, classifier, [*map(flat, ROWS), *UNUSUAL])
    check_javascript(node, classifier, ROWS[:4])


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "stamp"},
        {"target": "size"},
        {"target": "toys"},
        {"target": ["food", "size"]},
        {"target": ["kind", "tame"]},
        {"target": "tame", "training": {"loss": "binary_cross_entropy", "calibrate": True}},
        {"target": "home.floor", "task": "classification"},
        {"target": "food", "preprocess": "none"},
    ],
    ids=str,
)
def test_every_kind_of_target_is_decoded_inside_the_export(node, fields):
    model = quickly(ROWS, features=["weight", "age", "walks"], network=dense(4), **fields)
    check_both(node, model, [*map(flat, ROWS[:9]), UNUSUAL[0]])


def test_calibration_and_class_weights_are_inside_the_export(node, classifier):
    calibration = Calibration(temperature=0.7, offsets=[0.5, -1, 0], floor=0.05)
    target = classifier.file.targets[0].calibrated(calibration, np.array([0.01, 50, 1]))
    model, rows = classifier.with_fields(targets=[target]), list(map(flat, ROWS))

    answer = predict_rows(model, rows)

    assert answer.predictions != [max(shares, key=shares.get) for shares in answer.probabilities]
    check_both(node, model, rows)


def test_javascript_warns_of_broken_input_as_the_service_does(node, classifier):
    rows = list(map(flat, ROWS))
    for sent in (rows, [row | {"age": None} for row in rows], [ROW | {"coat": None}]):
        check_javascript(node, classifier, sent)
    pixels = np.random.default_rng(0).integers(256, size=(20, 4, 4))
    model = quickly([{"input": each.tolist(), "output": at % 2} for at, each in enumerate(pixels)])
    for scale in (1, 1 / 255, 255):
        sent = (pixels[:2] * scale).tolist()
        assert bool(predict_rows(model, sent).warnings) == (scale != 1)
        check_javascript(node, model, sent)


@pytest.mark.parametrize("function", ["log", "sqrt"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_targets_power_and_sign_are_inside_the_export(node, function, sign):
    model = quickly(ROWS, target="food", features=["weight", "age"], network=dense(4))
    power = Power(function=function, sign=sign, shift=0.5, top=1.2, gain=1.1)
    bounds = {"low": 0.2} if sign > 0 else {"low": None, "high": -0.2}
    change = {"center": [0.5], "scale": [5], "power": power, **bounds}
    model = model.with_fields(targets=[model.file.targets[0].model_copy(update=change)])
    rows = list(map(flat, ROWS))

    sizes = sign * np.array(predict_rows(model, rows).predictions)

    assert sizes.min() == 0.2
    assert sizes.max() > sign * power.invert(np.array([power.top]))[0]
    check_both(node, model, rows)


def test_a_label_for_each_step(node):
    rows = [{"x": row["walks"], "y": [int(a > 0) for a, _ in row["walks"]]} for row in ROWS]
    model = quickly(rows, target="y", task="classification")
    assert model.file.per_step == "x"
    check_both(node, model, rows)


def test_a_category_of_many_levels_goes_through_its_embedding(node):
    rows = [{"town": f"t{at % 300}", "y": at % 7 / 3} for at in range(900)]
    model = quickly(rows, target="y")
    assert model.file.preprocessing.inputs[0].indices
    check_both(node, model, [*rows[::50], {"town": "T7"}, {"town": "new"}, {"town": None}])


@pytest.mark.parametrize("network", [None, dense(4)], ids=["embedded", "slots"])
def test_text_goes_to_javascript_alone(node, network):
    texts = [
        "Call 0800 123 now!",
        "ΟΔΟΣ İstanbul ﬁn",
        "東京でcafé",
        "ok 👍🏽 it's_fine",
        "٣ ½ e\u0301",
    ]
    rows = [{"note": f"{texts[at % 5]} w{at}", "y": at % 5 / 3} for at in range(40)]
    model = quickly(rows, target="y", columns={"note": "text"}, network=network)
    check_javascript(node, model, [*rows, *texts, None, "", 123, "never seen"])
    with refused("cannot_export", "'note'"):
        onnx_model.write(model, "m")


def test_names_and_labels_stay_data(node):
    rows = [
        {name: AWKWARD[(at + shift) % 6] for shift, name in enumerate(AWKWARD)}
        | {"prediction": at % 4, "keys": dict.fromkeys(AWKWARD[: at % 6 + 1], at)}
        for at in range(40)
    ]
    model = quickly(rows, target="__proto__", network=dense(4))
    check_both(node, model, rows)
    check_both(node, quickly(rows, target="keys", network=dense(4)), rows)
    source = module.write(model, "m")
    assert source.isascii()
    assert b"</" not in source
    absent = node.call(source, [{k: v for k, v in rows[0].items() if k != "constructor"}])
    assert absent["error"]["column"] == "constructor"


@pytest.mark.parametrize(
    "change",
    [
        {"weight": " 4.5 ", "age": "n/a", "stamp": [1.7e12], "tame": 1},
        {"price": "1.234,50 €", "born": "3/4/69 5:06 pm", "day": "2023-05-06T07:08:09.5-03:30"},
        {"price": "1.234", "born": "1999-12-31", "day": 45000},
        {"price": 1.234, "born": "3/4/70", "size": ["3", True]},
        {"home.city": "STRASSE", "coat": "ｓｈｏｒｔ."},  # noqa: RUF001
        {"home.city": "οδοσ", "size": [[1], [2000]], "walks": []},
    ],
    ids=lambda change: str(list(change)),
)
def test_javascript_reads_values_as_the_service_does(node, classifier, change):
    check_javascript(node, classifier, [ROW | change])


@pytest.mark.parametrize(
    "row",
    [
        {key: value for key, value in ROW.items() if key != "coat"},
        [1, 2],
        ROW | {"weight": "heavy"},
        ROW | {"weight": True},
        ROW | {"weight": 1e39},
        ROW | {"price": "3 kg"},
        ROW | {"tame": "maybe"},
        ROW | {"day": "2023-02-30"},
        ROW | {"size": [1, 2, 3]},
        ROW | {"size": 4},
        ROW | {"walks": [[1, 2], [3]]},
        ROW | {"toys": [1]},
    ],
)
def test_javascript_refuses_what_the_service_does(node, classifier, row):
    with pytest.raises(Problem) as caught:
        predict_rows(classifier, [row])
    error = node.call(module.write(classifier, "m"), [ROW, row])["error"]
    expected = (caught.value.code, caught.value.column, 2)
    assert (error["code"], error.get("column"), error["row"]) == expected


@pytest.mark.parametrize(
    "date_format", ["%d/%m/%Y %H:%M", "%I.%M.%S %p, %d %b %y", "%Y%m%dT%H%M%z"]
)
def test_javascript_reads_a_date_format_that_has_the_time_in_it(node, date_format):
    first = datetime.fromisoformat("2023-01-01T00:10:20-03:30")
    times = [(first + timedelta(minutes=317 * at)).strftime(date_format) for at in range(30)]
    lines = [f"{time};{at / 7}" for at, time in enumerate(times)]
    data = read("\n".join(["time;y", *lines]), date_format=date_format)
    model = quickly(data, target="y", network=dense(4))
    check_javascript(node, model, times)


def test_javascript_finds_a_column_in_another_case(node, classifier):
    check_javascript(node, classifier, [{name.upper(): value for name, value in ROW.items()}])


def test_onnx_says_what_its_places_stand_for(classifier):
    (labels,) = onnx.load_from_string(onnx_model.write(classifier, "m")).metadata_props
    expected = {"toys": ["ball", "rope"], "probabilities": ["cat", "dog", "fish"]}
    assert (labels.key, orjson.loads(labels.value)) == ("labels", expected)


def frozen(name):
    return TrainedModel.from_json((FROZEN / f"{name}.model.json").read_bytes(), LIMITS)


@pytest.mark.parametrize("write", [onnx_model.write, module.write])
def test_a_forecast_model_is_refused(write):
    with refused("cannot_export", "windows"):
        write(frozen("forecast"), "m")


def test_run_is_to_function_for_a_brainjs_model(node):
    rows = [{"input": {"r": at / 9, "g": 0}, "output": {"light": 1, "dark": 0}} for at in range(9)]
    model = trained(rows, brainjs={"iterations": 2})
    source, expected = module.write(model, "m"), predict_rows(model, [{"r": 1}])
    assert_same(node.call(source, {"r": 1}, "run"), expected.predictions[0])
    assert node.call(source, [{"r": 1}])["likely"] == expected.likely
    assert node.call(source, {"r": None}, "run")["error"]["code"] == "unreadable_value"

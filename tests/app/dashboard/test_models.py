import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.visitor import KEY
from tests.programs import find_program
from tests.service import A_PENGUIN, PENGUINS, line_job
from tests.tabular import BRISK, visits

MARKUP = "<img src=x onerror=alert(1)>"


def tab_to(page, control):
    expect(control).to_be_attached()
    for _ in range(60):
        if control.evaluate("control => control === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("the keyboard does not reach it")


def test_from_a_spreadsheet_to_an_answer_by_keyboard_alone(visitor, server):
    page = visitor.page

    def use(control, key="Enter"):
        tab_to(page, control)
        page.keyboard.press(key)

    visitor.open("")
    with page.expect_file_chooser() as chooser:
        use(page.get_by_label("Drop a spreadsheet here"), "Space")
    chooser.value.set_files(PENGUINS)
    visitor.sees("344 rows")
    expect(visitor.card("How it was read")).to_contain_text("comma")
    use(page.get_by_label("Learn from year"), "Space")
    use(page.get_by_label("Column to predict"), "ArrowDown")
    use(page.get_by_role("button", name="Train"))
    job = server.finish(visitor.id_in_address("job"))
    expect(page.locator("path.line")).to_have_count(2 * job["spec"]["training"]["members"])
    visitor.sees("Network 2")
    use(page.get_by_role("link", name="Open the model"))

    assert (job["spec"]["name"], job["spec"]["ignore"]) == ("penguins-species", ["year"])
    expect(visitor.stat("Accuracy")).to_contain_text("constant guess: 44.2%")
    counts = server.evaluate(job["model_id"], held_out=True)["confusion_matrix"]["counts"]
    expect(page.locator(".matrix tbody td")).to_have_text([str(n) for row in counts for n in row])
    expect(visitor.card("Feature importance").locator("dt")).to_have_count(6)
    expect(page.locator(".layers li")).to_have_count(1 + len(job["spec"]["network"]["layers"]))
    for name in ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"):
        tab_to(page, page.get_by_label(name))
        page.keyboard.type(str(A_PENGUIN[name]))
    page.keyboard.press("Enter")
    expect(page.locator("output")).to_have_text("Gentoo")


def test_users_text_stays_text_in_pages_and_in_the_curl_line(visitor, server, tmp_path):
    column, target = f"{MARKUP}'$(touch hit)`touch hit`\\", f"<b>{MARKUP}"
    labels, name = [f"{MARKUP}'; touch hit #", "__proto__"], f"{MARKUP}'#?%20"
    rows = [{column: label, "__proto__": at, target: label} for at, label in enumerate(labels * 20)]
    page = visitor.page

    def shows_as_text(*texts):
        for text in texts:
            visitor.sees(text)
        assert page.locator("main img, main b").count() == 0

    visitor.open("")
    visitor.drop(f"{MARKUP}.json", json.dumps(rows))
    shows_as_text(f"{MARKUP}.json", column, target)
    page.get_by_label("Column to predict").select_option(target)
    page.get_by_label("Model name").fill(name)
    visitor.press("Train")
    visitor.sees("Learning curve")
    visitor.press("Open the model")
    visitor.press("Predict")
    expect(page.locator("output")).to_have_text(labels[0])
    expect(page.locator(".matrix tbody th")).to_have_text(labels)
    shows_as_text(name, column, target)

    find_program("curl")
    answer = subprocess.check_output(
        ["sh", "-c", page.get_by_label("curl command").inner_text()],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "EPOCHAL_API_KEY": KEY},
    )
    assert json.loads(answer)["predictions"] == labels[:1]
    assert list(tmp_path.iterdir()) == []
    assert KEY not in page.content()
    for section, text in [("Jobs", name), ("Models", name), ("Datasets", f"{MARKUP}.json")]:
        visitor.press(section)
        expect(page.get_by_role("heading", level=1)).to_have_text(section)
        shows_as_text(text)


def test_plots_say_which_rows_they_are_made_from(visitor, server):
    request = line_job()
    request["training"]["validation"] = 0.25
    job = server.train(request)
    dots = visitor.page.locator("circle.dot")

    visitor.open(f"models/{job['model_id']}")
    visitor.sees("Measured on 10 held-out rows")
    expect(dots).to_have_count(10)

    visitor.page.get_by_label("Score on").select_option(job["spec"]["dataset"])
    visitor.sees("40 rows of the dataset that it trained on")
    expect(dots).to_have_count(40)

    request["training"]["validation"] = 0
    visitor.open(f"models/{server.train(request)['model_id']}")
    visitor.sees("No rows were held out")
    expect(dots).to_have_count(0)


def test_promoting_rolling_back_and_deleting(visitor, server):
    _, second = (server.train(line_job(name="line"))["model_id"] for _ in range(2))

    def serving():
        return server.get("/models/line").json()["version"]

    visitor.open(f"models/{second}")
    visitor.sees("get version 1, not this one")
    visitor.press("Promote version 2")
    visitor.sees("Roll back to version 1")
    assert serving() == 2

    visitor.expected_refusals.add("409")
    visitor.press("Delete")
    visitor.press("Delete model")
    visitor.sees("Version 2 serves")
    visitor.press("Keep it")
    visitor.press("Roll back to version 1")
    visitor.sees("get version 1, not this one")
    assert serving() == 1

    visitor.press("Delete")
    visitor.press("Delete model")
    visitor.page.wait_for_url("**/#/models")
    assert server.get(f"/models/{second}").status_code == 404


def test_a_version_with_other_columns_takes_a_second_press(visitor, server):
    rows = [{"z": row["x"], "y": row["y"]} for row in line_job()["data"]]
    server.train(line_job(name="renamed"))
    second = server.train(line_job(name="renamed", data=rows, features=["z"]))["model_id"]

    visitor.open(f"models/{second}")
    visitor.expected_refusals.add("409")
    visitor.press("Promote version 2")
    visitor.sees("also needs")
    visitor.press("Serve it anyway")
    visitor.sees("Roll back to version 1")


def test_figures_for_new_groups_lead_where_they_are_worse(visitor, server):
    job = server.train({"data": visits(120), "target": "y", "training": BRISK})

    visitor.open(f"models/{job['model_id']}")
    visitor.sees("On rows with a new userId:")
    visitor.sees("On rows held out at random")


def test_exports_and_answers_for_a_file_are_saved_or_refused_with_the_reason(visitor, server):
    dataset = server.upload(PENGUINS)
    training = {"epochs": 1, "members": 1}
    model = server.train({"dataset": dataset, "target": "species", "training": training})[
        "model_id"
    ]

    def exported(format):
        return server.get(f"/models/{model}/export", params={"format": format})

    visitor.open(f"models/{model}")
    for format, name in {
        "json": "Epochal JSON",
        "onnx": "ONNX",
        "javascript": "JavaScript",
    }.items():
        assert visitor.download(name) == exported(format).raise_for_status().content
    visitor.expected_refusals.add("422")
    visitor.page.get_by_role("button", name="brain.js").click()
    reason = exported("brainjs").json()["detail"].replace("`", "")
    expect(visitor.card("Export").get_by_role("alert")).to_have_text(reason)

    visitor.drop("new.csv", PENGUINS.read_text())
    assert len(visitor.download("Save 344 answers as CSV").splitlines()) == 345


def test_a_forecast_is_trained_and_asked(visitor):
    months = [f"{2015 + at // 12}-{at % 12 + 1:02}-01,{100 + at % 12}" for at in range(72)]
    text, page = "\n".join(["month,sales", *months]), visitor.page

    visitor.open("")
    visitor.drop("sales.csv", text)
    page.get_by_label("Column to predict").select_option("sales")
    page.get_by_label("Kind of answer").select_option("forecast")
    page.get_by_label("Steps ahead").fill("3")
    visitor.press("Train")
    visitor.press("Open the model")
    lines = visitor.card("Forecast").locator("tbody tr")
    expect(lines).to_have_text([re.compile(f"^2021-0{month}-01.* to ") for month in (1, 2, 3)])

    visitor.drop("sales.csv", text + "\n2021-01-01,100")
    expect(lines).to_have_text([re.compile(f"^2021-0{month}-01") for month in (2, 3, 4)])


def test_a_model_is_imported_and_another_file_is_refused(visitor, server):
    exported = server.export(server.train(line_job())["model_id"])
    visitor.expected_refusals.add("422")

    visitor.open("models")
    visitor.page.get_by_label("Model name").fill("brought")
    visitor.drop("penguins.csv", PENGUINS.read_text())
    visitor.sees("can be imported")
    visitor.drop("line.json", json.dumps(exported))
    visitor.press("Open the model")

    assert visitor.id_in_address("model") == server.get("/models/brought").json()["id"]
    visitor.sees("Imported")


def test_a_model_of_tags_from_several_datasets_is_shown_and_asked(visitor, server, tmp_path):
    paths, page = [tmp_path / "first.json", tmp_path / "second.json"], visitor.page
    rows = [{"has": ["007", "a"], "is": ["spy", "tall"]}, {"has": ["b"], "is": []}] * 20
    for path in paths:
        path.write_text(json.dumps(rows))
    datasets = list(map(server.upload, paths))
    training = BRISK | {"members": 1}
    job = server.train({"dataset": datasets, "target": "is", "training": training})

    visitor.open(f"jobs/{job['id']}")
    expect(page.get_by_role("link", name="Dataset", exact=True)).to_have_count(2)
    visitor.press("Open the model")
    page.get_by_placeholder("one, another").fill("a, 007")
    page.keyboard.press("Enter")
    expect(page.locator("output")).to_contain_text("spy")
    visitor.drop("new.csv", "id,has\n1,b\n\n3,a;007\n")

    lines = visitor.card("Predict for a file").locator("tbody tr")
    expect(lines).to_have_text([re.compile(r"^2\[\]"), re.compile("^3"), re.compile("^4.*spy")])
    assert len(visitor.download("Save 2 answers as CSV").splitlines()) == 4


def test_an_answer_names_the_threshold_that_chose_it(visitor, server):
    rows = [{"x": at, "y": "late" if at < 9 else "fine"} for at in range(40)]
    job = {"data": rows, "target": "y", "features": ["x"], "threshold": 0.25}
    model = server.train(job | {"training": {"epochs": 1, "members": 1}})["model_id"]

    visitor.open(f"models/{model}")
    visitor.press("Predict")

    visitor.sees("It answers late above 25")

"""The client commands, run in this process against a real service."""

import csv
import json
import re
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import uuid4

import pytest
import typer
from typer.testing import CliRunner

from epochal import Client
from epochal.app.cli import main
from epochal.app.cli.client.failure import Exit
from tests.programs import free_port
from tests.service import PENGUINS, ROOT, endless_job, expect, line_job, on_sqlite
from tests.tabular import BRISK, visits

QUICK = {"network": {"layers": [{"type": "dense"}]}, "training": {"epochs": 20}}


def run(*arguments, exits=0, stdin=None, **variables):
    result = CliRunner().invoke(
        main, list(map(str, arguments)), stdin, variables, catch_exceptions=False
    )
    assert result.exit_code == exits, result.output
    return result


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("EPOCHAL_URL", "EPOCHAL_API_KEY", "EPOCHAL_PREDICT_KEY", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def epochal(api, monkeypatch):
    monkeypatch.setenv("EPOCHAL_URL", str(api.base_url))
    return run


@pytest.fixture
def write(tmp_path):
    def write(content, name=None):
        path = tmp_path / (name or uuid4().hex)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


def next_command(result):
    program, *arguments = shlex.split(result.stdout.splitlines()[-1].removeprefix("Next: "))
    assert program == "epochal"
    return arguments


def row_of(first_cell, output):
    [row] = [line.split() for line in output.splitlines() if line.startswith(f"{first_cell} ")]
    return row[1:]


@on_sqlite
def test_a_threshold_and_the_held_out_answers_that_it_rests_on(api, epochal, write):
    options = ["--target", "sex", "--positive", "male", "--threshold", "recall=0.95", "--json"]
    job = json.loads(epochal("train", PENGUINS, *options, "--spec", write(QUICK)).stdout)

    held = list(csv.DictReader(epochal("held-out", job["id"]).stdout.splitlines()))
    extras = epochal("predict", job["model_id"], PENGUINS, "--explain", "--layer", "0", "--json")

    birds = list(csv.DictReader(PENGUINS.read_text().splitlines()))
    assert [row["expected"] for row in held] == [birds[int(row["row"]) - 2]["sex"] for row in held]
    found = [row["prediction"] == "male" for row in held if row["expected"] == "male"]
    assert 0.95 <= sum(found) / len(found) == pytest.approx(job["metrics"]["recall"])
    as_json = expect(api.get(f"/jobs/{job['id']}/held_out"))
    with Client(str(api.base_url)) as client:
        as_frame = client.model(job["model_id"]).held_out()
    assert as_json["rows"] == as_frame["row"].to_list() == [int(row["row"]) for row in held]
    answer = json.loads(extras.stdout)
    assert len(answer["reasons"]) == len(answer["embeddings"]) == len(birds)
    epochal("train", PENGUINS, "--threshold", "cost=3", exits=Exit.USAGE)


@on_sqlite
def test_train_ends_with_the_metrics_and_a_command_that_predicts(api, write):
    options = ["--target", "species", "--ignore", "year", "--spec", write(QUICK)]

    trained = run("train", PENGUINS, *options, "--url", api.base_url)
    answers = run(*next_command(trained))

    [job] = api.items("/jobs", limit=1)
    expected = [job["metrics"]["accuracy"], job["metrics"]["baseline"]["accuracy"]]
    assert list(map(float, row_of("accuracy", trained.stdout))) == pytest.approx(expected, 1e-3)
    assert job["spec"]["ignore"] == ["year"]
    assert "344 rows" in trained.stderr
    assert "\x1b" not in trained.output
    as_csv = {"content": PENGUINS.read_bytes(), "headers": {"Accept": "text/csv"}}
    assert answers.stdout == api.post(f"/predict?model={job['model_id']}", **as_csv).text


@on_sqlite
def test_names_and_labels_stay_text(api, epochal, write):
    labels, name = ["[red]up:smile:", "down\x1b[2J"], "-[bold]$(it's) #1?%41"
    rows = [{"[/x]": at % 2 + at / 100, "y": labels[at % 2]} for at in range(40)]
    file = write(rows, "a b;'c.json")

    trained = epochal("train", file, "--target=y", f"--name={name}", "--spec", write(QUICK))
    answers = epochal(*next_command(trained))
    scored = epochal("evaluate", "--", name, file)

    assert next_command(trained) == ["predict", "--", name, str(file)]
    header = next(csv.reader(answers.stdout.splitlines()))
    assert set(header[1:-1]) == {f"probability_{label}" for label in labels}
    assert len(row_of("[red]up:smile:", scored.stdout)) == 2
    assert len(row_of(r"down\x1b[2J", scored.stdout)) == 2
    assert name in epochal("jobs").stdout


@on_sqlite
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(epochal, write):
    lines = [f"{day:02}/{month:02}/2024,{month}.5" for day in range(1, 7) for month in (3, 8, 9)]
    command = ["train", write("\n".join(["day,y", *lines])), "--target=y", "--spec", write(QUICK)]

    refusal = epochal(*command, exits=Exit.REFUSED).stderr
    options = re.findall("`(--.*?)`", refusal)
    trained = epochal(*command, *shlex.split(options[0]))

    assert set(options) == {"--date-format %d/%m/%Y", "--date-format %m/%d/%Y"}
    assert len(epochal(*next_command(trained)).stdout.splitlines()) == 1 + len(lines)


@on_sqlite
def test_a_refused_job_leaves_no_dataset_and_json_gives_the_problem(api, epochal):
    before = api.items("/datasets", limit=1)

    result = epochal("train", PENGUINS, "--target", "specis", "--json", exits=Exit.REFUSED)

    assert json.loads(result.stdout)["code"] == "unknown_column"
    assert "'species'" in result.stderr
    assert api.items("/datasets", limit=1) == before


@on_sqlite
def test_a_failed_job_has_its_own_exit_code(epochal, write):
    request = line_job()
    request["training"]["optimizer"]["learning_rate"] = 1e6

    result = epochal("train", "--spec", write(request), "--json", exits=Exit.JOB_FAILED)

    assert json.loads(result.stdout)["error"]["code"] == "diverged"


@on_sqlite
def test_a_detached_job_is_listed_cancelled_and_followed(api, epochal, write):
    finished = api.train(line_job())["id"]
    job_id = epochal("train", "--spec", write(endless_job()), "--detach").stdout.strip()

    epochal("cancel", job_id)

    epochal("follow", job_id, exits=Exit.JOB_CANCELLED)
    listed = epochal("jobs", "--status", "cancelled").stdout
    assert row_of(job_id, listed)[0] == "cancelled"
    assert finished not in listed
    assert "succeeded" in epochal("cancel", finished, exits=Exit.REFUSED).stderr


@on_sqlite
def test_a_list_goes_on_over_pages(api, epochal, monkeypatch):
    monkeypatch.setattr("epochal.client.connection.LARGEST_PAGE", 2)
    job_ids = [api.train(line_job())["id"] for _ in range(4)]

    page = json.loads(epochal("jobs", "--limit", 3, "--json").stdout)

    assert [job["id"] for job in page["items"]] == job_ids[:0:-1]
    assert "--limit" in epochal("jobs", "--limit", 3).stderr


@on_sqlite
def test_figures_for_new_groups_lead_and_other_columns_take_force(api, epochal, write):
    api.train(line_job(name="cli-visits"))
    spec = write({"target": "y", "name": "cli-visits", "training": BRISK})

    shown = epochal("train", write(visits(120)), "--spec", spec).stdout

    assert shown.index("rows with a new 'userId'") < shown.index("held out at random")
    assert "on new groups" in epochal("models", "--name", "cli-visits").stdout
    assert "--force" in epochal("promote", "cli-visits:2", exits=Exit.REFUSED).stderr
    assert "is serving" in epochal("promote", "cli-visits:2", "--force").stdout


@on_sqlite
def test_a_model_is_exported_imported_and_promoted(api, epochal, write):
    api.train(line_job(slope=2, name="cli-line"))
    exported = epochal("export", api.train(line_job(slope=3))["model_id"]).stdout

    def slope():
        answer = epochal("predict", "cli-line", "-", "--json", stdin="x\n1\n")
        return round(*json.loads(answer.stdout)["predictions"])

    imported = epochal("import", "-", "--name", "cli-line", stdin=exported)
    assert (imported.stdout, slope()) == ("cli-line:2\n", 2)
    epochal("promote", "cli-line", exits=Exit.USAGE)
    epochal(*shlex.split(imported.stderr.partition("epochal ")[2]))
    assert slope() == 3
    model_id = expect(api.get("/models/cli-line"))["id"]
    listed = epochal("models", "--name", "cli-line").stdout
    assert row_of(model_id, listed)[:2] == ["cli-line:2", "yes"]


@on_sqlite
def test_no_file_is_lost_to_an_output(api, epochal, write):
    model_id = api.train(line_job())["model_id"]
    rows, earlier = write("x\n100\n"), write("earlier answers")

    epochal("predict", model_id, rows, "-o", rows, exits=Exit.USAGE)
    epochal("predict", "nobody", rows, "-o", earlier, exits=Exit.REFUSED)
    epochal("export", model_id, "-o", "no/such/folder", exits=Exit.USAGE)
    assert (rows.read_text(), earlier.read_text()) == ("x\n100\n", "earlier answers")

    result = epochal("predict", model_id, rows, "-o", earlier)
    assert earlier.read_text().startswith("prediction,row\n")
    assert result.stdout == ""
    assert "outside_training_range" in result.stderr


@on_sqlite
def test_evaluating_keeps_no_copy_and_a_local_service_needs_no_proxy(api, epochal, write):
    model_id = api.train(line_job())["model_id"]
    before = api.items("/datasets", limit=1)
    proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}

    result = epochal("evaluate", model_id, write("x,y\n0.5,2\n1,3\n"), "--json", **proxy)

    assert json.loads(result.stdout)["metrics"]["mae"] == pytest.approx(1, abs=0.01)
    assert api.items("/datasets", limit=1) == before


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["train"], "FILE"),
        (["train", "absent.csv"], "absent.csv"),
        (["train", PENGUINS, "--spec", PENGUINS], "not JSON"),
        (["train", PENGUINS, "--horizon", 3], "--time"),
        (["jobs", "--url", "localhost:8000"], "--url"),
        (["export", "../jobs"], "../jobs"),
        (["export", "\udcff"], "UTF-8"),
    ],
)
def test_a_mistyped_command_is_explained_before_anything_is_sent(arguments, named):
    nowhere = f"http://127.0.0.1:{free_port()}"

    assert named in run(*arguments, exits=Exit.USAGE, EPOCHAL_URL=nowhere).stderr


def test_without_a_service_the_message_says_how_to_start_one():
    address = f"127.0.0.1:{free_port()}"

    result = run("train", PENGUINS, "--url", f"http://me:secret@{address}", exits=Exit.NO_SERVICE)

    assert address in result.stderr
    assert "epochal serve" in result.stderr
    assert "secret" not in result.stderr


def test_another_program_on_the_port_is_not_taken_for_the_service():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()

        result = run("jobs", f"--url=http://127.0.0.1:{other.server_port}", exits=Exit.NO_SERVICE)

    assert "501" in result.stderr


def test_the_manual_has_every_command_option_and_exit_code():
    page = (ROOT / "docs" / "cli.md").read_text()
    commands = typer.main.get_command(main).commands
    options = {
        parameter.opts[0]
        for command in commands.values()
        for parameter in command.params
        if parameter.param_type_name == "option" and not parameter.hidden
    }

    assert set(re.findall(r"`epochal ([\w-]+)", page)) == set(commands)
    assert set(re.findall(r"`(--[\w-]+)", page)) == options | {"--help"}
    assert set(map(int, re.findall(r"^\| (\d+) \|", page, re.MULTILINE))) == {0, *Exit}


@on_sqlite
def test_several_files_train_as_one_and_can_be_deleted(epochal, api, write):
    rows, spec = line_job()["data"], write(line_job(data=None))
    options = ["--spec", spec, "--metadata", '{"month": null}', "--json"]

    job = json.loads(epochal("train", write(rows[:9]), write(rows[9:]), *options).stdout)

    assert job["metadata"] == {"month": None}
    made = [job["model_id"], job["id"], *job["spec"]["dataset"]]
    assert len(made) == 4
    assert set(made) <= set(epochal("prune", "--older-than", "0s", "--dry-run").stdout.split())
    assert epochal("prune", "--older-than", "1d").stdout == ""
    epochal("delete", *made)
    for id in made:
        epochal("delete", id, exits=Exit.REFUSED)


@on_sqlite
def test_a_forecast_knows_the_future_in_its_file_and_needs_no_second_one(epochal, write):
    lines = [f"{at},{at % 4 == 0},{10 + 5 * (at % 4 == 0) if at < 40 else ''}" for at in range(42)]
    spec = write({"training": {"epochs": 1, "members": 1}, "forecast": {"season": 1}})
    options = ["--target", "y", "--time", "t", "--horizon", 2, "--known", "promo", "--spec", spec]

    trained = epochal("train", write("\n".join(["t,promo,y", *lines])), *options)
    answer = epochal(*next_command(trained), "--interval", 0.8, "--json")

    steps = json.loads(answer.stdout)["predictions"]
    assert [step["upper"] for step in steps] == pytest.approx([15, 10], abs=0.1)

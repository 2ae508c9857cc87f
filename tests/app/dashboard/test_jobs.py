import re

from playwright.sync_api import expect

from tests.service import PENGUINS, endless_job, line_job


def test_a_running_job_shows_its_progress_its_worker_and_its_queue_and_can_be_cancelled(
    visitor, server
):
    running, page = server.submit(endless_job(name="endless")), visitor.page
    server.submit(line_job(name="waiting"))

    visitor.open("workers")
    expect(visitor.card("Queue")).to_contain_text("waiting")
    visitor.press("endless")
    expect(visitor.stat("Speed")).to_contain_text(re.compile(r"\d.* rows/s"))
    expect(visitor.stat("Time left")).to_contain_text(re.compile(r"\d"))
    cancel, line = page.get_by_role("button", name="Cancel"), page.locator("path.line").first
    cancel.focus()
    expect(line).not_to_have_attribute("d", line.get_attribute("d"))
    expect(cancel).to_be_focused()
    cancel.press("Enter")

    expect(page.locator("h1 .badge")).to_have_text("cancelled")
    assert server.job(running)["status"] == "cancelled"


def test_a_failed_job_gives_its_cause(visitor, server):
    request = line_job()
    request["training"]["optimizer"]["learning_rate"] = 1e6
    job = server.finish(server.submit(request), "failed")

    visitor.open(f"jobs/{job['id']}")

    visitor.sees(job["error"]["detail"].replace("`", ""))


def test_jobs_from_different_pages_are_compared_on_one_chart(visitor, server):
    page = visitor.page
    server.train(line_job(name="older", epochs=7))
    for _ in range(25):
        server.cancel(server.submit(line_job(device="cuda")))
    server.train(line_job(name="newer", epochs=9))

    visitor.open("jobs")
    page.get_by_label("Compare newer").check()
    expect(page.locator("tbody tr")).to_have_count(25)
    visitor.press("Older →")
    page.get_by_label("Compare older").check()
    visitor.press("Compare 2 jobs")

    expect(page.locator(".legend > span")).to_have_text([re.compile("newer"), re.compile("older")])
    expect(page.locator("path.line")).to_have_count(2)
    expect(page.get_by_role("row", name="training.epochs").locator("td")).to_have_text(
        ["training.epochs", "9", "7"]
    )


def train_with(visitor, server, options):
    visitor.open(f"datasets/{server.upload(PENGUINS)}")
    visitor.page.get_by_label("Column to predict").select_option("sex")
    visitor.page.get_by_text("More options").click()
    for label, value in ({"Epochs": 2} | options).items():
        visitor.page.get_by_label(label).fill(str(value))
    visitor.press("Train")


def test_folds_are_shown_with_their_mean_and_spread(visitor, server):
    train_with(visitor, server, {"Cross-validation folds": 2})

    folds = server.finish(visitor.id_in_address("job"))["metrics"]["folds"]

    rows = visitor.card("Cross-validation").locator("tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(
        ["Fold 1", "Fold 2", "Mean", "Standard deviation"]
    )
    shown = [float(text) for text in rows.locator("td:last-child").all_inner_texts()]
    figures = [*folds["each"], folds["mean"], folds["std"]]
    assert shown == [float(f"{own['log_loss']:.4g}") for own in figures]


def test_a_sweep_shows_its_trials_with_the_best_first(visitor, server):
    train_with(visitor, server, {"Search trials": 3})
    sweep_id, page = visitor.id_in_address("sweep"), visitor.page

    expect(page.locator("h1 .badge")).to_have_text("succeeded")

    sweep = server.get(f"/sweeps/{sweep_id}").json()
    rows = visitor.card(re.compile("^Trials")).locator("tbody tr")
    expect(rows).to_have_count(3)
    expect(rows.first).to_contain_text(re.compile(f"Trial {sweep['best_trial']}.*best"))
    expect(page.locator(".legend > span")).to_have_count(3)
    visitor.press("Open the best model")
    assert visitor.id_in_address("model") == sweep["best_model_id"]
    visitor.sees("A sweep picks its best trial by these same rows")
    visitor.press("Sweeps")
    visitor.sees("3 of 3")

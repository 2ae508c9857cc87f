import pytest
from playwright.sync_api import expect

from tests.app.dashboard.visitor import KEY
from tests.service import PENGUINS


def test_the_key_is_asked_for_until_it_is_right_and_can_be_forgotten(stranger):
    page = stranger.page
    stranger.expected_refusals |= {"401", "403"}

    stranger.open("")
    for key, answer in [
        ("wrong", "not accepted"),
        (f"predict-{KEY}", "may only predict"),
        (KEY, "Drop a spreadsheet"),
    ]:
        page.get_by_role("textbox", name="Key").fill(key)
        page.keyboard.press("Enter")
        stranger.sees(answer)
    page.reload()
    stranger.sees("Drop a spreadsheet")
    stranger.press("Forget key")

    stranger.sees("This service needs its key")


def test_the_api_reference_needs_no_key_and_no_other_host(stranger):
    stranger.page.goto("/docs")

    stranger.sees("/models/{ref}/evaluate")


def test_the_browser_is_told_to_refuse_markup_and_inline_scripts(visitor):
    visitor.open("")

    with pytest.raises(Exception, match="TrustedHTML"):
        visitor.page.evaluate("document.body.innerHTML = '<b>'")

    visitor.sees("Drop a spreadsheet")
    assert "TrustedHTML" in visitor.faults.pop()


def test_an_ambiguous_file_is_read_as_the_user_chooses(visitor, server):
    visitor.expected_refusals.add("422")
    text = "day;price\n01/02/2024;1.234\n03/04/2024;2.345\n"

    visitor.open("")
    visitor.drop("prices.csv", text)
    visitor.press("Read as day/month/year")
    visitor.press("The comma is the decimal mark")

    day, price = server.get(f"/datasets/{visitor.id_in_address('dataset')}").json()["columns"]
    assert (day["min"], price["min"]) == ("2024-02-01", 1234)
    visitor.sees("1234 to 2345")


def test_what_is_missing_or_out_of_reach_is_said_and_a_list_recovers(visitor):
    page = visitor.page
    visitor.expected_refusals |= {"404", "ERR_INTERNET_DISCONNECTED"}

    visitor.open("models/nobody")
    visitor.sees("No model is called 'nobody'")
    visitor.open("jobs?status=queued")
    visitor.sees("There are no queued jobs")
    page.context.set_offline(True)
    visitor.sees("The service cannot be reached")
    page.context.set_offline(False)

    expect(page.get_by_role("alert")).to_have_count(0)


def test_pages_fit_a_narrow_screen_and_follow_the_colour_scheme(visitor, server):
    dataset, page = server.upload(PENGUINS), visitor.page
    request = {
        "name": "w" * 100,
        "dataset": dataset,
        "target": "species",
        "training": {"epochs": 2},
    }
    job = server.train(request)
    page.set_viewport_size({"width": 375, "height": 700})

    for address, last_to_come in {
        "": "Latest jobs",
        f"datasets/{dataset}": "How it was read",
        "jobs": "Each job trains",
        f"jobs/{job['id']}": "Epoch",
        f"compare?jobs={job['id']}": "Results, and",
        f"models/{job['model_id']}": "Confusion matrix",
        "workers": "Queue",
    }.items():
        visitor.open(address)
        visitor.sees(last_to_come)
        assert visitor.overflow() <= 0, address

    def background(scheme):
        page.emulate_media(color_scheme=scheme)
        return page.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)")

    assert background("dark") < 50 < 200 < background("light")

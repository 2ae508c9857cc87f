"""The client as a process of its own: on a terminal, under Ctrl-C and through a restart."""

import json
import os
import pty
import re
import select
import signal
import subprocess
from contextlib import contextmanager, suppress

from epochal.app.cli.client.failure import Exit
from tests.programs import PATIENCE_SECONDS, eventually
from tests.service import EPOCHAL, Deployment, endless_job, line_job, on_sqlite


@contextmanager
def on_a_terminal(api, *arguments):
    """Yield the process, and a function that reads its screen until a pattern appears."""
    ours, theirs = pty.openpty()
    screen = bytearray()

    def read_until(pattern):
        def found():
            if select.select([ours], [], [], 0)[0]:
                with suppress(OSError):  # it has closed its end
                    screen.extend(os.read(ours, 1 << 16))
            return re.search(pattern.encode(), screen)

        eventually(found)
        return screen.decode(errors="replace")

    variables = {"TERM": "xterm", "EPOCHAL_URL": str(api.base_url)}
    process = subprocess.Popen([EPOCHAL, *arguments], stdout=theirs, stderr=theirs, env=variables)
    try:
        yield process, read_until
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@on_sqlite
def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_the_job_running(api):
    job_id = api.submit(endless_job())

    with on_a_terminal(api, "follow", job_id) as (process, read_until):
        read_until(r"epoch [\d,]+/1,000,000  loss \d.* left")
        process.send_signal(signal.SIGINT)
        screen = read_until("goes on")
        assert process.wait(PATIENCE_SECONDS) == Exit.INTERRUPTED

    assert f"epochal cancel {job_id}" in screen
    assert f"epochal follow {job_id}" in screen
    assert "\x1b[?25l" not in screen, "the cursor was hidden"
    assert api.job(job_id)["status"] == "running"


@on_sqlite
def test_a_label_cannot_steer_the_terminal(api, tmp_path):
    request = line_job(task="classification")
    request["data"] = [{"x": x, "y": "\x1b]0;title\x07" if x % 2 else "plain"} for x in range(40)]
    model_id = api.train(request)["model_id"]
    (tmp_path / "rows.csv").write_text("x\n1\n")

    with on_a_terminal(api, "predict", model_id, tmp_path / "rows.csv") as (_, read_until):
        screen = read_until(r"prediction.*\n.*\n")

    assert r"\x1b]0;title\x07" in screen
    assert "\x1b]" not in screen


def test_train_outlasts_a_restart_of_a_service_with_a_key(tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(line_job(name="patient")))
    with Deployment(tmp_path, api_key="the-key") as deployment:
        api = deployment.serve(workers=0)
        train = [EPOCHAL, "train", "--spec", "job.json", "--url", str(api.base_url)]
        assert deployment.start(train, EPOCHAL_API_KEY="").wait(PATIENCE_SECONDS) == Exit.REFUSED
        assert "key in EPOCHAL_API_KEY" in deployment.log.read_text()

        client = deployment.start(train)
        eventually(lambda: "No worker" in deployment.log.read_text())
        api.process.kill()
        eventually(lambda: "away" in deployment.log.read_text())
        deployment.start([EPOCHAL, "serve", "--port", str(api.base_url.port)])

        assert client.wait(PATIENCE_SECONDS) == 0
        assert "Next: epochal predict patient FILE" in deployment.log.read_text()

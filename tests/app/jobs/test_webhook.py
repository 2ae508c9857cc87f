"""The end of a job reaches a receiver on loopback, whatever that receiver does first."""

import base64
import hmac
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import SecretStr, ValidationError
from sqlalchemy import insert, select, update

from epochal.app.background import StopFlag
from epochal.app.database import blobs, schema
from epochal.app.fleet.store import Worker
from epochal.app.ids import new_id
from epochal.app.jobs import outbox, store, transitions
from epochal.app.jobs.webhook import Sender
from epochal.app.models import store as models
from epochal.app.settings import Settings
from epochal.model.document import ModelSummary
from tests.programs import eventually, free_port
from tests.service import Deployment, line_job

KEY = b"thirty-two bytes, for tests only"
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"


@contextmanager
def receiver(port, *replies):
    """Yields the requests so far. It replies as listed, and then with 204."""
    requests, waiting, done = [], list(replies), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            reply = waiting.pop(0) if waiting else 204
            if reply == "hang":
                done.wait()
            elif reply == "drip":
                with suppress(OSError):
                    self.wfile.write(b"HTTP/1.1 200 OK\r\nslow: ")
                    while not done.wait(0.02):
                        self.wfile.write(b"x")
            elif reply != "close":
                self.send_response(reply)
                self.send_header("location", "/elsewhere")
                self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield requests
        finally:
            done.set()
            server.shutdown()


def verified(headers, body):
    """The event, once its signature is checked as the specification describes."""
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digest = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{digest}"
    assert abs(int(headers["webhook-timestamp"]) - time.time()) < 300
    return json.loads(body)


def queue_job(connection, **columns):
    job_id = new_id("job")
    blank = {"spec": {}, "column_uses": [], "warnings": [], "progress": {"epochs": 1}}
    blank |= {"status": "queued", "requested_device": "auto", "attempt": 0, "created_at": 0}
    connection.execute(insert(schema.jobs).values(id=job_id, **blank, **columns))
    return job_id


def make_due(database):
    """Skip the pause. Return how many messages wait."""
    with database.write() as connection:
        return connection.execute(update(schema.outbox).values(due_at=0)).rowcount


def test_it_is_sent_until_accepted_by_a_receiver_that_refuses_fails_and_hangs(database):
    with database.write() as connection:
        job_id = queue_job(connection)
        queue_job(connection, parent_id=job_id, fold=1)
        transitions.cancel(connection, job_id)
        store.remove(connection, job_id)
    port, failures = free_port(), [500, 302, 410, "close", "hang", "drip"]
    url = SecretStr(f"http://127.0.0.1:{port}/hook")
    sender = Sender(database, url, SecretStr(SECRET), StopFlag(), timeout_seconds=1)

    sender.send_due()  # nothing listens yet
    with receiver(port, *failures) as requests:
        for _ in range(len(failures) + 1):
            assert make_due(database) == 1
            sender.send_due()

    assert make_due(database) == 0
    assert len(requests) == len(failures) + 1
    assert len({headers["webhook-id"] for headers, _ in requests}) == 1
    for event in (verified(*request) for request in requests):
        assert (event["type"], event["data"]["id"]) == ("job.cancelled", job_id)


def test_a_message_has_one_sender_at_a_time_and_a_tried_one_is_never_dropped(database):
    with database.write() as connection:
        for _ in range(2):
            transitions.cancel(connection, queue_job(connection))

    (claimed,) = outbox.claim(database, 1, 60)
    make_due(database)
    outbox.discard_unwanted(database)

    with database.read() as connection:
        assert connection.scalars(select(schema.outbox.c.id)).all() == [claimed.id]
    assert len(outbox.claim(database, 9, 60)) == 1
    assert outbox.claim(database, 9, 60) == []


def test_a_success_tells_of_its_model(database):
    summary = ModelSummary(
        task="regression", target="y", inputs=[], layers=[], parameters=1, metrics={}
    )
    with blobs.staged(database, b"{}") as blob_id, database.write() as connection:
        model = models.add(connection, summary, blob_id, name="line")
        worker = Worker(id="w", host="h", pid=1, device="cpu", gpu=None, threads=1)
        lease = transitions.claim(connection, queue_job(connection), worker, 60)
        result = {"model_id": model.id, "metrics": {"rmse": 1}, "warnings": []}
        transitions.succeed(connection, lease, stop_reason="done", **result)

    (message,) = outbox.claim(database, 9, 60)

    event = json.loads(message.body)
    assert event["type"] == "job.succeeded"
    assert (result | {"version": 1, "serving": True}).items() <= event["data"].items()


def test_it_outlives_a_restart_and_its_address_stays_out_of_the_log(tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}/hook?token=hush"
    with (
        Deployment(tmp_path, webhook_url=url, webhook_secret=SECRET) as deployment,
        receiver(port, "hang") as requests,
    ):
        api = deployment.serve(workers=0)
        job = api.cancel(api.submit(line_job(name="line", metadata=[1])))
        eventually(lambda: requests)
        assert "epochal_webhook_backlog 1.0" in api.get("/metrics").text
        api.process.terminate()
        assert api.process.wait() == 0
        deployment.serve(workers=0)
        eventually(lambda: len(requests) > 1)

        data = verified(*requests[1])["data"]
        assert (data["id"], data["name"], data["metadata"]) == (job["id"], "line", [1])
        assert "hush" not in deployment.log.read_text()


@pytest.mark.parametrize(
    ("url", "secret", "cause"),
    [
        ("http://127.0.0.1/hook", None, "needs an EPOCHAL_WEBHOOK_SECRET"),
        ("127.0.0.1/hook", SECRET, "expected https://"),
        ("http://127.0.0.1/hook", "whsec_c2hvcnQ=", "random bytes in base64"),
        ("http://127.0.0.1/hook", "a password that is not in base64!", "random bytes in base64"),
    ],
)
def test_settings_that_cannot_work_are_refused(url, secret, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(webhook_url=url, webhook_secret=secret)

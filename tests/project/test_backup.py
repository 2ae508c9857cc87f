"""The manual's commands for backup and restore, run as they are written."""

import os
import re
import subprocess

from tests.programs import find_program
from tests.service import EPOCHAL, ROOT, Deployment, line_job

MANUAL = (ROOT / "docs" / "deployment.md").read_text()


def commands_under(heading):
    """The first two blocks of shell: to back up, and to restore."""
    return re.findall(r"```sh\n(.*?)```", MANUAL.partition(f"### {heading}\n")[2], re.DOTALL)[:2]


def test_a_backup_of_a_running_service_restores_whole(deployment, tmp_path, request):
    url = deployment.settings["database_url"]
    path = [str(EPOCHAL.parent), os.environ["PATH"]]
    if url.startswith("sqlite"):
        back_up, restore = commands_under("SQLite")
        old, new = {"data_dir": tmp_path}, {"data_dir": tmp_path / "restored"}
    else:
        back_up, restore = commands_under("Postgres")
        path.insert(0, str(find_program("postgres").resolve().parent))
        empty = request.getfixturevalue("postgres").create_database()
        old, new = {"database_url": url}, {"database_url": empty}

    def run(commands, settings):
        variables = {f"EPOCHAL_{name.upper()}": str(value) for name, value in settings.items()}
        variables["PATH"] = os.pathsep.join(path)
        subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=variables, check=True)

    api = deployment.serve()
    job = api.train(line_job(name="line"))
    waiting = api.submit(line_job(device="cuda"))

    run(back_up, old)
    run(restore, new)

    with Deployment(tmp_path, **new) as elsewhere:
        restored = elsewhere.serve(workers=0)
        assert restored.job(job["id"]) == job
        assert restored.curve(job["id"]) == api.curve(job["id"])
        assert restored.export("line") == api.export("line")
        assert restored.items("/datasets") == api.items("/datasets")
        assert restored.job(waiting)["status"] == "queued"
        assert restored.submit(job["spec"]) > waiting  # which reads the stored rows

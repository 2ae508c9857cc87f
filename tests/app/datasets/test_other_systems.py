"""What macOS refuses and what Windows lacks, imitated on Linux."""

import subprocess
import sys

from tests.files import sound_files
from tests.service import Deployment, expect

REFUSE_TO_CAP_MEMORY = """
import resource

def setrlimit(kind, limits, allowed=resource.setrlimit):
    if kind == resource.RLIMIT_DATA:
        open(__file__ + ".refused", "w").close()
        raise ValueError("current limit exceeds maximum limit")
    allowed(kind, limits)

resource.setrlimit = setrlimit
"""


def test_files_are_read_where_memory_cannot_be_capped(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(REFUSE_TO_CAP_MEMORY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with Deployment(tmp_path) as deployment:
        expect(deployment.serve(workers=0).post("/datasets", content=sound_files()["xlsx"]), 201)
    assert (tmp_path / "sitecustomize.py.refused").exists()


def test_the_library_and_client_need_no_module_that_windows_lacks():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['resource', 'fcntl', 'pwd', 'termios']));"
        "import epochal; print(epochal.fit.__name__, epochal.Client.__name__)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "fit Client\n", done.stderr

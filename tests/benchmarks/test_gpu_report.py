"""The report's own logic, on the emulator and beside a stand-in for the peers."""

import subprocess
import sys

import pytest

from tests.gpu_engine.random_networks import KINDS
from tests.programs import find_program
from tests.service import ROOT

pytestmark = pytest.mark.cuda

START = """
import runpy, sys
from benchmarks.workloads import REFERENCE
from tests.gpu_engine.backends.cuda.shim.emulator import EmulatedCupy

sys.modules.update(dict.fromkeys(["app", "pytest", "httpx"]))  # it must do without these
REFERENCE["online"].rows = 8
EmulatedCupy({}).install()
runpy.run_module("benchmarks.gpu_report", run_name="__main__")
"""
PEERS = """
import sys
speeds = {"graph": 5, "jax": 7}
print('{"samples_per_s": %d}' % speeds[sys.argv[sys.argv.index("--peers") + 1]])
"""


def report(emulator, *arguments):
    find_program("g++")
    command = [sys.executable, "-c", START.format(emulator), "--seconds", "0", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_it_names_the_best_peer_and_what_it_did_not_time(tmp_path):
    (peers := tmp_path / "peers.py").write_text(PEERS)
    parts = "agreement,speed,failures"

    done = report("", "online", "--seeds", "0", "--parts", parts, "--peers-script", peers)

    assert done.returncode == 0, done.stdout + done.stderr
    [row] = [line for line in done.stdout.splitlines() if line.startswith("| online")]
    assert "| 7 | jax |" in row
    assert "| torch, jax-unrolled" in row
    assert done.stdout.count(": passed") == len(KINDS) + 4


def test_wrong_kernels_fail_it_and_are_not_timed():
    fault = "edit=lambda source: source.replace('expf(', 'cosf(')"

    done = report(fault, "online", "--parts", "speed")

    assert done.returncode == 1
    assert "disagreed" in done.stdout
    assert "| online" not in done.stdout

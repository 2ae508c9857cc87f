"""The doctor's verdicts on an emulated GPU, with its networks at a size that the emulator bears."""

import subprocess
import sys

import pytest

from tests.programs import find_program
from tests.service import ROOT

pytestmark = pytest.mark.cuda

START = """
import sys
sys.modules.update(dict.fromkeys(["epochal", "pytest"]))  # it must do without these
from gpu_engine import doctor
from tests.gpu_engine.backends.cuda.shim.emulator import EmulatedCupy

doctor._TIMED_SECONDS = 0
doctor.PROBES = [probe for probe in doctor.PROBES if probe.name in {names}]
for probe in doctor.PROBES:
    probe.batch_size, probe.steps_per_epoch = 2, 3
cupy = EmulatedCupy(gpus=2)
cupy.install()
{change}
doctor.main()
"""
WRONG_KERNELS = "cupy.edit = lambda source: source.replace('expf(', 'cosf(')"
NO_SELF_CHECK = """
from gpu_engine.backends.cuda import checking
checking._find_mismatch = lambda *_: None
"""


def examine(*arguments, change="", names=("small dense",)):
    find_program("g++")
    command = [sys.executable, "-c", START.format(change=change, names=names), *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "### Result" in done.stdout, done.stdout + done.stderr
    return done.returncode, done.stdout


def test_a_sound_gpu_is_named_and_timed_beside_the_cpu():
    names = ("small dense", "recurrent", "convolutional")

    status, report = examine("--gpu", "1", names=names)

    assert status == 0, report
    assert "GPU 1: Emulated GPU" in report
    rows = [line.split("|")[1:-1] for line in report.splitlines() if "| GPU 1 |" in line]
    assert [row[0].strip() for row in rows] == list(names)
    assert all(float(row[2]) < 1e-3 and float(row[-1]) >= 0 for row in rows)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (WRONG_KERNELS, "disagreed"),
        (WRONG_KERNELS + NO_SELF_CHECK, "off the reference"),
        ("cupy.has_failed = lambda: True", "IllegalAddress"),
    ],
    ids=["caught by the self-check", "missed by the self-check", "lost"],
)
def test_a_faulty_gpu_fails_and_the_cpu_is_still_timed(change, named):
    status, report = examine(change=change)

    assert status == 1
    assert named in report
    assert "| GPU 0 | FAILED" in report
    assert "| CPU | FAILED" not in report


def test_a_gpu_that_was_asked_for_must_be_there():
    status, report = examine("--gpu", "2")

    assert status == 1
    assert "GPU 2 is not among" in report

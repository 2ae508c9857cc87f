"""The launch code and the self-check, on an emulated GPU that can be made small or faulty."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from gpu_engine import (
    ArrayBackend,
    Diverged,
    GpuLost,
    GpuOutOfMemory,
    Training,
    train,
)
from gpu_engine.backends.cuda import checking
from gpu_engine.backends.cuda.backend import CudaBackend
from gpu_engine.backends.cuda.checking import CheckedBackend
from gpu_engine.session import TRAIN, Session
from tests.gpu_engine.backends.cuda.shim.emulator import CUDARuntimeError, EmulatedCupy, Race
from tests.gpu_engine.backends.cuda.variants import TUNINGS
from tests.gpu_engine.cases import assert_identical, dense, layer, make_case
from tests.gpu_engine.random_networks import KINDS, random_case, trained
from tests.programs import find_program

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def compiler():
    find_program("g++")


def small_case(rows=50, **options):
    layers = [dense(40, "tanh"), layer("dropout"), dense(5)]
    return *make_case(layers, (40,), rows=rows), Training(epochs=2, batch_size=20, **options)


def checked(cupy, warnings, **options):
    return CheckedBackend(CudaBackend(cupy.gpu(), **options), warnings.append)


@pytest.mark.parametrize(
    ("tuning", "before"),
    [
        ("split", "slot] = total;"),
        ("split", "put_aside(totals, room, y, x);"),
        ("chains", "}"),
        ("default", "}"),
    ],
    ids=["before lanes are added", "before slices are added", "in a chain", "in resident steps"],
)
def test_the_emulator_catches_a_missing_barrier(tuning, before):
    def plant(source):
        faulty, count = re.subn(rf"(?<={re.escape(before)})\s+__syncthreads\(\);", "", source)
        assert count
        return faulty

    backend = CudaBackend(EmulatedCupy(edit=plant).gpu(), tuning=TUNINGS[tuning])
    with pytest.raises(Race):
        trained(*small_case(), backend)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (r"__syncwarp\(\);", "", "order of the threads"),
        (r"(float4\*\)&\w+\[)", r"\g<1>1 + ", "odd address"),
        (r"(warp \* 1024)", r"\1 + 4", "outside the block's shared memory"),
    ],
)
def test_the_emulator_catches_what_a_warp_does_wrong(old, new, fault):
    backend = CudaBackend(
        EmulatedCupy(edit=partial(re.sub, old, new)).gpu(), tuning=TUNINGS["split"]
    )
    with pytest.raises(AssertionError, match=fault):
        trained(*small_case(), backend)


@pytest.mark.parametrize("tuning", ["default", "chains"])
def test_after_the_first_of_each_size_many_steps_are_one_graph_and_send_no_data(tuning):
    cupy, (model, examples, training) = EmulatedCupy(), small_case(rows=90)
    backend = CudaBackend(cupy.gpu(), tuning=TUNINGS[tuning])
    runner = Session(model, training, examples, None, backend).runners[TRAIN]
    runner.run(np.arange(90), 0, 90, 0)
    cupy.replays = cupy.uploaded = 0

    runner.run(np.arange(90), 0, 90, 5)

    assert cupy.replays == 2  # four full batches, and the short one
    assert cupy.uploaded == 90 * 8 + 24  # the order, and the clock


def test_data_that_does_not_fit_is_streamed_with_the_same_result():
    case, cupy = small_case(rows=1010), EmulatedCupy(memory=150_000)
    assert case[1].inputs["input"].nbytes > cupy.memory
    whole = trained(*case, CudaBackend(EmulatedCupy().gpu()))
    assert_identical(trained(*case, CudaBackend(cupy.gpu())), whole)


def test_a_network_that_does_not_fit_is_out_of_memory_and_no_cause_to_fall_back():
    with pytest.raises(GpuOutOfMemory):
        trained(*small_case(), checked(EmulatedCupy(memory=10_000), []))


@pytest.mark.parametrize(("tf32", "precision"), [(False, 68), (True, 77)])
def test_tf32_is_used_only_on_request_and_never_in_the_check(tf32, precision):
    cupy, (model, examples, training) = EmulatedCupy(), small_case()
    backend = checked(cupy, [], tf32=tf32, tuning=TUNINGS["cublas"])
    runner = Session(model, training, examples, None, backend).runners[TRAIN]
    assert set(cupy.precisions) == {68}
    cupy.precisions.clear()

    runner.run(np.arange(50), 0, 50, 0)

    assert set(cupy.precisions) == {precision}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_sound_kernels_pass_the_check_and_it_leaves_no_trace(kind, seed):
    case, warnings = random_case(kind, seed), []
    found = trained(*case, checked(EmulatedCupy(), warnings))
    assert warnings == []
    assert_identical(found, trained(*case, CudaBackend(EmulatedCupy().gpu())))


def test_rounding_that_adam_magnifies_is_no_mismatch():
    # The bias before a batch_norm has no true gradient.
    model, examples = make_case([dense(30), layer("batch_norm"), layer("relu"), dense(2)], rows=99)
    warnings = []
    train(model, Training(epochs=1), examples, backend=checked(EmulatedCupy(), warnings))
    assert warnings == []


def test_a_run_that_diverges_at_once_is_no_mismatch_and_no_proof():
    model, examples, training = small_case(optimizer={"type": "sgd", "learning_rate": 1e30})
    warnings, huge = [], replace(examples, targets=examples.targets * 1e20)
    backend = checked(EmulatedCupy(), warnings)
    with pytest.raises(Diverged):
        train(model, training, huge, backend=backend)
    assert warnings == []
    assert backend.compiled.gpu.proven == set()


def in_last_kernel(source):
    """Only validation runs it, so training's program has passed its check by then."""
    before, found, after = source.rpartition("= v")
    assert "__global__" not in after
    return before + found.replace("v", "2 * v") + after


FAULTS = {
    "a wrong formula": (lambda source: source.replace("tanhf(", "cosf("), "disagreed"),
    "a wrong optimizer": (lambda source: source.replace("sqrtf(", "("), "disagreed"),
    "NaN": (lambda source: source.replace("tanhf(", "logf("), "disagreed"),
    "a clock that stands": (lambda source: source.replace("+= steps", "+= 0"), "disagreed"),
    "a resident step that is not counted": (
        lambda source: source.replace("+= 1;", "+= 0;"),
        "disagreed",
    ),
    "a short batch": (lambda source: source.replace("(float)batch_rows", "20.0f"), "disagreed"),
    "validation alone": (in_last_kernel, "disagreed"),
    "no compile": (lambda source: source + "?", "could not be loaded"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_kernels_are_never_trained_on(fault):
    (edit, reason), warnings = FAULTS[fault], []
    found = trained(*small_case(), checked(EmulatedCupy(edit=edit), warnings))
    [warning] = warnings
    assert reason in warning
    assert_identical(found, trained(*small_case(), ArrayBackend()))


def test_a_fault_in_tf32_alone_is_caught_too():
    def transpose(source):
        return source.replace(
            "#else\n  multiply_exactly(left, right", "#else\n  multiply_exactly(right, left"
        )

    warnings = []
    trained(*small_case(), checked(EmulatedCupy(edit=transpose), warnings, tf32=True))
    assert "TF32" in warnings[0]


def test_a_costly_step_is_still_checked_on_a_full_batch(monkeypatch):
    def spoil_full_batches(source):
        return source.replace("(float)batch_rows", "(batch_rows == 20 ? -1.0f : batch_rows)")

    monkeypatch.setattr(checking, "_USUAL_OPERATIONS", 1)
    warnings = []
    trained(*small_case(), checked(EmulatedCupy(edit=spoil_full_batches), warnings))
    assert "disagreed" in warnings[0]


def test_a_capture_that_fails_is_a_cause_to_fall_back():
    def refuse():
        raise CUDARuntimeError(900, "cudaErrorStreamCaptureUnsupported")

    warnings = []
    backend = checked(EmulatedCupy(), warnings)
    backend.compiled.gpu.stream.begin_capture = refuse
    assert_identical(trained(*small_case(), backend), trained(*small_case(), ArrayBackend()))
    assert "could not be run" in warnings[0]


def test_a_program_is_checked_once_in_a_process():
    cupy, (model, examples, training) = EmulatedCupy(), small_case()
    backend, replays = checked(cupy, []), []
    for _ in range(2):
        Session(model, training, examples, None, backend)
        replays.append(cupy.replays)
    assert replays[0] == replays[1] > 0


@pytest.mark.parametrize("after_replays", [1, 6], ids=["in the check", "in training"])
def test_an_error_that_lasts_is_reported_as_a_lost_gpu(after_replays):
    cupy = EmulatedCupy()
    cupy.has_failed = lambda: cupy.replays >= after_replays
    with pytest.raises(GpuLost, match="IllegalAddress"):
        trained(*small_case(), checked(cupy, []))

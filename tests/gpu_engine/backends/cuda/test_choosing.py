"""The choice among the CPU and the GPU's schedules, on the emulator and with a fake clock."""

from dataclasses import replace

import pytest

from gpu_engine import ArrayBackend, Checkpoint, Placement, Training, train, trainer
from gpu_engine.backends import choosing
from gpu_engine.backends.array import ArrayRunner
from gpu_engine.backends.choosing import CHOICE, ON_CPU, ChoosingBackend
from gpu_engine.backends.cuda.backend import CudaBackend, CudaRunner
from tests.gpu_engine.backends.cuda.shim.emulator import EmulatedCupy
from tests.gpu_engine.backends.cuda.variants import TUNINGS
from tests.gpu_engine.cases import assert_identical, dense, make_case
from tests.programs import find_program

pytestmark = pytest.mark.cuda

SCHEDULES = {1: TUNINGS["default"], 2: TUNINGS["chains"], 3: TUNINGS["split"]}
MODEL, EXAMPLES = make_case([dense(24, "tanh"), dense(3)], (20,), rows=40)
TRAINING = Training(epochs=3, batch_size=10)  # 12 steps


class Stopwatch:
    """A step takes the seconds that `costs` has for its candidate, and nothing else takes any."""

    def __init__(self, monkeypatch):
        self.now, self.costs, self.timed, self.placements = 0.0, {}, set(), []
        self._last_run = None
        numbers = {tuning: number for number, tuning in reversed(SCHEDULES.items())}
        monkeypatch.setattr(choosing, "SCHEDULES", dict(SCHEDULES))
        self._charge(monkeypatch, ArrayRunner, lambda _: ON_CPU)
        self._charge(monkeypatch, CudaRunner, lambda each: numbers[each._machine.backend.tuning])

    def _charge(self, monkeypatch, kind, candidate_of):
        run = kind.run

        def charged(runner, order, start, stop, step):
            candidate = candidate_of(runner)
            if stop - start == TRAINING.batch_size:  # the self-check's trials are longer
                self._last_run = candidate
            self.now += self.costs[candidate] * (stop - start) / TRAINING.batch_size
            run(runner, order, start, stop, step)

        monkeypatch.setattr(kind, "run", charged)

    def clock(self):
        self.timed |= {self._last_run} - {None}
        self._last_run = None
        return self.now

    def train(self, costs, *, device="auto", gpu=None, **options):
        self.costs, self.timed, self._last_run = dict(enumerate(costs)), set(), None
        on_cpu = ArrayBackend() if device == "auto" else None
        on_gpu = CudaBackend(EmulatedCupy(**gpu or {}).gpu())
        backend = ChoosingBackend(on_gpu, on_cpu, self.placements.append, self.clock)
        return train(MODEL, TRAINING, EXAMPLES, backend=backend, **options)


@pytest.fixture
def stopwatch(monkeypatch):
    find_program("g++")
    return Stopwatch(monkeypatch)


def choice_of(outcome):
    return int(outcome.checkpoint.best_state[CHOICE])


@pytest.mark.parametrize(
    ("costs", "device", "chosen", "timed"),
    [
        ([9, 5, 2, 3], "auto", 2, {0, 1, 2, 3}),
        ([2, 5, 4, 3], "auto", ON_CPU, {0, 1, 2, 3}),
        ([2, 5, 4, 3], "cuda", 3, {1, 2, 3}),
        ([9, 5, 4.9, 4.8], "auto", 1, {0, 1, 2, 3}),
        ([0.5, 0.1, 0.1, 0.1], "auto", ON_CPU, {0}),
        ([9, 0.5, 0.1, 0.1], "auto", 1, {0, 1}),
    ],
    ids=["a schedule", "the CPU", "never the CPU", "no clear gain", "short on the CPU", "short"],
)
def test_the_fastest_is_chosen_unless_the_run_is_too_short_to_gain(
    stopwatch, costs, device, chosen, timed
):
    outcome = stopwatch.train(costs, device=device)

    assert (choice_of(outcome), stopwatch.timed) == (chosen, timed)
    assert stopwatch.placements == [Placement("cpu" if chosen == ON_CPU else "cuda")]


def test_timing_leaves_no_trace_in_the_weights(stopwatch):
    found = stopwatch.train([9, 5, 4, 3]).model
    plain = CudaBackend(EmulatedCupy().gpu(), tuning=SCHEDULES[3])
    assert_identical(
        found.parameters, train(MODEL, TRAINING, EXAMPLES, backend=plain).model.parameters
    )


def test_schedules_that_give_the_same_code_are_timed_once(stopwatch):
    choosing.SCHEDULES[4] = replace(SCHEDULES[3], kept_weights=0)
    assert choice_of(stopwatch.train([9, 5, 4, 3, 1])) == 3


def test_a_choice_is_remembered_and_a_damaged_record_is_measured_again(stopwatch):
    stopwatch.train([9, 5, 2, 3])
    assert (choice_of(stopwatch.train([9, 5, 4, 3])), stopwatch.timed) == (2, set())

    [record] = choosing._cache_folder().glob("*.choice")
    record.write_text("")
    assert choice_of(stopwatch.train([9, 5, 4, 3])) == 3


def test_a_resumed_run_repeats_on_a_machine_that_would_choose_otherwise(
    stopwatch, monkeypatch, tmp_path
):
    monkeypatch.setattr(trainer, "REPORT_SECONDS", 0)
    saved = []
    whole = stopwatch.train([9, 5, 4, 3], on_progress=lambda p: saved.append(p.checkpoint()))
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "file" / "unwritable"))

    resumed = stopwatch.train([9, 2, 4, 3], resume=Checkpoint.from_bytes(saved[0].to_bytes()))

    assert (choice_of(resumed), stopwatch.timed) == (3, set())
    assert_identical(resumed.model.parameters, whole.model.parameters)
    assert choice_of(stopwatch.train([9, 2, 4, 3])) == 1


def break_every_schedule(source):
    return source.replace("tanhf(", "cosf(")


def test_a_job_that_must_use_faulty_kernels_is_warned(stopwatch):
    stopwatch.train([9, 5, 2, 3], device="cuda", gpu={"edit": break_every_schedule})
    assert "disagreed" in stopwatch.placements[-1].warning


@pytest.mark.parametrize(
    ("gpu", "chosen"),
    [
        ({"edit": lambda source: source + "?" * ("done < steps" in source)}, 3),
        ({"edit": lambda s: break_every_schedule(s) if "done < steps" in s else s}, 3),
        ({"edit": break_every_schedule}, ON_CPU),
        ({"memory": 1000}, ON_CPU),
    ],
    ids=["does not compile", "disagrees", "all disagree", "out of memory"],
)
def test_a_candidate_that_fails_is_passed_over_and_tried_again_next_time(stopwatch, gpu, chosen):
    assert choice_of(stopwatch.train([9, 1, 4, 3], gpu=gpu)) == chosen
    assert [placement.warning for placement in stopwatch.placements] == [None]
    assert choice_of(stopwatch.train([9, 1, 4, 3])) == 1

"""The generated kernels and their launches: on a GPU where there is one, emulated elsewhere."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from gpu_engine import Model, ModelDocument, Training, differentiate, train
from gpu_engine.backends.cpu.backend import CpuBackend
from gpu_engine.graph.values import ROWS, Input, Operation, Program, Reduce, apply
from gpu_engine.session import TRAIN, Session
from tests.gpu_engine.backends.cuda.variants import TUNINGS, CudaUnderTest
from tests.gpu_engine.cases import CUDA, EXACT, assert_close, dense, layer, make_case
from tests.gpu_engine.random_networks import KINDS, check_against_array, random_case
from tests.gpu_engine.test_differentiation import CASES

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("kind", KINDS)
def test_training_agrees_with_the_array_back_end(kind, seed):
    check_against_array(kind, seed, CUDA)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tuning", list(TUNINGS)[1:])
def test_the_kernels_for_large_networks_agree_too(tuning, kind, seed):
    check_against_array(kind, seed, CudaUnderTest(TUNINGS[tuning]))


def check_gradients(model, examples, backend):
    exact, found = (differentiate(model, examples, on) for on in (EXACT, backend))
    assert_close(found.parameters | found.inputs, exact.parameters | exact.inputs, 2e-5)
    assert found.loss == pytest.approx(exact.loss, rel=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_each_layers_gradients_agree(name):
    check_gradients(*make_case(*CASES[name], rows=3, force_backward=True), CUDA)


@pytest.mark.parametrize(
    ("layers", "shape", "rows"),
    [
        ([dense(260, "tanh"), dense(130)], (270,), 250),
        ([layer("conv2d", filters=9, padding="same", activation="tanh")] * 2, (20, 21, 3), 30),
        ([layer("embedding", vocabulary=700, units=130), layer("global_avg_pool")], (40,), 30),
    ],
    ids=["cublas", "deep sums", "more table rows than teams"],
)
def test_large_layers_agree_as_they_are_really_run(layers, shape, rows):
    check_gradients(*make_case(layers, shape, rows=rows), CUDA)


@pytest.mark.parametrize("tuning", ["split", "cublas"])
def test_tf32_is_as_close_as_its_ten_bits_allow(tuning):
    model, examples = make_case([dense(72, "tanh"), dense(37, "tanh"), dense(8)], (52,), rows=70)
    rough = CudaUnderTest(TUNINGS[tuning], tf32=True)
    exact, found = (differentiate(model, examples, on) for on in (EXACT, rough))
    assert_close(found.parameters | found.inputs, exact.parameters | exact.inputs, 2**-8)


def outputs_of(backend, outputs, data):
    rows = len(next(iter(data.values())))
    runner = backend.load({"run": Program(300, outputs)}, {}, 0).bind("run", data)
    runner.run(np.arange(rows), 0, rows, 0)
    return runner.outputs


def test_each_operation_is_within_a_few_roundings_and_keeps_special_values():
    numbers = [0, 1e-10, 0.5, 1, 2.5, 80, 1e10, np.inf, np.nan]
    grids = np.meshgrid(*[np.float32([*numbers, *np.negative(numbers)])] * 2, [7])
    data = {name: grid.ravel() for name, grid in zip("abc", grids, strict=True)}
    inputs = [Input((ROWS,), (), name) for name in data]
    arity = {"copy": 1, "where": 3}
    outputs = {
        name: apply(name, *inputs[: arity.get(name) or getattr(np, name).nin])
        for name in get_args(Operation)
    }

    found, expected = (outputs_of(backend, outputs, data) for backend in (CUDA, EXACT))

    for name in outputs:
        np.testing.assert_allclose(found[name], expected[name], rtol=6e-7, atol=0, err_msg=name)


@pytest.mark.parametrize("tuning", ["default", "chains", "split"])
def test_a_maximum_passes_nan_on_from_any_place(tuning):
    x = np.where(np.eye(201, 200), np.nan, -np.arange(1, 201))
    largest = Reduce((ROWS, 1), (Input((ROWS, 200), (), "x"),), "maximum")
    found = outputs_of(CudaUnderTest(TUNINGS[tuning]), {"y": largest}, {"x": x})
    np.testing.assert_equal(found["y"].ravel(), [*[np.nan] * 200, -1])


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_kernels_neither_write_outside_their_buffers_nor_use_stale_memory(kind, tuning):
    model, examples, training = random_case(kind, 1)
    session = Session(model, training, examples, examples, CudaUnderTest(TUNINGS[tuning]))
    machine = session.machine
    arena = np.empty(machine.code.arena.size, np.float32)
    used, lasting = np.zeros((2, len(arena)), bool)
    for buffer, offset in machine.code.arena.offsets.items():
        used[offset : offset + buffer.size] = True
        lasting[offset : offset + buffer.size] = buffer.kind != "scratch"
    machine.gpu.download(machine.arena.ptr, arena)
    machine.gpu.upload(machine.arena.ptr, np.where(lasting, arena, np.float32(np.nan)))

    session.runners[TRAIN].run(np.arange(len(examples)), 0, len(examples), 0)

    machine.gpu.download(machine.arena.ptr, arena)
    assert (~used).any()
    assert np.isnan(arena[~used]).all()
    assert all(np.isfinite(tensor).all() for tensor in machine.read_state().values())


def test_a_saved_model_goes_on_on_another_back_end():
    model, examples = make_case([dense(9, "tanh"), layer("dropout"), dense(2)], rows=30)
    training = Training(batch_size=8, epochs=1, optimizer={"type": "adam", "epsilon": 0.01})
    unbroken = train(model, Training(**dict(training) | {"epochs": 3}), examples, backend=EXACT)

    for backend in (CUDA, CpuBackend(), CUDA):
        saved = train(model, training, examples, backend=backend).model.to_document()
        model = Model.from_document(ModelDocument.model_validate_json(saved.model_dump_json()))

    assert_close(model.parameters, unbroken.model.parameters, 2e-6)


def test_another_rate_seed_length_or_row_count_needs_no_other_source():
    model, examples = make_case([dense(13, "relu"), dense(2)], rows=50)
    fewer = replace(
        examples, inputs={"input": examples.inputs["input"][:21]}, targets=examples.targets[:21]
    )
    other = Training(batch_size=8, epochs=3, seed=5, optimizer={"type": "adam", "learning_rate": 1})
    first, second = (
        Session(model, training, rows, None, CUDA).machine.code.source
        for training, rows in ((Training(batch_size=8), examples), (other, fewer))
    )
    assert first == second

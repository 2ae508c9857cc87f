import itertools
from dataclasses import replace

import numpy as np
import pytest

from gpu_engine import Training, train
from gpu_engine.backends.cpu import jit, thread_pool
from gpu_engine.backends.cpu.backend import CpuBackend
from gpu_engine.backends.cpu.build import cached_build
from gpu_engine.backends.cpu.codegen import generate
from gpu_engine.backends.cpu.target import Target
from gpu_engine.compiler import locality
from gpu_engine.compiler.arena import GAP
from gpu_engine.graph.values import ROWS, Input, Program, apply
from gpu_engine.session import TRAIN, Session
from tests.gpu_engine.cases import EXACT, assert_close, assert_identical, dense, make_case
from tests.gpu_engine.random_networks import KINDS, check_against_array, random_case, trained

HOST = jit.host()
NARROWER = {
    "avx2": Target(HOST.triple, "haswell", "+avx2,+fma"),
    "sse2": Target(HOST.triple, "x86-64", ""),
}


@pytest.fixture
def eager_threads(monkeypatch):
    """Use all threads even for the smallest networks."""
    monkeypatch.setattr(thread_pool, "_OPERATIONS_PER_THREAD", 1)
    monkeypatch.setattr(thread_pool, "_ROWS_PER_THREAD", 1)
    cached_build.cache_clear()


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("kind", KINDS)
def test_training_agrees_with_the_array_back_end(kind, seed):
    check_against_array(kind, seed, CpuBackend())


@pytest.mark.skipif("+avx2" not in HOST.features, reason="this processor has no AVX2")
@pytest.mark.parametrize("seed", range(100, 103))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("target", NARROWER)
def test_narrower_vectors_agree_too(target, kind, seed):
    check_against_array(kind, seed, CpuBackend(target=NARROWER[target]))


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("seed", [*range(5), 1020])  # the last could be fused in two ways
@pytest.mark.parametrize("kind", KINDS)
def test_results_do_not_depend_on_the_number_of_threads(kind, seed):
    case = random_case(kind, seed)
    assert_identical(trained(*case, CpuBackend(threads=3)), trained(*case, CpuBackend(threads=1)))


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("batch_size", [7, 40])
def test_threads_that_divide_wide_layers_by_columns_give_the_same_bits(batch_size, threads):
    model, examples = make_case([dense(300, "relu"), dense(70, "tanh"), dense(2)], rows=90)
    training = Training(batch_size=batch_size, epochs=2)
    plan = Session(model, training, examples, None, CpuBackend(threads)).machine.plan

    assert any(kernel.by_columns for kernel in plan.routines[TRAIN].kernels)
    case = (model, examples, training)
    assert_identical(trained(*case, CpuBackend(threads)), trained(*case, CpuBackend(threads=1)))


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("by_rows", [True, False])
@pytest.mark.parametrize("seed", range(200, 203))
@pytest.mark.parametrize("kind", ["sequence", "image"])
def test_deep_sums_made_in_parts_agree_too(kind, seed, by_rows, monkeypatch):
    monkeypatch.setattr(locality, "_DEEP", 1)
    monkeypatch.setattr(locality, "_CHUNK", 4)
    monkeypatch.setattr(locality, "_has_small_result", lambda kernel: by_rows)
    check_against_array(kind, seed, CpuBackend(threads=2))


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize(("batch_size", "threads"), [(32, 2), (64, 4), (70, 2), (70, 3)])
def test_sums_over_groups_of_rows_agree_too(batch_size, threads):
    layers = [{"type": "gru", "units": 20}, dense(2)]
    model, examples = make_case(layers, (18, 3), rows=batch_size + 5)
    case = (model, examples, Training(batch_size=batch_size, epochs=1, optimizer={"type": "sgd"}))
    plan = Session(model, case[2], examples, None, CpuBackend(threads)).machine.plan

    assert any(kernel.group_rows for kernel in plan.routines[TRAIN].kernels)
    shared = trained(*case, CpuBackend(threads))
    assert_identical(shared, trained(*case, CpuBackend(threads=1)))
    assert_close(shared, trained(*case, EXACT), 1e-5)


@pytest.mark.usefixtures("eager_threads")
def test_a_thread_pool_that_shrinks_and_grows_gives_the_same_bits(monkeypatch):
    model, examples = make_case([{"type": "gru", "units": 20}, dense(2)], (18, 3), rows=64 * 3 + 32)
    case = (model, examples, Training(batch_size=64, epochs=6))
    alone, sizes = trained(*case, CpuBackend(threads=1)), itertools.cycle([3, 2, 1, 4])
    monkeypatch.setattr(thread_pool, "_WINDOW_SECONDS", 0)
    monkeypatch.setattr(
        thread_pool.PoolSizer, "observe", lambda sizer, *_: setattr(sizer, "size", next(sizes))
    )

    assert_identical(trained(*case, CpuBackend(threads=4)), alone)


@pytest.mark.parametrize("widths", [(17, 3), (33, 16, 9), (2, 41, 25, 2)])
def test_a_batch_of_one_row_needs_no_transposed_weights(widths):
    model, examples = make_case([dense(units, "tanh") for units in widths], rows=2)
    case = (model, examples, Training(batch_size=1, epochs=1, optimizer={"type": "sgd"}))
    plan = Session(model, case[2], examples, None, CpuBackend()).machine.plan

    assert all(kernel.core for kernel in plan.routines[TRAIN].kernels if len(kernel.shape) > 1)
    assert_close(trained(*case, CpuBackend()), trained(*case, EXACT), 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_code_for_arm_compiles_to_neon(kind):
    model, examples, training = random_case(kind, 0)
    plan = Session(model, training, examples, None, CpuBackend()).machine.plan
    arm = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    assert "fmla\tv" in jit.assembly(generate(plan, arm, {TRAIN: 2}), arm)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_kernels_neither_write_outside_their_buffers_nor_use_stale_memory(kind, seed):
    model, examples, training = random_case(kind, seed)
    session = Session(model, training, examples, None, CpuBackend())
    arena, plan = session.machine.arena, session.machine.plan
    used, lasting = np.zeros((2, len(arena)), bool)
    for buffer, offset in plan.arena.offsets.items():
        used[offset : offset + buffer.size] = True
        lasting[offset : offset + buffer.size] = buffer.kind != "scratch"
    arena[~lasting] = np.nan

    session.runners[TRAIN].run(np.arange(len(examples)), 0, len(examples), 0)

    assert (~used).sum() >= GAP
    assert np.isnan(arena[~used]).all()
    assert all(np.isfinite(tensor).all() for tensor in session.machine.read_state().values())


def run_operation(operation, *arrays):
    inputs = [Input((ROWS,), (), str(index)) for index in range(len(arrays))]
    machine = CpuBackend().load({"map": Program(100, {"y": apply(operation, *inputs)})}, {}, 0)
    runner = machine.bind("map", {x.name: array for x, array in zip(inputs, arrays, strict=True)})
    runner.run(np.arange(len(arrays[0])), 0, len(arrays[0]), 0)
    return runner.outputs["y"]


@pytest.mark.parametrize("operation", ["exp", "log", "tanh", "sqrt", "cos", "floor"])
def test_vector_maths_is_within_a_few_roundings_and_keeps_special_values(operation):
    sizes = np.concatenate([np.geomspace(1e-30, 85, 20_000), np.linspace(0, 10, 20_000), [1e30]])
    x = np.concatenate([sizes, -sizes, [np.nan, np.inf, -np.inf]]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = getattr(np, operation)(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run_operation(operation, x), expected, rtol=6e-7, atol=0)


def test_maximum_passes_nan_on_from_either_side():
    result = run_operation("maximum", np.array([np.nan, 1, 2]), np.array([1, np.nan, 3]))
    np.testing.assert_equal(result, [np.nan, np.nan, 3])


def test_the_callers_floating_point_mode_is_restored():
    run_operation("exp", np.ones(3))
    assert np.float32(1e-38) / np.float32(100) > 0


def test_another_rate_seed_length_or_row_count_compiles_nothing():
    model, examples = make_case([dense(13, "relu"), dense(2)], rows=50)
    first = Training(batch_size=8, epochs=1, schedule={"type": "cosine"})
    train(model, first, examples, backend=CpuBackend())
    compiles = cached_build.cache_info().misses

    other = Training(
        **dict(first)
        | {"epochs": 3, "seed": 5, "optimizer": {"type": "adam", "learning_rate": 0.1}}
    )
    fewer = replace(
        examples, inputs={"input": examples.inputs["input"][:21]}, targets=examples.targets[:21]
    )
    train(model, other, fewer, backend=CpuBackend())

    assert cached_build.cache_info().misses == compiles

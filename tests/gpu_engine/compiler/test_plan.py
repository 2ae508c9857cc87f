from gpu_engine import Network, Training, estimate_memory
from gpu_engine.backends.cpu.backend import CpuBackend
from gpu_engine.graph.values import MatMul
from gpu_engine.session import TRAIN, Session
from tests.gpu_engine.cases import dense, layer, make_case


def compiled(layers, shape=(32,), **options):
    model, examples = make_case(layers, shape, rows=64)
    return Session(model, Training(**options), examples, None, CpuBackend()).machine


def products(layers, shape=(32,), **options):
    kernels = compiled(layers, shape, **options).plan.routines[TRAIN].kernels
    return [kernel for kernel in kernels if isinstance(kernel.core, MatMul)]


def stored(kernel):
    return [store.access.buffer.name or store.access.buffer.kind for store in kernel.stores]


def test_bias_activation_and_update_are_fused_into_the_products():
    first, *_ = kernels = products([dense(16, "relu"), dense(4)])
    assert stored(first) == ["scratch"]
    assert ["0.weight", "0.weight..mean", "0.weight..mean_square"] in map(stored, kernels)


def test_clipping_keeps_the_update_out_of_the_products():
    kernels = products([dense(16, "relu"), dense(4)], clip_norm=1)
    assert {name for kernel in kernels for name in stored(kernel)} == {"scratch"}


def test_backward_work_that_nothing_needs_is_skipped():
    frozen = [{"lr_mult": 0}] * 2
    assert len(products([dense(16), dense(4)])) == 5
    assert len(products([dense(16, params=frozen), dense(4)])) == 3
    assert len(products([dense(16), dense(4, propagate_down=[False])])) == 3


def test_only_the_recurrent_products_run_inside_the_time_loops():
    kernels = products([layer("lstm", units=8)], (5, 3))
    assert [kernel.scan.reverse for kernel in kernels if kernel.scan] == [False, True]
    assert len(kernels) == 5


def test_dead_buffers_are_reused():
    frozen = [dense(32, "tanh", params=[{"lr_mult": 0}] * 2)] * 10
    offsets = compiled([*frozen, dense(32)]).plan.arena.offsets
    scratch = [offset for buffer, offset in offsets.items() if buffer.kind == "scratch"]
    assert len(set(scratch)) <= len(scratch) - 8


def test_the_estimate_is_the_arenas_size():
    layers = [dense(100, "relu"), dense(4)]
    estimate = estimate_memory(Network(layers=layers), {"input": (32,)}, "mse", Training())
    assert estimate == compiled(layers).arena.nbytes


def test_the_estimate_allocates_nothing():
    network = Network(layers=[dense(2**20), dense(2**20)])
    assert estimate_memory(network, {"input": (8,)}, "mse", Training()) > 3 * 4 * 2**40

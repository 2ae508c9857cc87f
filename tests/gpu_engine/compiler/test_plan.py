from gpu_engine import Network, Training, estimate_memory
from gpu_engine.backends.cpu.backend import CpuBackend
from gpu_engine.compiler.plan import plan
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


def test_weight_gradients_stay_outside_the_time_loops_and_projections_enter_only_for_caches():
    machine = compiled([layer("lstm", units=8)], (5, 3))

    def loop_directions(plan):
        kernels = [k for k in plan.routines[TRAIN].kernels if isinstance(k.core, MatMul)]
        return [kernel.scan and kernel.scan.reverse for kernel in kernels]

    assert loop_directions(plan(machine.programs)) == [None, False, True, None, None]
    assert loop_directions(machine.plan) == [False, False, True, None, None]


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

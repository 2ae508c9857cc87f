"""NVIDIA's own compiler accepts the generated kernels. It needs no GPU."""

import ctypes
import os
import re
from functools import cache
from importlib import metadata

import pytest

from benchmarks.gpu_report import launches
from benchmarks.workloads import GPU_ONLY, REFERENCE
from gpu_engine import Model, Network, Training
from gpu_engine.backends.cuda.codegen import generate
from gpu_engine.backends.cuda.formulas import OPERATIONS
from gpu_engine.backends.cuda.shapes import Tuning
from gpu_engine.compiler.plan import plan
from gpu_engine.graph.values import ROWS, Input, Program, apply
from gpu_engine.lowering.forward import steps_in
from gpu_engine.session import TRAIN, loss_program
from tests.gpu_engine.backends.cuda.variants import TUNINGS
from tests.gpu_engine.cases import dense, layer, make_case

pytestmark = pytest.mark.cuda

# With the shared memory that each gives a block.
ARCHITECTURES = {"sm_75": 64 * 1024, "sm_80": 163 * 1024, "sm_90": 227 * 1024, "sm_120": 99 * 1024}
AS_CUPY_DOES = ["--std=c++17", "-ftz=true"]


@cache
def nvrtc():
    try:
        files = {file.name: file.locate() for file in metadata.files("nvidia-cuda-nvrtc")}
    except metadata.PackageNotFoundError:
        is_required = "nvrtc" in os.getenv("REQUIRED_PROGRAMS", "").split()
        (pytest.fail if is_required else pytest.skip)("NVRTC is not installed: `make test-cuda`")
    [builtins] = [name for name in files if name.startswith("libnvrtc-builtins.so")]
    ctypes.CDLL(files[builtins])  # which NVRTC then finds by name
    return ctypes.CDLL(files["libnvrtc.so.13"])


def compile_for(architecture, source):
    """Compile down to machine code. Returns the status, and the log which names each kernel."""
    library, program, size = nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    options = [*AS_CUPY_DOES, f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
    options.append("--diag-suppress=177,550")  # variables that a kernel does not need
    encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    assert not library.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"step.cu", 0, None, None
    )
    status = library.nvrtcCompileProgram(program, len(options), encoded)
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    library.nvrtcGetProgramLog(program, log)
    library.nvrtcDestroyProgram(ctypes.byref(program))
    return status, log.value.decode()


def check(programs, tuning, architectures=ARCHITECTURES):
    planned = plan(programs)
    for architecture in architectures:
        code = generate(planned, tuning, ARCHITECTURES[architecture])
        status, log = compile_for(architecture, code.source)
        assert status == 0, log
        compiled = re.findall(rf"entry function '(\w+)' for '{architecture}'", log)
        assert {launch.name for launch in code.launches} < set(compiled)
        assert max(launch.shared_bytes for launch in code.launches) <= ARCHITECTURES[architecture]
        assert re.findall(r".*warning.*", log) == []
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, architecture
    return code


def training_step(model, training, steps=None):
    forward = model.lower(training=True, steps=steps)
    return loss_program(forward, training, training.batch_size, labels=True, weighted=False)


@pytest.mark.parametrize("name", REFERENCE | GPU_ONLY)
def test_each_benchmark_compiles(name):
    workload = (REFERENCE | GPU_ONLY)[name]
    shapes = {"input": tuple(workload.input)}
    model = Model.create(Network(**workload.network()), shapes, workload.loss, seed=0)
    check({TRAIN: training_step(model, Training(**workload.training(1)))}, Tuning())


def test_a_step_takes_few_launches():
    most = {"online": 1, "small": 1, "tabular": 25, "mnist": 20, "gru": 20, "lstm": 20, "conv": 25}
    found = {name: launches(workload) for name, workload in REFERENCE.items()}
    assert {name: count for name, count in found.items() if count > most[name]} == {}


@pytest.mark.parametrize("tuning", TUNINGS)
def test_each_kind_of_kernel_compiles(tuning):
    layers = [
        layer("embedding", vocabulary=9, units=12),
        layer("gru", units=70, return_sequence=True),
        layer("dropout"),
        layer("reshape", shape=[5, 10, 7]),
        layer("conv2d", filters=17, padding="same"),
        layer("max_pool2d", size=3, stride=2, padding="same"),
        layer("flatten"),
        dense(3),
    ]
    model, examples = make_case(layers, (5,), loss="cross_entropy")
    step = training_step(model, Training(batch_size=50), steps_in(examples, model.inputs))
    x = Input((ROWS,), (), "x")
    every = {name: apply(name, x, x + 1, x * float("inf")) for name in OPERATIONS}
    check({TRAIN: step, "operations": Program(9, every)}, TUNINGS[tuning], ["sm_90"])


def test_a_step_of_billions_of_numbers_gets_64_bit_indices_and_a_grid_that_can_be_launched():
    model, _ = make_case([layer("conv2d", filters=64, padding="same")] * 2, (64, 64, 3), rows=1)
    rows = 20_000
    code = check({TRAIN: training_step(model, Training(batch_size=rows))}, Tuning(), ["sm_90"])

    pieces = code.source.split("if (blockIdx.x <")
    places = [f"arena + {at};" for b, at in code.arena.offsets.items() if b.size >= 2**31]
    huge = [piece for piece in pieces if any(place in piece for place in places)]
    assert any("typedef long long Index" in piece for piece in huge)
    assert max(launch.blocks for launch in code.launches) < 2**31


def test_a_fault_in_the_source_is_noticed():
    status, log = compile_for("sm_80", "__global__ void f(float* x) { *x = INFINITY; }")
    assert status != 0
    assert "INFINITY" in log

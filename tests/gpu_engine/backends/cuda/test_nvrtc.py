"""NVIDIA's own compiler accepts the generated kernels. It needs no GPU."""

import ctypes
import os
import re
from functools import cache
from importlib import metadata

import pytest

from benchmarks.workloads import GPU_ONLY, REFERENCE
from gpu_engine import Model, Network, Training
from gpu_engine.backends.cuda.body import OPERATIONS, Launch
from gpu_engine.backends.cuda.codegen import generate
from gpu_engine.backends.cuda.shapes import Tuning
from gpu_engine.compiler.plan import plan
from gpu_engine.graph.values import ROWS, Input, Program, apply
from gpu_engine.lowering.forward import steps_in
from gpu_engine.session import TRAIN, loss_program
from tests.gpu_engine.backends.cuda.variants import TUNINGS
from tests.gpu_engine.cases import dense, layer, make_case

pytestmark = pytest.mark.cuda

ARCHITECTURES = ["sm_80", "sm_90"]
AS_CUPY_DOES = ["--std=c++17", "-ftz=true"]


@cache
def nvrtc():
    try:
        files = {file.name: file.locate() for file in metadata.files("nvidia-cuda-nvrtc")}
    except metadata.PackageNotFoundError:
        is_required = "nvrtc" in os.getenv("REQUIRED_PROGRAMS", "").split()
        (pytest.fail if is_required else pytest.skip)("NVRTC is not installed: `make test-cuda`")
    ctypes.CDLL(files["libnvrtc-builtins.so.13.0"])  # which NVRTC then finds by name
    return ctypes.CDLL(files["libnvrtc.so.13"])


def compile_for(architecture, source):
    """Compile down to machine code. Returns the status, and the log which names each kernel."""
    library, program, size = nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    options = [*AS_CUPY_DOES, f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
    options.append("--diag-suppress=177")  # variables that a kernel does not need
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


def check(code):
    for architecture in ARCHITECTURES:
        status, log = compile_for(architecture, code.source)
        assert status == 0, log
        compiled = re.findall(rf"entry function '(\w+)' for '{architecture}'", log)
        assert set(code.names.values()) < set(compiled)
        assert re.findall(r".*warning.*", log) == []


def training_step(model, training, steps=None):
    forward = model.lower(training=True, steps=steps)
    return loss_program(forward, training, training.batch_size, labels=True, weighted=False)


@pytest.mark.parametrize("name", REFERENCE | GPU_ONLY)
def test_each_benchmark_compiles(name):
    workload = (REFERENCE | GPU_ONLY)[name]
    shapes = {"input": tuple(workload.input)}
    model = Model.create(Network(**workload.network()), shapes, workload.loss, seed=0)
    check(generate(plan({TRAIN: training_step(model, Training(**workload.training(1)))}), Tuning()))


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
    check(generate(plan({TRAIN: step, "operations": Program(9, every)}), TUNINGS[tuning]))


def test_a_step_of_billions_of_numbers_gets_64_bit_indices_and_a_grid_that_can_be_launched():
    model, _ = make_case([layer("conv2d", filters=64, padding="same")] * 2, (64, 64, 3), rows=1)
    rows = 20_000
    code = generate(plan({TRAIN: training_step(model, Training(batch_size=rows))}), Tuning())

    launches = [call.work for call in code.steps[TRAIN] if isinstance(call.work, Launch)]
    huge = [each for each in launches if any(b.size >= 2**31 for b in each.buffers)]
    assert huge
    assert all("typedef long long Index" in each.text for each in huge)
    assert max(each.blocks(rows) for each in launches) < 2**31
    check(code)


def test_a_fault_in_the_source_is_noticed():
    status, log = compile_for("sm_80", "__global__ void f(float* x) { *x = INFINITY; }")
    assert status != 0
    assert "INFINITY" in log

"""Builds CUDA source with g++, and runs its kernels on the processor."""

import ctypes
import re
import subprocess
import tempfile
from ctypes import c_bool, c_char_p, c_uint, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
_SIGNATURE = re.compile(r"__global__ void (?:__launch_bounds__\(\d+\) )?(\w+)\((.*?)\) {")


class CompileException(Exception):
    pass


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="epochal-shim-")


def _build(source, *options):
    path = Path(_folder().name) / f"{abs(hash(source))}.so"
    command = ["g++", "-shared", "-fPIC", "-pipe", "-U_FORTIFY_SOURCE", f"-I{HERE}", "-o", path]
    done = subprocess.run(
        [*command, "-x", "c++", "-", "-x", "none", *options],
        input=source,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise CompileException(done.stderr)
    return ctypes.CDLL(str(path))


@cache
def runtime():
    library = _build((HERE / "runtime.cpp").read_text(), "-O1")
    library.launch.argtypes = [c_void_p, c_void_p, c_uint, c_uint, c_uint, c_bool]
    library.launch.restype = c_char_p
    return library


@cache
def kernels_in(source):
    """The source is compiled as it is, followed by a function a kernel to unpack its arguments."""
    signatures = {
        name: [parameter.rsplit(" ", 1)[0] for parameter in parameters.split(", ")]
        for name, parameters in _SIGNATURE.findall(source)
    }
    lines = ['#include "kernel.h"', source]
    for name, types in signatures.items():
        unpacked = ", ".join(f"*({kind}*)values[{i}]" for i, kind in enumerate(types))
        lines.append(f'extern "C" void call_{name}(void** values) {{ {name}({unpacked}); }}')
    library = _build("\n".join(lines), "-O0", runtime()._name)
    return {name: Kernel(library[f"call_{name}"], types) for name, types in signatures.items()}


class Kernel:
    def __init__(self, function, types):
        self._function = function
        self._types = [np.uint64 if "*" in kind else {"int": np.int32}[kind] for kind in types]

    def bound(self, grid, block, arguments, shared_bytes):
        """A function that runs the grid, forwards or backwards."""
        assert [type(argument) for argument in arguments] == self._types
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        cells = [np.array(argument) for argument in arguments]
        values = (c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        values.cells = cells  # kept for as long as their addresses are

        def run(backwards):
            sizes = blocks, threads, shared_bytes
            fault = runtime().launch(self._function, values, *sizes, backwards)
            assert fault is None, fault

        return run

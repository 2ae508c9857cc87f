"""cuBLAS through ctypes, with a handle of our own: CuPy's wrappers refuse to be captured."""

import ctypes
from ctypes import c_float, c_int, c_size_t, c_void_p
from typing import NamedTuple

WORKSPACE_BYTES = 32 * 2**20
"""The size that cuBLAS recommends on Hopper. Without a workspace it allocates inside the graph."""

# From cublas_api.h and library_types.h.
_STATUS_ALLOC_FAILED = 3
_R_32F = 0
_COMPUTE_32F, _COMPUTE_32F_FAST_TF32 = 68, 77
_GEMM_DEFAULT = -1

_MATRIX = [c_void_p, c_int, c_int]  # address, element type, leading dimension
_SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": [
        *[c_void_p, c_int, c_int],  # handle, whether to transpose A and B
        *[c_int, c_int, c_int],  # m, n, k
        *[c_void_p, *_MATRIX, *_MATRIX],  # alpha, A, B
        *[c_void_p, *_MATRIX],  # beta, C
        *[c_int, c_int],  # precision, algorithm
    ],
}


class Layout(NamedTuple):
    """A matrix whose rows (columns, if `transposed`) are contiguous, and lie `pitch` apart."""

    transposed: bool
    pitch: int


class CublasError(RuntimeError):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} failed with status {status}")
        self.is_out_of_memory = status == _STATUS_ALLOC_FAILED


class Cublas:
    def __init__(self, path: str, stream: int, workspace: int) -> None:
        self._library = ctypes.CDLL(path)
        for name, parameters in _SIGNATURES.items():
            getattr(self._library, name).argtypes = parameters
        self._handle, self._one, self._zero = c_void_p(), c_float(1), c_float(0)
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        # In this order: setting the stream discards the workspace.
        self._call("cublasSetStream_v2", self._handle, stream)
        self._call("cublasSetWorkspace_v2", self._handle, workspace, WORKSPACE_BYTES)

    def multiply(
        self,
        sizes: tuple[int, int, int],
        layouts: tuple[Layout, Layout],
        addresses: list[int],
        tf32: bool,
    ) -> None:
        """left [down, depth] times right [depth, across] into a packed result, all row-major."""
        (down, across, depth), (left, right) = sizes, layouts
        left_address, right_address, result_address = addresses
        # cuBLAS is column-major, so it sees each matrix transposed: ask it for right' times left'.
        self._call(
            "cublasGemmEx",
            *(self._handle, right.transposed, left.transposed, across, down, depth),
            ctypes.byref(self._one),
            *(right_address, _R_32F, right.pitch),
            *(left_address, _R_32F, left.pitch),
            ctypes.byref(self._zero),
            *(result_address, _R_32F, across),
            _COMPUTE_32F_FAST_TF32 if tf32 else _COMPUTE_32F,
            _GEMM_DEFAULT,
        )

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise CublasError(function, status)

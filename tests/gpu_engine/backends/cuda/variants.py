"""The `cuda` back end for tests: on a GPU where there is one, and emulated elsewhere."""

from dataclasses import dataclass, field, replace
from functools import cache

from gpu_engine import find_gpus
from gpu_engine.backends.cuda.backend import CudaBackend
from gpu_engine.backends.cuda.device import open_gpu
from gpu_engine.backends.cuda.shapes import Tuning
from tests.gpu_engine.backends.cuda.shim.emulator import EmulatedCupy

NEVER = 2**62
# Each makes small networks take the kernels that are otherwise kept for large ones.
_APART = Tuning(threads=64, resident_until=0, chained_until=0, looped_until=0, cublas_from=NEVER)
TUNINGS = {
    "default": Tuning(),
    "chains": Tuning(resident_until=0),
    "long chains": Tuning(threads=64, busy_threads=192, resident_until=0, chained_until=NEVER),
    "split": replace(_APART, terms_per_part=2, wide_from=0),
    "cublas": replace(_APART, busy_threads=256, cublas_from=0),
    "large tiles": replace(_APART, busy_threads=1, chained_until=2**8),
}


@cache
def gpu_at_hand():
    found = find_gpus()
    return open_gpu(found[0].number) if found else EmulatedCupy().gpu()


@dataclass(frozen=True)
class CudaUnderTest:
    """It has no self-check, which would hide a wrong kernel behind the `array` back end."""

    tuning: Tuning = field(default_factory=Tuning)
    tf32: bool = False
    name: str = "cuda"

    def load(self, programs, state, seed):
        return CudaBackend(gpu_at_hand(), self.tf32, self.tuning).load(programs, state, seed)

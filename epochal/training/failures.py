"""The engine's errors in the user's terms."""

from epochal.problems import Problem
from gpu_engine import DeviceUnavailable, Diverged, GpuOutOfMemory

TRAINING_FAILURES = (Diverged, DeviceUnavailable, GpuOutOfMemory, MemoryError)


def explain_failure(error: Exception) -> Problem:
    """For one of `TRAINING_FAILURES`."""
    match error:
        case Diverged():
            return Problem("diverged", str(error))
        case DeviceUnavailable():
            return Problem("device_unavailable", str(error))
        case GpuOutOfMemory():
            detail = "The GPU ran out of memory. Use a smaller batch_size or network, or the CPU."
        case _:
            detail = "Training ran out of memory. Use a smaller batch_size, network or dataset."
    return Problem("out_of_memory", detail)

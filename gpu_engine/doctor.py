"""Names the GPU or the reason why there is none, checks it, and times it beside the CPU.

    python -m gpu_engine.doctor [--gpu NUMBER]

It needs only what the engine needs. It prints Markdown, and exits with 1 if a check fails.
"""

import argparse
import itertools
import platform
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.choosing import Placement
from gpu_engine.backends.cores import usable_cores
from gpu_engine.backends.cuda.discovery import cuda_versions, discover_gpus, why_no_gpu
from gpu_engine.backends.interface import Backend
from gpu_engine.backends.selection import select_backend
from gpu_engine.definition.network import Network
from gpu_engine.definition.optimizers import Sgd
from gpu_engine.definition.training import Training
from gpu_engine.examples import Examples
from gpu_engine.graph.values import Array
from gpu_engine.model import Model
from gpu_engine.session import TRAIN, Session

Device = Literal["cpu", "cuda"]

_CLASSES = 10
_CHECKED_STEPS = 3
_TOLERANCE = 0.01  # of a tensor's change over those steps
_TIMED_SECONDS = 1
_FEWEST_TIMED_EPOCHS = 2


class _Failed(Exception):
    """A check's verdict, in full."""


@dataclass
class Probe:
    """A network to check and time. It has no kink, such as ReLU's, for rounding to tip over."""

    name: str
    shape: tuple[int, ...]
    hidden: list[dict[str, Any]]
    batch_size: int
    steps_per_epoch: int

    @property
    def rows(self) -> int:
        return self.batch_size * self.steps_per_epoch

    @cached_property
    def model(self) -> Model:
        layers = [*self.hidden, {"type": "dense", "units": _CLASSES}]
        network = Network.model_validate({"layers": layers})
        return Model.create(network, {"input": self.shape}, "cross_entropy", seed=0)

    @cached_property
    def expected(self) -> dict[str, Array]:
        return self.first_steps(self.start(ArrayBackend()))

    def start(self, backend: Backend) -> Session:
        random = np.random.default_rng(0)
        inputs = random.standard_normal((self.rows, *self.shape), np.float32)
        examples = Examples({"input": inputs}, random.integers(_CLASSES, size=self.rows))
        # Not Adam, which scales the rounding of a tiny gradient up to a whole step.
        optimizer = Sgd(learning_rate=0.02, momentum=0.5)
        training = Training(optimizer=optimizer, batch_size=self.batch_size)
        return Session(self.model, training, examples, None, backend)

    def first_steps(self, session: Session) -> dict[str, Array]:
        """The state after a few steps, the last of them on a short batch."""
        stop = _CHECKED_STEPS * self.batch_size - self.batch_size // 2
        session.runners[TRAIN].run(np.arange(self.rows), 0, stop, 0)
        return session.machine.read_state()

    def deviation(self, state: Mapping[str, Array]) -> float:
        """The largest of any parameter from the reference, as a share of its change."""
        shares = [
            np.linalg.norm(state[name] - self.expected[name])
            / np.linalg.norm(self.expected[name] - initial)
            for name, initial in self.model.parameters.items()
        ]
        return float(np.max(shares))  # unlike `max`, it lets no NaN pass

    def samples_per_s(self, session: Session) -> float:
        order, marks = np.arange(self.rows), [time.perf_counter()]
        for epoch in itertools.count(1):
            session.runners[TRAIN].run(order, 0, self.rows, epoch * self.steps_per_epoch)
            marks.append(time.perf_counter())
            if epoch > _FEWEST_TIMED_EPOCHS and marks[-1] - marks[1] >= _TIMED_SECONDS:
                break
        return self.rows / float(np.median(np.diff(marks[1:])))  # the first epoch warms up


def _dense(*units: int) -> list[dict[str, Any]]:
    return [{"type": "dense", "units": each, "activation": "tanh"} for each in units]


def _convolution(filters: int) -> list[dict[str, Any]]:
    layer = {"type": "conv2d", "filters": filters, "padding": "same", "activation": "tanh"}
    return [layer, {"type": "avg_pool2d"}]


PROBES = [
    Probe("small dense", (30,), _dense(64, 64), 32, 512),
    Probe("medium dense", (100,), _dense(256, 256, 256), 256, 64),
    Probe("large dense", (512,), _dense(1024, 1024), 1024, 16),
    Probe("recurrent", (50, 16), [{"type": "gru", "units": 64}], 32, 32),
    Probe(
        "convolutional",
        (28, 28, 1),
        [*_convolution(16), *_convolution(32), {"type": "flatten"}],
        64,
        32,
    ),
]


class _Measurement(NamedTuple):
    deviation: float
    start_seconds: float
    samples_per_s: float


@dataclass
class Examination:
    """Each method gives lines of Markdown, as soon as they are known."""

    gpu: int | None = None
    """The number of the GPU to check, by default the first."""

    failures: list[str] = field(default_factory=list)

    def machine(self) -> Iterator[str]:
        yield f"- System: {platform.platform()}"
        yield f"- Processor: {_processor_name()}, {usable_cores()} usable cores"
        versions = {"Python": platform.python_version()}
        for package in ("epochal", "numpy", "pydantic", "llvmlite"):
            with suppress(PackageNotFoundError):
                versions[package] = version(package)
        versions |= cuda_versions()
        yield "- Software: " + ", ".join(f"{name} {number}" for name, number in versions.items())
        gpus, obstacles = discover_gpus()
        for gpu in gpus:
            yield f"- GPU {gpu.number}: {gpu.name}"
        for obstacle in obstacles:
            yield f"- {'Not used' if gpus else 'No GPU'}: {obstacle}"

    def training(self) -> Iterator[str]:
        numbers = [gpu.number for gpu in discover_gpus().gpus if self.gpu in (None, gpu.number)]
        devices: dict[Device, str] = {"cpu": "CPU"}
        if numbers:
            devices["cuda"] = f"GPU {numbers[0]}"
        elif self.gpu is not None:
            self.failures.append(why_no_gpu(self.gpu))
        yield "| Network | Device | Deviation from NumPy | Start, s | Samples/s | Times the CPU |"
        yield "|---|---|--:|--:|--:|--:|"
        for probe in PROBES:
            speeds = {}
            for device, label in devices.items():
                try:
                    deviation, start, speeds[device] = self._measure(probe, device)
                except Exception as error:  # whatever it is, it belongs in the report
                    kind = "" if isinstance(error, _Failed) else f"{type(error).__name__}: "
                    cause = " ".join(f"{kind}{error}".split())
                    self.failures.append(f"{probe.name} on {label}: {cause}")
                    yield f"| {probe.name} | {label} | FAILED | | | |"
                    continue
                speed = speeds[device]
                ratio = f"{speed / speeds['cpu']:.2f}" if len(speeds) > 1 else ""
                cells = f"{deviation:.0e} | {start:.1f} | {speed:,.0f} | {ratio}"
                yield f"| {probe.name} | {label} | {cells} |"

    def verdict(self) -> Iterator[str]:
        yield from (f"- FAILED: {failure}" for failure in self.failures)
        if not self.failures:
            yield "Every check passed."

    def _measure(self, probe: Probe, device: Device) -> _Measurement:
        placements: list[Placement] = []
        began = time.perf_counter()
        session = probe.start(select_backend(device, gpu=self.gpu, on_placement=placements.append))
        state = probe.first_steps(session)
        start_seconds = time.perf_counter() - began
        # A fallback gives the right numbers, and would hide the fault that caused it.
        if fallbacks := [placement.warning for placement in placements if placement.warning]:
            raise _Failed(fallbacks[0])
        deviation = probe.deviation(state)
        if not deviation <= _TOLERANCE:
            raise _Failed(f"It is off the reference by {deviation:.0%} of a parameter's change.")
        return _Measurement(deviation, start_seconds, probe.samples_per_s(session))


def print_report(sections: Mapping[str, Iterator[str]]) -> None:
    for title, lines in sections.items():
        print(f"### {title}\n")
        for line in lines:
            print(line, flush=True)
        print()


def _processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gpu", type=int, help="the number of the GPU; default: the first")
    examination = Examination(parser.parse_args().gpu)
    print_report(
        {
            "Machine": examination.machine(),
            "Training": examination.training(),
            "Result": examination.verdict(),
        }
    )
    sys.exit(bool(examination.failures))


if __name__ == "__main__":
    main()

"""From LLVM IR to callable machine code. This is the only module that knows llvmlite."""

import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from gpu_engine.backends.cpu.target import Target

_lock = threading.Lock()  # LLVM's global context serves one compile at a time

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


@dataclass(frozen=True)
class Library:
    """Machine code, which stays in memory for as long as this object does."""

    engine: Any

    def address(self, function: str) -> int:
        return int(self.engine.get_function_address(function))


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def load(source: str, target: Target) -> Library:
    with _lock:
        engine = llvm.create_mcjit_compiler(*_optimized(source, target))
        engine.finalize_object()
    return Library(engine)


def assembly(source: str, target: Target) -> str:
    """The generated code as text. The target need not be this machine."""
    with _lock:
        module, machine = _optimized(source, target)
        return str(machine.emit_assembly(module))


def _optimized(source: str, target: Target) -> tuple[Any, Any]:
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # Loops arrive already vectorized and unrolled; LLVM's own attempts would only cost time.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module, machine

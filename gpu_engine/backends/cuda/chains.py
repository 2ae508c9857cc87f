"""Many kernels in one piece, with barriers between those that depend on each other."""

from collections.abc import Sequence

from gpu_engine.backends.cuda import folds
from gpu_engine.backends.cuda.accumulation import without_accumulation
from gpu_engine.backends.cuda.body import BlockBody, Piece, held_size
from gpu_engine.backends.cuda.reduction import write_elementwise
from gpu_engine.backends.cuda.shapes import Setting
from gpu_engine.compiler.kernels import Kernel, Loop, Task, kernels_of
from gpu_engine.compiler.memory import Buffer
from gpu_engine.compiler.phases import into_levels


def row_chain(tasks: Sequence[Task], setting: Setting) -> Piece:
    """Each block takes its own rows through all the tasks, time loops included."""
    body = BlockBody(setting, setting.rows_per_block)
    _write_tasks(tasks, body)
    return body.piece(_kernels(tasks))


def resident_steps(tasks: Sequence[Task], setting: Setting) -> Piece:
    """One block runs `steps` whole steps. Weights leave its shared memory only after the last."""
    body = BlockBody(setting, setting.batch_size)
    held = {buffer: body.hold(buffer) for buffer in _in_arena(tasks)}
    for buffer, pointer in held.items():
        if buffer.kind != "scratch":
            _copy(body, buffer, pointer, body.pointer(buffer))
    body.barrier()
    with body.counting("done", 0, "steps", 1):
        _write_tasks(tasks, body)
        body.line("first += batch_rows, step += 1;")
    written = {store.access.buffer for kernel in _kernels(tasks) for store in kernel.stores}
    for buffer, pointer in held.items():
        if buffer.kind == "state" and buffer in written:
            _copy(body, buffer, body.pointer(buffer), pointer)
    return body.piece(_kernels(tasks))


def resident_floats(tasks: Sequence[Task]) -> int:
    return sum(map(held_size, _in_arena(tasks)))


def _write_tasks(tasks: Sequence[Task], body: BlockBody, registers: int = 0) -> None:
    for level in into_levels(tasks):
        for task in level:
            if isinstance(task, Loop):
                _write_loop(task, body)
            else:
                _write_kernel(task, body, registers)
        body.barrier()


def _write_loop(loop: Loop, body: BlockBody) -> None:
    steps, products = loop.scan.steps, sum(bool(kernel.factors) for kernel in loop.kernels)
    counting = (
        f"{steps - 1}; time >= 0; time--" if loop.scan.reverse else f"0; time < {steps}; time++"
    )
    with body.inside(""), body.time_loop(f"for (int time = {counting})"):
        _write_tasks(loop.kernels, body, body.setting.tuning.kept_weights // max(1, products))


def _write_kernel(kernel: Kernel, body: BlockBody, registers: int) -> None:
    kernel, collectors = without_accumulation(kernel, body.rows)
    if kernel.factors:
        folds.write_product(kernel, body, registers)
    elif kernel.core:
        folds.write_reduction(kernel, body)
    else:
        write_elementwise(kernel, body)
    for collect in collectors:
        body.barrier()
        collect(body)


def _copy(body: BlockBody, buffer: Buffer, to: str, source: str) -> None:
    with body.counting("i", "thread", buffer.size, body.threads):
        body.line(f"{to}[i] = {source}[i];")


def _kernels(tasks: Sequence[Task]) -> list[Kernel]:
    return [kernel for task in tasks for kernel in kernels_of(task)]


def _in_arena(tasks: Sequence[Task]) -> list[Buffer]:
    buffers = dict.fromkeys(buffer for kernel in _kernels(tasks) for buffer in kernel.buffers)
    return [buffer for buffer in buffers if buffer.kind in ("scratch", "state", "table")]

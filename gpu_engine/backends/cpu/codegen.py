"""Writes a plan as an LLVM module: a function for each kernel, and a loop over batches."""

import ctypes
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field

from gpu_engine.backends.cpu.body import Body
from gpu_engine.backends.cpu.dot import is_dot_products, write_dot_products
from gpu_engine.backends.cpu.elementwise import write_elementwise
from gpu_engine.backends.cpu.ir import INT, POINTER, VOID, Function, Module, Register, Variable
from gpu_engine.backends.cpu.matmul import write_matmul, write_outer_product
from gpu_engine.backends.cpu.nest import Nest, Span, Step
from gpu_engine.backends.cpu.reduction import write_reduction
from gpu_engine.backends.cpu.runtime import denormals_flushed, prefetch_rows, write_barrier
from gpu_engine.backends.cpu.target import Target
from gpu_engine.backends.cpu.thread_local_arena import arena_for_rows, thread_local_buffers
from gpu_engine.compiler.kernels import Kernel, Loop, Task
from gpu_engine.compiler.memory import Buffer, ceil_div
from gpu_engine.compiler.plan import Plan, Routine
from gpu_engine.graph.values import MatMul, Reduce

Entry = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 6, ctypes.c_void_p)
"""(arena, arrays, order, arrivals, start, stop, step, seed, threads, thread, local_arena).

`arrays` has a pointer for each of `Routine.arrays`; `arrivals` is the barrier's counter, at 0;
`local_arena` is the thread-local copy of the arena, or the shared arena if there are no copies.
"""


def entry_name(position: int) -> str:
    return f"routine{position}"


def generate(plan: Plan, target: Target, thread_counts: Mapping[str, int]) -> str:
    writer = _ModuleWriter(plan, target)
    for position, (name, routine) in enumerate(plan.routines.items()):
        writer.write_entry(entry_name(position), routine, thread_counts[name])
    return writer.module.source()


@dataclass
class _ModuleWriter:
    plan: Plan
    target: Target
    module: Module = field(default_factory=Module)
    _names: dict[str, str] = field(default_factory=dict)

    def write_entry(self, name: str, routine: Routine, thread_count: int) -> None:
        function = Function(self.module)
        arena, arrays, order, arrivals = (function.parameter(POINTER) for _ in range(4))
        start, stop, first_step, seed, threads, thread = (function.parameter(INT) for _ in range(6))
        local_arena = function.parameter(POINTER)
        local_buffers = thread_local_buffers(routine, thread_count) if thread_count > 1 else set()
        whole = {b: arrays.at(i, POINTER).load(POINTER) for i, b in enumerate(routine.arrays)}
        inputs = {buffer: array for buffer, array in whole.items() if buffer.kind == "input"}
        goal, offsets = Variable(function.register(INT, 0)), self.plan.arena.offsets

        with denormals_flushed(function, self.target):
            for first in function.loop(start, stop, routine.batch_size):
                rows = function.minimum(stop - first, routine.batch_size)
                number = first_step + (first - start) // routine.batch_size
                step = Step(rows, number, seed, 0, thread, threads)
                scratch = arena_for_rows(routine, step, local_arena, arena)
                pointers = {}
                for buffer in routine.buffers:
                    if buffer.kind == "order":
                        pointers[buffer] = order.at(first, INT)
                    elif buffer.kind == "output":
                        pointers[buffer] = whole[buffer].at(first * buffer.size)
                    else:
                        home = scratch if buffer in local_buffers else arena
                        pointers[buffer] = whole.get(buffer) or home.at(offsets[buffer])
                caller = _Caller(self, function, pointers, routine.batch_size, thread_count)
                for phase in routine.phases:
                    if phase is routine.phases[-1]:
                        ahead = function.minimum(stop - first - rows, routine.batch_size)
                        begin, end = step.share_of(ahead)
                        prefetch_rows(order, Span(first + rows + begin, end - begin), inputs)
                    for task in phase:
                        caller.run(task, step)
                    if thread_count > 1:
                        goal.set(goal.get() + threads)
                        function.call(VOID, self._barrier(), arrivals, goal.get())
        self.module.definitions[name] = f"define void @{name}{function.text()}"

    def write_kernel(self, kernel: Kernel, batch_size: int, threads: int) -> str:
        function = Function(self.module)
        pointers = {buffer: function.parameter(POINTER, "noalias") for buffer in kernel.buffers}
        step = Step(*(function.parameter(INT) for _ in Step._fields))
        if threads == 1:
            step = step._replace(thread=0, threads=1)
        if batch_size == 1:
            step = step._replace(rows=1)
        body = Body(function, kernel, self.target, pointers, step)
        nest = Nest(function, kernel.shape + kernel.depth, step)
        match kernel.core:
            case MatMul() if not kernel.depth:
                write_outer_product(body, nest)
            case MatMul() if is_dot_products(kernel):
                write_dot_products(body, nest)
            case MatMul():
                write_matmul(body, nest, self.target, batch_size, threads)
            case Reduce():
                write_reduction(body, nest, kernel.core)
            case None:
                write_elementwise(body, nest)
        return self._define(function)

    def _barrier(self) -> str:
        function = Function(self.module)
        write_barrier(function, self.target, function.parameter(POINTER), function.parameter(INT))
        return self._define(function)

    def _define(self, function: Function) -> str:
        """The function's name. Kernels that differ only in their buffers share one."""
        text = function.text()
        name = self._names.setdefault(text, f"kernel{len(self._names)}")
        self.module.definitions[name] = f"define internal void @{name}{text}"
        return name


@dataclass
class _Caller:
    writer: _ModuleWriter
    function: Function
    pointers: Mapping[Buffer, Register]
    batch_size: int
    thread_count: int

    def run(self, task: Task, step: Step) -> None:
        function = self.function
        is_alone = task.sharing == "none" and self.thread_count > 1
        threads = 1 if is_alone else self.thread_count
        is_first = function.register(INT, step.thread).equals(0)
        with function.when(is_first) if is_alone else nullcontext():
            if isinstance(task, Loop):
                steps = task.scan.steps
                for turn in function.loop(0, steps):
                    time = steps - 1 - turn if task.scan.reverse else turn
                    for kernel in task.kernels:
                        self._call(kernel, step._replace(time=time), threads)
            elif task.group_rows:
                self._call_for_groups(task, step)
            else:
                self._call(task, step, threads)

    def _call_for_groups(self, kernel: Kernel, step: Step) -> None:
        """Threads take whole groups if these divide evenly, and otherwise split each group."""
        function, size = self.function, kernel.group_rows
        groups = ceil_div(self.batch_size, size)
        divides_evenly = groups % self.thread_count == 0
        bounds = step.share_of(groups) if divides_evenly else (0, groups)
        for group in function.loop(*bounds):
            rows = function.minimum(function.maximum(step.rows - group * size, 0), size)
            in_group = step._replace(rows=rows, time=group)
            self._call(kernel, in_group, 1 if divides_evenly else self.thread_count)

    def _call(self, kernel: Kernel, step: Step, threads: int) -> None:
        if kernel.stores:
            name = self.writer.write_kernel(kernel, self.batch_size, threads)
            pointers = [self.pointers[buffer] for buffer in kernel.buffers]
            numbers = [self.function.register(INT, number) for number in step]
            self.function.call(VOID, name, *pointers, *numbers)

"""Generated code that is not arithmetic: the threads' barrier, and the floating-point mode."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gpu_engine.backends.cpu.ir import INT, INT32, VOID, Function, Register, Variable
from gpu_engine.backends.cpu.nest import Span
from gpu_engine.backends.cpu.target import Target
from gpu_engine.compiler.memory import LINE, Buffer

_SPINS = 500
_YIELDS = 2000
_NAP_MICROSECONDS = 50
_PREFETCHED_FLOATS = 8 * LINE  # of a long row, the processor fetches the rest by itself
_X86_FLUSH_BITS = 0x8040
_ARM_FLUSH_BIT = 1 << 24


def write_barrier(function: Function, target: Target, arrivals: Register, goal: Register) -> None:
    """Count this thread in, and wait for the counter to reach `goal`.

    Spinning is quickest, but would starve a thread that shares its core with another process.
    So a thread that has waited a while yields its core, and finally sleeps.
    """
    function.emit(INT, f"atomicrmw add {arrivals}, i64 1 acq_rel")
    counter = Variable(function.register(INT, 0))
    with function.repeat() as go_on_while:
        go_on_while(function.emit(INT, f"load atomic i64, {arrivals} acquire, align 8") < goal)
        turns = counter.get()
        counter.set(turns + 1)
        if target.is_x86:
            function.call(VOID, "llvm.x86.sse2.pause")
        with function.when(turns > _SPINS):
            function.call(INT32, "sched_yield")
        with function.when(turns > _SPINS + _YIELDS):
            function.call(INT32, "usleep", function.register(INT32, _NAP_MICROSECONDS))


def prefetch_rows(order: Register, rows: Span, arrays: Mapping[Buffer, Register]) -> None:
    """Prefetch the next batch, since the hardware cannot predict the order of shuffled rows."""
    for position in order.function.loop(rows.start, rows.start + rows.length):
        row = order.at(position, INT).load(INT)
        for buffer, array in arrays.items():
            head = min(buffer.size, _PREFETCHED_FLOATS)
            for offset in sorted({*range(0, head, LINE), head - 1}):
                array.at(row * buffer.size).at(offset).prefetch()


@contextmanager
def denormals_flushed(function: Function, target: Target) -> Iterator[None]:
    """Optimizer state decays into denormal numbers, on which arithmetic can be very slow."""
    if target.is_x86:
        saved, changed = function.stack(INT32), function.stack(INT32)
        function.call(VOID, "llvm.x86.sse.stmxcsr", saved)
        changed.store(saved.load(INT32) | _X86_FLUSH_BITS)
        function.call(VOID, "llvm.x86.sse.ldmxcsr", changed)
        yield
        function.call(VOID, "llvm.x86.sse.ldmxcsr", saved)
    elif target.is_arm:
        mode = function.call(INT, "llvm.aarch64.get.fpcr")
        function.call(VOID, "llvm.aarch64.set.fpcr", mode | _ARM_FLUSH_BIT)
        yield
        function.call(VOID, "llvm.aarch64.set.fpcr", mode)
    else:
        yield

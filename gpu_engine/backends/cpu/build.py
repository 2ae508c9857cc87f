"""Programs as machine code, kept for the next job that has the same ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gpu_engine.backends.cpu import jit
from gpu_engine.backends.cpu.codegen import generate
from gpu_engine.backends.cpu.target import Target
from gpu_engine.backends.cpu.thread_pool import choose_thread_count
from gpu_engine.compiler.plan import Plan, plan
from gpu_engine.graph.fingerprint import fingerprint
from gpu_engine.graph.values import Program

_KEPT_BUILDS = 32


class Build(NamedTuple):
    plan: Plan
    thread_counts: dict[str, int]
    library: jit.Library


@dataclass(frozen=True)
class _BuildKey:
    fingerprint: bytes
    programs: Mapping[str, Program] = field(compare=False)
    target: Target
    threads: int


def build(programs: Mapping[str, Program], target: Target, threads: int) -> Build:
    return cached_build(_BuildKey(fingerprint(programs), programs, target, threads))


@lru_cache(_KEPT_BUILDS)
def cached_build(key: _BuildKey) -> Build:
    planned = plan(key.programs, for_caches=True)
    counts = {
        name: choose_thread_count(routine, key.threads)
        for name, routine in planned.routines.items()
    }
    library = jit.load(generate(planned, key.target, counts), key.target)
    return Build(planned, counts, library)

"""Programs as machine code, kept for the next job that has the same ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gpu_engine.backends.cpu import jit
from gpu_engine.backends.cpu.codegen import generate
from gpu_engine.backends.cpu.target import Target
from gpu_engine.backends.cpu.team import team_size
from gpu_engine.compiler.plan import Plan, plan
from gpu_engine.graph.fingerprint import fingerprint
from gpu_engine.graph.values import Program

_KEPT_BUILDS = 32


class Build(NamedTuple):
    plan: Plan
    team_sizes: dict[str, int]
    library: jit.Library


@dataclass(frozen=True)
class _Order:
    fingerprint: bytes
    programs: Mapping[str, Program] = field(compare=False)
    target: Target
    threads: int


def build(programs: Mapping[str, Program], target: Target, threads: int) -> Build:
    return cached_build(_Order(fingerprint(programs), programs, target, threads))


@lru_cache(_KEPT_BUILDS)
def cached_build(order: _Order) -> Build:
    planned = plan(order.programs, for_caches=True)
    sizes = {name: team_size(routine, order.threads) for name, routine in planned.routines.items()}
    library = jit.load(generate(planned, order.target, sizes), order.target)
    return Build(planned, sizes, library)

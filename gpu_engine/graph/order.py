"""Walks over a graph: what a result needs, and in which order it can be computed."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter

from gpu_engine.graph.values import TIME_AXIS, Delay, Value


@dataclass(eq=False)
class Scan:
    """The values on a cycle through time. All have the shape (rows, steps, ...)."""

    values: list[Value]

    @property
    def delays(self) -> list[Delay]:
        return [value for value in self.values if isinstance(value, Delay)]

    @property
    def steps(self) -> int:
        return self.delays[0].shape[TIME_AXIS]

    @property
    def reverse(self) -> bool:
        return self.delays[0].reverse


def reachable[Node: Hashable](
    roots: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]
) -> set[Node]:
    """The roots, and all that can be reached from them."""
    pending = list(roots)
    found = set(pending)
    while pending:
        for neighbour in neighbours(pending.pop()):
            if neighbour not in found:
                found.add(neighbour)
                pending.append(neighbour)
    return found


def by_dependency[Node: Hashable](
    nodes: list[Node], needs: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """The nodes in their given order, as far as each still follows all that it needs."""
    rank = {node: index for index, node in enumerate(nodes)}
    sorter = TopologicalSorter({rank[n]: {rank[m] for m in needs(n) if m != n} for n in nodes})
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        index = heapq.heappop(ready)
        sorter.done(index)
        ordered.append(nodes[index])
    return ordered


def in_creation_order(values: Iterable[Value]) -> list[Value]:
    return sorted(values, key=lambda value: value.serial)


def needs(value: Value) -> tuple[Value, ...]:
    return (*value.operands, value.source) if isinstance(value, Delay) else value.operands


def needed_for(results: Iterable[Value]) -> list[Value]:
    return in_creation_order(reachable(results, needs))


def leaves[Leaf: Value](results: Iterable[Value], kind: type[Leaf]) -> list[Leaf]:
    return [value for value in needed_for(results) if isinstance(value, kind)]


def readers_of(
    values: list[Value], sources: Callable[[Value], Iterable[Value]] = needs
) -> dict[Value, list[Value]]:
    readers: dict[Value, list[Value]] = {value: [] for value in values}
    for value in values:
        for source in sources(value):
            readers[source].append(value)
    return readers


def schedule(results: Iterable[Value]) -> list[Value | Scan]:
    """All that the results need, in an order to compute it, with each cycle as one scan."""
    values = needed_for(results)
    unit: dict[Value, Value | Scan] = {value: value for value in values}
    for group in _mutually_dependent(values):
        if any(isinstance(value, Delay) for value in group):
            unit.update(dict.fromkeys(group, Scan(in_creation_order(group))))

    def needed_units(item: Value | Scan) -> list[Value | Scan]:
        members = item.values if isinstance(item, Scan) else [item]
        return [unit[source] for member in members for source in needs(member)]

    return by_dependency(list(dict.fromkeys(unit.values())), needed_units)


def _mutually_dependent(values: list[Value]) -> Iterator[set[Value]]:
    """The strongly connected components, by Kosaraju's two searches."""
    finished, seen = [], set()
    pending = [(value, False) for value in values]
    while pending:
        value, is_done = pending.pop()
        if is_done:
            finished.append(value)
        elif value not in seen:
            seen.add(value)
            pending += [(value, True), *((source, False) for source in needs(value))]
    readers, ungrouped = readers_of(values), set(values)
    for value in reversed(finished):
        if value in ungrouped:
            group = reachable([value], lambda member: ungrouped.intersection(readers[member]))
            ungrouped.difference_update(group)
            yield group

"""Hashes programs by their structure, so that equal programs can share compiled code."""

import hashlib
from collections.abc import Mapping

from gpu_engine.graph.order import needed_for, needs
from gpu_engine.graph.values import Program, Table

# Links between values are hashed by position instead. The other fields here do not affect the code,
# except a table's `numbers`, which are hashed as bytes.
_NOT_SETTINGS = {"operands", "source", "serial", "rule", "numbers"}


def fingerprint(programs: Mapping[str, Program]) -> bytes:
    digest = hashlib.sha256()
    for name, program in programs.items():
        values = needed_for([*program.results, *program.updates])
        position = {value: index for index, value in enumerate(values)}
        for value in values:
            settings = {key: item for key, item in vars(value).items() if key not in _NOT_SETTINGS}
            links = [position[source] for source in needs(value)]
            digest.update(repr((type(value).__name__, settings, links)).encode())
            if isinstance(value, Table):
                digest.update(value.numbers.astype(float).tobytes())
        outputs = {output: position[value] for output, value in program.outputs.items()}
        updates = {state.name: position[value] for state, value in program.updates.items()}
        digest.update(repr((name, program.batch_size, outputs, updates)).encode())
    return digest.digest()

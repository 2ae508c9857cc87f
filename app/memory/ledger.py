"""How much memory each process of one `epochal serve` has reserved, in a file that they share.

Each process writes only its own entry, and reads the others afterwards. So of two that ask at
once, at least one sees the other, and no lock is needed that a frozen process could hold.
"""

import os
import tempfile
from array import array
from dataclasses import dataclass
from typing import Self

API = 0  # the entries of the workers follow
_ENTRY_BYTES = 8


@dataclass(frozen=True)
class Ledger:
    descriptor: int
    entry: int

    @classmethod
    def create(cls, capacity: int, workers: int) -> Self:
        """The file has no name, and goes with the last process that has it open."""
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(array("q", [capacity, 0, *[0] * workers]))
            return cls(os.dup(file.fileno()), API)

    def of_worker(self, number: int) -> Self:
        return type(self)(self.descriptor, API + 1 + number)

    @property
    def capacity(self) -> int:
        return self._read()[0]

    @property
    def reserved(self) -> int:
        return sum(self._read()[1:])

    @property
    def reserved_by_workers(self) -> int:
        return sum(self._read()[2:])

    def write(self, size: int) -> None:
        os.pwrite(self.descriptor, array("q", [size]), _ENTRY_BYTES * (1 + self.entry))

    def _read(self) -> array[int]:
        return array("q", os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0))

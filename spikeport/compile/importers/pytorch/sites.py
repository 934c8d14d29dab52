"""A place in the user's program."""

import linecache
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

ROOT_DEPTH = 2  # of a place in the outermost module, whose name is only that of its class


@dataclass(frozen=True)
class Site:
    """An `operation`, the modules that were running, and the instruction in each Python frame."""

    operation: str
    place: tuple[str, ...] = ()
    stack: tuple[object, ...] = ()
    file: str = field(default="", compare=False)
    line: int = 0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.operation, self.place, self.stack))

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def citing(self, problem: str) -> str:
        """The problem, with this line after its first."""
        if not self.file:
            return problem
        first, *advice = problem.split("\n")
        quoted = f"    {Path(self.file).name}, line {self.line}: {self.source}".rstrip(": ")
        return "\n".join([first, quoted, *advice])

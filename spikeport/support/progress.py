"""Show how far a long call has come, where a person is watching."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 2.0


@contextmanager
def progress(doing: str, parts: list[str]) -> Iterator[Callable[[str], None]]:
    """Gives a function to call as each of `parts` begins. It keeps one line on stderr."""
    start, width = time.monotonic(), 0

    def begin(part: str) -> None:
        nonlocal width
        seconds = time.monotonic() - start
        if width or (seconds >= _QUIET_SECONDS and _is_watched()):
            line = f"{doing} {part} ({parts.index(part) + 1} of {len(parts)}, {seconds:.0f} s)"
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)

    try:
        yield begin
    finally:
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)


def _is_watched() -> bool:
    from rich.console import Console

    console = Console(stderr=True)
    return console.is_terminal or console.is_jupyter

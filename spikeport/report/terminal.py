"""Tables for a terminal."""

import re
from collections.abc import Iterable
from itertools import starmap

from rich.cells import cell_len

from spikeport.report.tables import Block, Table

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def as_text(blocks: Iterable[Block]) -> str:
    """Users' names stay text: no markup, and no control codes."""
    parts = (_drawn(each) if isinstance(each, Table) else _printable(each) for each in blocks)
    return "\n\n".join(parts)


def _printable(text: str) -> str:
    return _CONTROLS.sub("?", text)


def _drawn(table: Table) -> str:
    """Never folded to the terminal's width, since a folded number could be misread."""
    lines = [list(map(_printable, row)) for row in (table.headings, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(place: int, cell: str) -> str:
        gap = " " * (widths[place] - cell_len(cell))
        return cell + gap if place < table.text_columns else gap + cell

    return "\n".join("  ".join(starmap(padded, enumerate(line))).rstrip() for line in lines)

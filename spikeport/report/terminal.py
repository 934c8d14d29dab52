"""Tables for a terminal."""

import io
import re
from collections.abc import Iterable

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from spikeport.report.tables import Block, Table

_WIDE_ENOUGH = 10_000  # a folded number could be misread
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def as_text(blocks: Iterable[Block]) -> str:
    """Users' names stay text: no markup, and no control codes."""
    parts = (_drawn(each) if isinstance(each, Table) else _printable(each) for each in blocks)
    return "\n\n".join(parts)


def _printable(text: str) -> str:
    return _CONTROLS.sub("?", text)


def _drawn(table: Table) -> str:
    drawn = rich.table.Table(
        box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True
    )
    for index, heading in enumerate(table.headings):
        drawn.add_column(
            Text(_printable(heading)), justify="left" if index < table.text_columns else "right"
        )
    for row in table.rows:
        drawn.add_row(*(Text(_printable(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=_WIDE_ENOUGH, color_system=None, force_jupyter=False).print(drawn)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

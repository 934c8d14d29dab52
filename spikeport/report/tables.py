"""Tables of text, which the terminal, the page and LaTeX all show."""

from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """The first `text_columns` are words, and the rest numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


Block = str | Table


def amount(value: float | None) -> str:
    """Three figures at least, and no exponent."""
    if value is None:
        return ""
    places = next((n for n in range(7) if abs(value) * 10**n >= 100 or value * 10**n % 1 == 0), 7)
    return f"{value:,.{places}f}"


def share(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:.{digits}%}"

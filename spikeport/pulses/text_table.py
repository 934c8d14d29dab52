"""Pulse tables as people save them: any separator, a title above the header, decimal commas."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

import numpy as np

from spikeport.pulses.columns import Choices, Columns, find_columns, parse_heading, with_units
from spikeport.pulses.recording import PulseRecording
from spikeport.support.errors import DataError

_SEPARATORS = ",;\t| "
_MOST_TITLE_LINES = 200
_EXACT_IN_FLOAT = 1e12  # microseconds; up to here, float64 resolves a ten-thousandth of one
_GROUPING = re.compile(
    "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
)


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(\{group}\d{{3}})+|\d*"
    return re.compile(
        rf"[-+]?(?=\{point}?\d)({whole})(\{point}\d*)?([eE][-+]?\d{{1,3}})?", re.ASCII
    )


_STYLES = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class TextTable:
    """Reads lines as they come, so it can follow a pipe."""

    def __init__(self, lines: Iterable[str], choices: Choices) -> None:
        self._lines = iter(lines)
        self._skipped = 0
        for line in itertools.islice(self._lines, _MOST_TITLE_LINES):
            self._skipped += 1
            if header := _as_header(line):
                self._separator, self._headings = header
                self.columns: Columns = find_columns(self._with_units(), choices)
                return
        raise DataError(
            "it has no header line that names arrival time and pulse width, such as: toa_us,pw_us"
        )

    def _with_units(self) -> list[str]:
        following = next(self._lines, "")
        if named := with_units(self._headings, _cells(following, self._separator)):
            self._skipped += 1
            return named
        self._lines = itertools.chain([following], self._lines)
        return self._headings

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each pulse's line number and cells."""
        size, lines = len(self._headings), self._lines
        toa, pw = self.columns.places["toa"], self.columns.places["pw"]
        spaced = self._separator == " "
        reader = csv.reader(
            map(str.strip, lines) if spaced else lines,
            delimiter=self._separator,
            skipinitialspace=True,
        )
        for cells in _refusing_bad_lines(reader):
            if len(cells) == size and cells[toa][:1].isdigit() and cells[0][:1] != "#":
                yield self._skipped + reader.line_num, cells
                continue
            cells = [each.strip() for each in cells]
            if not "".join(cells).strip("-") or cells[0].startswith("#") or cells == self._headings:
                continue
            if any(cells[size:]) or len(cells) <= max(toa, pw):
                raise DataError(
                    f"line {self._skipped + reader.line_num} has {len(cells)} values under "
                    f"{size} headings."
                )
            yield self._skipped + reader.line_num, cells + [""] * (size - len(cells))

    def recording(self, rows: Iterable[tuple[int, list[str]]]) -> PulseRecording:
        lines: list[int] = []
        cells: dict[str, list[str]] = {role: [] for role in self.columns.places}
        wanted = [(cells[role].append, place) for role, place in self.columns.places.items()]
        for line, row in rows:
            lines.append(line)
            for keep, place in wanted:
                keep(row[place].strip())
        toa, pw = _plain_numbers([cells["toa"], cells["pw"]], lines)
        scales = self.columns.scales
        arrivals, widths = (
            np.array(x, float) * float(scales[role]) for x, role in ((toa, "toa"), (pw, "pw"))
        )
        if (bad := ~(np.abs(arrivals) < 1e30) | ~(widths >= 0) | np.isinf(widths)).any():
            raise DataError(
                f"line {lines[bad.argmax()]} has a time or width that is not a number, "
                "or is negative."
            )
        origin_us = 0
        if np.abs(arrivals).max(initial=0) > _EXACT_IN_FLOAT:
            origin_us = int(Decimal(toa[0]) * scales["toa"])
            arrivals = np.array([float(Decimal(each) * scales["toa"] - origin_us) for each in toa])
        trains, labels = (
            _names(cells[role]) if role in cells else None for role in ("train", "label")
        )
        if trains and "" in trains:
            raise DataError(
                f"line {lines[trains.index('')]} does not say which train it belongs to."
            )
        return PulseRecording.of(arrivals, widths, trains, labels, origin_us)


def _refusing_bad_lines(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    try:
        yield from reader
    except (csv.Error, UnicodeError) as error:
        raise DataError(f"it is not a text table: {error}.") from error


def _cells(line: str, separator: str) -> list[str]:
    text = (line.strip() if separator == " " else line).lstrip("\ufeff#% ")
    reader = csv.reader([text], delimiter=separator, skipinitialspace=True)
    return [each.strip() for each in next(_refusing_bad_lines(reader), [])]


def _as_header(line: str) -> tuple[str, list[str]] | None:
    for separator in _SEPARATORS:
        cells = _cells(line, separator)
        roles = {parse_heading(each)[0] for each in cells}
        # Prose such as "time of the test" is a title; only spaces would make it a header.
        if {"toa", "pw"} <= roles or (
            roles & {"toa", "pw"} and separator != " " and all(cells[:2]) and len(cells) > 2
        ):
            return separator, cells
    return None


def _names(cells: list[str]) -> list[str]:
    """A spreadsheet may have turned 3 into 3.0, and an apostrophe keeps a name from
    being a formula.
    """
    plain = {each: re.sub(r"^(\d+)[.,]0+$|^'(?=[-+=@])", r"\1", each) for each in set(cells)}
    return [plain[each] for each in cells]


def _plain_numbers(columns: list[list[str]], lines: list[int]) -> list[list[str]]:
    """With a decimal point and no grouping. The whole file must agree on what a comma means."""
    if not any(re.search(r"[^0-9.eE+\-\n]|[eE][-+]?\d{4}", "\n".join(each)) for each in columns):
        try:
            for each in columns:
                np.array(each, float)
            return columns
        except ValueError:
            pass  # found again below, with its line
    columns = [
        [_GROUPING.sub("", x).replace("\N{MINUS SIGN}", "-") for x in each] for each in columns
    ]
    fitting = [
        x for x, style in _STYLES.items() if all(all(map(style.fullmatch, own)) for own in columns)
    ]
    if not fitting:
        for line, *row in zip(lines, *columns, strict=True):
            for value in row:
                if not any(style.fullmatch(value) for style in _STYLES.values()):
                    raise DataError(f"line {line} has {value[:40]!r} where a number should be.")
        raise DataError("some of its numbers have a decimal point, and others a decimal comma.")
    if len(fitting) > 1 and (
        doubtful := next((x for each in columns for x in each if "," in x), None)
    ):
        raise DataError(
            f"the comma in {doubtful!r} may mark decimals or thousands.\n"
            "Save the file with decimal points and no grouping."
        )
    group = "," if fitting[0] == "." else "."
    return [[x.replace(group, "").replace(",", ".") for x in each] for each in columns]

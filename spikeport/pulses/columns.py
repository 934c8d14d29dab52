"""Which column of a pulse table is which, and in what unit. A unit is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from spikeport.support.errors import DataError, check_choice

MICROSECONDS = {"s": Decimal(10**6), "ms": Decimal(1000), "us": Decimal(1), "ns": Decimal("0.001")}
_SPELLINGS = {"s": "", "ms": "m|milli", "us": "u|micro", "ns": "n|nano"}
_ROLES = {
    "toa": "toa|timeofarrival|arrivaltime|arrival|timestamp|utctime|time|t",
    "pw": "pw|pulsewidth|width|pulseduration|duration",
    "train": "train|trainid|track|trackid",
    "label": "label|labels|class",
}
_TITLES = {"toa": "arrival time", "pw": "pulse width"}


@dataclass(frozen=True)
class Choices:
    """What the user says about a file: units that its header lacks, and the column of trains."""

    toa_unit: str | None = None
    pw_unit: str | None = None
    trains: str | None = None


@dataclass(frozen=True)
class Columns:
    """`places` are by role. `scales` are the microseconds in a unit of toa and of pw."""

    places: dict[str, int]
    scales: dict[str, Decimal]


def _words(heading: str) -> list[str]:
    """A lost or garbled micro sign stays part of its word, or it would leave plain seconds."""
    plain = re.sub(r"\\xb5|\N{GREEK SMALL LETTER MU}", "u", heading.casefold())
    return re.findall(r"(?:[^\W_]|[?\\\N{REPLACEMENT CHARACTER}])+", plain)


def _unit(word: str) -> str | None:
    spelt = (
        unit
        for unit, prefix in _SPELLINGS.items()
        if re.fullmatch(f"({prefix})(s|secs?|seconds?)", word)
    )
    return next(spelt, None)


def with_units(headings: list[str], cells: list[str]) -> list[str] | None:
    """The headings, if `cells` is a row of units beneath them."""
    units = [_unit("".join(_words(each))) for each in cells]
    if len(cells) != len(headings) or not any(units) or any(re.search(r"\b\d", x) for x in cells):
        return None
    return [
        f"{x} {unit}" if unit and unit != parse_heading(x)[1] else x
        for x, unit in zip(headings, units, strict=True)
    ]


def parse_heading(heading: str) -> tuple[str | None, str | None]:
    """Its role and its unit."""
    *words, last = _words(heading) or [""]
    unit = _unit(last) if words else None
    name = "".join(words).removesuffix("in") if unit else "".join([*words, last])
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, name)), None), unit


def find_columns(headings: Sequence[str], choices: Choices) -> Columns:
    parsed = list(map(parse_heading, headings))
    places: dict[str, int] = {}
    for role in _ROLES:
        found = [place for place, (own, _) in enumerate(parsed) if own == role]
        # A column that is called TOA outranks one that is only called time.
        found = [place for place in found if _words(headings[place])[0] == role] or found
        if len(found) > 1:
            raise DataError(
                f"it has several columns for {_TITLES.get(role, role)}: "
                f"{', '.join(headings[x] for x in found)}."
            )
        if not found and role in _TITLES:
            raise DataError(
                f"it has no column of {_TITLES[role]}, such as {role}_us, only: "
                f"{', '.join(headings)[:200]}."
            )
        if found:
            places[role] = found[0]
    if choices.trains:
        lowered = [each.strip().lower() for each in headings]
        check_choice("column", choices.trains.lower(), lowered)
        places["train"] = lowered.index(choices.trains.lower())

    scales = {}
    for role, given in (("toa", choices.toa_unit), ("pw", choices.pw_unit)):
        heading, stated = headings[places[role]], parsed[places[role]][1]
        asked = given and (_unit("".join(_words(given))) or given)
        if not (unit := stated or asked):
            raise DataError(
                f"the column {heading!r} does not give its unit.\n"
                f"Name it {role}_us or {role.upper()} (s), or give --{role}-unit s, ms, us or ns."
            )
        check_choice("unit", asked or unit, MICROSECONDS)
        if asked not in (None, unit):
            raise DataError(f"the column {heading!r} is in {unit}, but --{role}-unit says {asked}.")
        scales[role] = MICROSECONDS[unit]
    return Columns(places, scales)

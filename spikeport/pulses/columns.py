"""Which column of a pulse table is which, and in what unit. A unit is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from spikeport.errors import DataError, check_choice

MICROSECONDS = {"s": Decimal(10**6), "ms": Decimal(1000), "us": Decimal(1), "ns": Decimal("0.001")}
_SPELLINGS = {"s": "", "ms": "m|milli", "us": "u|micro", "ns": "n|nano"}
_ROLES = {
    "toa": "toa|timeofarrival|arrivaltime|arrival|timestamp|time|t",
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
    plain = heading.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
    return re.findall("[a-z0-9]+", plain.casefold().replace("\N{GREEK SMALL LETTER MU}", "u"))


def _unit(word: str) -> str | None:
    spelt = (
        unit
        for unit, prefix in _SPELLINGS.items()
        if re.fullmatch(f"({prefix})(s|secs?|seconds?)", word)
    )
    return next(spelt, None)


def parse_heading(heading: str) -> tuple[str | None, str | None]:
    """Its role and its unit."""
    *words, last = _words(heading) or [""]
    unit = _unit(last) if words else None
    name = "".join(words).removesuffix("in") if unit else "".join([*words, last])
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, name)), None), unit


def find_columns(headings: Sequence[str], choices: Choices) -> Columns:
    parsed = list(map(parse_heading, headings))
    places = {}
    for role in _ROLES:
        found = [place for place, (own, _) in enumerate(parsed) if own == role]
        # A column that is called TOA outranks one that is only called time.
        found = [place for place in found if _words(headings[place])[0] == role] or found
        if len(found) > 1:
            raise DataError(
                f"it has several columns for {_TITLES.get(role, role)}: {', '.join(headings[x] for x in found)}."
            )
        if not found and role in _TITLES:
            raise DataError(
                f"it has no column of {_TITLES[role]}, such as {role}_us, only: {', '.join(headings)[:200]}."
            )
        places |= {role: place for place in found}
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

"""The emitters that a recognizer knows. Times are in microseconds."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.graph.arrays import set_fields
from spikeport.support.errors import DataError, SpikeportError, check_choice
from spikeport.support.files import PathLike, reading
from spikeport.support.metrics import UNKNOWN
from spikeport.support.schema import entry, fits, from_fields
from spikeport.support.settings import lowercase_keys, read_toml

MAX_EMITTERS = 1000
MAX_CYCLE = 4096
_KEYS = {
    "constant": (),
    "stagger": (),
    "jitter": ("jitter",),
    "sliding": ("steps",),
    "dwell": ("dwell",),
}
_TOLERANCES = {"pri_tolerance": 0.02, "pw_tolerance": 0.0}


@dataclass(frozen=True)
class Emitter:
    """A radar that steps through `intervals` in turn.

    `jitter` moves each interval by up to that share. The tolerances are the shares by which one
    radar of this kind may be off throughout.
    """

    name: str
    intervals: tuple[float, ...]
    width: float
    jitter: float = 0.0
    pri_tolerance: float = _TOLERANCES["pri_tolerance"]
    pw_tolerance: float = _TOLERANCES["pw_tolerance"]

    def __post_init__(self) -> None:
        set_fields(self, intervals=tuple(self.intervals))
        if not (
            0 < len(self.intervals) <= MAX_CYCLE
            and 0 < self.width < min(self.intervals) <= max(self.intervals) < 1e9
        ):
            raise DataError(
                f"{self.name}: it needs 1 to {MAX_CYCLE} PRIs, each longer than its "
                "positive pulse width."
            )
        if not all(0 <= x <= 0.5 for x in (self.jitter, self.pri_tolerance, self.pw_tolerance)):
            raise DataError(
                f"{self.name}: jitter and tolerances are shares from 0 to 0.5, such as 0.02 for 2%."
            )


@dataclass(frozen=True)
class Library:
    """The errors are the receiver's, as standard deviations."""

    emitters: tuple[Emitter, ...]
    toa_error: float = 2.0
    width_error: float = 0.1

    def __post_init__(self) -> None:
        check_class_names(self.names)
        if not (0 < self.toa_error < math.inf and 0 < self.width_error < math.inf):
            raise DataError("The errors of arrival time and pulse width must be above zero.")

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.emitters]

    @property
    def spurious_widths(self) -> tuple[float, float]:
        widths = [each.width for each in self.emitters]
        return max(min(widths) - 3 * self.width_error, 0), max(widths) + 3 * self.width_error

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Library":
        emitters = tuple(from_fields(Emitter, each) for each in entry(stored, "emitters", list))
        return from_fields(cls, stored | {"emitters": emitters})


def check_class_names(names: list[str]) -> None:
    if not 0 < len(names) <= MAX_EMITTERS or len(set(names)) < len(names) or UNKNOWN in names:
        raise DataError(
            f"There must be 1 to {MAX_EMITTERS} emitters, with different names other "
            f"than {UNKNOWN!r}."
        )


# The pulse paper's Table 1.
PAPER_LIBRARY = Library(
    (
        Emitter("1", (175,), 2),
        Emitter("2", (200,), 2),
        Emitter("3", (175, 200), 2),
        Emitter("4", (175, 200), 3),
        Emitter("5", (175, 200, 220), 3),
        Emitter("6", (175, 200, 220, 250), 3),
        Emitter("7", (175, 200, 220, 250, 320), 3),
    )
)


def load_library(path: PathLike) -> Library:
    """Read a TOML file with an [[emitter]] table for each. See docs/pulses.md."""
    with reading(path, "a TOML emitter library") as source:
        table = read_toml(Path(source))
        _check_keys(table, ("emitter", "toa_error_us", "pw_error_us", *_TOLERANCES))
        shared = {key: table.get(key, usual) for key, usual in _TOLERANCES.items()}
        if not fits(table.get("emitter"), list[dict]):
            raise DataError("it needs an [[emitter]] table, in double brackets, for each emitter.")
        emitters = tuple(_emitter(shared | lowercase_keys(each)) for each in table["emitter"])
        errors = {"toa_error": "toa_error_us", "width_error": "pw_error_us"}
        return Library(emitters, **{k: _number(table, v) for k, v in errors.items() if v in table})


def _check_keys(table: dict[str, Any], known: tuple[str, ...]) -> None:
    for key in table:
        check_choice("key", key, known)


def _numbers(table: dict[str, Any], key: str) -> list[float]:
    if key not in table:
        raise DataError(f"{key} is missing.")
    values = table[key] if isinstance(table[key], list) else [table[key]]
    if not values or any(not fits(x, float) or not math.isfinite(x) for x in values):
        raise DataError(f"{key} must be a number or a list of numbers, not {table[key]!r}.")
    return [float(each) for each in values]


def _number(table: dict[str, Any], key: str) -> float:
    first, *others = _numbers(table, key)
    if others:
        raise DataError(f"{key} must be one number.")
    return first


def _emitter(table: dict[str, Any]) -> Emitter:
    if table.get("name", "") == "":
        raise DataError("an emitter has no name.")
    name = str(table["name"])
    try:
        intervals = _numbers(table, "pri_us")
        kind = str(table.get("type", "stagger")).lower().removesuffix("-and-switch")
        check_choice("type", kind, _KEYS)
        _check_keys(table, ("name", "type", "pri_us", "pw_us", *_TOLERANCES, *_KEYS[kind]))
        if len(intervals) != {"constant": 1, "jitter": 1, "sliding": 2}.get(kind, len(intervals)):
            raise DataError("constant and jitter take one pri_us, and sliding a first and a last.")
        if kind in ("sliding", "dwell"):
            counts = _numbers(table, _KEYS[kind][0])
            one_each = len(counts) in (1, len(intervals) if kind == "dwell" else 1)
            if not one_each or not all(x % 1 == 0 and 1 <= x <= MAX_CYCLE for x in counts):
                raise DataError(f"{_KEYS[kind][0]} must be whole, from 1 to {MAX_CYCLE}.")
            repeats = np.array(counts, int)
            spread = (
                np.repeat(intervals, repeats)
                if kind == "dwell"
                else np.linspace(intervals[0], intervals[1], repeats[0])
            )
            intervals = spread.tolist()
        jitter = _number(table, "jitter") if kind == "jitter" else 0.0
        width, *tolerances = (_number(table, key) for key in ("pw_us", *_TOLERANCES))
    except SpikeportError as error:
        raise DataError(f"emitter {name}: {error}") from None
    return Emitter(name, tuple(intervals), width, jitter, *tolerances)

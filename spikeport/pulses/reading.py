"""Read pulse files: text tables, Parquet, and the HDF5 of the Turing data set and of gr-pdw."""

import io
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.pulses.columns import Choices, find_columns, parse_heading
from spikeport.pulses.library import PAPER_LIBRARY, Library, load_library
from spikeport.pulses.recording import PulseRecording
from spikeport.pulses.text_table import TextTable
from spikeport.support.errors import DamageError, DataError, FileError, require_extra
from spikeport.support.files import PathLike, check_unpacked_size, decoded, parsing, reading
from spikeport.support.schema import entry

_TURING_COLUMNS = ["ToA", "Frequency", "PulseWidth", "AoA", "Amplitude"]


def read_pulses(
    path: PathLike,
    toa_unit: str | None = None,
    pw_unit: str | None = None,
    trains: str | None = None,
) -> PulseRecording:
    """Units are s, ms, us or ns, for where the file gives none. `trains` names their column."""
    choices, suffix = Choices(toa_unit, pw_unit, trains), Path(path).suffix.lower()
    with reading(path, "a pulse file") as source:
        if suffix in (".h5", ".hdf5"):
            return _read_hdf5(source, choices)
        if suffix in (".parquet", ".pq"):
            return _read_parquet(source, choices)
        if suffix in (".xls", ".xlsx", ".ods"):
            raise FileError("spreadsheets are not read. Save the sheet as CSV.")
        check_unpacked_size(source.stat().st_size * 8)
        return read_text(source.read_bytes(), choices)


def read_emitters(
    path: PathLike | None,
    toa_unit: str | None = None,
    pw_unit: str | None = None,
    trains: str | None = None,
) -> Library | PulseRecording:
    """What a recognizer learns from: a TOML library, labelled pulses, or the paper's emitters."""
    if path is None:
        return PAPER_LIBRARY
    if Path(path).suffix.lower() == ".toml":
        return load_library(path)
    return read_pulses(path, toa_unit, pw_unit, trains)


def read_text(contents: bytes, choices: Choices) -> PulseRecording:
    table = TextTable(io.StringIO(decoded(contents), newline=None), choices)
    return table.recording(table.rows())


def _from_arrays(headings: list[str], column: Any, choices: Choices) -> PulseRecording:
    found = find_columns(headings, choices)
    values = {role: column(place) for role, place in found.places.items()}
    for role in found.scales:
        if values[role].dtype.kind not in "iuf":
            raise DataError(f"the column {headings[found.places[role]]!r} does not hold numbers.")
    times, scale = values["toa"], Fraction(found.scales["toa"])
    # A whole number of microseconds, taken off before anything is rounded.
    first = (
        math.floor(times[0].item()) // scale.denominator * scale.denominator
        if len(times) and np.isfinite(times[0])
        else 0
    )
    if times.dtype.kind == "f":
        after = times.astype(float) - first
    elif max(abs(first), int(times.max(initial=0)), -int(times.min(initial=0))) < 2**62:
        after = times.astype(np.int64) - first
    else:  # a difference could leave 64 bits
        after = (times.astype(object) - first).astype(float)
    widths = values["pw"].astype(float) * float(found.scales["pw"])
    return PulseRecording.of(
        after * float(scale), widths, values.get("train"), values.get("label"), int(first * scale)
    )


def _read_parquet(path: Path, choices: Choices) -> PulseRecording:
    require_extra("parquet", "pyarrow")
    from pyarrow import parquet, types

    with parsing():
        file = parquet.ParquetFile(path)
    with file:
        with parsing():
            rows = file.metadata.num_rows
            names, kinds = file.schema_arrow.names, file.schema_arrow.types
        check_unpacked_size(rows * 64)
        timed = [types.is_timestamp(x) or types.is_duration(x) for x in kinds]
        headings = [
            f"{name.partition('_')[0]} ({kind.unit})" if has_unit else name
            for name, kind, has_unit in zip(names, kinds, timed, strict=True)
        ]

        def column(place: int) -> np.ndarray:
            name, has_unit = names[place], timed[place]
            if types.is_nested(kinds[place]):
                raise DataError(f"the column {name!r} holds more than one value a pulse.")
            with parsing():
                values = file.read([name], use_threads=False)[0]
                values.validate(full=True)
                return np.asarray((values.cast("int64") if has_unit else values).to_numpy())

        return _from_arrays(headings, column, choices)


def _read_hdf5(path: Path, choices: Choices) -> PulseRecording:
    from spikeport.support.hdf5 import read_tree

    tree = read_tree(path, with_attributes=True)
    if {"toa_course", "toa_fine", "pulse_width_secs", "samp_rate"} <= set(tree):
        if choices != Choices():
            raise DataError("gr-pdw files give their own units, and have no column of trains.")
        return _from_gr_pdw(tree)
    if "data" not in tree:
        raise FileError(
            "it has neither the Turing data set's /data, nor gr-pdw's toa_course, toa_fine and "
            "pulse_width_secs."
        )
    return _from_turing(tree, choices)


def _numbers(tree: dict[str, Any], key: str) -> np.ndarray:
    values = np.ravel(tree[key])
    if values.dtype.kind not in "iuf":
        raise DamageError(f"{key} does not hold numbers")
    return values


def _from_gr_pdw(tree: dict[str, Any]) -> PulseRecording:
    seconds, samples, widths, rates = (
        _numbers(tree, key).astype(float)
        for key in ("toa_course", "toa_fine", "pulse_width_secs", "samp_rate")
    )
    if seconds.size != samples.size or not np.all(np.abs(seconds) < 1e30):
        raise DamageError("toa_course and toa_fine do not give each pulse a time")
    if not (rates.size and 0 < rates[0] < math.inf):
        raise DataError(f"its sample rate is {rates[0] if rates.size else 'missing'}.")
    first = int(seconds[0]) if seconds.size else 0
    arrivals = (seconds - float(first) + samples / rates[0]) * 1e6
    return PulseRecording.of(arrivals, widths * 1e6, origin_us=first * 10**6)


def _from_turing(tree: dict[str, Any], choices: Choices) -> PulseRecording:
    names = entry(entry(tree, "metadata", dict, {}), "feature_names", list[str], _TURING_COLUMNS)
    values, shape = _numbers(tree, "data"), np.shape(tree["data"])
    if len(shape) > 1 and len(names) == shape[-1] + 1 and parse_heading(names[-1])[0] == "label":
        names = names[:-1]  # it names the labels, which are stored apart
    if not names or values.size % len(names) or (len(shape) > 1 and shape[-1] != len(names)):
        raise DataError(f"its /data is shaped {shape}, and has {len(names)} feature names.")
    columns = list(values.reshape(-1, len(names)).T)
    if "labels" in tree:
        labels = np.ravel(tree["labels"])
        if labels.dtype.kind not in "biufU":
            raise DamageError("its labels are neither numbers nor text")
        names, columns = [*names, "labels"], [*columns, labels]
    # The data set's documentation gives microseconds.
    stated = Choices(choices.toa_unit or "us", choices.pw_unit or "us", choices.trains)
    return _from_arrays(names, columns.__getitem__, stated)


def follow_text(lines: Iterable[str], choices: Choices, pulses: int) -> Iterator[PulseRecording]:
    """Each train's pulses in runs of so many, as soon as each run has come."""
    table = TextTable(lines, choices)
    place = table.columns.places.get("train")
    waiting: dict[str, list[Any]] = {}
    for row in table.rows():
        train = "" if place is None else row[1][place].strip()
        waiting.setdefault(train, []).append(row)
        if len(waiting[train]) >= pulses:
            yield table.recording(waiting.pop(train))
    yield from map(table.recording, waiting.values())

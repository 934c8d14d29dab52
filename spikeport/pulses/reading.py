"""Read pulse files: text tables, Parquet, and the HDF5 of the Turing data set and of gr-pdw."""

import io
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.pulses.columns import Choices, find_columns
from spikeport.pulses.recording import Recording
from spikeport.pulses.text_table import TextTable
from spikeport.support.errors import DataError, FileError, require_extra
from spikeport.support.files import PathLike, check_unpacked_size, decoded, reading

_TURING_COLUMNS = ["ToA", "Frequency", "PulseWidth", "AoA", "Amplitude"]


def read_pulses(
    path: PathLike,
    toa_unit: str | None = None,
    pw_unit: str | None = None,
    trains: str | None = None,
) -> Recording:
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


def read_text(contents: bytes, choices: Choices) -> Recording:
    table = TextTable(io.StringIO(decoded(contents), newline=None), choices)
    return table.recording(table.rows())


def _from_arrays(headings: list[str], column: Any, choices: Choices) -> Recording:
    found = find_columns(headings, choices)
    values = {role: column(place) for role, place in found.places.items()}
    for role in found.scales:
        if values[role].dtype.kind not in "iuf":
            raise DataError(f"the column {headings[found.places[role]]!r} does not hold numbers.")
    times, scale = values["toa"], Fraction(found.scales["toa"])
    # A whole number of microseconds, taken off before anything is rounded.
    first = (
        math.floor(times[0]) // scale.denominator * scale.denominator
        if len(times) and np.isfinite(times[0])
        else 0
    )
    after = times.astype(np.int64 if times.dtype.kind in "iu" else float) - first
    widths = values["pw"].astype(float) * float(found.scales["pw"])
    return Recording.of(
        after * float(scale), widths, values.get("train"), values.get("label"), int(first * scale)
    )


def _read_parquet(path: Path, choices: Choices) -> Recording:
    require_extra("parquet", "pyarrow")
    from pyarrow import parquet, types

    with parquet.ParquetFile(path) as file:
        check_unpacked_size(file.metadata.num_rows * 64)
        names = file.schema_arrow.names
        timed = [types.is_timestamp(x) or types.is_duration(x) for x in file.schema_arrow.types]
        headings = [
            f"{field.name.partition('_')[0]} ({field.type.unit})" if has_unit else field.name
            for field, has_unit in zip(file.schema_arrow, timed, strict=True)
        ]

        def column(place: int) -> np.ndarray:
            values = file.read([names[place]], use_threads=False)[0]
            values.validate(full=True)
            return np.asarray((values.cast("int64") if timed[place] else values).to_numpy())

        return _from_arrays(headings, column, choices)


def _read_hdf5(path: Path, choices: Choices) -> Recording:
    from spikeport.support.hdf5 import read_tree

    tree = read_tree(path, with_attributes=True)
    if {"toa_course", "toa_fine", "pulse_width_secs", "samp_rate"} <= set(tree):
        if choices != Choices():
            raise DataError("gr-pdw files give their own units, and have no column of trains.")
        seconds, samples, widths = (
            np.ravel(tree[x]).astype(float) for x in ("toa_course", "toa_fine", "pulse_width_secs")
        )
        first, rate = int(seconds[0]) if seconds.size else 0, float(np.ravel(tree["samp_rate"])[0])
        if not 0 < rate < math.inf:
            raise DataError(f"its sample rate is {rate}.")
        return Recording.of(
            (seconds - first + samples / rate) * 1e6, widths * 1e6, origin_us=first * 10**6
        )
    if "data" not in tree:
        raise FileError(
            "it has neither the Turing data set's /data, nor gr-pdw's toa_course, toa_fine and "
            "pulse_width_secs."
        )
    names = list(map(str, tree.get("metadata", {}).get("feature_names", _TURING_COLUMNS)))
    columns = list(np.reshape(tree["data"], (-1, len(names))).T)
    if "labels" in tree:
        names, columns = [*names, "labels"], [*columns, np.ravel(tree["labels"])]
    # The data set's documentation gives microseconds.
    stated = Choices(choices.toa_unit or "us", choices.pw_unit or "us", choices.trains)
    return _from_arrays(names, columns.__getitem__, stated)


def follow_text(lines: Iterable[str], choices: Choices, pulses: int) -> Iterator[Recording]:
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

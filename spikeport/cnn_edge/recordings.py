"""IQ on disk. A long recording is read a stretch at a time."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.cnn_edge.classifier import as_complex, as_records, finite
from spikeport.cnn_edge.sigmf import (
    ARCHIVE_SUFFIX,
    DATA_SUFFIX,
    META_SUFFIX,
    SigmfFile,
    annotated_spans,
)
from spikeport.support.arrays import Archive, map_npy
from spikeport.support.errors import DataError, FileError, check_choice
from spikeport.support.files import PathLike, decoded, reading, replacing

RAW_TYPES = {"cf32": "<f4", "ci16": "<i2"}
_RAW_SUFFIXES = {
    ".cf32": "cf32",
    ".fc32": "cf32",
    ".cfile": "cf32",
    ".ci16": "ci16",
    ".cs16": "ci16",
    ".sc16": "ci16",
}


@dataclass(frozen=True)
class IqRecording:
    """`fetch(start, count)` gives samples.

    `metadata` is SigMF's, and `data_file` holds the samples.
    """

    length: int
    fetch: Callable[[int, int], np.ndarray]
    metadata: dict[str, Any] = field(default_factory=dict)
    data_file: Path | None = None

    @classmethod
    def of(cls, samples: np.ndarray) -> "IqRecording":
        if samples.ndim != 1 or samples.dtype.kind != "c":
            raise DataError(
                f"A recording is one row of complex samples, not {samples.dtype} of shape "
                f"{samples.shape}."
            )
        return cls(len(samples), lambda start, count: samples[start : start + count])

    def read(self, start: int, end: int) -> np.ndarray:
        start, end = max(start, 0), min(end, self.length)
        return finite(
            np.asarray(self.fetch(start, end - start), np.complex64),
            f"Samples {start:,} to {end:,}",
        )

    @property
    def sample_rate(self) -> float | None:
        rate = self.metadata.get("global", {}).get("core:sample_rate")
        return rate if isinstance(rate, int | float) and 0 < rate < 1e15 else None

    @property
    def annotated(self) -> list[tuple[int, int]]:
        return annotated_spans(self.metadata, self.length)


def read_iq(path: PathLike, raw: str | None = None) -> IqRecording | np.ndarray:
    """A recording; or records shaped (records, samples), from a .npy or .npz that holds such.

    `raw` is "cf32" or "ci16", for a raw file whose name does not say.
    """
    suffix = Path(path).suffix.lower()
    with reading(path, "an IQ file") as source:
        if suffix in (META_SUFFIX, DATA_SUFFIX, ARCHIVE_SUFFIX):
            return _read_sigmf(source)
        if Path(source.stem).suffix.lower() == ARCHIVE_SUFFIX:
            raise FileError("compressed SigMF archives are not read. Unpack it first.")
        if suffix == ".npz":
            return read_labelled(source, False)[0]
        if suffix == ".npy":
            array = map_npy(source)
            if array.ndim == 1 and array.dtype.kind == "c":
                return _read_raw(source, array.dtype, array.offset, {})
            return as_records(array)
        if not (kind := raw or _RAW_SUFFIXES.get(suffix)):
            raise FileError(
                "its name does not say what it holds. For raw samples, give --raw cf32 "
                "or --raw ci16."
            )
        check_choice("raw type", kind, RAW_TYPES)
        header = {"core:datatype": f"{kind}_le", "core:version": "1.2.0"}
        metadata = {"global": header, "captures": [{"core:sample_start": 0}], "annotations": []}
        return _read_raw(source, np.dtype((RAW_TYPES[kind], 2)), 0, metadata)


def read_labelled(path: PathLike, needs_labels: bool = True) -> tuple[np.ndarray, list[str]]:
    """A .npz with `records` and `labels`."""
    with reading(path, "a .npz file") as source, Archive(source) as archive:
        names = archive.array_names
        if "records" not in names or (needs_labels and "labels" not in names):
            raise FileError(
                f"it needs arrays called `records` and `labels`, not: {', '.join(names)}."
            )
        records = finite(as_complex(as_records(archive.array("records"))), "Its records")
        labels = list(map(_label_text, archive.array("labels").ravel())) if needs_labels else []
        if needs_labels and len(labels) != len(records):
            raise DataError(f"it has {len(labels):,} labels for {len(records):,} records.")
        return records, labels


def write_records(records: np.ndarray, labels: list[str], path: PathLike) -> None:
    """A .npz as `read_labelled` takes it, or a .npy without the labels."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npy", ".npz"):
        raise FileError(f"{path}: records are written as .npy or .npz.")
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, records)
        else:
            np.savez(file, records=records, labels=np.array(labels))


def _label_text(label: np.generic) -> str:
    return decoded(label) if isinstance(label, bytes) else str(label)


def _read_raw(path: Path, dtype: np.dtype, offset: int, metadata: dict[str, Any]) -> IqRecording:
    with path.open("rb") as file:  # what cannot be opened is refused here, and not in `fetch`
        length, rest = divmod(file.seek(0, os.SEEK_END) - offset, dtype.itemsize)
    if rest:
        raise FileError(f"it is cut off, or not made of {dtype.itemsize}-byte samples.")

    def fetch(start: int, count: int) -> np.ndarray:
        values = np.fromfile(path, dtype, count, offset=offset + start * dtype.itemsize)
        return values if values.ndim == 1 else values.astype(np.float32).view(np.complex64)[:, 0]

    return IqRecording(length, fetch, metadata, path if metadata else None)


def _read_sigmf(path: Path) -> IqRecording:
    file = SigmfFile(path)
    annotated_spans(file.metadata, file.length)  # a faulty one is refused with the file's name
    return IqRecording(file.length, file.read, file.metadata, file.data_file)


def annotated_file(recording: IqRecording, path: PathLike) -> Path:
    """The samples' file, if annotations for it can go to `path`."""
    target, data = Path(path), recording.data_file
    if (
        data is None
        or target.suffix != META_SUFFIX
        or target.resolve().parent != data.resolve().parent
    ):
        raise FileError(
            "Annotations go into a new .sigmf-meta beside a raw or .sigmf-data file, as "
            "SigMF requires."
        )
    if target.exists() or target.with_suffix(DATA_SUFFIX).exists():
        raise FileError(f"{target} belongs to a recording. Choose a new name.")
    return data


def write_annotations(recording: IqRecording, found: list[Any], path: PathLike) -> None:
    """A new SigMF metadata file for the same samples: the old annotations, and one a pulse."""
    header = recording.metadata["global"] | {"core:dataset": annotated_file(recording, path).name}
    ours = [
        {
            "core:sample_start": each.start + header.get("core:offset", 0),
            "core:sample_count": each.samples,
            "core:label": each.label,
            "core:comment": f"confidence {each.confidence}",
            "core:generator": "spikeport",
        }
        for each in found
    ]
    merged = sorted(
        [*recording.metadata.get("annotations", []), *ours],
        key=lambda each: each["core:sample_start"],
    )
    with replacing(path) as draft:
        draft.write_text(
            json.dumps(recording.metadata | {"global": header, "annotations": merged}, indent=2)
        )

"""SigMF recordings: their metadata, checked, and where each capture's samples lie."""

from pathlib import Path
from typing import Any

import numpy as np

from spikeport.support.errors import DamageError, DataError, FileError, require_extra
from spikeport.support.files import parse_json, parsing
from spikeport.support.schema import entry

META_SUFFIX, DATA_SUFFIX, ARCHIVE_SUFFIX = ".sigmf-meta", ".sigmf-data", ".sigmf"


class SigmfFile:
    """`data_file` is None for an archive."""

    def __init__(self, path: Path) -> None:
        require_extra("onnx", "sigmf")
        import sigmf

        is_archive = path.suffix.lower() == ARCHIVE_SUFFIX
        if not is_archive:
            _check_dataset_is_beside(path.with_suffix(META_SUFFIX))
        with parsing():
            self._file = file = sigmf.fromfile(path, skip_checksum=True)
            self.metadata: dict[str, Any] = parse_json(file.dumps())
        if file.data_file is None and file.data_buffer is None:
            raise FileError(f"its {DATA_SUFFIX} file is missing.")
        datatype = entry(entry(self.metadata, "global", dict), "core:datatype", str)
        if not datatype.startswith("c") or file.num_channels != 1:
            raise DataError("it must hold one channel of complex samples.")
        self.length: int = entry(vars(file), "sample_count", int)
        self.data_file = None if is_archive else Path(file.data_file)
        captures = entry(self.metadata, "captures", list)
        headers = [entry(each, "core:header_bytes", int, 0) for each in captures]
        self._first_samples = [0, *_starts(self.metadata, "captures")[1:]]
        self._bytes_before = np.cumsum(headers or [0]).tolist()
        if not any(headers):
            self._first_samples, self._bytes_before = [0], [file.data_offset]
        elif is_archive or min(headers) < 0 or self._first_samples != sorted(self._first_samples):
            raise DamageError("its captures' headers are out of place")

    def read(self, start: int, count: int) -> np.ndarray:
        """The library skips only the first capture's header, so each capture is read apart."""
        pieces = [np.zeros(0, np.complex64)]
        ends = [*self._first_samples[1:], self.length]
        for first, end, skipped in zip(self._first_samples, ends, self._bytes_before, strict=True):
            first, end = max(first, start), min(end, start + count)
            if first < end:
                self._file.data_offset = skipped
                with parsing():
                    pieces.append(self._file.read_samples(first, end - first))
        return np.concatenate(pieces)


def _check_dataset_is_beside(described: Path) -> None:
    if not described.exists():
        raise FileError(f"{described.name} is missing.")
    header = entry(parse_json(described.read_bytes()), "global", dict)
    dataset = entry(header, "core:dataset", str, "")
    if Path(dataset).name != dataset:
        raise FileError("its core:dataset points out of its folder.")


def _starts(metadata: dict[str, Any], section: str) -> list[int]:
    """Of the captures or the annotations, counted from the file's first sample."""
    offset = entry(metadata.get("global", {}), "core:offset", int, 0)
    listed = entry(metadata, section, list, [])
    return [entry(each, "core:sample_start", int) - offset for each in listed]


def annotated_spans(metadata: dict[str, Any], length: int) -> list[tuple[int, int]]:
    """The start and end of each annotation. One without a count lasts to its capture's end."""
    spans, captures = [], _starts(metadata, "captures")
    starts = _starts(metadata, "annotations")
    for start, annotation in zip(starts, metadata.get("annotations", []), strict=True):
        count = entry(annotation, "core:sample_count", int | None, None)
        if count is None:
            count = min([length, *(each for each in captures if each > start)]) - start
        if not 0 <= start <= start + count <= length:
            raise DataError(
                f"an annotation of {count} samples at {start} lies outside the {length:,} recorded."
            )
        spans.append((start, start + count))
    return spans

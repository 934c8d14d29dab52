"""Data sets on disk."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.errors import DataError, FileError
from spikeport.files import PathLike, check_unpacked_size, reading


@dataclass(frozen=True)
class Data:
    """`inputs` is what `simulate` takes. `labels`, if known, are output numbers."""

    inputs: Any
    labels: np.ndarray | None = None

    def __post_init__(self) -> None:
        labels = self.labels
        if labels is None:
            return
        whole = labels.dtype.kind in "buif" and np.all((labels >= 0) & (labels % 1 == 0))
        if labels.shape != (len(self.inputs),) or not whole:
            raise DataError(
                f"labels must be a class number for each of the {len(self.inputs):,} samples, "
                f"not {labels.dtype} values of shape {labels.shape}."
            )


def load_data(path: PathLike) -> Data:
    """Read .npy (mapped, so it may exceed memory), or .npz with `inputs` and perhaps `labels`."""
    suffix = Path(path).suffix.lower()
    with reading(path, f"a {suffix} file") as source:
        if suffix == ".npy":
            return Data(np.lib.format.open_memmap(source, mode="r"))
        if suffix == ".npz":
            return _read_npz(source)
        raise FileError("data must be a .npy or .npz file.")


def _read_npz(path: Path) -> Data:
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    with np.load(path) as arrays:
        names = {name.lower(): name for name in arrays}
        labels = arrays[names.pop("labels")] if "labels" in names else None
        if "inputs" not in names and len(names) != 1:
            raise FileError(
                f"it has no array called `inputs`, only: {', '.join(arrays) or 'none'}."
            )
        return Data(arrays[names.get("inputs") or names.popitem()[1]], labels)

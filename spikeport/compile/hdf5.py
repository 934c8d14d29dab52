"""Read an HDF5 model file whole, and nothing outside it."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from spikeport.errors import FileError
from spikeport.files import check_unpacked_size

MAX_NESTING = 64
MAX_ENTRIES = 1_000_000


def read_tree(path: Path) -> dict[str, Any]:
    """Groups as dicts, text as str, and the rest as numpy values."""
    size = entries = 0

    def read(item: Any, depth: int) -> Any:
        nonlocal size, entries
        entries += 1
        if depth > MAX_NESTING or entries > MAX_ENTRIES:
            raise FileError(
                f"it nests over {MAX_NESTING} deep or has over {MAX_ENTRIES:,} entries."
            )
        if isinstance(item, h5py.Group):
            for name in item:
                if not isinstance(item.get(name, getlink=True), h5py.HardLink):
                    raise FileError(f"{item.name}/{name} is a link, and links are not followed.")
            return {name: read(child, depth + 1) for name, child in item.items()}
        if item.external or item.is_virtual:
            raise FileError(f"{item.name} keeps its data in another file, which is not read.")
        size += item.nbytes if item.shape else 0
        check_unpacked_size(size)
        if h5py.check_string_dtype(item.dtype):
            return np.asarray(item.asstr("utf-8")[()]).tolist()
        return item[()]

    with h5py.File(path, "r") as file:
        tree: dict[str, Any] = read(file, 0)
        return tree

"""HDF5 files as nested dicts. Reading never leaves the file."""

import io
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from spikeport.support.errors import DamageError, FileError
from spikeport.support.files import PathLike, check_unpacked_size, parsing, replacing
from spikeport.support.isolation import Allow, isolated

MAX_NESTING = 64
MAX_ENTRIES = 1_000_000
_PATIENCE_SECONDS = 10
_SLOWEST_BYTES_A_SECOND = 2**20


def read_tree(path: Path, with_attributes: bool = False) -> dict[str, Any]:
    """Groups as dicts, text as str, and the rest as numpy values. Attributes are the root's."""
    # The HDF5 library loops for ever on some damaged files.
    tree: dict[str, Any] = isolated(lambda allow: _read_tree(path, with_attributes, allow))
    return tree


def _read_tree(path: Path, with_attributes: bool, allow: Allow) -> dict[str, Any]:
    allow(_PATIENCE_SECONDS)
    size = entries = 0

    def read(item: Any, depth: int) -> Any:
        nonlocal size, entries
        entries += 1
        allow(_PATIENCE_SECONDS)
        if depth > MAX_NESTING or entries > MAX_ENTRIES:
            raise FileError(
                f"it nests over {MAX_NESTING} deep or has over {MAX_ENTRIES:,} entries."
            )
        if isinstance(item, h5py.Group):
            return {name: read(_member(item, name), depth + 1) for name in _names(item)}
        if not isinstance(item, h5py.Dataset):
            raise DamageError("it holds an entry that is neither a group nor data")
        with parsing():
            name, outside = item.name, item.external or item.is_virtual
            dtype, stored = item.dtype, item.nbytes if item.shape else 0
        if outside:
            raise FileError(f"{name} keeps its data in another file, which is not read.")
        size += stored
        check_unpacked_size(size)
        # Rows of varying length do not say how much they hold, but the file's size bounds it.
        expected = path.stat().st_size if dtype.hasobject else stored
        allow(_PATIENCE_SECONDS + expected // _SLOWEST_BYTES_A_SECOND)
        is_text = h5py.check_string_dtype(dtype)
        with parsing():
            values = item.asstr("utf-8")[()] if is_text else item[()]
        return np.asarray(values).tolist() if is_text else values

    with parsing():
        file = h5py.File(path, "r")
    with file:
        tree: dict[str, Any] = read(file, 0)
        with parsing():
            attributes = dict(file.attrs) if with_attributes else {}
    return attributes | tree


def _names(group: h5py.Group) -> list[str]:
    with parsing():
        names = list(group)
    if not all(isinstance(each, str) for each in names):
        raise DamageError("the name of an entry is not text")
    return names


def _member(group: h5py.Group, name: str) -> Any:
    with parsing():
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise FileError(f"{group.name}/{name} is a link, and links are not followed.")
        return group[name]


def write_tree(path: PathLike, tree: dict[str, Any]) -> None:
    """The reverse of `read_tree`."""

    def write(group: Any, members: dict[str, Any]) -> None:
        for name, value in members.items():
            if isinstance(value, dict):
                write(group.create_group(name), value)
            else:
                group[name] = value

    # h5py does not recover from a failed write, so the disk sees only finished bytes.
    contents = io.BytesIO()
    with h5py.File(contents, "w") as file:
        write(file, tree)
    with replacing(path) as draft:
        draft.write_bytes(contents.getbuffer())

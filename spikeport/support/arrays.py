"""Numpy's own files. No pickle in them is ever loaded."""

import zipfile
from pathlib import Path

import numpy as np

from spikeport.support.files import check_unpacked_size, parsing


def map_npy(path: Path) -> np.memmap:
    with parsing():
        mapped: np.memmap = np.lib.format.open_memmap(path, "r")
    return mapped


class Archive:
    """A zip of .npy arrays, as .npz and .spk files are. Members are read when asked for."""

    def __init__(self, path: Path) -> None:
        with parsing():
            self._zip = zipfile.ZipFile(path)
        check_unpacked_size(sum(member.file_size for member in self._zip.infolist()))

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *raised: object) -> None:
        self._zip.close()

    @property
    def array_names(self) -> list[str]:
        return [each[:-4] for each in self._zip.namelist() if each.endswith(".npy")]

    def contents(self, member: str) -> bytes:
        with parsing():
            return self._zip.read(member)

    def array(self, name: str) -> np.ndarray:
        member = name.removesuffix(".npy") + ".npy"
        with parsing(), self._zip.open(member) as file:
            array: np.ndarray = np.lib.format.read_array(file, allow_pickle=False)
        return array

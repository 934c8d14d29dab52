"""Data sets on disk."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.data.events import Events
from spikeport.graph import Graph
from spikeport.support.errors import DataError, FileError
from spikeport.support.files import PathLike, check_unpacked_size, decoded, reading

_NMNIST_SUFFIXES = (".bin", ".bs2")
_NMNIST_SHAPE = (2, 34, 34)
_SHD_CHANNELS = 700
_USUAL_DT = 1e-3


@dataclass(frozen=True)
class Data:
    """`inputs` is what `simulate` takes. `labels`, if known, are output numbers."""

    inputs: Any
    labels: np.ndarray | None = None
    notes: tuple[str, ...] = ()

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


def load_data(
    path: PathLike, model: Graph | None = None, dt: float | None = None, steps: int | None = None
) -> Data:
    """Read frames (.npy, .npz) or events (N-MNIST files or folders, SHD-style HDF5).

    A .npy file is mapped, so it may exceed memory. Events are binned into `steps` steps of `dt`
    seconds: by default the model's time step or else 1 ms, and as many as the longest needs.
    """
    suffix = Path(path).suffix.lower()
    with reading(path, f"a {suffix} file" if suffix else "a data set") as source:
        if suffix in (".npy", ".npz"):
            if dt is not None or steps is not None:
                raise DataError(
                    "it holds frames; a bin width and a number of steps are for events."
                )
            return (
                Data(np.lib.format.open_memmap(source, "r"))
                if suffix == ".npy"
                else _read_npz(source)
            )
        if source.is_dir() or suffix in _NMNIST_SUFFIXES:
            recordings, labels = _read_nmnist_set(source)
            shape: tuple[int, ...] = _NMNIST_SHAPE
            if model and len(model.input.shape) == 3:
                shape = model.input.shape
        elif suffix in (".h5", ".hdf5"):
            recordings, labels = _read_shd(source)
            shape = (model.input.size if model else _SHD_CHANNELS,)
        else:
            raise FileError(
                "data must be .npy, .npz, .h5, .bin or .bs2, or a folder of the last two."
            )
        dt = dt if dt is not None else (model and model.dt) or _USUAL_DT
        events = Events.from_recordings(recordings, shape, dt, steps)
        return Data(
            events, labels, (f"Events are binned into {events.shape[1]:,} steps of {dt:g} s.",)
        )


def _read_npz(path: Path) -> Data:
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    with np.load(path) as arrays:
        names = {name.lower(): name for name in arrays}
        labels = arrays[names.pop("labels")] if "labels" in names else None
        if {"shape", "places", "counts"} <= set(names):
            shape, places, counts = (arrays[names[each]] for each in ("shape", "places", "counts"))
            return Data(Events(tuple(map(int, shape)), places, counts), labels)
        if "inputs" not in names and len(names) != 1:
            raise FileError(
                f"it has no array called `inputs`, only: {', '.join(arrays) or 'none'}."
            )
        return Data(arrays[names.get("inputs") or names.popitem()[1]], labels)


def _read_nmnist(path: Path) -> np.ndarray:
    """Five bytes an event: x, y, then one bit of polarity and 23 of microseconds."""
    contents = path.read_bytes()
    if len(contents) % 5:
        raise FileError(f"{path.name} is cut off, or not made of five-byte events.")
    x, y, high, middle, low = np.frombuffer(contents, np.uint8).reshape(-1, 5).T.astype(np.int32)
    times = (high & 127) << 16 | middle << 8 | low
    return np.rec.fromarrays([times, x, y, high >> 7], [(name, np.int32) for name in "txyp"])


def _read_nmnist_set(path: Path) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Labels are the names of numbered subfolders, or come from labels.txt."""
    if not path.is_dir():
        return [_read_nmnist(path)], None

    def by_number(file: Path) -> list[Any]:
        parts = re.split(r"(\d+)", file.relative_to(path).as_posix())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    found = (each for each in path.rglob("[!.]*") if each.suffix.lower() in _NMNIST_SUFFIXES)
    files = sorted(found, key=by_number)
    if not files:
        raise FileError("this folder has no .bin or .bs2 event files.")
    labels = None
    if listing := [each for each in path.iterdir() if each.name.lower() == "labels.txt"]:
        labels = _listed_labels(listing[0], files)
    elif all(each.parent != path and each.parent.name.isdecimal() for each in files):
        labels = np.array([int(each.parent.name) for each in files])
    return list(map(_read_nmnist, files)), labels


def _listed_labels(listing: Path, files: list[Path]) -> np.ndarray:
    """Lines of a file's name or number, then its class. Any other line is a heading."""

    def key(name: str) -> str:
        return Path(name).stem.lstrip("0").lower()

    known: dict[str, int] = {}
    for line in decoded(listing.read_bytes()).splitlines():
        fields = re.findall(r'[^\s,;|"]+', line)
        if len(fields) == 2 and re.fullmatch(r"\d+([.]0*)?", fields[1]):
            label = int(float(fields[1]))
            if known.setdefault(key(fields[0]), label) != label:
                raise FileError(f"{listing.name} gives {fields[0]} two different classes.")
    if missing := [each.name for each in files if key(each.name) not in known]:
        raise FileError(
            f"{listing.name} has no line with the name and class number of {missing[0]}."
        )
    return np.array([known[key(each.name)] for each in files])


def _read_shd(path: Path) -> tuple[list[np.ndarray], np.ndarray | None]:
    from spikeport.support.hdf5 import read_tree

    tree = read_tree(path)
    spikes = tree.get("spikes", {})
    if not {"times", "units"} <= set(spikes):
        raise FileError(
            "it lacks spikes/times (in seconds) and spikes/units, which SHD files have."
        )
    recordings: list[np.ndarray] = [
        np.rec.fromarrays(
            [np.round(times.astype(np.float64) * 1e6), units], [("t", float), ("x", float)]
        )
        for times, units in zip(spikes["times"], spikes["units"], strict=True)
    ]
    return recordings, tree.get("labels")

"""Data sets on disk."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.data.events import Events
from spikeport.graph import Graph
from spikeport.support.arrays import Archive, map_npy
from spikeport.support.errors import DamageError, DataError, FileError
from spikeport.support.files import PathLike, decoded, reading
from spikeport.support.notes import announce
from spikeport.support.schema import entry, fits

_NMNIST_SUFFIXES = (".bin", ".bs2")
_NMNIST_SHAPE = (2, 34, 34)
_NMNIST_OVERFLOW_ROW, _NMNIST_OVERFLOW_US = 240, 2**13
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
    path: PathLike,
    model: Graph | None = None,
    dt: float | None = None,
    steps: int | None = None,
    time_first: bool = False,
) -> Data:
    """Read frames (.npy, .npz) or events (N-MNIST files or folders, SHD-style HDF5).

    A .npy file is mapped, so it may exceed memory. Events are binned into `steps` steps of `dt`
    seconds: by default the model's time step or else 1 ms, and as many as the longest needs.
    Frames that are `time_first` come back with samples first.
    """
    suffix = Path(path).suffix.lower()
    with reading(path, f"a {suffix} file" if suffix else "a data set") as source:
        if suffix in (".npy", ".npz"):
            if dt is not None or steps is not None:
                raise DataError(
                    "it holds frames; a bin width and a number of steps are for events."
                )
            return (
                _read_npz(source, time_first)
                if suffix == ".npz"
                else Data(_with_samples(map_npy(source), time_first))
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
        width = dt if dt is not None else (model and model.dt) or _USUAL_DT
        events = Events.from_recordings(recordings, shape, width, steps)
        data = Data(
            events, labels, (f"Events are binned into {events.shape[1]:,} steps of {width:g} s.",)
        )
    if dt is None or steps is None:
        announce(data.notes)
    return data


def _with_samples(frames: np.ndarray, time_first: bool) -> np.ndarray:
    if not frames.ndim:
        raise DataError("it holds one value, and no samples.")
    return frames.swapaxes(0, 1) if time_first and frames.ndim > 1 else frames


def _read_npz(path: Path, time_first: bool) -> Data:
    with Archive(path) as archive:
        names = {name.lower(): name for name in archive.array_names}
        labels = archive.array(names.pop("labels")) if "labels" in names else None
        if {"shape", "places", "counts"} <= set(names):
            shape, places, counts = (archive.array(names[x]) for x in ("shape", "places", "counts"))
            if shape.ndim != 1 or shape.dtype.kind not in "iu":
                raise DamageError("its shape is not a list of whole numbers")
            return Data(Events(tuple(shape.tolist()), places, counts), labels)
        if "inputs" not in names and len(names) != 1:
            listed = ", ".join(archive.array_names) or "none"
            raise FileError(f"it has no array called `inputs`, only: {listed}.")
        return Data(
            _with_samples(archive.array(names.get("inputs") or names.popitem()[1]), time_first),
            labels,
        )


def _read_nmnist(path: Path) -> np.ndarray:
    """Five bytes an event: x, y, then one bit of polarity and 23 of microseconds.

    An entry in row 240 is no event. It marks that the camera's clock has overflowed.
    """
    contents = path.read_bytes()
    if len(contents) % 5:
        raise FileError(f"{path.name} is cut off, or not made of five-byte events.")
    x, y, high, middle, low = np.frombuffer(contents, np.uint8).reshape(-1, 5).T.astype(np.int32)
    overflows = y == _NMNIST_OVERFLOW_ROW
    times = ((high & 127) << 16 | middle << 8 | low) + np.cumsum(overflows) * _NMNIST_OVERFLOW_US
    columns = [each[~overflows] for each in (times, x, y, high >> 7)]
    return np.rec.fromarrays(columns, [(name, np.int64) for name in "txyp"])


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
        if len(fields) == 2 and re.fullmatch(r"\d{1,9}([.]0*)?", fields[1]):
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
    spikes = entry(tree, "spikes", dict, {})
    if not {"times", "units"} <= set(spikes):
        raise FileError(
            "it lacks spikes/times (in seconds) and spikes/units, which SHD files have."
        )
    times, units = _rows(spikes, "times"), _rows(spikes, "units")
    if list(map(len, times)) != list(map(len, units)):
        raise DamageError("spikes/times and spikes/units differ in length")
    recordings: list[np.ndarray] = [
        np.rec.fromarrays(
            [np.round(seconds.astype(np.float64) * 1e6), channels], [("t", float), ("x", float)]
        )
        for seconds, channels in zip(times, units, strict=True)
    ]
    return recordings, np.asarray(tree["labels"]) if "labels" in tree else None


def _rows(spikes: dict[str, Any], key: str) -> list[np.ndarray]:
    rows = spikes[key]
    is_list = isinstance(rows, np.ndarray) and rows.ndim > 0
    if not (is_list and all(fits(row, np.ndarray) and row.ndim == 1 for row in rows)):
        raise DamageError(f"spikes/{key} is not a row of numbers for each sample")
    return list(rows)

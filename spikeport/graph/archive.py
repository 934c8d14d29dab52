"""Write a graph as a .spk file: a zip of manifest.json and .npy arrays. See docs/formats.md."""

import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from spikeport.graph.arrays import Table
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike, replacing

FORMAT = "spikeport"
VERSION = 2
MANIFEST = "manifest.json"

# These names and the classes' field names are the format: changing one needs a new version.
KINDS = {
    "Program": "program",
    "Network": "network",
    "Input": "input",
    "Readout": "readout",
    "Target": "target",
    "Costs": "costs",
    "IntegerPopulation": "population",
    "Population": "float population",
    "GeneralIntegerPopulation": "general population",
    "GeneralPopulation": "general float population",
    "Firing": "firing",
    "Neuron": "neuron",
    "Projection": "projection",
    "Dense": "dense",
    "Sparse": "sparse",
    "Convolution": "convolution",
}


def write_graph(graph: object, path: PathLike) -> None:
    arrays: dict[str, np.ndarray] = {}
    manifest = {"format": FORMAT, "version": VERSION, "model": _encode(graph, arrays)}
    try:
        text = json.dumps(manifest, indent=1, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ModelError(f"A model's metadata must be JSON data: {error}.") from error
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        # A ZipInfo carries no clock time, so equal graphs give equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if is_dataclass(value):
        stored = (each.name for each in fields(value) if each.compare)
        members = {name: _encode(getattr(value, name), arrays) for name in stored}
        return {"kind": KINDS[type(value).__name__]} | members
    if isinstance(value, np.ndarray):
        if value.ndim == 0 and math.isfinite(value):  # JSON has no infinity
            return value.item()
        name = f"arrays/{len(arrays)}.npy"
        arrays[name] = value
        return {"kind": "array", "file": name}
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, Table):
        return {"kind": "table", "members": {k: _encode(x, arrays) for k, x in value.items()}}
    return {"kind": "json", "value": dict(value)} if isinstance(value, Mapping) else value

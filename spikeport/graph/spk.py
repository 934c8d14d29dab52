"""The .spk file: a zip of manifest.json and .npy arrays. See docs/formats.md."""

import json
import zipfile
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from spikeport.graph.port import Input
from spikeport.graph.program import IntegerPopulation, Program
from spikeport.graph.readout import Readout
from spikeport.graph.structure import Firing, Projection
from spikeport.graph.weights import Convolution, Dense, Sparse
from spikeport.support.arrays import Archive
from spikeport.support.errors import DamageError, FileError, ModelError
from spikeport.support.files import PathLike, parse_json, reading, replacing
from spikeport.support.schema import entry, from_fields

FORMAT = "spikeport"
VERSION = 2
MANIFEST = "manifest.json"
_MAX_NESTING = 32

# These names and the classes' field names are the format: changing one needs a new version.
_KINDS: dict[str, type] = {
    "program": Program,
    "input": Input,
    "population": IntegerPopulation,
    "firing": Firing,
    "projection": Projection,
    "readout": Readout,
    "dense": Dense,
    "sparse": Sparse,
    "convolution": Convolution,
}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}


def write_program(program: Program, path: PathLike) -> None:
    arrays: dict[str, np.ndarray] = {}
    manifest = {"format": FORMAT, "version": VERSION, "program": _encode(program, arrays)}
    try:
        text = json.dumps(manifest, indent=1, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ModelError(f"A program's metadata must be JSON data: {error}.") from error
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        # A ZipInfo carries no clock time, so equal programs give equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_program(path: PathLike) -> Program:
    with reading(path, "a .spk file") as source, Archive(source) as archive:
        manifest = parse_json(archive.contents(MANIFEST))
        if entry(manifest, "format", str) != FORMAT:
            raise FileError("this archive does not hold a spikeport program.")
        if entry(manifest, "version", int) not in range(1, VERSION + 1):
            raise FileError(
                f"its format is version {manifest['version']}, and this spikeport reads "
                f"up to version {VERSION}. Upgrade spikeport."
            )
        program: Program = _decode(entry(manifest, "program", dict) | {"kind": "program"}, archive)
        return program


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if is_dataclass(value):
        members = {each.name: _encode(getattr(value, each.name), arrays) for each in fields(value)}
        return {"kind": _KIND_NAMES[type(value)]} | members
    if isinstance(value, np.ndarray):
        if value.ndim == 0:
            return value.item()
        name = f"arrays/{len(arrays)}.npy"
        arrays[name] = value
        return {"kind": "array", "file": name}
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    return {"kind": "json", "value": dict(value)}


def _decode(value: Any, archive: Archive, depth: int = 0) -> Any:
    if depth > _MAX_NESTING:
        raise DamageError(f"it nests over {_MAX_NESTING} deep")
    if isinstance(value, list):
        return tuple(_decode(item, archive, depth + 1) for item in value)
    if not isinstance(value, dict):
        return value
    kind = entry(value, "kind", str)
    if kind == "json":
        return entry(value, "value", dict)
    if kind == "array":
        return archive.array(entry(value, "file", str))
    if kind not in _KINDS:
        raise DamageError(f"it holds the unknown kind {kind!r}")
    members = {k: _decode(member, archive, depth + 1) for k, member in value.items() if k != "kind"}
    return from_fields(_KINDS[kind], members, untyped=float | np.ndarray)

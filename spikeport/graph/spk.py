"""Read a .spk file of any version. Each object checks itself as it is built, neurons included."""

from typing import Any

import numpy as np

from spikeport.graph.archive import FORMAT, KINDS, MANIFEST, VERSION
from spikeport.graph.migration import from_version_1
from spikeport.graph.network import GeneralPopulation, Network, Population
from spikeport.graph.port import Input
from spikeport.graph.program import GeneralIntegerPopulation, IntegerPopulation, Program
from spikeport.graph.readout import Readout
from spikeport.graph.structure import Projection
from spikeport.graph.target import Costs, Target
from spikeport.graph.weights import Convolution, Dense, Sparse
from spikeport.neurons.definition import Neuron, Operation
from spikeport.neurons.lif import Firing
from spikeport.support.arrays import Archive
from spikeport.support.errors import DamageError, FileError
from spikeport.support.files import PathLike, parse_json, reading
from spikeport.support.schema import entry, from_fields

_MAX_NESTING = 32
_NUMBERS = float | np.ndarray
_CLASSES: dict[str, type] = {
    KINDS[each.__name__]: each
    for each in (
        *(Program, Network, Input, Readout, Target, Costs, Firing, Neuron),
        *(IntegerPopulation, Population, GeneralIntegerPopulation, GeneralPopulation),
        *(Projection, Dense, Sparse, Convolution),
    )
}


def read_graph(path: PathLike) -> Network | Program:
    with reading(path, "a .spk file") as source, Archive(source) as archive:
        manifest = parse_json(archive.contents(MANIFEST))
        if entry(manifest, "format", str) != FORMAT:
            raise FileError("this archive does not hold a spikeport model.")
        if (version := entry(manifest, "version", int)) not in range(1, VERSION + 1):
            raise FileError(
                f"its format is version {version}, and this spikeport reads "
                f"up to version {VERSION}. Upgrade spikeport."
            )
        stored = from_version_1(manifest) if version == 1 else entry(manifest, "model", dict)
        if not isinstance(graph := _decode(stored, archive), Network | Program):
            raise DamageError("it holds neither a program nor a network")
        return graph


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
    if kind == "table":
        table = {
            k: _decode(x, archive, depth + 1) for k, x in entry(value, "members", dict).items()
        }
        return {name: entry(table, name, _NUMBERS) for name in table}
    if kind not in _CLASSES:
        raise DamageError(f"it holds the unknown kind {kind!r}")
    members = {k: _decode(member, archive, depth + 1) for k, member in value.items() if k != "kind"}
    if kind == "neuron":
        members["operations"] = tuple(map(_operation, entry(members, "operations", tuple)))
    return from_fields(_CLASSES[kind], members, untyped=_NUMBERS)


def _operation(stored: Any) -> Operation:
    if not isinstance(stored, tuple) or len(stored) != len(Operation._fields):
        raise DamageError("an operation is not a kind, its operands and an argument")
    return Operation(*stored)

"""What NIR and netx files have no place for: the port, the readout and the time step.

Our exports keep these in a group of their own, which other readers pass over.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TypeVar

import numpy as np

from spikeport.graph import Graph, Input, Network, Program, Readout
from spikeport.support.errors import DamageError
from spikeport.support.schema import entry, from_fields

RECORD = "spikeport"
Model = TypeVar("Model", Network, Program)
Record = TypeVar("Record")
_TUPLES = ("shape", "categories")


def record_of(graph: Graph) -> dict[str, object]:
    record = {"input": stored_fields(graph.input), "readout": stored_fields(graph.readout)}
    return {**record, **({"dt": graph.dt} if graph.dt else {})}


def stored_fields(instance: object) -> dict[str, object]:
    """A dataclass as HDF5 can hold it: without the fields that are None."""
    return {key: value for key, value in asdict(instance).items() if value is not None}  # type: ignore[call-overload]


def restored(kind: type[Record], table: Mapping[str, object], key: str) -> Record:
    """The reverse of `stored_fields`, for `table[key]`."""
    members = {
        name: value.tolist()
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and name in _TUPLES)
        else value
        for name, value in entry(table, key, dict).items()
    }
    return from_fields(kind, members, np.ndarray | float)


def with_record(graph: Model, record: Mapping[str, object]) -> Model:
    port = restored(Input, record, "input")
    if port.size != graph.input.size:
        raise DamageError("the input that it records is not that of its layers")
    return replace(
        graph,
        input=replace(port, name=graph.input.name),
        readout=restored(Readout, record, "readout"),
        dt=entry(record, "dt", float, None),
    )


def left_to_the_host(graph: Graph, readers: str) -> list[str]:
    """Notes on what only spikeport restores from the record."""
    port, duties = graph.input, []
    if port.held:
        duties.append(f"present each frame for {port.steps} steps")
    elif port.steps:
        duties.append(f"run for {port.steps} steps")
    if not graph.readout.is_plain_sum:
        duties.append(f"apply the readout ({graph.readout}) to the output")
    if not duties:
        return []
    return [f"With {readers}, {' and '.join(duties)} yourself. spikeport reads that from the file."]

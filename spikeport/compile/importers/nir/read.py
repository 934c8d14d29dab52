"""From a NIR file to a Network: settle what the file leaves open, then build it."""

from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import blaming
from spikeport.compile.importers.nir.build import MAPS, build_network
from spikeport.compile.importers.nir.equations import NEURONS, Equations
from spikeport.compile.importers.nir.neurons import Choices
from spikeport.compile.importers.nir.sources import SOURCES, Standard
from spikeport.compile.importers.nir.structure import FlatGraph, Node, flatten
from spikeport.compile.importers.stored import number
from spikeport.compile.model_record import RECORD, with_record
from spikeport.graph import Network
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike, reading
from spikeport.support.hdf5 import read_tree
from spikeport.support.schema import entry

_SUPPORTED = (*MAPS, "Delay", *NEURONS, "Input", "Output")


def read_nir(path: PathLike, choices: Choices) -> Network:
    # What is not finite in the end is refused by the graph, by name.
    with reading(path, "a NIR file") as file, np.errstate(all="ignore"):
        root = entry(read_tree(file), "node", dict)
        graph = flatten(root)
        source = SOURCES.get(choices.source or "", Standard)(graph, _layers(graph))
        stated_dt = _stated_time_step(root, graph)
        record = entry(entry(root, "metadata", dict, {}), RECORD, dict, {})
        if record and choices.source:
            raise ModelError("spikeport wrote it, with all its settings. Leave out the source.")

        notes = []
        dt = choices.dt or stated_dt
        if any(each.fires for each in source.layers.values()) and not record:
            # None of the exporters that drop settings states its time step.
            suspects = {} if stated_dt or choices.source else _suspects(source)
            source, note = _settle_firing(source, choices, suspects)
            notes.append(note)
        if not dt:
            dt, reason = source.time_step()
            notes += [f"The time step is {dt:g} s, {reason}."] if dt else []
        elif not (choices.dt or record):
            notes.append(f"The time step is {dt:g} s, from the file's metadata.")

        network = build_network(source, choices, dt, notes + source.notes(dt))
        if record:
            network = with_record(network, record)
        return replace(network, dt=choices.dt) if choices.dt else network


def _layers(graph: FlatGraph) -> dict[str, Equations]:
    layers = {}
    for name, node in graph.nodes.items():
        with blaming(name):
            if node["type"] not in (*_SUPPORTED, "Port"):
                raise ModelError(
                    f"a {node['type']} node is not supported.\nThese are: {', '.join(_SUPPORTED)}."
                )
            if node["type"] in NEURONS:
                layers[name] = Equations.of(node)
    return layers


def _stated_time_step(root: Node, graph: FlatGraph) -> float | None:
    tables = [entry(each, "metadata", dict, {}) for each in (root, *graph.nodes.values())]
    stated = {number(table, "dt") for table in tables if "dt" in table}
    if min(stated, default=1) <= 0:
        raise ModelError(f"its time step must be positive, not {min(stated):g}.")
    return stated.pop() if len(stated) == 1 else None


def _suspects(source: Standard) -> dict[str, Standard]:
    """The exporters whose marks the file has."""
    candidates = {name: kind(source.graph, source.layers) for name, kind in SOURCES.items()}
    return {name: each for name, each in candidates.items() if each.wrote_it()}


def _settle_firing(
    source: Standard, choices: Choices, suspects: dict[str, Standard]
) -> tuple[Standard, str]:
    """Whose conventions apply, and a note. It asks where settings are lost and none are given."""
    given = ", ".join(choices.overrides())
    if choices.source:
        return source, f"{source.summary}{f', but with {given}' if given else ''}."
    if not suspects:
        other = "If training used subtraction, give --reset subtract or --source."
        return source, f"Neurons have {given}, as asked." if given else f"{source.summary}. {other}"
    titles = " or ".join(each.title for each in suspects.values())
    options = " or ".join(f"--source {name}" for name in suspects)
    if not choices.reset:
        raise ModelError(
            f"it looks like an export from {titles}, which leaves out how its neurons fire and "
            f"reset.\nName the exporter for its defaults ({options}; source= in Python), and add "
            "what the model changed. Or give only --reset zero or --reset subtract."
        )
    suspect, *others = suspects.values()
    if not others and not suspect.fits_the_equations:
        return suspect, f"It is read as the export from {titles} that it looks like, with {given}."
    rest = f"The other conventions of {titles} need {options}."
    return source, f"Neurons follow NIR's equations, with {given}. {rest}"

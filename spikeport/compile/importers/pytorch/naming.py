"""Name traced layers as the user's code does."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from spikeport.compile.importers.circuit import Circuit
from spikeport.compile.importers.pytorch.equations.layers import Layer
from spikeport.compile.importers.pytorch.run import layer_name
from spikeport.compile.importers.pytorch.sites import ROOT_DEPTH


def names_for(layers: Iterable[Layer], taken: Collection[str]) -> dict[str, str]:
    """A layer is called after its module. If that has other layers too, after its synapses."""
    by_module: dict[tuple[str, ...], list[Layer]] = defaultdict(list)
    for layer in sorted(layers, key=lambda each: each.position):
        by_module[layer.place].append(layer)
    by_name: dict[str, list[Layer]] = defaultdict(list)
    for place, group in by_module.items():
        is_root = len(place) <= ROOT_DEPTH
        for layer in group:
            name = "neurons" if is_root else place[-1]
            synapses = layer.synapses
            is_own = synapses and synapses.startswith("" if is_root else f"{name}.")
            if is_own and (is_root or len(group) > 1):
                name = f"{synapses}.neurons"
            by_name[f"{name}.neurons" if name in taken else name].append(layer)
    return {
        layer.name: layer_name(name, use, len(group))
        for name, group in by_name.items()
        for use, layer in enumerate(sorted(group, key=lambda each: each.position))
    }


def new_name(name: str, names: dict[str, str]) -> str:
    """A name that begins with one of `names`, as a pooling's does, changes with it."""
    old = next(filter(name.startswith, names), None)
    return names[old] + name.removeprefix(old) if old else name


def rename(circuit: Circuit, names: dict[str, str]) -> None:
    if not names:
        return
    populations = [replace(x, name=new_name(x.name, names)) for x in circuit.populations.values()]
    circuit.populations = {each.name: each for each in populations}
    circuit.projections = [
        replace(each, source=new_name(each.source, names), target=new_name(each.target, names))
        for each in circuit.projections
    ]

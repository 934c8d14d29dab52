"""Name traced layers as the user's code does."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from spikeport.compile.importers.pytorch.equations.layers import Layer
from spikeport.compile.importers.pytorch.run import layer_name
from spikeport.compile.importers.pytorch.sites import ROOT_DEPTH
from spikeport.graph import Network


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


def renamed(network: Network, names: dict[str, str]) -> Network:
    """A name that begins with one of `names`, as a pooling's does, changes with it."""
    if not names:
        return network

    def new(name: str) -> str:
        old = next(filter(name.startswith, names), None)
        return names[old] + name.removeprefix(old) if old else name

    return replace(
        network,
        populations=tuple(replace(each, name=new(each.name)) for each in network.populations),
        projections=tuple(
            replace(each, source=new(each.source), target=new(each.target))
            for each in network.projections
        ),
        output=new(network.output),
    )

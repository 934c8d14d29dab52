"""Estimate how much of a chip a Program needs. Only the vendor's compiler can say for certain."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from spikeport.graph import (
    Convolution,
    Graph,
    IntegerNeurons,
    Program,
    Projection,
    Target,
    check_program,
    linear,
)
from spikeport.graph.target import UNSPECIFIED
from spikeport.support.files import PathLike
from spikeport.targets.catalog import load_target
from spikeport.targets.loihi2 import LOIHI2
from spikeport.targets.rules import broken_rules, is_stock, weight_bits


@dataclass(frozen=True)
class LayerFit:
    """`synapses` have non-zero weights. `limit` is what sets the number of cores."""

    name: str
    neurons: int
    synapses: int
    weight_bits: int
    weight_bytes: int
    cores: int
    limit: str
    stock: bool


@dataclass(frozen=True)
class Fit:
    """`problems` are the target's rules that the program breaks, on any number of chips."""

    target: Target
    layers: tuple[LayerFit, ...]
    cores: int
    memory_bytes: int
    chips: int
    limit: str
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        verdict = "needs" if self.ok else "does not fit. Otherwise it would need"
        return "\n".join(
            [
                f"On {self.target.name}, the program {verdict} {self.cores:,} core(s), "
                f"{self.memory_bytes / 1024:,.1f} KiB and {self.chips:,} chip(s). "
                f"The binding limit is {self.limit}.",
                f"This is an estimate from {self.target.source}; no chip has checked it.",
                *self.problems,
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok} | asdict(self)


def weight_bytes(graph: Graph, projection: Projection) -> int:
    """Stored whole or as a list of the non-zero weights, whichever is smaller."""
    weights = projection.weights
    values = weights.values
    bits = weight_bits(values) if isinstance(graph, Program) else 32
    targets, sources = weights.shape
    if isinstance(weights, Convolution):
        return math.ceil(values.size * bits / 8)
    listed = int(np.count_nonzero(values)) * (bits + (targets - 1).bit_length())
    return math.ceil(min(listed, targets * sources * bits) / 8)


def fit(program: Program, target: Target | PathLike | None = None) -> Fit:
    """Estimate the cores, memory and chips that a program needs, and list the rules it breaks.

    The default target is the one that it was compiled for, or else loihi2.
    """
    own = check_program(program, "Fitting a chip").target
    return estimate_fit(program, load_target(target or (LOIHI2 if own == UNSPECIFIED else own)))


def estimate_fit(program: Program, target: Target) -> Fit:
    problems = broken_rules(program, target)
    # Later layers first, since a neuron needs an output axon for each core that it reaches.
    reached = dict.fromkeys(program.nodes, 0)
    layers: list[LayerFit] = []
    for population in reversed(program.populations):
        layer = _fit_layer(program, population, target, reached[population.name], problems)
        for each in {p.source: p for p in program.incoming(population.name)}.values():
            reached[each.source] += min(layer.cores, int(each.weights.fan_out().max()))
        layers.insert(0, layer)

    cores, neurons = sum(each.cores for each in layers), sum(each.neurons for each in layers)
    chips, limit = _most(
        {
            "cores a chip": (cores, target.cores_per_chip),
            "neurons a chip": (neurons, target.neurons_per_chip),
            "synapses a chip": (sum(each.synapses for each in layers), target.synapses_per_chip),
        }
    )
    if limit == "cores a chip":
        limit = max(layers, key=lambda each: each.cores).limit
    memory = sum(each.weight_bytes for each in layers) + sum(
        _state_bytes(each, target) for each in program.populations
    )
    return Fit(target, tuple(layers), cores, memory, chips, limit, tuple(problems))


def _fit_layer(
    program: Program,
    population: IntegerNeurons,
    target: Target,
    cores_reached: int,
    problems: list[str],
) -> LayerFit:
    incoming = program.incoming(population.name)
    stored = sum(weight_bytes(program, each) for each in incoming)
    sources = {(each.source, each.delay): each.weights.shape[1] for each in incoming}
    cores, limit = _most(
        {
            "neurons a core": (population.size, target.neurons_per_core),
            "memory a core": (stored + _state_bytes(population, target), target.bytes_per_core),
            "input axons a core": (sum(sources.values()), target.axons_in_per_core),
            "output axons a core": (population.size * cores_reached, target.axons_out_per_core),
        }
    )
    if target.axons_in_per_core and (most := _fan_in(incoming)) > target.axons_in_per_core:
        problems.append(
            f"{population.name}: a neuron with {most:,} inputs exceeds {target.name}'s limit of "
            f"{target.axons_in_per_core:,} input axons a core.\nPool before it, or prune it."
        )
    elif cores > population.size:
        problems.append(
            f"{population.name}: a single neuron exceeds {target.name}'s limit of {limit}.\n"
            "Make the layers around it smaller, or prune them."
        )
    return LayerFit(
        population.name,
        population.size,
        sum(int(each.weights.fan_out().sum()) for each in incoming),
        max(weight_bits(each.weights.values) for each in incoming),
        stored,
        cores,
        limit,
        is_stock(program, population, target),
    )


def _state_bytes(population: IntegerNeurons, target: Target) -> int:
    return population.size * len(population.neuron.states) * math.ceil(target.state_bits / 8)


def _fan_in(incoming: list[Projection]) -> int:
    return int(np.max(sum(linear.fan_in(each.weights) for each in incoming)))


def _most(needs: dict[str, tuple[int, int | None]]) -> tuple[int, str]:
    """How many units the tightest limit calls for, and its name."""
    shares = {name: need / room for name, (need, room) in needs.items() if room}
    tightest = max(shares, key=lambda name: shares[name], default="none that is known")
    return max(math.ceil(shares.get(tightest, 1)), 1), tightest

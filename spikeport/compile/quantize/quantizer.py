"""Quantize each layer in turn, on what the quantized layers before it send."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from spikeport.compile.netx_timing import aligned
from spikeport.compile.quantize.calibration import Calibration
from spikeport.compile.quantize.layer import (
    MESSAGE_PEAK,
    IntegerLayer,
    Sender,
    assumed_sender,
    cannot_overflow,
)
from spikeport.compile.quantize.registers import shift_voltage
from spikeport.compile.quantize.search import LayerSearch
from spikeport.graph import Network, Program
from spikeport.neuro_sim.run import run
from spikeport.support.errors import ModelError
from spikeport.targets.netx import with_loadable_weights
from spikeport.targets.retime import retime
from spikeport.targets.target import Target, broken_rules, check_spike_counts

_MOST_RESCALES = 12
_NETX_START = "As in netx, biases act during the steps that the first input takes to arrive."


class Quantizer:
    """`on_layer` gets each layer's name as its turn comes.

    Overflow is checked on all of `inputs`. With `fitted`, the weights see only those samples.
    """

    def __init__(
        self,
        network: Network,
        target: Target,
        inputs: Any = None,
        on_layer: Callable[[str], None] = lambda name: None,
        fitted: Any = None,
    ) -> None:
        retime(network)
        self.network, self.target = network, target
        self.inputs, self.on_layer = inputs, on_layer
        fitted = inputs if fitted is None else fitted
        self.calibration = None if fitted is None else Calibration(network, fitted)
        self.searches: dict[str, LayerSearch] = {}

    def layers(self, bits: int, keep_searches: bool = False) -> dict[str, IntegerLayer]:
        """Layers in which nothing overflows: provably, or on all of the calibration data."""
        margins = {each.name: 1.0 for each in self.network.populations}
        for _ in range(_MOST_RESCALES):
            layers = self._in_turn(bits, margins, keep_searches)
            overflowing = self.overflowing(layers)
            if not overflowing:
                return layers
            margins |= {name: 2 * margins[name] for name in overflowing}
        raise ModelError(
            f"{overflowing[0]}: its input overflows the chip's registers at every scale.\n"
            "Let its current decay, or make its input smaller."
        )

    def overflowing(self, layers: dict[str, IntegerLayer]) -> list[str]:
        if self.inputs is None:
            return [
                name for name, layer in layers.items() if not cannot_overflow(layer, self.senders)
            ]
        found = run(self.program(layers.values()), self.inputs).overflows
        # A spiking neuron that saturates far from its threshold loses little. A readout does.
        return [
            name
            for name, each in found.items()
            if each.wide_sums or each.wraps or (each.saturations and layers[name].population.graded)
        ]

    def is_proved(self, layer: IntegerLayer) -> bool:
        """For input within its assumed peak. What bursts and voltages reach is only estimated."""
        sources = {each.source for each in layer.projections} - {self.network.input.name}
        known = all(self.network.population(name).binary for name in sources)
        return known and cannot_overflow(layer, self.senders)

    def program(self, layers: Iterable[IntegerLayer]) -> Program:
        program = join_layers(self.network, layers)
        if self.target.netx_file:
            program = with_loadable_weights(program)
        if problems := broken_rules(program, self.target):
            raise ModelError(problems[0])
        if self.target.weight_exponents or not any(p.bias.any() for p in program.populations):
            return program
        if (started := aligned(program, False)) is None:
            raise ModelError(
                "Biases cause spikes before any input arrives, and netx cannot hold those back.\n"
                "Compile for loihi2, and export to Lava."
            )
        return replace(started, notes=(*program.notes, _NETX_START))

    def _in_turn(self, bits: int, margins: dict[str, float], keep: bool) -> dict[str, IntegerLayer]:
        network, calibration, port = self.network, self.calibration, self.network.input
        self.senders = {each.name: assumed_sender(each) for each in network.populations}
        self.senders[port.name] = Sender(port.scale, 255 if port.graded else 1, port.graded)
        if calibration:
            calibration.in_integers = {port.name: calibration.in_integers[port.name]}
            for name, sent in calibration.in_float.items():
                if not network.node(name).graded:
                    self.senders[name] = Sender(1.0, max(float(np.max(sent)), 1), False)
            if not port.graded:
                check_spike_counts(port.name, self.senders[port.name].peak, self.target)
        promised = {name: self._promise_scale(name) for name in _voltages_in_loops(network)}
        layers = {}
        for population in map(shift_voltage, network.populations):
            name = population.name
            self.on_layer(name)
            search = LayerSearch(
                network,
                population,
                self.senders,
                self.target,
                calibration,
                margins[name],
                promised.get(name),
            )
            layers[name] = layer = search.solve(bits)
            self.senders[name] = replace(self.senders[name], scale=layer.population.message_scale)
            if calibration and search.is_read:
                calibration.in_integers[name] = calibration.respond(layer, search.scales)
            if keep:
                self.searches[name] = search
        return layers

    def _promise_scale(self, name: str) -> float:
        if self.calibration is None:
            raise ModelError(
                f"{name}: its voltage goes round a loop, so no bound on it is known.\n"
                "Compile with calibration data."
            )
        peak = float(np.abs(self.calibration.in_float[name]).max()) or 1.0
        scale = 2.0 ** math.floor(math.log2(MESSAGE_PEAK / peak))
        self.senders[name] = replace(self.senders[name], scale=scale)
        return scale


def _voltages_in_loops(network: Network) -> list[str]:
    place = {name: index for index, name in enumerate(network.nodes)}
    backward = (each for each in network.projections if place[each.source] >= place[each.target])
    return [each.source for each in backward if network.node(each.source).graded]


def join_layers(network: Network, layers: Iterable[IntegerLayer]) -> Program:
    listed = list(layers)
    return Program(
        network.input,
        tuple(layer.population for layer in listed),
        tuple(projection for layer in listed for projection in layer.projections),
        network.output,
        network.dt,
        network.notes,
        network.metadata,
        network.readout,
    )

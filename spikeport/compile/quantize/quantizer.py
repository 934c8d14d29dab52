"""Quantize each layer in turn, on what the quantized layers before it send."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spikeport.compile.netx_timing import aligned
from spikeport.compile.quantize.bounds import MESSAGE_PEAK, Sender, bound_drive, voltages_in_loops
from spikeport.compile.quantize.calibration import Calibration, float_activity, most_steps
from spikeport.compile.quantize.layer import IntegerLayer
from spikeport.compile.quantize.neuron_rules import rules_for
from spikeport.compile.quantize.port_weights import with_one_scale
from spikeport.compile.quantize.probes import wide_ranging
from spikeport.compile.quantize.search import LayerSearch
from spikeport.data.samples import Samples, checked_frames
from spikeport.graph import (
    GeneralPopulation,
    Input,
    IntegerPopulation,
    Network,
    Program,
    Target,
    encoding,
)
from spikeport.neuro_sim.run import run
from spikeport.support.errors import ModelError
from spikeport.targets.native.catalog import accumulates, caveats
from spikeport.targets.netx import with_loadable_weights
from spikeport.targets.retime import retime
from spikeport.targets.rules import broken_rules, check_spike_counts

_MOST_RESCALES = 12
_RESCALE = 0.6  # the next power of two down, with leeway for grids that shift a little
_NETX_START = "As in netx, biases act during the steps that the first input takes to arrive."


class Overflowing(NamedTuple):
    """Layers whose overflow changes what they send, and those that saturate to no effect."""

    harmful: list[str]
    harmless: list[str]


class Solution(NamedTuple):
    """`searches` can solve a layer again, where they were asked for."""

    layers: dict[str, IntegerLayer]
    searches: dict[str, LayerSearch]
    harmless_saturation: list[str]


class Quantizer:
    """`on_layer` gets each layer's name as its turn comes.

    Overflow is checked on all of `inputs`. With `fitted`, the weights see only those samples.
    `network` is `source` with one scale for all of the port's channels, and no offset.
    """

    def __init__(
        self,
        source: Network,
        target: Target,
        inputs: Any = None,
        on_layer: Callable[[str], None] = lambda name: None,
        fitted: Any = None,
    ) -> None:
        retime(source, target)
        self.source, self.target = source, target
        self.inputs, self.on_layer = inputs, on_layer
        self.network = network = with_one_scale(source)
        self.in_float: Mapping[str, np.ndarray] = {}
        if (fitted := inputs if fitted is None else fitted) is not None:
            frames = checked_frames(source, fitted, most_steps(source))
            if source.input.graded:
                frames = encoding.decode(network.input, encoding.scaled(source.input, frames))
                frames = frames.astype(np.float32)
            self.in_float = float_activity(network, frames)
        self._probed = [] if self.in_float else _beyond_bounds(network)
        self._in_probe = float_activity(network, wide_ranging(network)) if self._probed else {}
        activity = self.in_float or self._in_probe
        self.rules = {
            each.name: rules_for(network, each.name, target, activity.get(each.name))
            for each in network.populations
        }
        # What each node is taken to send while it is not quantized yet.
        self.senders: Mapping[str, Sender] = {name: self._sender(name) for name in network.nodes}
        if not source.input.graded:
            check_spike_counts(source.input.name, self.senders[source.input.name].peak, target)

    def solve(self, bits: int, keep_searches: bool = False) -> Solution:
        """Layers in which nothing overflows: provably, or on all of the calibration data."""
        most_gains = dict.fromkeys(self.rules, math.inf)
        for _ in range(_MOST_RESCALES):
            layers, searches = self._in_turn(bits, most_gains, keep_searches)
            harmful, harmless = self.overflowing(layers)
            if not harmful:
                return Solution(layers, searches, harmless)
            most_gains |= {name: layers[name].gain * _RESCALE for name in harmful}
        raise ModelError(
            f"{harmful[0]}: its input overflows the chip's registers at every scale.\n"
            "Let its current decay, or make its input smaller."
        )

    def overflowing(self, layers: Mapping[str, IntegerLayer]) -> Overflowing:
        if self.inputs is None:
            bounded = (name for name in layers if name not in self._probed)
            return Overflowing([name for name in bounded if not self._input_fits(layers[name])], [])
        program = self.program(layers.values())
        found = run(program, self.inputs).overflows
        harmful = {name for name, each in found.items() if each.wide_sums or each.wraps}
        saturated = [name for name, each in found.items() if each.saturations]
        for part in Samples(program, self.inputs).parts() if saturated else ():
            result = run(program, part, record=saturated, record_state=True)
            harmful |= {
                name
                for name, trace in result.traces.items()
                if result.overflows[name].saturations and self.rules[name].saturation_matters(trace)
            }
        harmless = [name for name in saturated if name not in harmful]
        return Overflowing([name for name in layers if name in harmful], harmless)

    def _input_fits(self, layer: IntegerLayer) -> bool:
        drive = bound_drive(layer.projections, self.senders)
        return self.rules[layer.population.name].input_fits(layer.population, drive)

    def program(self, layers: Iterable[IntegerLayer]) -> Program:
        program = join_layers(self.source, layers, self.target)
        program = replace(program, notes=(*program.notes, *caveats(program)))
        if self.target.netx_file:
            program = with_loadable_weights(program)
        if problems := broken_rules(program, self.target):
            raise ModelError(problems[0])
        biased = (isinstance(p, IntegerPopulation) and p.bias.any() for p in program.populations)
        if self.target.weight_exponents or not any(biased):
            return program
        if (started := aligned(program)) is None:
            raise ModelError(
                "Biases cause spikes before any input arrives, and netx cannot hold those back.\n"
                "Compile for loihi2, and export to Lava."
            )
        return replace(started, notes=(*program.notes, _NETX_START))

    def _in_turn(
        self, bits: int, most_gains: Mapping[str, float], keep_searches: bool
    ) -> tuple[dict[str, IntegerLayer], dict[str, LayerSearch]]:
        network, senders = self.network, dict(self.senders)
        in_loops = voltages_in_loops(network)
        in_integers: dict[str, np.ndarray] = {}
        layers, searches = {}, {}
        for name, rules in self.rules.items():
            self.on_layer(name)
            data = self._calibration(name, in_integers) if self.in_float else None
            promised = senders[name].scale if name in in_loops else None
            probe = Calibration(network, self.target, name, self._in_probe, {})
            seen = probe if name in self._probed else data
            search = LayerSearch(network, rules, senders, data, seen, most_gains[name], promised)
            layers[name] = layer = search.solve(bits)
            senders[name] = search.as_sender(layer, senders[name])
            if data and search.is_read:
                in_integers[name] = data.respond(layer)
            if keep_searches:
                searches[name] = search
        return layers, searches

    def _calibration(self, name: str, in_integers: Mapping[str, np.ndarray]) -> Calibration:
        """Round a loop, a source is not quantized yet. Its float activity stands in."""

        def sent(source: str) -> np.ndarray:
            if source in in_integers:
                return in_integers[source]
            sender, in_float = self.senders[source], self.in_float[source]
            return np.rint(in_float * np.float32(sender.scale)) if sender.graded else in_float

        sources = dict.fromkeys(each.source for each in self.network.incoming(name))
        return Calibration(
            self.network, self.target, name, self.in_float, {x: sent(x) for x in sources}
        )

    def _sender(self, name: str) -> Sender:
        node = self.network.node(name)
        sender = Sender.of_port(node) if isinstance(node, Input) else Sender.assumed(node)
        in_loop = node.graded and name in voltages_in_loops(self.network)
        if in_loop and not self.in_float:
            raise ModelError(
                f"{name}: its voltage goes round a loop, so no bound on it is known.\n"
                "Compile with calibration data."
            )
        if not self.in_float or (node.graded and not in_loop):
            return sender
        peak = max(float(self.in_float[name].max()), -float(self.in_float[name].min())) or 1.0
        if in_loop:
            return replace(sender, scale=2.0 ** math.floor(math.log2(MESSAGE_PEAK / peak)))
        return replace(sender, peak=peak)


def _beyond_bounds(network: Network) -> list[str]:
    """Layers that get their ranges from made-up input, where there is no data.

    A running sum has no bound. Along a chain of graded layers, each would lose bits to its bound.
    """
    graded = {
        each.name: each
        for each in network.populations
        if each.graded and (isinstance(each, GeneralPopulation) or not each.voltage_keep.any())
    }
    links = (each for each in network.projections if each.source in graded)
    chained = [name for each in links for name in (each.source, each.target)]
    general = (each for each in graded.values() if isinstance(each, GeneralPopulation))
    return chained + [each.name for each in general if accumulates(each)]


def join_layers(network: Network, layers: Iterable[IntegerLayer], target: Target) -> Program:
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
        target,
    )

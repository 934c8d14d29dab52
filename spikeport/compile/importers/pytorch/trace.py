"""Run a module on the tape, and build the Network from what was recorded."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from spikeport.compile.importers.circuit import Circuit, LayerError, Signal, blaming
from spikeport.compile.importers.pytorch.cells import Cell
from spikeport.compile.importers.pytorch.operations import Recorder, as_numpy
from spikeport.compile.importers.pytorch.run import (
    Activity,
    Convention,
    Subject,
    WrongConvention,
    by_sample_and_step,
    layer_name,
)
from spikeport.compile.importers.pytorch.tape import (
    Node,
    Operand,
    Rows,
    Tape,
    sample_of,
    stamp,
    step_of,
)
from spikeport.graph import Convolution, Input, Network, Population
from spikeport.graph.linear import channel_gain
from spikeport.support.errors import ModelError

_STATE_OUTSIDE = (
    "draws on every earlier step without passing through neurons.\n"
    "Keep state in neuron modules only. If this is a delay, give an example with more steps."
)


@dataclass
class _Layer:
    """A neuron module's last call. `sends` is what the rest of the model takes from it."""

    cell: Cell
    shape: tuple[int, ...]
    drive: Operand
    recurrent: Operand | None = None
    sends: str | None = None


class Tracer:
    def __init__(
        self, module: nn.Module, port: Input, convention: Convention, activity: Activity
    ) -> None:
        self.subject = Subject.of(module)
        self.convention, self.activity = convention, activity
        self.tape = Tape(activity.steps, holds_frames=convention == "held_frame")
        self.recorder = Recorder(self.tape, self._any_of)
        self.circuit = Circuit(port)
        self.calls: Counter[nn.Module] = Counter()
        self.layers: dict[str, _Layer] = {}
        self.needed: list[str] = []
        self.pools: dict[Any, Signal] = {}
        self.notes: list[str] = []
        self.returned: Operand | None = None

    def trace(self, inputs: Tensor, output: str | None) -> Network:
        inputs = inputs.clone()
        self.samples, steps = inputs.shape[:2]
        held = self.tape.holds_frames
        node = Node(self.circuit.port.name, self._port_signal, timeless=held)
        self.tape.add(node, inputs, self._rows(torch.arange(steps) * (not held), inputs.ndim))
        with self.subject.hooked(self._enter, self._leave), self.recorder:
            results = self.subject.call(inputs, self.convention)

        if self.recorder.lookups:
            self._make_port_one_hot()
        try:
            output = self._named_output(output) if output else self._returned_output(results)
            for name in self.needed:  # it grows as each layer's sources come to light
                self._build_layer(name)
        except RecursionError:
            raise LayerError(f"The module {_STATE_OUTSIDE}") from None
        if unused := [name for name in self.layers if name not in self.needed]:
            self.notes.append(f"Left out {', '.join(unused)}: the output does not depend on it.")
        built = self.circuit.populations
        self.circuit.populations = {
            name: built[name] for name in self.layers if name in built
        } | built
        dt = next((layer.cell.dt for layer in self.layers.values() if layer.cell.dt), None)
        return self.circuit.network(output, dt, self.notes)

    def _port_signal(self) -> Signal:
        if self.circuit.port.categories:
            raise ModelError("it is used both as indices into an embedding and as values.")
        return Signal.of(self.circuit.port.name, self.circuit.port.shape)

    def _make_port_one_hot(self) -> None:
        port, lookups = self.circuit.port, self.recorder.lookups
        if len(lookups) != port.size:
            raise ModelError(f"{port.name}: only some of its channels index an embedding.")
        sizes = tuple(lookups[channel] for channel in range(port.size))
        self.circuit.port = Input(port.name, (sum(sizes),), categories=sizes)
        self.notes.append("Embeddings became weights: each index arrives as one spike.")

    def _rows(self, steps: Tensor, rank: int) -> Rows:
        """For a tensor shaped (samples, steps, ...)."""
        stamps = stamp(steps[None, :], torch.arange(self.samples)[:, None])
        return Rows.along((0, 1), stamps.reshape(*stamps.shape, *(1,) * (rank - 2)))

    def _enter(self, module: nn.Module) -> None:
        self.recorder.place.append(self.subject.names[module])
        self.recorder.pauses += module in self.subject.cells

    def _leave(self, module: nn.Module, given: Any, results: list[Tensor]) -> None:
        if module in self.subject.cells:
            self.recorder.pauses -= 1
            if not self.recorder.pauses:
                self._record_neurons(module, given, results)
        self.recorder.place.pop()

    def _record_neurons(self, module: nn.Module, given: Tensor, results: list[Tensor]) -> None:
        cell = self.subject.cells[module]
        uses = self.activity.uses[self.subject.names[module]]
        call, use = divmod(self.calls[module], uses)
        self.calls[module] += 1
        name = layer_name(self.subject.names[module], use, uses)
        drive = by_sample_and_step(
            cell.synapses(given) if cell.synapses else given, cell, self.samples
        )

        with self.recorder.paused():
            steps = call * drive.shape[1] + torch.arange(drive.shape[1])
            rows = self._rows(steps, drive.ndim)
            received = self.tape.operand(drive, rows)
            if not received.over_time:
                self._check_arrangement(name, self.tape.shadow(drive), rows)
            layer = self.layers[name] = _Layer(cell, tuple(drive.shape[2:]), received)
            output, *states = results
            self._mark(name, output, rows, "output")
            for state in (each for each in states if each is not output):
                if cell.voltage_output and state is results[cell.voltage_output]:
                    readable = cell.firing is not None and cell.firing.reset == "none"
                    self._mark(name, state, rows, "voltage").is_state = not readable
                else:
                    self.tape.add(Node(name, _refuse_state, is_state=True), state, None)

        if cell.recurrent and rows.step == self.tape.steps - 1:
            echo = cell.recurrent(by_sample_and_step(results[0], cell, self.samples)[:, -1])
            with self.recorder.paused():
                last = Rows.along((0,), rows.stamps[:, -1])
                layer.recurrent = self.tape.operand(echo, last)

    def _mark(self, name: str, result: Tensor, rows: Rows, quantity: str) -> Node:
        cell = self.layers[name].cell
        node = Node(name, lambda: self._need(name, quantity))
        self.tape.shadows[result] = torch.zeros(result.shape, dtype=torch.int64)
        arranged = by_sample_and_step(result, cell, self.samples)
        self.tape.shadows[arranged] = by_sample_and_step(
            self.tape.shadows[result], cell, self.samples
        )
        self.tape.add(node, arranged, rows)
        return node

    def _check_arrangement(self, name: str, shadow: Tensor, rows: Rows) -> None:
        """Neurons must get each sample's own past, in the place where they expect it."""
        stamped = sample_of(shadow) | step_of(shadow) != 0
        other_sample = sample_of(shadow) != sample_of(rows.stamps)
        if (stamped & other_sample).any() or (step_of(shadow) > step_of(rows.stamps)).any():
            raise WrongConvention(f"{name} got steps or samples in the wrong place")

    def _need(self, name: str, quantity: str) -> Signal:
        layer = self.layers[name]
        if quantity == "voltage" and layer.cell.firing and layer.cell.firing.reset != "none":
            raise ModelError(
                "the model reads the voltage of neurons that spike and reset, and a core sends "
                'only one of the two.\nUse their spikes, or set reset_mechanism="none".'
            )
        if layer.sends not in (None, quantity):
            raise ModelError("the model reads both its spikes and its voltage.")
        if layer.sends is None:
            layer.sends = quantity
            self.needed.append(name)
        return Signal.of(name, layer.shape)

    def _build_layer(self, name: str) -> None:
        layer = self.layers[name]
        cell = layer.cell
        with blaming(name):
            drive = layer.drive.signal()
            if layer.drive.over_time or layer.drive.span >= max(self.tape.steps - 1, 2):
                raise ModelError(f"its input {_STATE_OUTSIDE}")
            if layer.recurrent:
                echo = layer.recurrent.signal()
                waits = cell.recurrent_bias_waits
                drive += (self.circuit.constant_as_spikes(echo) if waits else echo).delayed(1)
            if not drive.terms:
                raise ModelError("nothing that it receives can be traced back to the input.")
            parameters = {
                key: drive.flat(as_numpy(value)) for key, value in cell.parameters.items()
            }
            firing = None if layer.sends == "voltage" else cell.firing
            population = Population(name, layer.shape, firing, **parameters)
            self.circuit.add(population, drive.scaled(as_numpy(cell.gain)))

    def _named_output(self, name: str) -> str:
        if name not in self.layers:
            raise ModelError(f"No layer is called {name!r}. There are: {', '.join(self.layers)}.")
        self._need(name, "output")
        return name

    def _returned_output(self, results: list[Tensor]) -> str:
        """Of the tensors returned, the one computed last; before any softmax or sum over time."""
        candidates = []
        for result in (each for each in results if each.ndim and each.numel()):
            operand = self.tape.whole(result)
            skipped: list[str] = []
            while operand.nodes and (last := operand.nodes[-1]).finishing:
                operand = last.operands[0]
                skipped.insert(0, last.finishing)
            if operand.nodes:
                candidates.append((operand, skipped))
        if not candidates:
            raise ModelError(
                "Nothing that the module returns can be traced back to its input.\n"
                "Return the last layer's spikes, or name that layer with output=."
            )
        operand, skipped = max(candidates, key=lambda each: _precedence(each[0].nodes[-1]))
        with blaming("The module's result"):
            signal = operand.signal()
        if operand.over_time:
            skipped.insert(0, "summing or averaging over time")
        if (
            operand.over_time
            and (source := _merely_scaled(signal)) in self.circuit.populations | self.layers
        ):
            output = str(source)
        else:
            shape = tuple(size for size in signal.shape if size > 1) or (1,)
            per_step = signal.reshaped(shape).scaled(1 / (operand.over_time or 1))
            output = self.circuit.add_readout("output" + "_" * ("output" in self.layers), per_step)
            self.returned = operand
        if skipped:
            self.notes.append(f"The output is {output} at every step, before {', '.join(skipped)}.")
        return output

    def _any_of(self, signal: Signal, windows: Convolution, shape: tuple[int, ...]) -> Signal:
        """The maximum of spikes is whether any of them fired."""
        term, *others = signal.terms
        source = self.layers.get(term.source)
        spikes = source and source.sends == "output" and source.cell.firing
        if others or term.weights or signal.constant.any() or not spikes or spikes.max_spikes > 1:
            raise ModelError(
                "it takes the maximum of currents or counts, which synapses cannot do.\n"
                "Move the max pooling to just after the neurons, where it is an OR of spikes, "
                "or use average pooling; then train again."
            )
        key = term, windows.values.shape, windows.stride, windows.padding, windows.dilation
        if key not in self.pools:
            name = f"{term.source}.max_pool"
            while name in self.circuit.populations:
                name += "_"
            population = Population(name, shape, threshold=0.5, voltage_keep=0)
            self.circuit.add(population, signal.through(windows, shape))
            self.pools[key] = Signal.of(name, shape)
        return self.pools[key]


def _refuse_state() -> Signal:
    raise ModelError("the model reads its inner state, which a core cannot send.")


def _precedence(node: Node) -> tuple[bool, int, int]:
    origin = node
    while origin.parents:
        origin = max(origin.parents, key=lambda each: each.number)
    return not origin.is_state, origin.number, node.number


def _merely_scaled(signal: Signal) -> str | None:
    """The layer of which `signal` is a positive multiple, if there is one."""
    term, *others = signal.terms
    if others or term.delay or signal.constant.any():
        return None
    if term.weights is None:
        return term.source
    gain = channel_gain(term.weights, (1, signal.size))
    return term.source if gain is not None and gain[0] > 0 else None

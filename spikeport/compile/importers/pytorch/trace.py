"""Run a module on the tape, and build the Network from what was recorded."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from spikeport.compile.importers.circuit import Circuit, LayerError, Signal, blaming
from spikeport.compile.importers.max_pooling import with_pools_fused
from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.activity import Activity
from spikeport.compile.importers.pytorch.answer import Answer, choose_answer
from spikeport.compile.importers.pytorch.cells import Cell
from spikeport.compile.importers.pytorch.elementwise import Elementwise
from spikeport.compile.importers.pytorch.equations.layers import Layers
from spikeport.compile.importers.pytorch.names import tensors_in
from spikeport.compile.importers.pytorch.naming import names_for, new_name, rename
from spikeport.compile.importers.pytorch.operations import Operations
from spikeport.compile.importers.pytorch.pools import Pools
from spikeport.compile.importers.pytorch.recorder import Recorder
from spikeport.compile.importers.pytorch.rows import Rows, sample_of, stamp, step_of
from spikeport.compile.importers.pytorch.run import (
    Convention,
    Subject,
    WrongConvention,
    by_sample_and_step,
    hooked,
    layer_name,
    returned_tensors,
)
from spikeport.compile.importers.pytorch.stages import refuse_endless_delay
from spikeport.compile.importers.pytorch.tape import Call, Operand, Tape, as_numpy
from spikeport.compile.importers.pytorch.taps import Tap
from spikeport.compile.importers.recognition import recognized
from spikeport.graph import (
    FloatNeurons,
    GeneralPopulation,
    Input,
    Network,
    Population,
)
from spikeport.support.errors import ModelError

_INNER_STATE = "the model reads its inner state, which a core cannot send."


class BeyondItsClass(LayerError):
    """The model uses known neurons in a way that only tracing their `modules` can follow."""

    def __init__(self, name: str, problem: str, modules: set[str]) -> None:
        super().__init__(f"{name}: {problem}")
        self.modules = modules


@dataclass
class _Layer:
    """A neuron module's last call. `sends` is what the rest of the model takes from it."""

    module: str
    cell: Cell
    shape: tuple[int, ...]
    drive: Operand
    position: int  # on the tape
    recurrent: Operand | None = None
    sends: str | None = None


class Tracer:
    """One run of a module on the tape."""

    def __init__(
        self,
        module: nn.Module,
        port: Input,
        convention: Convention,
        activity: Activity,
        inputs: Tensor,
        output: str | int | None,
    ) -> None:
        """`output` is a layer, or a key or a place in the module's result."""
        self.output = output
        self.subject, self.activity = Subject.of(module), activity
        held = convention == "held_frame"
        self.tape = Tape(activity.steps, holds_frames=held)
        self.circuit = Circuit(port)
        self.operations = Operations(self.tape, Pools(self.circuit, self._sends).largest_of)
        self.traced = Layers(self.tape)
        elementwise = Elementwise(self.tape, len(inputs), self.traced.signal)
        self.recorder = Recorder(self.operations, elementwise, activity.schedules, port.graded)
        self.taps: dict[str, Tap] = {}
        self.calls: Counter[nn.Module] = Counter()
        self.layers: dict[str, _Layer] = {}
        self.tampered: set[str] = set()
        self.needed: list[str] = []
        self.notes: list[str] = []

        inputs = inputs.clone()
        self.samples, steps = inputs.shape[:2]
        rows = self._rows(torch.arange(steps) * (not held), inputs.ndim)
        self.tape.add(Call(self._port_signal, [], rows, where=port.name, timeless=held), inputs)
        self._named_result: Operand | None = None
        named = [
            x
            for x, name in self.subject.names.items()
            if name == output and x not in self.subject.cells
        ]
        with (
            self.subject.naming(self.recorder.place),
            hooked(self.subject.cells, self._leave, self._enter),
            hooked(named, self._keep_result),
            self.recorder.watching(),
        ):
            self.returned = returned_tensors(self.subject.call(inputs, convention), activity.steps)
        if self.operations.lookups:
            self._make_port_one_hot()

    def answer(self) -> Answer:
        output = self.output
        if output in self.layers:
            sends = "voltage" if self.layers[str(output)].cell.cannot_fire else "output"
            return Answer(self._need(str(output), sends))
        is_key = any(path[:1] == (output,) for path in self.returned)
        if self._named_result and not is_key:
            with blaming(str(output)):
                return Answer(self._named_result.when_made.signal())
        return choose_answer(self.tape, self.returned, output, list(self.layers), self.traced.rank)

    def network(self, answer: Answer) -> Network:
        shape = tuple(size for size in answer.signal.shape if size > 1) or (1,)
        name = "output" + "_" * ("output" in self.layers)
        output = self.circuit.add_readout(name, answer.signal.reshaped(shape))
        # Both kinds of layer grow in number as each one's sources come to light.
        while waiting := [
            name
            for name in (*self.needed, *self.traced.found)
            if name not in self.circuit.populations
        ]:
            if waiting[0] in self.layers:
                self._build_layer(waiting[0])
            else:
                self.traced.build(self.traced.found[waiting[0]], self.circuit)
        if unused := [name for name in self.layers if name not in self.needed]:
            self.notes.append(f"Left out {', '.join(unused)}: the output does not depend on it.")
        self.circuit.resolve_junctions()  # while the layers have the names that Signals know
        built = self.circuit.populations
        traced = sorted(self.traced.found.values(), key=lambda layer: layer.position)
        layers = self.layers | self.traced.found
        order = sorted(layers, key=lambda name: layers[name].position)
        self.circuit.populations = {name: built[name] for name in order if name in built} | built
        dt = next((layer.cell.dt for layer in self.layers.values() if layer.cell.dt), None)
        names = names_for(traced, [self.circuit.port.name, *built])
        rename(self.circuit, names)
        network = self.circuit.network(new_name(output, names), dt, [*answer.notes, *self.notes])
        for layer in traced:
            if tap := Tap.on(layer.message.call, self.tape.steps):
                self.taps[names[layer.name]] = tap
        if traced:
            network = recognized(network)
        return replace(with_pools_fused(network), readout=answer.readout)

    def _port_signal(self) -> Signal:
        if self.circuit.port.categories:
            raise ModelError("it is used both as indices into an embedding and as values.")
        return Signal.of(self.circuit.port.name, self.circuit.port.shape)

    def _make_port_one_hot(self) -> None:
        port, lookups = self.circuit.port, self.operations.lookups
        if len(lookups) != port.size:
            raise ModelError(f"{port.name}: only some of its channels index an embedding.")
        sizes = tuple(lookups[channel] for channel in range(port.size))
        self.circuit.port = Input(port.name, (sum(sizes),), categories=sizes)
        self.notes.append("Embeddings became weights: each index arrives as one spike.")

    def _rows(self, steps: Tensor, rank: int) -> Rows:
        """For a tensor shaped (samples, steps, ...)."""
        stamps = stamp(steps[None, :], torch.arange(self.samples)[:, None])
        return Rows.along((0, 1), stamps.reshape(*stamps.shape, *(1,) * (rank - 2)))

    def _keep_result(self, module: nn.Module, given: list[Tensor], result: Any) -> None:
        with self.recorder.paused():
            self._named_result = next(map(self.tape.whole, self.tape.follows(result)), None)

    def _enter(self, module: nn.Module, given: list[Tensor]) -> None:
        self.recorder.pause()
        state = self.tape.follows(given[1:], cells.kept_state(module))
        # Spikes fed back, and state as the neurons left it, come from calls without operands.
        computed = any(call.operands for each in state for call in self.tape.makers(each))
        if computed or self.tape.follows(cells.settings(module)):
            self.tampered.add(self.subject.names[module])

    def _leave(self, module: nn.Module, given: list[Tensor], result: Any) -> None:
        self.recorder.resume()
        if not self.recorder.is_paused:
            self._record_neurons(module, given[0], result)

    def _record_neurons(self, module: nn.Module, given: Tensor, result: Any) -> None:
        output, *states = tensors_in(result)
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
            if not (self.recorder.obstacle or any(call.reduced for call in received.calls)):
                self._check_arrangement(name, self.tape.shadow(drive), rows)
            shape = tuple(by_sample_and_step(output, cell, self.samples).shape[2:])
            layer = _Layer(
                self.subject.names[module], cell, shape, received, len(self.tape.calls) + 1
            )
            self.layers[name] = layer
            self._mark(name, output, cell, rows.step, "output")
            voltages = tensors_in(cell.voltages(result))
            for state in (*states, *cells.kept_state(module)):
                if not any(state is each for each in (output, *voltages)):
                    self.tape.shadows.pop(state, None)
                    refuse = partial(self._refuse, name, _INNER_STATE)
                    self.tape.add(Call(refuse, where=name, is_state=True), state)
            for voltage in (each for each in voltages if each is not output):
                self._mark_voltage(name, voltage, rows.step)

        if cell.recurrent and rows.step == self.tape.steps - 1:
            echo = cell.recurrent(by_sample_and_step(output, cell, self.samples)[:, -1])
            with self.recorder.paused():
                last = Rows.along((0,), rows.stamps[:, -1])
                layer.recurrent = self.tape.operand(echo, last)

    def _mark_voltage(self, name: str, voltage: Tensor, step: int) -> None:
        layer = self.layers[name]
        cell = layer.cell
        if voltage.shape == (self.samples, *layer.shape):
            cell = replace(cell, layout="step")
        elif voltage.shape[2:] == layer.shape and voltage.ndim > 1:
            batch_first = cell.layout in ("batch_first", "batch_times_time")
            cell = replace(cell, layout="batch_first" if batch_first else "time_first")
        else:
            return
        call = self._mark(name, voltage, cell, step, "voltage" if cell.firing else "output")
        call.is_state = not cell.never_resets

    def _mark(self, name: str, result: Tensor, cell: Cell, step: int, quantity: str) -> Call:
        """Make a layer the origin of `result`, which holds the steps up to `step`."""
        shadow = self.tape.shadows[result] = torch.zeros(result.shape, dtype=torch.int64)
        arranged = by_sample_and_step(result, cell, self.samples)
        self.tape.shadows[arranged] = by_sample_and_step(shadow, cell, self.samples)
        steps = (torch.arange(-arranged.shape[1], 0) + step + 1).clamp(min=0)
        rows = self._rows(steps, arranged.ndim)
        call = Call(lambda: self._need(name, quantity), [], rows, where=name)
        call.lane = (name, quantity), 0
        call.layer_number = self.layers[name].position
        call.most_spikes = cell.most_spikes if quantity == "output" else 0
        self.tape.add(call, arranged)
        return call

    def _check_arrangement(self, name: str, shadow: Tensor, rows: Rows) -> None:
        """Neurons must get each sample's own past, in the place where they expect it."""
        stamped = sample_of(shadow) | step_of(shadow) != 0
        other_sample = sample_of(shadow) != sample_of(rows.stamps)
        if (stamped & other_sample).any() or (step_of(shadow) > step_of(rows.stamps)).any():
            raise WrongConvention(f"{name} got steps or samples in the wrong place")

    def _refuse(self, name: str, problem: str) -> NoReturn:
        raise BeyondItsClass(name, problem, {self.layers[name].module, *self.tampered})

    def _need(self, name: str, quantity: str) -> Signal:
        layer = self.layers[name]
        if quantity == "voltage" and not layer.cell.never_resets:
            self._refuse(name, "the model reads the voltage of neurons that spike and reset.")
        if layer.sends not in (None, quantity):
            self._refuse(name, "the model reads both its spikes and its voltage.")
        if layer.sends is None:
            layer.sends = quantity
            self.needed.append(name)
        return Signal.of(name, layer.shape)

    def _build_layer(self, name: str) -> None:
        layer = self.layers[name]
        cell = layer.cell
        with blaming(name):
            if layer.module in self.tampered:
                self._refuse(name, "the module changes its state or settings between steps.")
            drive = layer.drive.signal()
            refuse_endless_delay(layer.drive, drive, "its input")
            if layer.recurrent:
                echo = layer.recurrent.signal()
                waits = cell.recurrent_bias_waits
                drive += echo.starting_late(1) if waits else echo.delayed(1)
            if not drive.terms:
                raise ModelError("nothing that it receives can be traced back to the input.")
            drives = drive.scaled(as_numpy(cell.gain)).split(layer.shape)
            parameters = {key: drives[0].flat(as_numpy(x)) for key, x in cell.parameters.items()}
            population = _population(name, layer, parameters)
            self.circuit.add_to_ports(population, dict(zip(cell.ports, drives, strict=True)))

    def _sends(self, source: str) -> str | None:
        """What a layer sends, if that is spikes or counts."""
        if layer := self.layers.get(source):
            most = layer.cell.most_spikes if layer.sends == "output" else 0
            return {0: None, 1: "spikes"}.get(most, "counts")
        if traced := self.traced.found.get(source):
            sends = traced.sends
        else:
            pool = self.circuit.populations.get(source)
            sends = pool.neuron.sends if pool else "values"
        return sends if sends in ("spikes", "counts") else None


def _population(name: str, layer: _Layer, parameters: dict[str, Any]) -> FloatNeurons:
    if layer.cell.neuron:
        return GeneralPopulation(name, layer.shape, layer.cell.neuron, parameters)
    firing = None if layer.sends == "voltage" else layer.cell.firing
    unused = {"threshold": 1, "reset_level": 0} if firing is None else {}
    return Population(name, layer.shape, firing, **parameters | unused)

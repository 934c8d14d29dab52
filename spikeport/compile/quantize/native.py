"""The quantizer's rules for the native neurons other than LIF. See `NeuronRules`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from spikeport.compile.quantize.bounds import (
    HEADROOM,
    MESSAGE_PEAK,
    DriveBound,
    Peaks,
    voltages_in_loops,
)
from spikeport.compile.quantize.general import GeneralRules
from spikeport.compile.quantize.grids import Grid
from spikeport.graph import (
    FloatNeurons,
    GeneralIntegerPopulation,
    GeneralPopulation,
    Input,
    Network,
    Projection,
    Target,
    linear,
)
from spikeport.graph.program import MAX_WEIGHT_EXPONENT
from spikeport.neuro_sim.result import Trace
from spikeport.neurons.definition import bias
from spikeport.neurons.lif import STATE_LIMIT
from spikeport.targets.native.base import Conversion, Native
from spikeport.targets.native.catalog import native_for

_MOST_RAISE = 16  # of the gain over what the weights need, for finer thresholds and decays
_SPARE_ROOM = 2
_FINE_MESSAGES = 2**14  # a range beyond which precision is no longer worth the readers' room
_WIDEST_MESSAGES = 2**22
_LARGEST_WEIGHT = 127
_LONG_RUN = 4096
_MOST_DRIFT = 0.02  # of the activations' usual size, by the end of a calibration sample


def native_on(target: Target, network: Network, name: str) -> Native | None:
    """The native neuron whose integers a layer gets. Otherwise general fixed point is better."""
    population = network.population(name)
    native = native_for(population)
    if not (native and native.conversion) or name in voltages_in_loops(network):
        return None
    conversion = native.conversion
    parameters = _rearranged(conversion, population).parameters
    if any(parameters[bias(port)].any() for port in population.neuron.ports):
        return None
    if conversion.portable and target.microcode and target.state_limit >= STATE_LIMIT:
        return native
    return (
        native if native.name in target.native_neurons and native.largest_gain(parameters) else None
    )


def _rearranged(conversion: Conversion, population: FloatNeurons) -> GeneralPopulation:
    parameters = (conversion.rearranged or dict)(population.parameters)
    return GeneralPopulation(population.name, population.shape, population.neuron, parameters)


class NativeRules(GeneralRules):
    """Its peaks are "drive", "message" and the states. `sent` is the float layer's activity."""

    scales_states_apart = False

    def __init__(
        self, native: Native, network: Network, name: str, target: Target, sent: np.ndarray | None
    ) -> None:
        super().__init__(network.population(name), target)
        assert native.conversion is not None
        self._native, self._conversion = native, native.conversion
        self._network, self._sent = network, sent
        self._readers = [each for each in network.projections if each.source == name]
        self.sum_limit = STATE_LIMIT if native.wide else target.sum_limit
        self.takes_drive = self._conversion.rearranged is not None
        self.biased = self.biased and self.takes_drive

    def bound(self, drive: DriveBound, steps: int | None) -> Peaks:
        reach = float(drive.size.max())
        if self._conversion.accumulates:
            return {"drive": reach} | dict.fromkeys(("message", *self._neuron.states), math.inf)
        peaks = super().bound(drive, steps)
        if not all(map(math.isfinite, peaks.values())):
            peaks = {str(at): float(size) for at, size in enumerate(self._sizes_in_trials(reach))}
        return self._by_name({**peaks, "drive": reach})

    def _growth(self, steps: int) -> float:
        """By how much the running sum of the input may outgrow that of one step."""
        network, growths = self._network, []
        for each in network.incoming(self.population.name):
            source = network.node(each.source)
            native = None if isinstance(source, Input) else native_for(source)
            if native and native.conversion and native.conversion.sends_changes:
                growths.append(1.0)
            else:
                growths.append(math.sqrt(steps) if source.graded else steps)
        return max(growths)

    def observed(self, run: Callable[[FloatNeurons], Trace]) -> Peaks:
        return self._by_name(super().observed(run))

    def _by_name(self, peaks: Peaks) -> Peaks:
        neuron = self._neuron
        places = dict(zip(neuron.states, neuron.updates, strict=True)) | {"message": neuron.message}
        return {"drive": peaks["drive"]} | {name: peaks[str(at)] for name, at in places.items()}

    def gain(self, grids: list[Grid], peaks: Peaks, most: float) -> float:
        conversion, steps = self._conversion, [grid.step for grid in grids]
        rooms = dict.fromkeys(conversion.guarded, STATE_LIMIT / conversion.state_gain)
        rooms["drive"] = self.sum_limit - len(grids)
        safe = min(_share(room, peaks[name]) for name, room in rooms.items())
        most = min(most, self._largest_gain, 2**MAX_WEIGHT_EXPONENT / max(steps) * (1 + 1e-6))
        plain = 1 / min(steps)  # with no exponent below zero, no sum is floored
        if not self.population.graded:
            wanted = max(plain, min(plain * _MOST_RAISE, safe / _SPARE_ROOM))
        elif self._readers and not conversion.accumulates:
            wanted = self._gain_of_messages(plain, peaks["message"])
        else:
            wanted = plain
        octaves = math.log2(max(min(wanted, safe, most) / plain, 1e-30))
        return float(plain * 2.0 ** math.floor(octaves + 1e-9))

    def _gain_of_messages(self, plain: float, peak: float) -> float:
        """The sum is sent as it is. It should be small, but leave the weights their bits."""
        whole_weights = plain * 2.0**self.lowest_exponent
        most = _share(self._message_range, peak)
        if "message_shift" in self._native.neuron.parameters and most < whole_weights / 2:
            return whole_weights
        return min(max(whole_weights, _share(_FINE_MESSAGES, peak)), most)

    @cached_property
    def _largest_gain(self) -> float:
        """Values that differ by neuron are in range if the greatest of them is."""
        parameters = _rearranged(self._conversion, self.population).parameters
        greatest = {name: x.ravel()[np.abs(x).argmax()] for name, x in parameters.items()}
        return self._native.largest_gain(greatest) or math.inf

    def lasting_gain(self, peaks: Peaks, steps: int) -> float:
        if not self._conversion.accumulates:
            return math.inf
        room = STATE_LIMIT * self._growth(steps) / self._growth(_LONG_RUN)
        return min(_share(room, peaks[name]) for name in self._conversion.guarded)

    @cached_property
    def _widest_range(self) -> float:
        """About the largest messages that all readers can take, if their exponents go lowest."""
        return min(map(self._room_at, self._readers), default=math.inf) / 2.0**self.lowest_exponent

    def _room_at(self, reader: Projection) -> float:
        native = native_on(self._target, self._network, reader.target)
        limit = STATE_LIMIT if native and native.wide else self._target.sum_limit
        strongest = float(np.abs(reader.weights.values).max(initial=0))
        return _share(limit * strongest, _LARGEST_WEIGHT * _strongest_row(reader))

    @cached_property
    def _message_range(self) -> float:
        """Changes that lose nothing here should lose nothing in their readers' sums either."""
        drops_bits = "carry" in self._native.neuron.parameters and not self._carries
        widest = self._widest_range if drops_bits else self._widest_range / HEADROOM
        if self._conversion.sends_changes and not drops_bits:
            widest *= 2.0**self.lowest_exponent
        return min(max(widest, MESSAGE_PEAK), _WIDEST_MESSAGES)

    @cached_property
    def _carries(self) -> bool:
        """Whether to keep the bits that the stock process drops from each message."""
        parameters = _rearranged(self._conversion, self.population).parameters
        native, sent = self._native, self._sent
        if not (native.name in self._target.native_neurons and native.largest_gain(parameters)):
            return True
        if sent is None:
            return False
        unit = HEADROOM * float(np.abs(sent).max()) / min(self._widest_range, _WIDEST_MESSAGES)
        lost = unit * np.count_nonzero(sent, axis=1).mean()
        return bool(lost > _MOST_DRIFT * np.sqrt(np.square(sent.cumsum(axis=1)).mean()))

    def integers(
        self,
        gain: float,
        exact: bool,
        drive: np.ndarray | float,
        peaks: Peaks,
        message_peak: int,
        message_scale: float | None = None,
    ) -> GeneralIntegerPopulation:
        conversion, neuron = self._conversion, self._native.neuron
        source = _rearranged(conversion, self.population.with_drive(drive))
        parameters = conversion.integers(source.parameters, gain)
        shift = 0
        if self._readers and "message_shift" in neuron.parameters:
            octaves = math.log2(max(peaks["message"] * gain / self._message_range, 1))
            parameters["message_shift"] = shift = math.ceil(octaves - 1e-6)
        if shift and "carry" in neuron.parameters:
            parameters["carry"] = int(self._carries or not self._native.holds(parameters))
        return self._native.population(
            source.name,
            source.shape,
            parameters,
            gain=gain,
            message_scale=gain / 2**shift if source.graded else 1.0,
            state_scales=dict.fromkeys(neuron.states, gain * conversion.state_gain),
            source=source,
        )

    def sent_peak(self, integers: GeneralIntegerPopulation, peaks: Peaks) -> float | None:
        return peaks["message"] * integers.message_scale if self.population.graded else None

    def is_too_coarse(self, integers: GeneralIntegerPopulation) -> bool:
        return not (self.population.graded or integers.parameters["threshold"].any())


def _share(room: float, peak: float) -> float:
    return room / peak if peak else math.inf


def _strongest_row(projection: Projection) -> float:
    """The greatest Euclidean norm among the neurons' weights."""
    weights = projection.weights
    squared = replace(weights, values=np.square(weights.values, dtype=float))
    return math.sqrt(linear.apply(squared, np.ones(weights.shape[1])).max())

"""Find one layer's integers: its grids, its clipping range and its threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spikeport.compile.quantize import statistics
from spikeport.compile.quantize.bounds import HEADROOM, MESSAGE_PEAK, Peaks, Sender, bound_drive
from spikeport.compile.quantize.calibration import Calibration
from spikeport.compile.quantize.grids import Grid, Layout, align, grids_for, in_tiers
from spikeport.compile.quantize.layer import IntegerLayer, Rounded, integer_projections
from spikeport.compile.quantize.neuron_rules import NeuronRules
from spikeport.compile.quantize.rounding import Feedback, Nearest
from spikeport.graph import MAX_COUNT, Network, Projection
from spikeport.support.errors import ModelError

_CLIPS = tuple(0.85**power for power in range(14))
_CLIPS_SIMULATED = 3
_BOOST_STEPS = (0.04, 0.02, 0.01)
# A loop amplifies rounding errors. If that shows, a small layer is worth more sets of synapses.
_TIERS_BELOW_AGREEMENT = 0.97
_TIERED_RANGES = tuple(2 ** (step / 64) for step in range(64))
_MOST_TIERED_WEIGHTS = 2**14
_LEAKS = 0.96
_PRICE_OF_ROOM = 0.005  # the error, as a share of the output, that room for long runs may add


@dataclass(frozen=True)
class Draft:
    """Each incoming projection's grids, and its weights on them in the float model's units."""

    grids: list[list[Grid]]
    values: list[np.ndarray]
    noise: float


class LayerSearch:
    """`most_gain` is a limit that an overflow has taught. `ranges` shows how far the states go.

    `promised_scale` is for a layer whose voltage goes round a loop, to readers that came before it.
    """

    def __init__(
        self,
        network: Network,
        rules: NeuronRules,
        senders: Mapping[str, Sender],
        calibration: Calibration | None,
        ranges: Calibration | None,
        most_gain: float,
        promised_scale: float | None,
    ) -> None:
        self.rules, self.population, self.steps = rules, rules.population, network.input.steps
        self.calibration, self.most_gain = calibration, most_gain
        self.ranges, self.promised_scale = ranges, promised_scale
        self.is_read = any(each.source == self.population.name for each in network.projections)
        incoming = network.incoming(self.population.name)
        self.senders = {each.source: senders[each.source] for each in incoming}
        self.scales = {name: sender.scale for name, sender in self.senders.items()}
        self.incoming = [
            replace(each, weights=replace(each.weights, values=each.weights.values / scale))
            if (scale := self.scales[each.source]) != 1
            else each
            for each in incoming
        ]
        self.nearest = [Nearest(each.weights) for each in self.incoming]

    def solve(self, bits: int, sparsity: float = 0.0, thorough: bool = True) -> IntegerLayer:
        """`thorough` simulates the likeliest drafts, where otherwise statistics alone decide."""
        layer = self._most_precise(bits, sparsity, thorough)
        if self.calibration and self.population.graded and not (self.is_read or self.steps):
            return self._with_room_for_long_runs(layer, self.calibration)
        return layer

    def _with_room_for_long_runs(self, layer: IntegerLayer, data: Calibration) -> IntegerLayer:
        wanted = self.rules.lasting_gain(self._observed, data.steps)
        if layer.gain <= wanted:
            return layer
        allowed = math.sqrt(data.errors(layer).sum()) + _PRICE_OF_ROOM
        while layer.gain > wanted:
            roomier = self.build(list(layer.parts), layer.correction, most_gain=layer.gain / 2)
            if math.sqrt(data.errors(roomier).sum()) > allowed:
                break
            layer = roomier
        return layer

    def _most_precise(self, bits: int, sparsity: float, thorough: bool) -> IntegerLayer:
        layout: Layout = "signs" if self.rules.lowest_exponent < 0 else "single"
        plain = self._draft(self.nearest, bits, 1.0, sparsity, layout)
        exact = all(grid.exact for grids in plain.grids for grid in grids)
        if exact and not sparsity:
            return self._assemble(plain, self.nearest)
        # With no data, a large weight may matter as much as any. Clip only where bits are few.
        blind = plain if bits >= 6 else self._by_noise(self.nearest, bits, sparsity, layout)[0]
        if not self.calibration or self.calibration.is_scant:
            return self._assemble(blind, self.nearest)
        rounders = self._feedback
        drafts = self._by_noise(rounders, bits, sparsity, layout)
        if not thorough:
            return self._assemble(drafts[0], rounders)

        tried = [(blind, self.nearest), *((each, rounders) for each in drafts[:_CLIPS_SIMULATED])]
        layer = self._best_of(tried)
        if layout == "single" or bits < 8 or not self._amplifies_errors(layer):
            return layer
        # A few large weights make most of the error, and some ranges happen to suit them.
        drafts = [self._draft(rounders, bits, clip, sparsity, "tiers") for clip in _TIERED_RANGES]
        tiered = [
            (each, rounders)
            for each in sorted(drafts, key=lambda each: each.noise)[:_CLIPS_SIMULATED]
        ]
        return min(layer, self._best_of(tiered), key=lambda each: self._errors(each).sum())

    def _amplifies_errors(self, layer: IntegerLayer) -> bool:
        assert self.calibration is not None
        weights = sum(each.weights.values.size for each in self.incoming)
        if self.population.name not in self.senders or weights > _MOST_TIERED_WEIGHTS:
            return False
        return self.calibration.agreement(layer) < _TIERS_BELOW_AGREEMENT

    def _best_of(self, tried: list[tuple[Draft, list[Nearest]]]) -> IntegerLayer:
        """The threshold moves only for a clear gain. One by chance would not carry over."""
        assert self.calibration is not None
        errors = [self._errors(self._assemble(*each)) for each in tried]
        place = int(np.argmin([each.sum() for each in errors]))
        least, best, boost = errors[place], tried[place], 1.0
        # Clipping and refitting both shrink the weights. A lower threshold makes up for that.
        for step in () if self.promised_scale else _BOOST_STEPS:
            for factor in (1 + step, 1 - step):
                start = boost
                while True:
                    trial = self._errors(self._assemble(*best, boost * factor))
                    if not self.calibration.is_clearly_less(trial, least):
                        break
                    least, boost = trial, boost * factor
                if boost != start:
                    break
        return self._assemble(*best, boost)

    def _errors(self, layer: IntegerLayer) -> np.ndarray:
        assert self.calibration is not None
        return self.calibration.errors(layer)

    @cached_property
    def _feedback(self) -> list[Nearest]:
        data, rules = self.calibration, self.rules
        assert data is not None
        rounders, width = [], statistics.block_width(data.network)
        for each, nearest in zip(self.incoming, self.nearest, strict=True):
            sent = data.in_integers[each.source], data.in_float[each.source]
            moments = statistics.measure(
                each, rules.decay_factors, data.steps_read, *sent, self.scales[each.source], width
            )
            rounders.append(Feedback(each.weights, moments, rules.biased) if moments else nearest)
        return rounders

    def _by_noise(
        self, rounders: list[Nearest], bits: int, sparsity: float, layout: Layout
    ) -> list[Draft]:
        """Narrow the range until that has hurt twice."""
        drafts: list[Draft] = []
        for clip in _CLIPS:
            drafts.append(self._draft(rounders, bits, clip, sparsity, layout))
            if np.argmin([each.noise for each in drafts]) < len(drafts) - 2:
                break
        return sorted(drafts, key=lambda each: each.noise)

    def _draft(
        self, rounders: list[Nearest], bits: int, clip: float, sparsity: float, layout: Layout
    ) -> Draft:
        weights = [each.weights.values for each in rounders]
        grids = align([grids_for(each, bits, clip, layout) for each in weights], weights)
        if layout == "tiers":
            # A step below the layer's unit has its sums floored, which loses more than it gains.
            flat = [tier for each in grids for grid in each for tier in in_tiers(grid)]
            unit = 0.99 / self._gain(flat)
            grids = [[tier for grid in each for tier in in_tiers(grid, unit)] for each in grids]
        grids = self._snapped(grids)
        values = [each.round(own, sparsity) for each, own in zip(rounders, grids, strict=True)]
        noise = sum(each.noise(own) for each, own in zip(rounders, values, strict=True))
        return Draft(grids, values, noise)

    def _snapped(self, grids: list[list[Grid]]) -> list[list[Grid]]:
        """A little coarser, so that the threshold is a whole number or the scale a power of two."""
        flat = [grid for each in grids for grid in each]
        if self.promised_scale:
            factor = 2 ** (-math.log2(flat[0].step) % 1)
        elif not self.population.graded and not any(grid.exact and grid.used for grid in flat):
            factor = self.rules.snap(self._gain(flat))
        else:
            return grids
        return [[grid.times(factor) for grid in each] for each in grids]

    def _gain(self, grids: list[Grid]) -> float:
        return self.rules.gain(grids, self._peaks(grids), self.most_gain)

    @cached_property
    def _bound(self) -> Peaks:
        return self.rules.bound(bound_drive(self.incoming, self.senders), self.steps)

    @cached_property
    def _observed(self) -> Peaks:
        assert self.ranges is not None
        return self.rules.observed(self.ranges.float_trace)

    def _peaks(self, grids: list[Grid]) -> Peaks:
        """The provable bound, unless it costs precision and the data shows it to be far off."""
        bound = self._bound
        if not self.ranges:
            return bound
        gains = {
            self.rules.gain(grids, x, self.most_gain) for x in (bound, dict.fromkeys(bound, 0))
        }
        if len(gains) == 1 and not (self.population.graded or self.rules.scales_states_apart):
            return bound
        return {
            name: max(min(bound[name], HEADROOM * seen), seen)
            for name, seen in self._observed.items()
        }

    def _assemble(self, draft: Draft, rounders: list[Nearest], boost: float = 1.0) -> IntegerLayer:
        """`boost` strengthens all weights."""
        parts = [
            Rounded.of(projection, origin, values * boost, grid.times(boost))
            for origin, (projection, values, grids) in enumerate(
                zip(self.incoming, draft.values, draft.grids, strict=True)
            )
            for grid in grids
        ]
        if not self.rules.biased:
            return self.build(parts)
        pairs = zip(rounders, draft.values, strict=True)
        return self.build(parts, sum(each.lost_drive(values * boost) for each, values in pairs))

    def build(
        self,
        parts: list[Rounded],
        correction: np.ndarray | float = 0.0,
        margin: float = 1.0,
        most_gain: float = math.inf,
    ) -> IntegerLayer:
        """`correction` is added to the synaptic input. `margin` multiplies the spare room."""
        rules, name, grids = self.rules, self.population.name, [part.grid for part in parts]
        peaks = {state: peak * margin for state, peak in self._peaks(grids).items()}
        gain = rules.gain(grids, peaks, min(most_gain, self.most_gain))
        projections = integer_projections(parts, gain, rules.lowest_exponent)
        drive = correction + sum(map(self._floored_away, projections)) / gain
        # A bound lies far above what occurs, so it gets a message's whole range.
        message_peak = (MESSAGE_PEAK if self.ranges else MAX_COUNT) if self.is_read else 0
        if rules.scales_states_apart:  # an overflow that lowered the gain must give them room too
            room = rules.gain(grids, peaks, math.inf) / rules.gain(grids, peaks, self.most_gain)
            peaks = {state: peak * room for state, peak in peaks.items()}
        exact = all(grid.exact for grid in grids)
        integers = rules.integers(gain, exact, drive, peaks, message_peak, self.promised_scale)
        if rules.is_too_coarse(integers) and not self.calibration:
            raise ModelError(
                f"{name}: its threshold is too small beside its largest possible input "
                "to be told from zero.\nCompile with calibration data."
            )
        return IntegerLayer(integers, projections, tuple(parts), correction, gain)

    def as_sender(self, layer: IntegerLayer, assumed: Sender) -> Sender:
        """What the layer's readers should expect of it."""
        integers, peaks = layer.population, self._peaks([part.grid for part in layer.parts])
        peak = self.rules.sent_peak(integers, peaks) or assumed.peak
        return replace(assumed, scale=integers.message_scale, peak=peak)

    def _floored_away(self, projection: Projection) -> float:
        """A negative exponent costs half a unit in each step in which the source sends.

        A bias gives that back, unless it could build up in a layer that should be at rest.
        """
        rules = self.rules
        may_correct = rules.biased or (rules.takes_drive and max(rules.decay_factors) <= _LEAKS)
        if projection.exponent >= 0 or not may_correct:
            return 0.0
        lost = (1 - 2.0**projection.exponent) / 2
        if self.calibration and rules.biased:
            return lost * self.calibration.active_share(projection.source)
        return lost if self.senders[projection.source].graded else 0.0

"""Find one layer's integers: its grids, its clipping range and its threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spikeport.compile.quantize import statistics
from spikeport.compile.quantize.calibration import Calibration
from spikeport.compile.quantize.grids import Grid, Layout, align, grids_for, in_tiers
from spikeport.compile.quantize.layer import (
    MESSAGE_PEAK,
    IntegerLayer,
    Peaks,
    Rounded,
    Sender,
    assemble,
    bound_peaks,
    choose_gain,
)
from spikeport.compile.quantize.registers import FINER
from spikeport.compile.quantize.rounding import Feedback, Nearest
from spikeport.graph import MAX_COUNT, Network, Population
from spikeport.support.errors import ModelError
from spikeport.targets.target import Target

_CLIPS = tuple(0.85**power for power in range(14))
_CLIPS_SIMULATED = 3
_GAIN_STEPS = (0.04, 0.02, 0.01)
# A loop amplifies rounding errors. If that shows, a small layer is worth more sets of synapses.
_TIERS_BELOW_AGREEMENT = 0.97
_TIERED_RANGES = tuple(2 ** (step / 64) for step in range(64))
_MOST_TIERED_WEIGHTS = 2**14
_LEAKS = 0.96
_HEADROOM = 4  # over what the calibration data reached


@dataclass(frozen=True)
class Draft:
    """Each incoming projection's grids, and its weights on them in the float model's units."""

    grids: list[list[Grid]]
    values: list[np.ndarray]
    noise: float


class LayerSearch:
    """`margin` multiplies the room that is left against overflow.

    `promised_scale` is for a layer whose voltage goes round a loop, to readers that came before it.
    """

    def __init__(
        self,
        network: Network,
        population: Population,
        senders: Mapping[str, Sender],
        target: Target,
        calibration: Calibration | None,
        margin: float,
        promised_scale: float | None,
    ) -> None:
        self.population, self.target = population, target
        self.calibration, self.margin, self.promised_scale = calibration, margin, promised_scale
        self.is_read = any(each.source == population.name for each in network.projections)
        incoming = network.incoming(population.name)
        self.senders = {each.source: senders[each.source] for each in incoming}
        self.scales = {name: sender.scale for name, sender in self.senders.items()}
        self.incoming = [
            replace(each, weights=replace(each.weights, values=each.weights.values / scale))
            if (scale := self.scales[each.source]) != 1
            else each
            for each in incoming
        ]
        self.nearest = [Nearest(each.weights) for each in self.incoming]
        # Only a layer that has biases gets a correction in them: others must rest without input.
        own = network.population(population.name)
        self.biased = bool(own.current_bias.any() or own.voltage_bias.any())
        self.biased &= bool(np.all(population.current_keep < 1))

    def solve(self, bits: int, sparsity: float = 0.0, thorough: bool = True) -> IntegerLayer:
        """`thorough` simulates the likeliest drafts, where otherwise statistics alone decide."""
        layout: Layout = "signs" if self.target.weight_exponents else "single"
        plain = self._draft(self.nearest, bits, 1.0, sparsity, layout)
        exact = all(grid.exact for grids in plain.grids for grid in grids)
        # With no data, a large weight may matter as much as any. Clip only where bits are few.
        if (exact and not sparsity) or (not self.calibration and bits >= 6):
            return self._assemble(plain, self.nearest)
        rounders = self._feedback if self.calibration else self.nearest
        drafts = self._by_noise(rounders, bits, sparsity, layout)
        if not (self.calibration and thorough):
            return self._assemble(drafts[0], rounders)

        tried = [(plain, self.nearest), *((each, rounders) for each in drafts[:_CLIPS_SIMULATED])]
        layer = self._best_of(tried)
        if layout == "single" or bits < 8 or not self._amplifies_errors(layer):
            return layer
        # A few large weights make most of the error, and some ranges happen to suit them.
        drafts = [self._draft(rounders, bits, clip, sparsity, "tiers") for clip in _TIERED_RANGES]
        tiered = [
            (each, rounders)
            for each in sorted(drafts, key=lambda each: each.noise)[:_CLIPS_SIMULATED]
        ]
        return min(layer, self._best_of(tiered), key=self._error)

    def _amplifies_errors(self, layer: IntegerLayer) -> bool:
        assert self.calibration is not None
        weights = sum(each.weights.values.size for each in self.incoming)
        if self.population.name not in self.senders or weights > _MOST_TIERED_WEIGHTS:
            return False
        output = self.calibration.respond(layer, self.scales)
        return self.calibration.agreement(layer, output) < _TIERS_BELOW_AGREEMENT

    def _best_of(self, tried: list[tuple[Draft, list[Nearest]]]) -> IntegerLayer:
        errors = [self._error(self._assemble(*each)) for each in tried]
        least, best, gain = min(errors), tried[int(np.argmin(errors))], 1.0
        # Clipping and refitting both shrink the weights. A lower threshold makes up for that.
        for step in () if self.promised_scale else _GAIN_STEPS:
            for factor in (1 + step, 1 - step):
                moved = False
                while (error := self._error(self._assemble(*best, gain * factor))) < least:
                    least, gain, moved = error, gain * factor, True
                if moved:
                    break
        return self._assemble(*best, gain)

    def _error(self, layer: IntegerLayer) -> float:
        assert self.calibration is not None
        return self.calibration.error(layer, self.calibration.respond(layer, self.scales))

    @cached_property
    def _feedback(self) -> list[Nearest]:
        assert self.calibration is not None
        rounders = []
        for each, nearest in zip(self.incoming, self.nearest, strict=True):
            scale = self.scales[each.source]
            sent = self.calibration.sent(each.source, scale), self.calibration.in_float[each.source]
            moments = statistics.measure(each, self.population, *sent, scale)
            rounders.append(Feedback(each.weights, moments, self.biased) if moments else nearest)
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
            # A step below the layer's unit would have its sums floored, and lose more than it
            # gains.
            flat = [tier for each in grids for grid in each for tier in in_tiers(grid)]
            unit = 0.99 / choose_gain(self.population, flat, self._peaks(flat), self.target)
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
        elif self.population.firing and not any(grid.exact and grid.used for grid in flat):
            gain = choose_gain(self.population, flat, self._peaks(flat), self.target)
            units = float(self.population.threshold.max()) * gain
            factor = units / math.floor(units + 1e-9) if units >= 1 else 1.0
        else:
            return grids
        return [[grid.times(factor) for grid in each] for each in grids]

    @cached_property
    def _bound(self) -> Peaks:
        return bound_peaks(self.population, self.incoming, self.senders)

    @cached_property
    def _observed(self) -> Peaks:
        assert self.calibration is not None
        return self.calibration.peaks(self.population).times(_HEADROOM)

    def _peaks(self, grids: list[Grid]) -> Peaks:
        """The provable bound, unless it costs precision and the data shows it to be far off."""
        bound = self._bound.times(self.margin)
        if not self.calibration:
            return bound
        gains = {choose_gain(self.population, grids, bound.times(x), self.target) for x in (0, 1)}
        if len(gains) == 1 and self.population.firing:
            return bound
        return Peaks(*np.minimum(bound, self._observed.times(self.margin)))

    def _assemble(self, draft: Draft, rounders: list[Nearest], gain: float = 1.0) -> IntegerLayer:
        """`gain` strengthens all weights."""
        parts = [
            Rounded.of(projection, origin, values * gain, grid.times(gain))
            for origin, (projection, values, grids) in enumerate(
                zip(self.incoming, draft.values, draft.grids, strict=True)
            )
            for grid in grids
        ]
        population = self.population
        if self.biased:
            pairs = zip(rounders, draft.values, strict=True)
            lost = sum(each.lost_drive(values * gain) for each, values in pairs)
            population = replace(population, current_bias=population.current_bias + lost)
        return self.build(population, parts)

    def build(self, population: Population, parts: list[Rounded]) -> IntegerLayer:
        peaks = self._peaks([part.grid for part in parts])
        # A bound lies far above what occurs, so it gets a message's whole range.
        message_peak = (MESSAGE_PEAK if self.calibration else MAX_COUNT) * self.is_read
        layer = assemble(population, parts, peaks, self.target, message_peak)
        if offset := self._floored_away(layer):
            raised = replace(population, current_bias=population.current_bias + offset)
            layer = replace(
                assemble(raised, parts, peaks, self.target, message_peak), source=population
            )
        lost = population.firing and population.threshold.any() > layer.population.threshold.any()
        if lost and not self.calibration:
            raise ModelError(
                f"{population.name}: its threshold is too small beside its largest possible input "
                "to be told from zero.\nCompile with calibration data."
            )
        if self.promised_scale is None:
            return layer
        shift = round(math.log2(layer.population.scale / self.promised_scale))
        if shift < 0:
            raise ModelError(f"{population.name}: its weights are too large beside its voltage.")
        return replace(layer, population=replace(layer.population, message_shift=shift))

    def _floored_away(self, layer: IntegerLayer) -> float:
        """A negative exponent costs half a unit a step,
        if the source is graded and so always sends.

        A bias gives that back, unless it could build up while there is no input.
        """
        if max(self.population.voltage_keep.max(), self.population.current_keep.max()) > _LEAKS:
            return 0.0
        floored = (p for p in layer.projections if p.exponent < 0 and self.senders[p.source].signed)
        return sum(1 - 2.0**p.exponent for p in floored) / 2 * FINER / layer.population.scale

"""Split what a module returns into a Signal, which the chip sends at each step, and a Readout."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from spikeport.compile.importers.circuit import LayerError, Signal
from spikeport.compile.importers.junctions import sources_of
from spikeport.compile.importers.pytorch.stages import cannot_win, refuse_endless_delay
from spikeport.compile.importers.pytorch.tape import Call, Operand
from spikeport.graph import Readout
from spikeport.graph.linear import channel_gain
from spikeport.graph.scoring import ACTIVATIONS
from spikeport.support.errors import ModelError

_READ = "(read)"
_ADVICE = "\nTo compile the network without this part, name its last layer with output=."


@dataclass(frozen=True)
class _Reading:
    """after(weights[t] * each_step(signal)) at step t; `after` is a Signal of one source.

    With `over_time`, the steps that are `counted` are reduced before `after`.
    """

    signal: Signal
    after: Signal
    each_step: str | None = None
    weights: Any = 1.0
    over_time: str | None = None
    counted: Any = None

    @classmethod
    def of(cls, signal: Signal, each_step: str | None = None) -> "_Reading":
        return cls(signal, Signal.of(_READ, signal.shape), each_step)

    @property
    def is_linear(self) -> bool:
        return self.over_time == "sum" and not self.each_step


class ReadoutFinder:
    """A stage's result stands in Signals as a source of its own, so linear maps fold as ever."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self._readings: dict[str, _Reading] = {}
        self._known: dict[tuple[Call, int | None], Signal] = {}

    def find(self, result: Operand, by_step: np.ndarray | None) -> tuple[Signal, Readout]:
        """`by_step` says which steps the result holds, if it has an axis of time."""
        if by_step is not None:
            return _split(self._reduced(self._each_step(result), "sum", by_step), None)
        then = None
        if (call := result.sole_call) and call.stage and call.stage.kind in ACTIVATIONS:
            result, then = call.operands[0], call.stage.kind
        return _split(self._joined(self._after_time(result)), then)

    def _source(self, reading: _Reading) -> Signal:
        name = f"(reading {len(self._readings)})"
        self._readings[name] = reading
        return Signal.of(name, reading.after.shape)

    def _each_step(self, operand: Operand) -> _Reading:
        signal = self._within_step(operand)
        refuse_endless_delay(operand, signal, "it")
        return self._joined(signal)

    def _within_step(self, operand: Operand) -> Signal:
        return operand.gathered(lambda call, age: self._call_within_step(call).delayed(age))

    def _call_within_step(self, call: Call) -> Signal:
        if not call.staged or (call.stage and call.stage.kind in ("maximum", "minimum")):
            return call.signal
        if (call, None) not in self._known:
            signal = call.built_from(self._within_step)
            if stage := call.stage:
                inner = self._joined(signal)
                if stage.kind == "weights":
                    signal = self._source(replace(inner, weights=inner.weights * stage.by_step))
                elif stage.kind in ACTIVATIONS and inner.signal is signal:
                    signal = self._source(_Reading.of(signal, stage.kind))
                elif stage.kind == "relu" and not call.reduced:
                    signal = call.signal
                else:
                    raise _refused(call)
            self._known[call, None] = signal
        return self._known[call, None]

    def _after_time(self, operand: Operand) -> Signal:
        """A row that is no longer one of a sequence: it was reduced, or picked, from the steps."""
        return operand.gathered(lambda call, age: self._call_after_time(call, operand.step - age))

    def _call_after_time(self, call: Call, step: int) -> Signal:
        if (call, step) not in self._known:
            self._known[call, step] = self._read(call, step)
        return self._known[call, step]

    def _read(self, call: Call, step: int) -> Signal:
        kind = call.stage.kind if call.stage else None
        in_sequence = call.rows is not None and call.rows.time_axes
        if not call.reduced and (in_sequence or not call.span):
            picked = np.arange(self.steps) == step
            reading = self._joined(self._call_within_step(call))
            return self._source(self._reduced(reading, "sum", picked))
        if call.stage and kind in ("sum", "max", "min"):
            reading = self._each_step(call.operands[0])
            if call.stage.from_zero and reading.each_step is None:
                reading = replace(reading, each_step="relu")
            reading = replace(reading, after=call.build(reading.after.reshaped(_shape(call))))
            return self._source(self._reduced(reading, kind, call.stage.by_step))
        if kind in ("maximum", "minimum") and not call.reduced:
            return self._running_extreme(call, kind)
        if kind:
            raise _refused(call)
        if call.factors and not call.reduced:
            return self._running_total(call)
        return call.built_from(self._after_time)

    def _running_total(self, last: Call) -> Signal:
        """Unroll `total = total + x`, with any factors. The last step stands for them all."""
        factors: dict[Call, float] = defaultdict(float, {last: 1.0})
        parts: dict[int, list[tuple[Operand, float]]] = defaultdict(list)
        constant = 0.0
        while factors:
            call = max(factors, key=lambda each: each.number)
            outer = factors.pop(call)
            for operand, factor in zip(call.operands, call.factors or (), strict=True):
                source = operand.sole_call
                if not operand.calls:
                    constant += outer * factor * operand.values.ravel()
                elif source and _is_partial_total(source):
                    factors[source] += outer * factor
                else:
                    parts[operand.step - operand.age].append((operand.when_made, outer * factor))
        by_step = np.zeros(self.steps)
        for step, (first, *_) in parts.items():
            by_step[step] = first[1]
        latest = max(parts, key=lambda step: (by_step[step] != 0, step))
        unit = by_step[latest] or 1
        signals = (self._within_step(each).scaled(factor / unit) for each, factor in parts[latest])
        reading = self._joined(reduce(Signal.__add__, signals))
        return self._source(self._reduced(reading, "sum", by_step)).shifted(constant)

    def _running_extreme(self, last: Call, kind: str) -> Signal:
        """Unroll `best = maximum(best, x)`."""
        waiting, parts, starts = list(last.operands), {}, []
        while waiting:
            operand = waiting.pop()
            source = operand.sole_call
            if source and source.stage and source.stage.kind == kind:
                waiting += source.operands
            elif operand.calls:
                parts[operand.step - operand.age] = operand.when_made
            else:
                starts += list(operand.values.flat)
        reading = self._each_step(parts[max(parts)])
        if kind == "maximum" and starts and not any(starts) and not reading.each_step:
            reading = replace(reading, each_step="relu")
        elif not cannot_win(starts, kind[:3]):
            raise _refused(last)
        counted = np.isin(np.arange(self.steps), list(parts))
        return self._source(self._reduced(reading, kind[:3], counted))

    def _reduced(self, reading: _Reading, over_time: str, by_step: Any) -> _Reading:
        if over_time == "sum":
            after = replace(reading.after, constant=reading.after.constant * by_step.sum())
            weights = reading.weights * by_step * 1.0
            return _Reading(reading.signal, after, reading.each_step, weights, "sum", weights != 0)
        counted = by_step != 0
        if _multiple(reading.after) is None or np.ptp(np.flatnonzero(counted)) >= counted.sum():
            raise ModelError(f"no readout takes this {over_time}imum over time.{_ADVICE}")
        weights = reading.weights * by_step * 1.0
        return replace(reading, weights=weights, over_time=over_time, counted=counted)

    def _joined(self, signal: Signal) -> _Reading:
        """One reading for a Signal whose sources are all layers, or all readings."""
        if not sources_of(signal.terms) & self._readings.keys():
            return _Reading.of(signal)
        signal = signal.folded()
        sources = dict.fromkeys(term.source for term in signal.terms)
        if sources.keys() - self._readings.keys() or any(term.delay for term in signal.terms):
            raise ModelError(f"it joins values that are read out in different ways.{_ADVICE}")
        readings = {name: self._readings[name] for name in sources}
        first = next(iter(readings.values()))
        after = _substituted(signal, {name: each.after for name, each in readings.items()})
        if all(each.is_linear for each in readings.values()):
            return _sum_of(signal, readings, after.constant)
        if len(readings) > 1:
            raise ModelError(f"it joins values that are read out in different ways.{_ADVICE}")
        return replace(first, after=after)


def _sum_of(signal: Signal, readings: dict[str, _Reading], constant: np.ndarray) -> _Reading:
    """Linear maps of sums over the same steps move before the sum, and so onto the chip."""
    first = next(iter(readings.values()))
    peak = np.abs(first.weights).argmax()
    inner = {}
    for name, each in readings.items():
        ratio = each.weights[peak] / (first.weights[peak] or 1)
        if not np.allclose(each.weights, ratio * first.weights):
            raise ModelError(f"it joins sums over different steps.{_ADVICE}")
        inner[name] = _substituted(_linear_part(each.after), {_READ: each.signal}).scaled(ratio)
    sent = _substituted(_linear_part(signal), inner)
    return replace(first, signal=sent, after=Signal.of(_READ, sent.shape).shifted(constant))


def _split(reading: _Reading, then: str | None) -> tuple[Signal, Readout]:
    signal, after = reading.signal, reading.after.folded()
    if reading.is_linear:
        signal = _substituted(_linear_part(after), {_READ: signal})
        after = Signal.of(_READ, signal.shape).shifted(after.constant)
    gain, matrix = _multiple(after), None
    if gain is None:
        gain = 1.0
        matrix = sum(
            term.weights.to_matrix().toarray() if term.weights else np.eye(after.size)
            for term in after.terms
        )
    if not reading.each_step and not signal.constant.any() and (factor := _multiple(signal)):
        signal, gain = Signal.of(signal.terms[0].source, signal.shape), gain * factor

    if not (counted := np.flatnonzero(reading.counted)).size:
        raise ModelError("it gives every step a weight of zero.")
    start, stop, weights = counted[0], counted[-1] + 1, reading.weights
    if weights[start] > 0 and np.allclose(weights[start:stop], weights[start], atol=0):
        gain, weights = gain * weights[start], None
    readout = Readout(
        reading.over_time,  # type: ignore[arg-type]
        start,
        stop,
        reading.each_step,
        weights,
        matrix,
        gain,
        after.constant if after.constant.any() else None,
        then,
    )
    return signal, readout


def _shape(call: Call) -> tuple[int, ...]:
    return tuple(call.operands[0].shadow.shape)


def _is_partial_total(call: Call) -> bool:
    """A sum of several steps, or one step's value merely scaled or added to zero."""
    if not call.factors or call.is_neuron or call.rows is None or call.rows.time_axes:
        return False
    live = [each for each in call.operands if each.calls or each.values.any()]
    return call.span > 0 or len(live) == 1


def _refused(call: Call) -> LayerError:
    assert call.stage is not None
    return LayerError(
        f"{call.where}: {call.citing(call.stage.problem)}\n"
        f"Nor does a readout have a place for it.{_ADVICE}"
    )


def _linear_part(signal: Signal) -> Signal:
    return replace(signal, constant=np.zeros(signal.size))


def _substituted(outer: Signal, sources: dict[str, Signal]) -> Signal:
    total = replace(outer, terms=())
    for term in outer.folded().terms:
        inner = sources[term.source]
        total += inner.through(term.weights, outer.shape) if term.weights else inner
    return total


def _multiple(signal: Signal) -> float | None:
    """The positive factor by which `signal` scales one source, if it does no more than that."""
    term, *others = signal.terms
    if others or term.delay or term.junction:
        return None
    if term.weights is None:
        return 1.0
    gain = channel_gain(term.weights, (1, signal.size))
    return float(gain[0]) if gain is not None and gain[0] > 0 else None

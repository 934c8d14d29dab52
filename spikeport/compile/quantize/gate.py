"""Refuse a program that is silent or answers wrongly, and warn of one that strays."""

import warnings
from typing import Any, NamedTuple

from spikeport.compile.quantize import probes
from spikeport.compile.quantize.fidelity import Fidelity, LayerFidelity, measure, steadiness
from spikeport.graph import Network, Program
from spikeport.support.errors import ModelError, SpikeportWarning


class _Bars(NamedTuple):
    """The least agreement of the scores, and the most classes changed and accuracy lost.

    Scores that are all alike agree badly on little error. An output layer that agrees to
    `excused_from` makes up for that.
    """

    agreement: float
    excused_from: float
    changes: float
    loss: float


# docs/quantization.md gives the measurements behind these.
_REFUSED = _Bars(agreement=0.5, excused_from=0.75, changes=0.25, loss=0.2)
_WARNED = _Bars(agreement=0.8, excused_from=0.97, changes=0.03, loss=0.02)
_WARNED_ON_PROBES = _REFUSED._replace(changes=1)
_CHANGED_BY_CHANCE = 2  # samples
_ENOUGH_SPIKES = 50  # fewer say nothing about a rate
_COARSE_INPUT = 0.05  # from this rounding error on, the port is a cause of loss
_ANYWAY = "\nTo keep the program anyway: --force, or check=False."
_REMEDY = (
    "\nUse more weight bits, calibration data like the real input, or quantization-aware training."
)


def check_on_data(
    measured: Fidelity, network: Network, program: Program, inputs: Any, budgeted: bool
) -> None:
    """A loss that was `budgeted` has been measured already, and was asked for."""
    _refuse_lost_layers(measured, program, "the calibration data")
    if measured.silent:
        raise _silent_output(
            measured,
            program,
            "the calibration data",
            "Check that the data is scaled as in training, and that the weights were loaded.",
        )
    if budgeted:
        return
    if fault := _fault(measured, program, _REFUSED):
        if (steady := steadiness(network, inputs)) < _WARNED.agreement:
            raise ModelError(
                f"{program.output}: the program disagrees grossly with the float model: {fault}. "
                f"That model is chaotic: with its weights moved by 0.02%, its own scores agree to "
                f"{steady:.0%}.\nMore bits will not help. Untrained deep networks are like this, "
                f"so check that the trained weights were loaded.{_ANYWAY}"
            )
        raise ModelError(_blamed(measured, program, "disagrees grossly with", fault) + _ANYWAY)
    if fault := _fault(measured, program, _WARNED):
        message = _blamed(measured, program, "strays from", fault)
        warnings.warn(message, SpikeportWarning, stacklevel=3)


def check_on_probes(network: Network, program: Program) -> None:
    """Made-up input can show silence. What it shows of the answers only earns a warning."""
    for probe in (probes.noise, probes.loud):
        measured = measure(network, program, probe(network))
        _refuse_lost_layers(measured, program, "random input")
        if not measured.silent:
            break
    else:
        raise _silent_output(
            measured,
            program,
            "random input of any strength",
            "Give calibration data that makes it fire, and check that the weights were loaded.",
        )
    if fault := _fault(measured, program, _WARNED_ON_PROBES):
        message = _blamed(measured, program, "strays from", f"on random input {fault}")
        warnings.warn(message, SpikeportWarning, stacklevel=3)


def _spikes(measured: Fidelity, program: Program, name: str, rate: float | None) -> float:
    return (rate or 0) * measured.samples * measured.steps * program.population(name).size


def _refuse_lost_layers(measured: Fidelity, program: Program, data: str) -> None:
    for layer in measured.layers:
        in_float = _spikes(measured, program, layer.name, layer.float_rate)
        if layer.integer_rate == 0 and in_float >= (1 if measured.silent else _ENOUGH_SPIKES):
            cause = f"{layer.zeroed:.0%} of its weights rounded to zero.{_REMEDY}"
            raise ModelError(
                f"{layer.name}: on {data} it fires at {layer.float_rate:.2%} in float, but is "
                f"silent in integers. {_coarse_input(measured) or cause}{_ANYWAY}"
            )


def _silent_output(measured: Fidelity, program: Program, data: str, advice: str) -> ModelError:
    first = next((each for each in measured.layers if each.integer_rate == 0), None)
    cause = f" {first.name} is the first layer that never fires, in float too." if first else ""
    return ModelError(
        f"{program.output}: the output is silent on {data}, so every sample gets the same answer."
        f"{cause}\n{_coarse_input(measured) or advice}{_ANYWAY}"
    )


def _fault(measured: Fidelity, program: Program, bars: _Bars) -> str | None:
    """In what way the answers miss these bars."""
    by_chance = (_CHANGED_BY_CHANCE + 0.5) / measured.samples
    before, after = measured.float_accuracy or 0, measured.integer_accuracy or 0
    if before - after > max(bars.loss, by_chance):
        return f"its accuracy falls from {before:.1%} to {after:.1%}"
    if (measured.clear_changes or 0) > max(bars.changes, by_chance):
        return f"{measured.clear_changes:.0%} of the samples get another class, near-ties aside"
    last = next(each for each in measured.layers if each.name == program.output)
    rate = max(last.float_rate or 0, last.integer_rate or 0)
    if last.float_rate is not None and _spikes(measured, program, last.name, rate) < _ENOUGH_SPIKES:
        return None
    counts_classes = program.score_count > 1 and last.float_rate is not None
    excused = counts_classes and (last.agreement or 0) >= bars.excused_from
    if (measured.score_agreement or 0) < bars.agreement and not excused:
        return f"its scores agree to {measured.score_agreement:.0%}"
    return None


def _coarse_input(measured: Fidelity) -> str:
    if (measured.input_error or 0) < _COARSE_INPUT:
        return ""
    return (
        f"The input port is a cause: its rounding is {measured.input_error:.0%} of what varies in "
        "the first layer's input.\nTake offsets and outliers out of the input before the model."
    )


def _blamed(measured: Fidelity, program: Program, verb: str, fault: str) -> str:
    """Name the port, or else the layer that loses the most agreement."""
    found = f"the program {verb} the float model: {fault}."
    if coarse := _coarse_input(measured):
        return f"{program.input.name}: {found} {coarse}"
    agreements = {program.input.name: 1.0} | {e.name: e.agreement or 0 for e in measured.layers}

    def loss(layer: LayerFidelity) -> float:
        sources = {each.source for each in program.incoming(layer.name)} - {layer.name}
        return min(agreements[name] for name in sources) - agreements[layer.name]

    worst = max(measured.layers, key=loss)
    blame = f"This layer loses most, and agrees to {worst.agreement:.0%}."
    return f"{worst.name}: {found} {blame}{_REMEDY}"

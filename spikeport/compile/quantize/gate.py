"""Refuse a program that is silent or answers wrongly, and warn of one that strays."""

import warnings

from spikeport.compile.quantize import probes
from spikeport.compile.quantize.fidelity import Fidelity, LayerFidelity, measure
from spikeport.graph import Network, Program
from spikeport.support.errors import ModelError, SpikeportWarning

# docs/quantization.md gives the measurements behind these bars.
_REFUSED_AGREEMENT, _WARNED_AGREEMENT = 0.5, 0.8
_REFUSED_CHANGES, _WARNED_CHANGES = 0.25, 0.03
_REFUSED_LOSS, _WARNED_LOSS = 0.2, 0.02  # of accuracy, where there are labels
_FEWEST_CHANGES = 2  # one sample alone says little
_ENOUGH_SPIKES = 50  # fewer say nothing about a rate
_COARSE_INPUT = 0.05  # from this rounding error on, the port is a cause of loss
_ANYWAY = "\nTo keep the program anyway: --force, or check=False."
_REMEDY = (
    "\nUse more weight bits, calibration data like the real input, or quantization-aware training."
)


def check_on_data(measured: Fidelity, program: Program, budgeted: bool) -> None:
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
    if fault := _fault(measured, program, _REFUSED_AGREEMENT, _REFUSED_CHANGES, _REFUSED_LOSS):
        raise ModelError(_blamed(measured, program, "disagrees grossly with", fault) + _ANYWAY)
    if fault := _fault(measured, program, _WARNED_AGREEMENT, _WARNED_CHANGES, _WARNED_LOSS):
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
    if fault := _fault(measured, program, _REFUSED_AGREEMENT, 1, 1):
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
        f"{cause}\n{advice}{_ANYWAY}"
    )


def _fault(
    measured: Fidelity, program: Program, agreement: float, changes: float, loss: float
) -> str | None:
    """In what way the answers miss these bars."""
    fewest = (_FEWEST_CHANGES - 0.5) / measured.samples
    before, after = measured.float_accuracy or 0, measured.integer_accuracy or 0
    if before - after > loss + fewest:
        return f"its accuracy falls from {before:.1%} to {after:.1%}"
    if (measured.clear_changes or 0) > max(changes, fewest):
        return f"{measured.clear_changes:.0%} of the samples get another class, near-ties aside"
    last = next(each for each in measured.layers if each.name == program.output)
    spikes = max(
        _spikes(measured, program, last.name, x) for x in (last.float_rate, last.integer_rate)
    )
    measurable = last.float_rate is None or spikes >= _ENOUGH_SPIKES
    if measurable and (measured.score_agreement or 0) < agreement:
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

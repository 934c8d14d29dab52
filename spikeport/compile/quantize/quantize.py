"""The quantizer's public functions."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from spikeport.compile.ports import KIND_IS_GIVEN, TRAINED_IN_INTEGERS, port_for
from spikeport.compile.quantize import fidelity, gate
from spikeport.compile.quantize.budget import shrink
from spikeport.compile.quantize.fidelity import Fidelity
from spikeport.compile.quantize.port_scale import scaled_port, without_outliers
from spikeport.compile.quantize.proof import provable_layers
from spikeport.compile.quantize.quantizer import Quantizer
from spikeport.data.samples import Samples, is_events
from spikeport.graph import Input, Network, Program, Target, check_model, check_program
from spikeport.neuro_sim.result import checked_labels, overflow_warnings
from spikeport.support.cluster import run_jobs
from spikeport.support.errors import DataError, ModelError, SpikeportError, SpikeportWarning
from spikeport.support.files import PathLike
from spikeport.support.notes import announce
from spikeport.support.progress import progress
from spikeport.targets.catalog import load_target
from spikeport.targets.rules import broken_rules
from spikeport.targets.rules import weight_bits as bits_needed

_FEWEST_FOR_A_BUDGET = 20


def quantize(
    network: Network | Program,
    calibration: Any = None,
    weight_bits: int = 8,
    target: Target | PathLike = "loihi2",
    *,
    labels: Any = None,
    max_accuracy_drop: float | None = None,
    check: bool = True,
    on_layer: Callable[[str], None] | None = None,
) -> Program:
    """Turn a float Network into the chip's integers. `Fidelity.of(program)` says how well.

    `calibration` is typical input; it needs no labels. `max_accuracy_drop`, in points, is spent on
    fewer bits and pruning. With `check`, a program that is silent or grossly wrong is an error,
    and one whose answers stray gets a warning. A Program that was trained in integers keeps them.
    A long call shows its progress, unless `on_layer` is there to be told each layer's name.
    """
    if isinstance(network, Program) and network.metadata.get(TRAINED_IN_INTEGERS):
        return _as_trained(network, weight_bits, load_target(target), max_accuracy_drop)
    prepared, chip, calibration = prepare(network, calibration, weight_bits, target)
    samples = None if calibration is None else Samples(prepared, calibration)
    if labels is not None:
        labels = checked_labels(prepared, labels, samples.count if samples else 0)
    with progress("Quantizing", [each.name for each in prepared.populations]) as shown:
        if max_accuracy_drop is None:
            quantizer = Quantizer(prepared, chip, calibration, on_layer or shown)
            solution = quantizer.solve(weight_bits)
        else:
            fitted, judged, known = _halves(samples, labels, max_accuracy_drop)
            quantizer = Quantizer(prepared, chip, calibration, on_layer or shown, fitted)
            solution = shrink(quantizer, weight_bits, judged, known, max_accuracy_drop)
    program = quantizer.program(solution.layers.values())
    announce(program.notes[len(network.notes) :])

    measured = fidelity.measure(prepared, program, calibration, labels)
    if check and samples:
        gate.check_on_data(measured, prepared, program, calibration, max_accuracy_drop is not None)
    elif check:
        gate.check_on_probes(prepared, program)
    record = {
        "target": chip.name,
        "overflow_proved": provable_layers(program, quantizer.senders[program.input.name]),
        "harmless_saturation": solution.harmless_saturation,
        "fidelity": measured.to_dict(),
    }
    return replace(program, metadata={**program.metadata, "quantization": record})


def _as_trained(program: Program, bits: int, chip: Target, budget: float | None) -> Program:
    if budget is not None or any(bits_needed(x.weights.values) > bits for x in program.projections):
        raise ModelError("This model was trained in integers, which cannot be made narrower.")
    if problems := broken_rules(program, chip):
        raise ModelError(problems[0])
    return replace(program, target=chip)


def compare(network: Network, program: Program, inputs: Any, labels: Any = None) -> Fidelity:
    """Run both models on `inputs`, and compare their layers and their answers."""
    check_program(program, "The second model")
    network = replace(_float_network(network), input=program.input)
    count = Samples(network, inputs).count
    known = None if labels is None else checked_labels(program, labels, count)
    measured, overflows = fidelity.measure_with_overflows(network, program, inputs, known)
    for message in overflow_warnings(overflows, program):
        warnings.warn(message, SpikeportWarning, stacklevel=2)
    return measured


def sweep_bits(
    network: Network,
    calibration: Any,
    inputs: Any,
    labels: Any = None,
    bits: Iterable[int] = range(2, 9),
    target: Target | PathLike = "loihi2",
    cluster: Any = None,
) -> dict[int, Fidelity]:
    """Quantize at each width, and compare with float on `inputs`. `cluster` is as in `simulate`."""
    widths = list(dict.fromkeys(bits))
    shared = network, calibration, inputs, labels, load_target(target)
    return dict(zip(widths, run_jobs(_at_width, shared, widths, cluster), strict=True))


def _at_width(shared: Any, bits: int) -> Fidelity:
    network, calibration, inputs, labels, target = shared
    return compare(
        network, quantize(network, calibration, bits, target, check=False), inputs, labels
    )


def prepare(
    network: Network | Program, calibration: Any, weight_bits: int, target: Target | PathLike
) -> tuple[Network, Target, Any]:
    """Check the arguments, and fit the input port to the data. That comes back without outliers."""
    network = _float_network(network)
    chip = load_target(target)
    if weight_bits not in range(2, (most := chip.max_weight_bits) + 1):
        raise SpikeportError(f"{chip.name}'s weights take 2 to {most} bits, not {weight_bits!r}.")
    port, data = network.input, None
    notes: list[str] = []
    if calibration is not None and (port.graded or not is_events(calibration)):
        data = Samples(network, calibration).as_given()
        port, guesses = port_for(port, data, False if network.metadata.get(KIND_IS_GIVEN) else None)
        network = replace(network, notes=tuple(dict.fromkeys([*network.notes, *guesses])))
    network = replace(network, input=port)
    if port.graded:
        if data is not None:
            data, notes = without_outliers(network, data)
        port, calibration = scaled_port(network, chip, data), data
        notes += _port_notes(port)
    return replace(network, input=port, notes=(*network.notes, *notes)), chip, calibration


def _port_notes(port: Input) -> list[str]:
    if not (np.ndim(port.scale) or np.any(port.offset)):
        return []
    return [
        f"{port.name}: a value x is sent as round((x - offset) * scale), with the `offset` and "
        "`scale` that `program.input` has for its channel."
    ]


def _float_network(model: object) -> Network:
    check_model(model)
    if not isinstance(model, Network):
        raise ModelError("This is a Program already; only a float Network can be quantized.")
    return model


def _halves(
    samples: Samples | None, labels: np.ndarray | None, points: float
) -> tuple[Any, Any, np.ndarray | None]:
    """Samples to fit the weights on, and others, with their labels, to judge the loss on."""
    if not 0 <= points <= 100:
        raise SpikeportError(f"The accuracy drop must be 0 to 100 points, not {points}.")
    if samples is None or samples.count < _FEWEST_FOR_A_BUDGET:
        raise DataError(
            f"Measuring an accuracy drop needs {_FEWEST_FOR_A_BUDGET} or more calibration samples."
        )
    # At random, since classes may take turns in the data.
    fitted, judged = map(
        np.sort, np.array_split(np.random.default_rng(0).permutation(samples.count), 2)
    )
    return (
        samples.chosen(fitted),
        samples.chosen(judged),
        None if labels is None else labels[judged],
    )

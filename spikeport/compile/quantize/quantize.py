"""The quantizer's public functions."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from spikeport.compile.ports import port_for
from spikeport.compile.quantize import fidelity
from spikeport.compile.quantize.budget import shrink
from spikeport.compile.quantize.fidelity import Fidelity
from spikeport.compile.quantize.quantizer import Quantizer
from spikeport.data.samples import Samples, as_array, is_events
from spikeport.graph import Network, Program, check_model, check_program
from spikeport.neuro_sim.result import checked_labels
from spikeport.support.cluster import run_jobs
from spikeport.support.errors import DataError, ModelError, SpikeportError
from spikeport.support.files import PathLike
from spikeport.targets.target import Target, load_target

_FEWEST_FOR_A_BUDGET = 20
_PROBE_DENSITIES = (0.02, 0.1, 0.3)
_PROBE_STEPS = 200
_PROBE_WORK = 2**28  # synapses times steps


def quantize(
    network: Network,
    calibration: Any = None,
    weight_bits: int = 8,
    target: Target | PathLike = "loihi2",
    *,
    labels: Any = None,
    max_accuracy_drop: float | None = None,
    check: bool = True,
    on_layer: Callable[[str], None] = lambda name: None,
) -> Program:
    """Turn a float Network into the chip's integers. `Fidelity.of(program)` says how well.

    `calibration` is typical input; it needs no labels. `max_accuracy_drop`, in points, is spent on
    fewer bits and pruning. With `check`, a program that is silent or grossly wrong is an error.
    """
    network, chip = prepare(network, calibration, weight_bits, target)
    samples = None if calibration is None else Samples(network, calibration)
    if labels is not None:
        labels = checked_labels(network, labels, samples.count if samples else 0)
    if max_accuracy_drop is None:
        quantizer = Quantizer(network, chip, calibration, on_layer)
        layers = quantizer.layers(weight_bits)
    else:
        fitted, judged, known = _halves(samples, labels, max_accuracy_drop)
        quantizer = Quantizer(network, chip, calibration, on_layer, fitted)
        layers = shrink(quantizer, weight_bits, judged, known, max_accuracy_drop)
    program = quantizer.program(layers.values())

    measured = fidelity.measure(network, program, calibration, labels)
    if check and samples:
        fidelity.refuse_silence(measured, program, "the calibration data")
        fidelity.refuse_gross_error(measured, program)
    elif check:
        probed = fidelity.measure(network, program, _probe(network))
        fidelity.refuse_silence(probed, program, "random input")
    record = {
        "target": chip.name,
        "overflow_proved": [name for name, layer in layers.items() if quantizer.is_proved(layer)],
        "fidelity": measured.to_dict(),
    }
    return replace(program, metadata={**program.metadata, "quantization": record})


def compare(network: Network, program: Program, inputs: Any, labels: Any = None) -> Fidelity:
    """Run both models on `inputs`, and compare them layer by layer."""
    check_program(program, "The second model")
    network = replace(_float_network(network), input=program.input)
    count = Samples(network, inputs).count
    known = None if labels is None else checked_labels(network, labels, count)
    return fidelity.measure(network, program, inputs, known)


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
    network: Network, calibration: Any, weight_bits: int, target: Target | PathLike
) -> tuple[Network, Target]:
    """Check the arguments, and fit the input port to the data."""
    _float_network(network)
    chip = load_target(target)
    if weight_bits not in range(2, min(chip.max_weight_bits, 8) + 1):
        most = min(chip.max_weight_bits, 8)
        raise SpikeportError(f"{chip.name}'s weights take 2 to {most} bits, not {weight_bits!r}.")
    if calibration is not None and not is_events(calibration):
        Samples(network, calibration)
        network = replace(network, input=port_for(network.input, as_array(calibration)))
    return network, chip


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


def _probe(network: Network) -> np.ndarray:
    synapses = sum(each.weights.synapses for each in network.projections)
    steps = min(_PROBE_STEPS, math.ceil(_PROBE_WORK / max(synapses, 1)))
    noise = np.random.default_rng(0).random((1, steps, network.input.size), np.float32)
    spikes = noise < np.array(_PROBE_DENSITIES)[:, None, None]
    return spikes * np.float32(128 / network.input.scale) if network.input.graded else spikes

"""How closely a Program follows the Network that it came from."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from spikeport.compile.quantize.port_weights import rounding_error
from spikeport.data.samples import Samples, checked_frames
from spikeport.graph import Network, Program, Projection
from spikeport.neuro_sim.result import Overflows, Result
from spikeport.neuro_sim.run import run
from spikeport.support.errors import ModelError
from spikeport.targets.rules import weight_bits

_STEPS_FOR_THE_PORT = 2**10
_NUDGE = 2e-4  # far less than rounding to 8 bits moves a weight
_NEAR_TIE = 0.1  # of the usual distance between a sample's highest and lowest score
_LEAST_SPREAD = 0.01  # of the scores' size; what varies by less is not judged by itself


@dataclass(frozen=True)
class LayerFidelity:
    """`scale` is the integer voltage for a float one of 1. `zeroed` is a share of the weights.

    Rates are spikes a neuron and step. `agreement` compares each neuron's total for each sample:
    1 - sum |integer - float| / sum max(|integer|, |float|). Without data, these three are None.
    """

    name: str
    bits: int
    scale: float
    zeroed: float
    float_rate: float | None
    integer_rate: float | None
    agreement: float | None


@dataclass(frozen=True)
class Fidelity:
    """`same_class` is the share of samples with equal predictions. Accuracies need labels.

    `clear_changes` is the share that get another class where float had no near-tie.
    `score_agreement` is a layer's `agreement`, for the readout's scores less what they all share.
    `input_error` is a graded port's rounding, as a share of what varies in the first layer's input.
    `silent` says that no input reached the steps of the output that the readout reads.
    """

    layers: tuple[LayerFidelity, ...]
    samples: int = 0
    steps: int = 0
    same_class: float | None = None
    float_accuracy: float | None = None
    integer_accuracy: float | None = None
    clear_changes: float | None = None
    score_agreement: float | None = None
    input_error: float | None = None
    silent: bool = False

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"layers": [asdict(each) for each in self.layers]}

    @classmethod
    def of(cls, program: Program) -> "Fidelity | None":
        """What `quantize` measured on its calibration data, and kept in the program."""
        try:
            stored = program.metadata["quantization"]["fidelity"]
            return cls(**stored | {"layers": tuple(LayerFidelity(**e) for e in stored["layers"])})
        except (KeyError, TypeError):
            return None


def differences(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """How far two sets of totals are apart, and how large they are."""
    return np.abs(ours - theirs).sum(), np.maximum(np.abs(ours), np.abs(theirs)).sum()


def agreement(apart: float, size: float) -> float:
    return float(1 - apart / size) if size else 1.0


def measure(network: Network, program: Program, inputs: Any, labels: Any = None) -> Fidelity:
    return measure_with_overflows(network, program, inputs, labels)[0]


def measure_with_overflows(
    network: Network, program: Program, inputs: Any, labels: Any
) -> tuple[Fidelity, dict[str, Overflows]]:
    sizes = [{name: node.size for name, node in each.nodes.items()} for each in (network, program)]
    if sizes[0] != sizes[1]:
        raise ModelError("The program's layers are not those of the network.")
    names = [each.name for each in program.populations]
    if inputs is None:
        return Fidelity(tuple(_layer(network, program, name) for name in names)), {}

    sums = {name: np.zeros(4) for name in names}
    overflows = {name: np.zeros(len(Overflows._fields), int) for name in names}
    # A last softmax or sigmoid keeps the order of the scores, but would hide their errors.
    readout = replace(program.readout, then=None)
    scores, silent = [], True
    given = Samples(network, inputs)
    given.check()
    for part in given.parts():
        results = [run(each, part, record="all") for each in (network, program)]
        scores.append([readout.scores(each.output) for each in results])
        silent = silent and _is_silent(results[1])
        for each in program.populations:
            theirs, ours = (r.traces[each.name].output.sum(axis=1, dtype=float) for r in results)
            apart = differences(ours / each.message_scale, theirs)
            sums[each.name] += [theirs.sum(), ours.sum(), *apart]
            overflows[each.name] += results[1].overflows[each.name]
    in_float, in_integers = np.concatenate(scores, axis=1, dtype=float)
    expected, predicted = in_float.argmax(axis=1), in_integers.argmax(axis=1)
    samples, steps = len(in_float), results[0].steps
    one_spike = _one_spike(program, steps)
    fidelity = Fidelity(
        tuple(_layer(network, program, name, sums[name] / (samples * steps)) for name in names),
        samples,
        steps,
        same_class=float(np.mean(expected == predicted)),
        float_accuracy=None if labels is None else float(np.mean(expected == labels)),
        integer_accuracy=None if labels is None else float(np.mean(predicted == labels)),
        clear_changes=_clear_changes(in_integers, in_float, one_spike),
        score_agreement=_score_agreement(in_integers, in_float, one_spike),
        input_error=_input_error(network, program, inputs),
        silent=silent,
    )
    return fidelity, {name: Overflows(*counts.tolist()) for name, counts in overflows.items()}


def steadiness(network: Network, inputs: Any) -> float:
    """The score agreement of the float model with itself, once each weight moves by 0.02%."""
    rng = np.random.default_rng(0)

    def nudged(projection: Projection) -> Projection:
        values = projection.weights.values
        values = values * (1 + _NUDGE * rng.standard_normal(values.shape, np.float32))
        return replace(projection, weights=replace(projection.weights, values=values))

    network = replace(network, readout=replace(network.readout, then=None))
    other = replace(network, projections=tuple(map(nudged, network.projections)))
    ours, theirs = (run(each, inputs).scores for each in (other, network))
    return _score_agreement(ours, theirs, 0.0)


def _is_silent(result: Result) -> bool:
    """A voltage that only its bias moves is silent too."""
    model, window = result.model, result.model.readout.window(result.steps)
    if not result.output[:, window.start : window.stop].any():
        return True
    reached = result.counts[model.output].acs + result.counts[model.output].macs
    return model.population(model.output).graded and not reached


def _one_spike(program: Program, steps: int) -> float:
    """What one output spike adds to a sum or mean of many. A lead of no more is a near-tie."""
    readout = program.readout
    counts = readout.over_time in ("sum", "mean") and len(window := readout.window(steps)) > 1
    if program.population(program.output).graded or not counts:
        return 0.0
    output = np.zeros((2, steps, program.population(program.output).size), np.int8)
    output[1, window[len(window) // 2], 0] = 1
    return float(np.abs(np.diff(replace(readout, then=None).scores(output), axis=0)).max())


def _clear_changes(ours: np.ndarray, theirs: np.ndarray, one_spike: float) -> float:
    chosen = np.take_along_axis(theirs, ours.argmax(axis=1)[:, None], axis=1)[:, 0]
    near_tie = max(_NEAR_TIE * np.ptp(theirs, axis=1).mean(), one_spike * (1 + 1e-6))
    return float(np.mean(theirs.max(axis=1) - chosen > near_tie))


def _score_agreement(ours: np.ndarray, theirs: np.ndarray, one_spike: float) -> float:
    """Several scores count by how they differ from each other; a lone one, between samples."""
    whole = np.abs(theirs).sum()
    least_size = np.clip(one_spike * theirs.size, _LEAST_SPREAD * whole, whole)
    if theirs.shape[1] > 1:
        ours, theirs = (each - each.mean(axis=1, keepdims=True) for each in (ours, theirs))
    elif len(theirs) > 1:
        ours, theirs = ours - theirs.mean(), theirs - theirs.mean()
    apart, size = differences(ours, theirs)
    return max(agreement(apart, max(size, least_size)), 0.0)


def _input_error(network: Network, program: Program, inputs: Any) -> float | None:
    if not program.input.graded:
        return None
    steps = Samples(network, inputs).steps
    frames = checked_frames(network, inputs, max(_STEPS_FOR_THE_PORT, 16 * steps))
    return rounding_error(network, program.input, frames.reshape(-1, program.input.size))


def _layer(
    network: Network, program: Program, name: str, sums: np.ndarray | None = None
) -> LayerFidelity:
    population = program.population(name)
    before, after = (
        sum(np.count_nonzero(each.weights.values) for each in graph.incoming(name))
        for graph in (network, program)
    )
    rates: Any = None, None
    if sums is not None and not population.graded:
        rates = (sums[:2] / population.size).tolist()
    return LayerFidelity(
        name,
        max(weight_bits(each.weights.values) for each in program.incoming(name)),
        population.scale,
        float(max(1 - after / before, 0)) if before else 0.0,
        rates[0],
        rates[1],
        None if sums is None else agreement(*sums[2:]),
    )

"""How closely a Program follows the Network that it came from."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from spikeport.data.samples import Samples
from spikeport.graph import Network, Program
from spikeport.neuro_sim.run import run
from spikeport.support.errors import ModelError
from spikeport.targets.target import weight_bits

_ENOUGH_SPIKES = 50  # fewer say nothing about a rate
_GROSS_AGREEMENT = 0.4
_REMEDY = (
    "\nUse more weight bits, calibration data like the real input, or quantization-aware training."
    "\nTo keep the program anyway: --force, or check=False."
)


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
    """`same_class` is the share of samples with equal predictions. Accuracies need labels."""

    layers: tuple[LayerFidelity, ...]
    samples: int = 0
    steps: int = 0
    same_class: float | None = None
    float_accuracy: float | None = None
    integer_accuracy: float | None = None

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
    sizes = [{name: node.size for name, node in each.nodes.items()} for each in (network, program)]
    if sizes[0] != sizes[1]:
        raise ModelError("The program's layers are not those of the network.")
    if inputs is None:
        return Fidelity(tuple(_layer(network, program, each.name) for each in program.populations))

    sums = {each.name: np.zeros(4) for each in program.populations}
    predictions = []
    given = Samples(network, inputs)
    given.check()
    for part in given.parts():
        results = [run(each, part, record="all") for each in (network, program)]
        predictions.append([each.predictions for each in results])
        for each in program.populations:
            theirs, ours = (r.traces[each.name].output.sum(axis=1, dtype=float) for r in results)
            sums[each.name] += [
                theirs.sum(),
                ours.sum(),
                *differences(ours / each.message_scale, theirs),
            ]
    in_float, in_integers = np.concatenate(predictions, axis=1)
    samples, steps = len(in_float), results[0].steps
    layers = tuple(_layer(network, program, name, sums[name] / (samples * steps)) for name in sums)
    accuracies = [None if labels is None else np.mean(x == labels) for x in (in_float, in_integers)]
    shares = (x if x is None else float(x) for x in (np.mean(in_float == in_integers), *accuracies))
    return Fidelity(layers, samples, steps, *shares)


def _layer(
    network: Network, program: Program, name: str, sums: np.ndarray | None = None
) -> LayerFidelity:
    population = program.population(name)
    before, after = (
        sum(np.count_nonzero(each.weights.values) for each in graph.incoming(name))
        for graph in (network, program)
    )
    rates: Any = None, None
    if sums is not None and population.firing:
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


def refuse_silence(fidelity: Fidelity, program: Program, data: str) -> None:
    for layer in fidelity.layers:
        chances = fidelity.samples * fidelity.steps * program.population(layer.name).size
        if layer.integer_rate == 0 and (layer.float_rate or 0) * chances >= _ENOUGH_SPIKES:
            raise ModelError(
                f"{layer.name}: on {data} it fires at {layer.float_rate:.2%} in float, but is "
                f"silent in integers. {layer.zeroed:.0%} of its weights rounded to zero.{_REMEDY}"
            )


def refuse_gross_error(fidelity: Fidelity, program: Program) -> None:
    """Blame the layer that loses the most agreement."""
    agreements = {program.input.name: 1.0} | {e.name: e.agreement or 0 for e in fidelity.layers}
    output = program.population(program.output)
    last = next(each for each in fidelity.layers if each.name == output.name)
    rate = max(last.float_rate or 0, last.integer_rate or 0)
    measurable = (
        output.graded or rate * output.size * fidelity.samples * fidelity.steps >= _ENOUGH_SPIKES
    )
    if agreements[output.name] >= _GROSS_AGREEMENT or not measurable:
        return

    def loss(layer: LayerFidelity) -> float:
        sources = {each.source for each in program.incoming(layer.name)} - {layer.name}
        return min(agreements[name] for name in sources) - agreements[layer.name]

    worst = max(fidelity.layers, key=loss)
    raise ModelError(
        f"{worst.name}: the program disagrees grossly with the float model, most of all here. "
        f"This layer agrees to {worst.agreement:.0%}, and the output to {last.agreement:.0%}."
        f"{_REMEDY}"
    )

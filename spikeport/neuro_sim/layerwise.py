"""Run one layer by itself, on what its sources are known to send."""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import eye_array

from spikeport.graph import FloatNeurons, Input, Network, Projection, Sparse, linear
from spikeport.neuro_sim.result import Trace
from spikeport.neuro_sim.run import run
from spikeport.neurons.arithmetic import FLOAT, evaluate
from spikeport.neurons.definition import initial


def delayed(activity: np.ndarray, steps: int) -> np.ndarray:
    """What arrives at each step, for activity shaped (samples, steps, neurons)."""
    return (
        np.pad(activity, ((0, 0), (steps, 0), (0, 0)))[:, : activity.shape[1]]
        if steps
        else activity
    )


def sums_of(network: Network, name: str, sent: Mapping[str, np.ndarray]) -> np.ndarray:
    """A layer's weighted input when its sources send `sent`: (samples, steps, ports, neurons)."""
    population, batch = network.population(name), sent[network.input.name].shape[:2]
    sums = np.zeros((*batch, len(population.neuron.ports), population.size), np.float32)
    for each in network.incoming(name):
        arriving = delayed(sent[each.source], each.delay).astype(np.float32)
        sums[:, :, each.port] += linear.apply(each.weights, arriving)
    return sums


def respond(population: FloatNeurons, sums: np.ndarray) -> Trace:
    """The trace, with states, of float neurons whose ports get these sums."""
    ports, size = sums.shape[2:]
    port = Input(f"{population.name} input", (ports * size,), graded=True)
    wires = tuple(
        Projection(port.name, population.name, Sparse.from_matrix(picked), port=number)
        for number in range(ports)
        for picked in [eye_array(size, ports * size, k=number * size)]
    )
    alone = Network(port, (population,), wires, population.name)
    return run(alone, sums, record="all", record_state=True).traces[population.name]


def step_values(population: FloatNeurons, trace: Trace, sums: np.ndarray) -> list[np.ndarray]:
    """What each of the neuron's operations gave in that run, as (samples, steps, neurons)."""
    neuron = population.neuron
    given = {name: values.astype(np.float32) for name, values in population.parameters.items()}
    given |= dict(zip(neuron.ports, np.moveaxis(sums, 2, 0), strict=True))
    for name, recorded in trace.states.items():
        given[name] = delayed(recorded.reshape(*sums.shape[:2], -1), 1)
        given[name][:, 0] = given[initial(name)]
    with np.errstate(all="ignore"):
        return list(evaluate(neuron.operations, FLOAT, given))

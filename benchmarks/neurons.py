"""Time other neurons against LIF, on the same synapses and at the same firing rate.

python -m benchmarks.neurons rewrites the table in docs/neurons.md.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

import spikeport as sp
from benchmarks.timing import duration, machine, markdown_table, race, seconds, write_section
from benchmarks.workloads import WORKLOADS, Workload
from spikeport.compile.dequantize import dequantize
from spikeport.graph import GeneralPopulation, Network, Program
from spikeport.neurons import Neuron
from spikeport.neurons.adaptive_current_lif import adaptive_current_lif
from spikeport.neurons.adaptive_threshold_lif import adaptive_threshold_lif
from spikeport.neurons.refractory_lif import refractory_lif

NEURONS = adaptive_threshold_lif, adaptive_current_lif, refractory_lif
_SAMPLES = 16


def spikes(model: Network | Program, inputs: np.ndarray, layer: str) -> int:
    return sp.simulate(model, inputs[:_SAMPLES]).counts[layer].spikes


def with_neuron(workload: Workload, neuron: Neuron) -> Program:
    """Each layer's threshold is set in turn, so that it fires as often as the LIF layer does."""
    network, inputs = dequantize(workload.program), workload.inputs
    for number, lif in enumerate(network.populations):
        wanted = spikes(workload.program, inputs, lif.name)

        def changed(share: float, number: int = number, base: Network = network) -> Network:
            old = base.populations[number]
            level = float(old.parameters["threshold"]) * share
            values = {"threshold": level, "jump": level / 20}
            own = {name: x for name, x in values.items() if name in neuron.parameters}
            layers = list(base.populations)
            layers[number] = GeneralPopulation(old.name, old.shape, neuron, own)
            return replace(base, populations=tuple(layers))

        def excess(share: float, name: str = lif.name, wanted: int = wanted) -> int:
            return spikes(changed(share), inputs, name) - wanted

        network = changed(brentq(excess, 1e-3, 4, rtol=1e-3))
    return sp.quantize(network, inputs[:_SAMPLES], check=False)


def main() -> None:
    rows = []
    for case in ("W1", "W2"):
        workload = WORKLOADS[case]()
        programs = {"lif": workload.program} | {x.name: with_neuron(workload, x) for x in NEURONS}
        jobs = {
            name: lambda program=program, x=workload.inputs: sp.simulate(program, x, threads=1)
            for name, program in programs.items()
        }
        work = {name: sum(x.acs for x in job().counts.values()) for name, job in jobs.items()}
        times = race(jobs, 15)
        rows += [
            [
                case,
                name,
                f"{work[name] / work['lif']:.2f}",
                duration(taken),
                f"{taken / times['lif']:.2f}",
            ]
            for name, taken in times.items()
        ]
    table = markdown_table(["Workload", "Neuron", "ACs / LIF's", "Time", "Time / LIF's"], rows)

    layers = tuple(
        replace(x, voltage_decay=np.arange(x.size)) for x in workload.program.populations
    )
    new = replace(workload.program, populations=layers)
    compiling = seconds(lambda: sp.simulate(new, workload.inputs[:1, :1])) / len(layers)
    text = f"{table}\n\nCompiling an update takes {duration(compiling)}. {machine()}."
    print(text)
    write_section("neurons.md", "speed", text)


if __name__ == "__main__":
    main()

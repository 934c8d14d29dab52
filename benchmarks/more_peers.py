"""Peers that are not dense torch: Brian2's C++ mode, and the published CNN written by hand."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import KEEP, Job
from benchmarks.workloads import Workload


def brian2_standalone(workload: Workload) -> Callable[[], tuple[float, int]]:
    """Builds once. Each call gives the seconds of Brian2's own run loop, and its spikes."""
    import brian2 as b

    program, inputs = workload.program, workload.inputs[0]
    (layer,) = program.populations
    b.device.reinit()
    b.set_device("cpp_standalone", build_on_run=False)
    b.prefs.core.default_float_dtype = np.float32
    step, channel = np.nonzero(inputs)
    dt = b.defaultclock.dt
    source = b.SpikeGeneratorGroup(inputs.shape[1], channel, step * dt)
    neurons = b.NeuronGroup(layer.size, "v : 1", threshold=f"v > {layer.threshold}", reset="v = 0")
    neurons.run_regularly(f"v *= {KEEP}", when="after_resets")
    monitor = b.SpikeMonitor(neurons)
    network = b.Network(source, neurons, monitor)
    network.schedule = ["start", "groups", "thresholds", "resets", "synapses", "end"]
    for each in program.projections:
        weights = each.weights.to_matrix().tocoo()
        synapses = b.Synapses(neurons if each.delay else source, neurons, "w : 1", on_pre="v += w")
        synapses.connect(i=weights.col, j=weights.row)
        synapses.w = weights.data
        network.add(synapses)
    network.run(len(inputs) * dt)
    folder = tempfile.TemporaryDirectory()
    device = b.get_device()
    device.build(folder.name, run=False)

    def run() -> tuple[float, int]:
        device.run(folder.name, with_output=False)
        return device._last_run_time, int(monitor.num_spikes)

    return run


def published_cnn(path: Path, inputs: np.ndarray) -> Job:
    """The NIR file's own layers, with pooling left as pooling, channels last."""
    import nir

    graph = nir.read(path, type_check=False)
    following, nodes, name = dict(graph.edges), [], "input"
    while (name := following[name]) != "output":
        nodes.append(graph.nodes[name])
    weights = [torch.tensor(getattr(node, "weight", 0.0)) for node in nodes]
    frames = (
        torch.from_numpy(inputs).float().permute(1, 0, 3, 4, 2).contiguous().permute(0, 1, 4, 2, 3)
    )

    def run() -> Tensor:
        voltages: dict[int, Any] = {}
        outputs = []
        for x in frames:
            for index, (node, weight) in enumerate(zip(nodes, weights, strict=True)):
                if isinstance(node, nir.Conv2d):
                    x = torch.conv2d(x, weight, None, tuple(node.stride), tuple(node.padding))
                elif isinstance(node, nir.SumPool2d):
                    x = functional.avg_pool2d(x, 2, divisor_override=1)
                elif isinstance(node, nir.IF):
                    voltage = voltages[index] = x.add_(voltages.get(index, 0))
                    fired = voltage > 1
                    voltage.masked_fill_(fired, 0)
                    x = fired.float()
                else:
                    x = x.flatten(1) if isinstance(node, nir.Flatten) else x @ weight.T
            outputs.append(x)
        return torch.stack(outputs)

    return run

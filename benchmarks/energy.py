"""A full energy report on W1, against NeuroBench's count of the same operations."""

import contextlib
import io
import itertools
import tempfile
from pathlib import Path

import snntorch as snn
import torch
from torch import Tensor, nn

import spikeport as sp
from benchmarks.timing import race, seconds
from benchmarks.workloads import WORKLOADS


def snntorch_model(sizes: tuple[int, ...]) -> nn.Sequential:
    model = nn.Sequential()
    for fan_in, size in itertools.pairwise(sizes):
        neurons = snn.Leaky(0.9, reset_mechanism="zero", init_hidden=True, output=size == sizes[-1])
        model.extend([nn.Linear(fan_in, size, bias=False), neurons])
    return model


def neurobench_acs(model: nn.Module, inputs: Tensor) -> float:
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics.workload import SynapticOperations
    from neurobench.models import SNNTorchModel

    data = torch.utils.data.TensorDataset(inputs, torch.zeros(len(inputs)))
    loader = torch.utils.data.DataLoader(data, batch_size=500)
    benchmark = Benchmark(SNNTorchModel(model), loader, [], [], [[], [SynapticOperations]])
    with contextlib.redirect_stdout(io.StringIO()):
        return float(benchmark.run(quiet=True)["SynapticOperations"]["Effective_ACs"])


def times() -> dict[str, float]:
    workload = WORKLOADS["W1"]()
    program, inputs = workload.program, workload.inputs
    model = snntorch_model(tuple(node.size for node in program.nodes.values()))
    for linear, projection, layer in zip(
        model[::2], program.projections, program.populations, strict=True
    ):
        linear.weight.data = torch.tensor(projection.weights.values / layer.threshold).float()

    def report() -> sp.EnergyReport:
        return sp.energy_report(sp.simulate(program, inputs, threads=1))

    with tempfile.TemporaryDirectory() as folder:
        ours = race(
            {
                "tables": lambda: str(report()),
                "page": lambda: report().save(Path(folder, "w1.html")),
            }
        )
    frames, counts = torch.from_numpy(inputs).float(), []
    theirs = seconds(lambda: counts.append(neurobench_acs(model, frames)))
    if abs(counts[0] / report().total.acs - 1) > 0.01:
        raise SystemExit("NeuroBench counts other ACs than we do.")
    return ours | {"NeuroBench": theirs}

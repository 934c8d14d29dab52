"""One training step (forward, backward and Adam) of the same network in three libraries."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.timing import Job
from spikeport.train import LIF, SpikeLinear

SHAPES = {
    "1019-128-128-7, 64 x 40 steps": ((1019, 128, 128, 7), 64, 40, 0.025, False),
    "784-300-10, 128 x 25 steps": ((784, 300, 10), 128, 25, 0.12, False),
    "700-256 (recurrent)-20, 32 x 100 steps": ((700, 256, 20), 32, 100, 0.03, True),
}


def _step(model: nn.Module, counts: Callable[[], Tensor], labels: Tensor) -> Job:
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def run() -> None:
        with torch.enable_grad():
            optimizer.zero_grad()
            nn.functional.cross_entropy(counts(), labels).backward()
            optimizer.step()

    return run


def jobs(
    sizes: tuple[int, ...], samples: int, steps: int, density: float, loop: bool
) -> dict[str, Job]:
    import snntorch as snn
    from spikingjelly.activation_based import functional, layer, neuron

    from benchmarks.peers import JellyFeedback

    torch.manual_seed(0)
    inputs, labels = (
        (torch.rand(samples, steps, sizes[0]) < density).float(),
        torch.arange(samples) % 7,
    )
    time_first = inputs.transpose(0, 1).contiguous()
    ours, snntorch, jelly = nn.Sequential(), nn.Sequential(), nn.Sequential()
    for index, (fan_in, size) in enumerate(itertools.pairwise(sizes)):
        recurrent = loop and not index
        linears = [
            kind(fan_in, size, bias=False) for kind in (SpikeLinear, nn.Linear, layer.Linear)
        ]
        for each in linears:
            each.weight.data = linears[0].weight.data * (3 if each is linears[0] else 1)
        ours.extend([linears[0], LIF(recurrent=size if recurrent else None)])
        settings = {"beta": 0.9, "reset_mechanism": "zero", "init_hidden": True}
        cell = snn.RLeaky(linear_features=size, **settings) if recurrent else snn.Leaky(**settings)
        snntorch.extend([linears[1], cell])
        node = neuron.LIFNode(10.0, False, detach_reset=True, step_mode="s" if recurrent else "m")
        if recurrent:
            node = layer.MultiStepContainer(JellyFeedback(node, nn.Linear(size, size, bias=False)))
        jelly.extend([linears[2], node])

    def in_snntorch() -> Tensor:
        for each in snntorch[1::2]:
            each.reset_mem()
        return sum(snntorch(frame) for frame in time_first)

    def in_jelly() -> Tensor:
        functional.reset_net(jelly)
        for each in jelly.modules():
            each.spikes = None
        return jelly(time_first).sum(0)

    return {
        "spikeport": _step(ours, lambda: ours(inputs).sum(1), labels),
        "snnTorch": _step(snntorch, in_snntorch, labels),
        "SpikingJelly": _step(jelly, in_jelly, labels),
    }

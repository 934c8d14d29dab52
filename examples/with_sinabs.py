"""A Sinabs CNN on event counts. Its neurons subtract, burst and have a floor, and keep all that."""

import sinabs.layers as sl
import torch
from torch import nn

import spikeport as sp

torch.manual_seed(0)
net = nn.Sequential(
    sl.FlattenTime(),
    nn.Conv2d(2, 4, 3, bias=False),
    sl.IAFSqueeze(batch_size=8, min_v_mem=-1.0),
    sl.SumPool2d(2),
    nn.Flatten(),
    nn.Linear(4 * 5 * 5, 10, bias=False),
    sl.IAFSqueeze(batch_size=8),
    sl.UnflattenTime(8),
)

counts = torch.poisson(torch.full((16, 30, 2, 12, 12), 0.3))
program = sp.quantize(sp.from_torch(net, counts), counts, weight_bits=6)
print(f"{sp.energy_report(sp.simulate(program, counts)).synaptic_pj:,.0f} pJ a sample")
print(sp.verify(program, counts, samples=2))

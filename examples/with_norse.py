"""A recurrent Norse network with a leaky readout, exported as a Lava package."""

import norse.torch as norse
import torch
from torch import nn

import spikeport as sp

torch.manual_seed(0)
net = norse.SequentialState(
    norse.LIFRecurrentCell(16, 32, norse.LIFParameters(v_th=torch.tensor(0.4))),
    nn.Linear(32, 4, bias=False),
    norse.LICell(),
)

inputs = (torch.rand(32, 40, 16) < 0.2).float()
program = sp.quantize(sp.from_torch(net, inputs), inputs)
sp.export(program, "norse_in_lava", to="lava")
print(sp.verify(program, inputs, samples=2))

"""A SpikingJelly CNN in multi-step mode. Batch norm folds away, and max pooling becomes an OR."""

import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

import spikeport as sp

torch.manual_seed(0)
net = nn.Sequential(
    layer.Conv2d(2, 8, 3, padding=1, bias=False),
    layer.BatchNorm2d(8),
    neuron.IFNode(),
    layer.MaxPool2d(2),
    layer.Flatten(),
    layer.Linear(8 * 6 * 6, 10),
    neuron.LIFNode(v_threshold=0.1),
)
functional.set_step_mode(net, "m")

# Examples are always (samples, steps, ...). The import finds out that this module takes time first.
inputs = (torch.rand(32, 20, 2, 12, 12) < 0.2).float()
network = sp.from_torch(net, inputs)
program = sp.quantize(network, inputs)
print(sp.fit(program))
print(sp.verify(program, inputs, samples=2))

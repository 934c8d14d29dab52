"""Ordinary networks to set beside a spiking one. Each factory gives a module and its own example.

spikeport energy spikeport-demo/pulses.spk examples/baselines.py:lstm \\
    examples/baselines.py:iifnet56 spikeport-demo/test.npz
"""

import torch
from torch import Tensor, nn

from spikeport.cnn_edge.image_models import image_model
from spikeport.pulses import Encoder
from spikeport.pulses.networks import LstmBaseline


def lstm() -> tuple[nn.Module, Tensor]:
    return LstmBaseline(Encoder(), classes=7), torch.zeros(1, 40, 2)


def iifnet56() -> tuple[nn.Module, Tensor]:
    return image_model("iifnet56"), torch.zeros(1, 3, 224, 224)

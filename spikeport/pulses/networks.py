"""The pulse paper's networks, and ours. All take (trains, pulses, ...)."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from spikeport.pulses.encoding import Encoder
from spikeport.train.neurons import LIF
from spikeport.train.surrogates import Rectangle
from spikeport.train.synapses import SpikeLinear

HIDDEN = 128
PAPER_PULSES = 20


def spiking_layers(inputs: int, sizes: tuple[int, ...], as_paper: bool) -> nn.Sequential:
    """Without biases. The paper's neurons keep 0.3 of their voltage and fire above zero.

    Its rectangular surrogate can lose a whole class for good, so ours have a fast sigmoid.
    """
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, size in enumerate(sizes, start=1):
        layers[f"fc{number}"] = synapses = SpikeLinear(inputs, size, bias=False)
        layers[f"lif{number}"] = _paper_neurons() if as_paper else LIF(keep=0.9, threshold=1.0)
        synapses.weight.data *= 1 if as_paper else 4
        inputs = size
    return nn.Sequential(layers)


def _paper_neurons(keep: float = 0.3) -> LIF:
    return LIF(keep, threshold=0.0, surrogate=Rectangle(0.25))


class Embeddings(nn.Module):
    """Eq. 8 to 10: from direct coding's two indices to 120 + 8 values."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.interval = nn.Embedding(encoder.time_channels, HIDDEN - 8)
        self.width = nn.Embedding(encoder.channels - encoder.time_channels, 8)

    def forward(self, indices: Tensor) -> Tensor:
        return torch.cat([self.interval(indices[..., 0]), self.width(indices[..., 1])], dim=2)


def direct_snn(encoder: Encoder, classes: int) -> nn.Sequential:
    """Section 3.2. The coding layer has no state, and compiling folds the embeddings into it."""
    front = {
        "embed": Embeddings(encoder),
        "fc0": nn.Linear(HIDDEN, HIDDEN, bias=False),
        "coder": _paper_neurons(keep=0),
    }
    return nn.Sequential(
        OrderedDict(front | dict(spiking_layers(HIDDEN, (HIDDEN, classes), True).named_children()))
    )


def rate_loss(spikes: Tensor, labels: Tensor) -> Tensor:
    """Eq. 17, with the minus sign that it lacks in print.

    Rates are squeezed into 0.01 to 0.99. Clamping them would stop the gradient of a silent class.
    """
    rates = 0.01 + 0.98 * spikes.mean(dim=1)
    wanted = nn.functional.one_hot(labels, rates.shape[1]).to(rates.dtype)
    return nn.functional.binary_cross_entropy(rates, wanted, reduction="sum") / len(labels)


class LstmBaseline(nn.Module):
    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__()
        self.embed, self.lstm = Embeddings(encoder), nn.LSTM(HIDDEN, HIDDEN, batch_first=True)
        self.head = nn.Linear(HIDDEN, classes)

    def forward(self, indices: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(self.embed(indices))[0][:, -1])
        return logits


class _FixedLength(nn.Module):
    """Takes 20 pulses at a time, and averages over a longer train."""

    def __init__(self, encoder: Encoder, *layers: nn.Module) -> None:
        super().__init__()
        self.embed, self.layers = Embeddings(encoder), nn.Sequential(*layers)

    def forward(self, indices: Tensor) -> Tensor:
        images = self.embed(indices).reshape(-1, 1, PAPER_PULSES, HIDDEN)
        logits: Tensor = self.layers(images).unflatten(0, (len(indices), -1)).mean(dim=1)
        return logits


def cnn_baseline(encoder: Encoder, classes: int) -> nn.Module:
    """The paper gives no sizes for this or the MLP."""
    first = nn.Conv2d(1, 8, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()
    second = nn.Conv2d(8, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()
    return _FixedLength(
        encoder, *first, *second, nn.Flatten(), nn.Linear(PAPER_PULSES * HIDDEN, classes)
    )


def mlp_baseline(encoder: Encoder, classes: int) -> nn.Module:
    hidden = nn.Linear(PAPER_PULSES * HIDDEN, HIDDEN), nn.ReLU()
    return _FixedLength(encoder, nn.Flatten(), *hidden, nn.Linear(HIDDEN, classes))

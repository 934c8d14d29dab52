"""The pulse paper's improved SNN, and its training."""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.pulses.encoding import LtsEncoder
from spikeport.pulses.simulator import PAPER_EMITTERS, simulate_trains
from spikeport.train.neurons import LIF
from spikeport.train.surrogates import Rectangle

PAPER_NOISE = (0.0, 0.5)


def improved_snn(inputs: int, classes: int, hidden: tuple[int, ...] = (128, 128)) -> nn.Sequential:
    """Section 3.4: LIF layers without bias, which keep 0.3 of their voltage and fire above zero."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, size in enumerate((*hidden, classes), start=1):
        layers[f"fc{number}"] = nn.Linear(inputs, size, bias=False)
        layers[f"lif{number}"] = LIF(keep=0.3, threshold=0.0, surrogate=Rectangle(0.25))
        inputs = size
    return nn.Sequential(layers)


def rate_loss(spikes: Tensor, labels: Tensor) -> Tensor:
    """Eq. 17, with the minus sign that it lacks in print.

    Rates are squeezed into 0.01 to 0.99. Clamping them would stop the gradient of a silent class.
    """
    rates = 0.01 + 0.98 * spikes.mean(dim=1)
    wanted = nn.functional.one_hot(labels, rates.shape[1]).to(rates.dtype)
    return nn.functional.binary_cross_entropy(rates, wanted, reduction="sum") / len(labels)


def train_recognizer(
    encoder: LtsEncoder,
    batches: int = 1500,
    seed: int = 0,
    on_batch: Callable[[float], None] = lambda loss: None,
) -> nn.Sequential:
    """Train as in Section 4.1, but on fresh trains in each batch. `on_batch` gets the loss."""
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = improved_snn(encoder.channels, len(PAPER_EMITTERS))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    for _ in range(batches):
        trains = simulate_trains(64, 20, PAPER_NOISE, PAPER_NOISE, seed=rng)
        spikes = torch.from_numpy(encoder(trains.arrivals, trains.widths)).float()
        loss = rate_loss(model(spikes), torch.from_numpy(trains.labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        on_batch(loss.item())
    return model

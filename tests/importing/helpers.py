import numpy as np
import torch
from torch import nn

import spikeport as sp


class Model(nn.Module):
    """A module from a forward function and named parts."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, inputs):
        return self.run(self, inputs)


def strong(module, gain=3):
    """Larger weights, so that an untrained model fires."""
    with torch.no_grad():
        for each in module.modules():
            if isinstance(each, nn.Linear | nn.Conv1d | nn.Conv2d):
                each.weight.mul_(gain).add_(each.weight.std() / 4)
    return module


def spikes(*shape, density=0.3):
    return (torch.rand(shape) < density).float()


def assert_same(module, shape, run=None, steps=20, backends=(), make=spikes, **options):
    """Import on one example, then compare on fresh inputs. `run` gives (samples, steps, ...)."""
    network = sp.from_torch(module, make(4, steps, *shape), **options)
    fresh = make(4, steps, *shape)
    with torch.no_grad():
        expected = (run or module)(fresh).numpy()
    output = sp.simulate(network, fresh).output
    assert expected.std() > 0
    np.testing.assert_allclose(output, expected, atol=1e-4 * np.abs(expected).max())

    program = sp.quantize(network)
    if backends:
        assert sp.verify(program, fresh[:2], backends).ok
    # Rounding moves single spikes, but not what the layer does.
    totals, wanted = sp.simulate(program, fresh).output.sum(axis=1), expected.sum(axis=1)
    assert np.abs(totals - wanted).sum() <= 0.15 * np.abs(wanted).sum()
    return network


def assert_same_answer(network, run, inputs):
    """`run` gives scores, or all steps: as (samples, steps, scores), or in a list."""
    with torch.no_grad():
        expected = run(inputs)
    if isinstance(expected, list):
        expected = torch.stack(expected, 1)
    expected = (expected.sum(1) if expected.ndim == 3 else expected).numpy()
    assert expected.std() > 0
    scores = sp.simulate(network, inputs).scores
    np.testing.assert_allclose(scores, expected, atol=1e-4 * np.abs(expected).max())


ALL = ("brian2", "lava")

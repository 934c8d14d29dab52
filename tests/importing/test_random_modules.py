"""A random module is refused, or equals its import on input of other lengths and strengths."""

import copy
import random

import norse.torch as norse
import numpy as np
import sinabs.layers as sl
import snntorch as snn
import torch
from spikingjelly.activation_based import neuron
from torch import nn

import spikeport as sp
from spikeport.train import LI, LIF
from tests.importing.helpers import strong
from tests.importing.test_readouts import ANY_LENGTH, ONE_LENGTH, STEPS

MODULES = 60


def stepped(step):
    return lambda layer, drive: torch.stack([step(layer, each) for each in drive.unbind(1)], 1)


def whole(layer, drive):
    return layer(drive)


def time_first(layer, drive):
    result = layer(drive.transpose(0, 1))
    return (result[0] if isinstance(result, tuple) else result).transpose(0, 1)


SPIKING = [
    (lambda: LIF(0.8, recurrent=9), whole),
    (lambda: LIF(0.9, reset="subtract", current_keep=0.4), whole),
    (lambda: snn.Leaky(0.85, init_hidden=True), stepped(whole)),
    (lambda: snn.Synaptic(0.5, 0.8, init_hidden=True), stepped(whole)),
    (lambda: neuron.LIFNode(v_threshold=0.4, step_mode="m"), time_first),
    (lambda: neuron.IFNode(v_reset=None), stepped(whole)),
    (lambda: norse.LIF(norse.LIFParameters(v_th=torch.tensor(0.2))), time_first),
    (sl.IAF, whole),
]
INTEGRATING = [
    (lambda: LI(0.7), whole),
    (norse.LI, time_first),
    (lambda: sl.ExpLeak(3.0), whole),
    (lambda: snn.Leaky(0.8, reset_mechanism="none"), stepped(lambda layer, x: layer(x)[1])),
]
PREPARATIONS = [
    *[lambda x: x] * 8,
    lambda x: x * 0.7 + 0.05,
    lambda x: x * STEPS / x.shape[1],
    lambda x: x[:, :STEPS],
    lambda x: x / 4 if x.max() > 3 else x,
    lambda x: x / x.max().item(),
]
READOUTS = [read for kind, read in (ANY_LENGTH | ONE_LENGTH).items() if "list" not in kind]


class RandomModule(nn.Module):
    def __init__(self, choose):
        super().__init__()
        self.presentation = choose(["samples first", "time first", "held"])
        self.prepare, self.read = choose(PREPARATIONS), choose(READOUTS)
        layers = [choose(SPIKING) for _ in range(choose([1, 2]))] + [choose(INTEGRATING)]
        self.runs = [run for _, run in layers]
        self.neurons = nn.ModuleList(make() for make, _ in layers)
        sizes = [7, *[9] * (len(layers) - 1), 3]
        self.synapses = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.head, self.top = nn.Linear(9, 3), nn.Linear(3, 2)

    def forward(self, inputs):
        if self.presentation == "held":
            inputs = inputs[:, None].repeat(1, STEPS, 1)
        elif self.presentation == "time first":
            inputs = inputs.transpose(0, 1)
        sent = [self.prepare(inputs)]
        for run, neurons, synapses in zip(self.runs, self.neurons, self.synapses, strict=True):
            sent.append(run(neurons, synapses(sent[-1])))
        return self.read(self, *sent[-2:])

    def scores(self, inputs):
        arranged = {"held": inputs[:, 0], "time first": inputs.transpose(0, 1)}
        with torch.no_grad():
            result = copy.deepcopy(self)(arranged.get(self.presentation, inputs))
        return (result.sum(1) if result.ndim == 3 else result).numpy()


def test_random_modules_are_refused_or_equal():
    imported = other_lengths = 0
    for seed in range(MODULES):
        choose = random.Random(seed).choice
        torch.manual_seed(seed)
        module, graded = strong(RandomModule(choose), 2), choose([False, True])

        def inputs(steps, strength, module=module, graded=graded):
            noise = torch.rand(8, 1 if module.presentation == "held" else steps, 7)
            return noise * strength if graded else (noise < 0.3).float() * np.ceil(strength)

        try:
            network = sp.from_torch(module, inputs(STEPS, 1))
        except sp.SpikeportError:
            continue
        imported += 1
        other_lengths += network.input.steps is None
        for steps, strength in [(STEPS, 0.3), (STEPS, 5), (7, 2), (45, 1)]:
            fresh = inputs(network.input.steps or steps, strength)
            expected = module.scores(fresh)
            error = np.abs(sp.simulate(network, fresh).scores - expected).max(axis=1)
            # A voltage within rounding of its threshold may send one sample another way.
            assert np.sum(error > 1e-4 * max(np.abs(expected).max(), 1)) <= 1, seed
    assert imported >= 0.75 * MODULES and other_lengths >= 0.25 * MODULES

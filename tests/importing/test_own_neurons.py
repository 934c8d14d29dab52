"""Neurons that are written by hand, and the frameworks' that are known only by tracing."""

import norse.torch as norse
import numpy as np
import pytest
import sinabs
import torch
from sinabs import layers as sl
from spikingjelly.activation_based import functional as jelly
from spikingjelly.activation_based import lava_exchange, neuron
from torch import nn
from torch.nn import functional

import spikeport as sp
from spikeport.graph import Convolution, Population
from spikeport.train import LIF, EnergyMeter
from tests.importing.helpers import Model, assert_same_answer, spikes, strong
from tests.importing.styles import STYLES


@pytest.mark.parametrize("name", STYLES)
def test_each_style_of_research_code_keeps_its_scores(name):
    module, make, run = STYLES[name]()
    assert_same_answer(sp.from_torch(module.eval(), make()), run, make())


@pytest.mark.parametrize("name", ["izhikevich_in_place", "ternary_and_whole_number_spikes"])
def test_a_traced_neuron_keeps_its_scores_in_integers_and_verifies(name):
    module, make, run = STYLES[name]()
    inputs = torch.cat([make() for _ in range(8)])
    program = sp.quantize(sp.from_torch(module.eval(), inputs), inputs)
    expected = run(inputs).detach().numpy()
    assert np.abs(sp.simulate(program, inputs).scores - expected).sum() < 0.05 * abs(expected).sum()
    assert sp.verify(program, inputs[:1], ["brian2"]).ok


class Stepping(nn.Module):
    """`step` takes the drive, the state and the step's number, and gives (output, state)."""

    def __init__(self, step, start=0):
        super().__init__()
        self.step, self.start = step, start

    def forward(self, inputs):
        state, sent = self.start(inputs[:, 0]) if callable(self.start) else self.start, []
        for t, drive in enumerate(inputs.unbind(1)):
            output, state = self.step(drive, state, t)
            sent.append(output)
        return torch.stack(sent, 1)


def between_layers(*neurons):
    return strong(nn.Sequential(nn.Linear(6, 8), *neurons, nn.Linear(8, 3))).eval()


def above(value, level=1):
    return (value > level).float()


def lif(x, v, t):
    return above(v := 0.9 * v + x), v - above(v)


def adapting(x, state, t):
    v, threshold = 0.9 * state[0] + x, 1 + state[1]
    fired = above((v - threshold) / threshold, 0)
    return fired, (v - fired * threshold, 0.9 * state[1] + 0.2 * fired)


def by_indices(x, v, t):
    fired = above(v := 0.9 * v + x)
    v[torch.where(v > 1)] = 0
    return fired, v


def inhibiting(x, state, t):
    v, fired = state
    v = 0.9 * v * (1 - fired) + x - 0.3 * (fired.sum(1, keepdim=True) - fired)
    return above(v), (v, above(v))


def stacked(x, state, t):
    state = state * torch.tensor([0.9, 0.8])
    fired = above(v := state[..., 0] + x, 1 + state[..., 1])
    return fired, torch.stack([v * (1 - fired), state[..., 1] + fired], -1)


# With what each sends, and whether it is LIF.
NEURONS = {
    "plain": (lif, 0, "spikes", True),
    "learnt start": (lif, torch.linspace(0, 1, 8), "spikes", True),
    "millivolts": (
        lambda x, v, t: (z := above(v := v + (20 * x - v - 65) / 5, -55), v - z * (v + 70)),
        -65.0,
        "spikes",
        True,
    ),
    "indices": (by_indices, 0, "spikes", True),
    "rounded sigmoid": (
        lambda x, v, t: (z := torch.sigmoid((v := 0.9 * v + x) - 1).round(), v - z),
        0,
        "spikes",
        True,
    ),
    "inhibition": (inhibiting, lambda x: (torch.zeros_like(x),) * 2, "spikes", True),
    "no state": (lambda x, v, t: (above(x, 0.5), v), 0, "spikes", True),
    "own first step": (
        lambda x, v, t: (z := above(v := x if v is None else v + (x - v) / 2), v * (1 - z)),
        None,
        "spikes",
        False,
    ),
    "relative threshold": (adapting, (0, 0), "spikes", False),
    "scaled ternary": (
        lambda x, v, t: (z := 0.7 * above(v := 0.9 * v + x) - 0.7 * above(-v), v - z),
        0,
        "signed spikes",
        False,
    ),
    "bursts": (
        lambda x, v, t: (z := ((v := v + x) / 0.4).floor().clamp(0, 3) * 0.4, v - z),
        0.2,
        "counts",
        True,
    ),
    "graded spikes": (
        lambda x, v, t: ((v := 0.9 * v + x) * above(v), v * (1 - above(v))),
        0,
        "events",
        False,
    ),
    "delta": (
        lambda x, sent, t: (z := functional.hardshrink(x - sent, 0.3), sent + z),
        0,
        "events",
        False,
    ),
}


@pytest.mark.parametrize("kind", NEURONS)
def test_a_neuron_keeps_its_name_and_what_it_sends(kind):
    step, start, sends, is_lif = NEURONS[kind]
    net = between_layers(Stepping(step, start))
    network = sp.from_torch(net, spikes(2, 6, 6))
    assert_same_answer(network, net, spikes(4, 40, 6))
    assert list(network.nodes) == ["input", "1", "output"]
    layer = network.population("1")
    assert (layer.neuron.sends, isinstance(layer, Population)) == (sends, is_lif)
    assert len(network.incoming("1")) == 1 + (kind == "inhibition")


@pytest.mark.parametrize(
    "step",
    [
        lambda x, v, t: lif(x * torch.linspace(2, 0.5, 8)[t], v, t),
        lambda x, v, t: (z := above(v := 0.9 * v + x, 1 + 0.1 * t), v - z),
    ],
)
def test_settings_for_each_step_fix_the_number_of_steps(step):
    net = between_layers(Stepping(step))
    network = sp.from_torch(net, spikes(2, 8, 6))
    assert (network.input.steps, list(network.nodes)) == (8, ["input", "1", "output"])
    assert_same_answer(network, net, spikes(9, 8, 6))


def test_a_state_may_pass_through_weights():
    mixing = torch.rand(8, 8) / 6
    net = between_layers(
        Stepping(lambda x, v, t: (above(v := v @ mixing + x), v), torch.zeros_like)
    )
    assert_same_answer(sp.from_torch(net, spikes(2, 6, 6)), net, spikes(4, 40, 6))


def test_neurons_that_run_backward_are_refused():
    net = Model(lambda net, x: net.lif(x.flip(1)).flip(1), lif=Stepping(lif))
    with pytest.raises(sp.SpikeportError, match=r"^lif: it takes later steps before"):
        sp.from_torch(net, spikes(2, 6, 6))


def test_a_step_gets_its_first_state_from_the_module():
    class Cell(nn.Module):
        def init_state(self, samples):
            return torch.full((samples, 6), 0.7)

        def forward(self, x, v):
            return lif(x * 0.45, v, 0)

    network = sp.from_torch(Cell(), spikes(2, 6, 6))
    assert_same_answer(network, lambda x: Stepping(lif, 0.7)(x * 0.45), spikes(4, 9, 6))


def test_a_chaotic_neuron_is_not_refused_for_its_rounding():
    def step(x, state, t):
        v, u = state
        v = v + (0.04 * v * v + 5 * v + 140 - u + 10 * x)
        fired = above(v, 30)
        return fired, (v.masked_fill(v > 30, -56), u + 0.2 * (2 * v - u) - 16 * fired)

    net = strong(nn.Sequential(nn.Linear(30, 128), Stepping(step, (-65.0, -99.0))))
    assert_same_answer(sp.from_torch(net, spikes(2, 80, 30)), net, spikes(2, 6, 30))


def test_states_may_share_one_tensor():
    net = between_layers(Stepping(stacked, lambda x: torch.zeros(*x.shape, 2)))
    assert_same_answer(sp.from_torch(net, spikes(2, 6, 6)), net, spikes(4, 40, 6))


def random_step(rng):
    """Two states, each updated by a few random operations."""
    keep, level = (torch.tensor(rng.uniform(0.4, 0.9, 8), dtype=torch.float32) for _ in range(2))
    changes = [
        lambda v, w, x, z: v * keep,
        lambda v, w, x, z: v + (x - v) / 3,
        lambda v, w, x, z: v - 0.2 * w.clamp(-2, 2),
        lambda v, w, x, z: v * (1 - z),
        lambda v, w, x, z: v - z * level,
        lambda v, w, x, z: torch.where(w > level, v * 0.5, v),
        lambda v, w, x, z: v.masked_fill(z != 0, -0.1),
        lambda v, w, x, z: torch.maximum(v, -level),
        lambda v, w, x, z: v.clone().add_(z, alpha=0.3),
        lambda v, w, x, z: v + 0.1 * x * w.abs().clamp(max=1),
    ]
    outputs = [
        lambda v, w: above(v, level + 0.1 * w),
        lambda v, w: (above(v) - v.sigmoid()).detach() + v.sigmoid(),
        lambda v, w: (v > level).float() - (v < -level).float(),
        lambda v, w: v.clamp(0, 3).round(),
    ]
    plan = [(rng.integers(2), rng.choice(changes)) for _ in range(6)]
    fire, fires_at = rng.choice(outputs), rng.integers(7)

    def step(x, state, t):
        *states, z = state
        states = [0.8 * states[0] + x, 0.7 * states[1] + 0.3 * states[0]]
        for number, (which, change) in enumerate([*plan, (0, lambda v, *_: v)]):
            z = fire(*states) if number == fires_at else z
            states[which] = change(states[which], states[1 - which], x, z.round())
        return z, (*states, z)

    return step


@pytest.mark.parametrize("seed", range(20))
def test_random_neurons_keep_their_scores(seed):
    rng = np.random.default_rng(seed)
    starts = rng.choice([0, 0.25]), rng.choice([0, -0.5]), 0
    neurons = Stepping(random_step(rng), lambda x: [torch.full_like(x, each) for each in starts])
    net = between_layers(neurons)
    assert_same_answer(sp.from_torch(net, spikes(2, 5, 6)), net, spikes(3, 30, 6))


@pytest.mark.parametrize(
    ("step", "start", "message"),
    [
        (lambda x, v, t: lif(x + 0.1 * (v + x).exp(), v, t), 0, "`exp` is not"),
        (lambda x, v, t: lif(x / (1 + (v + x).abs()), v, t), 0, "divides by a value"),
        (lambda x, v, t: lif(x + 1e-9 * torch.randn_like(x), v, t), 0, "`randn_like` is not"),
        (lif, lambda x: torch.rand(x.shape), "noise, or state that an earlier call left"),
        (lambda x, v, t: lif(x, v * 0 if t == 6 else v, t), 0, "same thing at every step"),
        (lambda x, v, t: (above((v := v * 0.9j + x).imag), v), 0, "complex numbers"),
    ],
)
def test_what_no_neuron_can_do_is_refused_by_layer_and_line(step, start, message):
    with pytest.raises(sp.SpikeportError, match=rf"^1: .*{message}.*\n +test_own_neurons.py, line"):
        sp.from_torch(between_layers(Stepping(step, start)), spikes(2, 10, 6))


def test_an_ordinary_network_has_no_neurons():
    with pytest.raises(sp.SpikeportError, match="Sequential has no neurons"):
        sp.from_torch(between_layers(nn.ReLU()), spikes(2, 10, 6))


def test_output_names_a_traced_layer():
    net = between_layers(Stepping(lif))
    assert_same_answer(sp.from_torch(net, spikes(2, 6, 6), output="1"), net[:2], spikes(3, 9, 6))


def test_only_state_is_cleared_of_what_a_module_keeps():
    class Keeping(nn.Module):
        def __init__(self):
            super().__init__()
            self.mask = self.v = None

        def forward(self, x):
            x = x if self.mask is None else x * self.mask
            fired, self.v = lif(x, 0 if self.v is None else self.v, 0)
            return fired

    net, inputs = between_layers(Keeping()), spikes(3, 10, 6)
    net[1].mask = torch.rand(1, 8)
    expected = sum(net(frame) for frame in inputs.unbind(1)).detach()
    assert_same_answer(sp.from_torch(net, inputs), lambda x: expected, inputs)


def test_a_gate_is_the_product_of_two_layers():
    def forward(net, x):
        return net.head(net.left(net.fc1(x)) * net.right(net.fc2(x)))

    linear = {"fc1": nn.Linear(6, 8), "fc2": nn.Linear(6, 8), "head": nn.Linear(8, 3)}
    net = strong(Model(forward, left=LIF(), right=Stepping(lif), **linear))
    network, inputs = sp.from_torch(net, spikes(2, 6, 6)), spikes(8, 30, 6)
    assert_same_answer(network, net, inputs)
    assert [each.binary for each in network.populations] == [True, True, True, False]
    traces = sp.simulate(sp.quantize(network, inputs), inputs, record="all").traces
    both = traces["left"].output * traces["right"].output
    assert both.any() and np.array_equal(traces["neurons"].output, both)


@pytest.mark.parametrize("neurons", [LIF, lambda: Stepping(adapting, (0, 0))])
@pytest.mark.parametrize("window", [(2,), (3, 2, 1)])
def test_neurons_take_the_largest_of_pooled_currents(neurons, window):
    def forward(net, x):
        pooled = net.pool(net.conv(x.flatten(0, 1)) - 0.5) * -1.5
        return net.lif(pooled.unflatten(0, x.shape[:2])).flatten(2)

    net = Model(forward, conv=nn.Conv2d(2, 3, 3), pool=nn.MaxPool2d(*window), lif=neurons())
    network, inputs = sp.from_torch(net, spikes(2, 6, 2, 8, 8)), spikes(3, 20, 2, 8, 8)
    assert_same_answer(network, net, inputs)
    assert list(network.nodes) == ["input", "lif"] and len(network.projections) == window[0] ** 2
    assert window != (2,) or all(isinstance(x.weights, Convolution) for x in network.projections)


def attending(net, x):
    z = net.lif(net.fc(x)).unflatten(2, (2, 4)).tanh()
    return net.out((z @ z.transpose(2, 3)).flatten(2))


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (lambda: Model(attending, fc=nn.Linear(6, 8), lif=LIF(), out=LIF()), "as attention does"),
        (lambda: between_layers(neuron.PSN(T=4)), "^1: .*parallel spiking neuron"),
    ],
)
def test_what_retraining_cannot_mend_is_refused_by_its_name(net, message):
    for use in (sp.from_torch, lambda module, x: sp.energy_report(module, example=x)):
        with pytest.raises(sp.SpikeportError, match=message):
            use(net(), spikes(3, 4, 6))


def test_own_neurons_cost_what_a_frameworks_do():
    own, inputs = between_layers(Stepping(lif)), spikes(4, 20, 6)
    known = nn.Sequential(own[0], LIF(keep=0.9, reset="subtract"), own[2])
    energy = sp.energy_report(known, example=inputs).synaptic_pj
    assert sp.energy_report(own, example=inputs).synaptic_pj == pytest.approx(energy)
    with EnergyMeter(own, inputs)(inputs) as used:
        own(inputs)
    assert used.pj.item() == pytest.approx(energy)


def test_a_mask_by_comparison_does_not_make_a_network_spiking():
    net = Model(
        lambda net, x: net.b((y := net.a(x)) * (y > 0)), a=nn.Linear(6, 8), b=nn.Linear(8, 3)
    )
    assert sp.energy_report(net, example=torch.rand(2, 6)).total.macs == 6 * 8 + 8 * 3


JELLY = {
    "QIF": neuron.QIFNode,
    "Izhikevich": neuron.IzhikevichNode,
    "integer": neuron.ILIFNode,
    "Lava": lambda: lava_exchange.CubaLIFNode(0.3, 0.2),
}


@pytest.mark.parametrize("kind", JELLY)
def test_spikingjellys_other_neurons(kind):
    net = between_layers(JELLY[kind]())

    def run(inputs):
        jelly.reset_net(net)
        return [net(frame) for frame in inputs.unbind(1)]

    network = sp.from_torch(net, spikes(2, 6, 6))
    assert_same_answer(network, run, spikes(3, 15, 6))
    assert list(network.nodes) == ["input", "1", "output"]


@pytest.mark.parametrize("cell", [norse.LSNNCell, norse.LIFRefracCell])
def test_norses_other_cells(cell):
    net = strong(norse.SequentialState(nn.Linear(6, 8), cell(), nn.Linear(8, 3)), 10)

    def run(inputs):
        state, outputs = None, []
        for frame in inputs.unbind(1):
            output, state = net(frame, state)
            outputs.append(output)
        return outputs

    assert_same_answer(sp.from_torch(net, spikes(2, 6, 6)), run, spikes(3, 25, 6))


def test_sinabs_adaptive_neurons_with_several_spikes_a_step():
    net = strong(between_layers(sl.ALIF(3.0, 9.0, spike_fn=sinabs.activation.MultiSpike)), 2)
    network, inputs = sp.from_torch(net, spikes(2, 6, 6)), spikes(8, 25, 6)
    assert_same_answer(network, net, inputs)
    scores = sp.simulate(network, inputs).scores
    rounded = sp.simulate(sp.quantize(network, inputs), inputs).scores
    assert np.abs(rounded - scores).sum() < 0.05 * np.abs(scores).sum()

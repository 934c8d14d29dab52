"""`scores` are what the module returns, at any length or at the only one that it takes."""

import norse.torch as norse
import numpy as np
import pytest
import sinabs.layers as sl
import snntorch as snn
import torch
from spikingjelly.activation_based import neuron
from torch import nn
from torch.nn import functional

import spikeport as sp
from spikeport.train import LI, LIF
from tests.importing.helpers import Model, assert_same_answer, spikes, strong

STEPS = 12
RAMP = torch.linspace(0.1, 1, STEPS)


def running(values, join=torch.add, start=0, first=0):
    for frame in values.unbind(1)[first:]:
        start = join(start, frame)
    return start


# Each takes the model, its hidden spikes and its output voltages.
ANY_LENGTH = {
    "all steps": lambda net, s, v: v,
    "later steps": lambda net, s, v: v[:, 2:],
    "list of steps": lambda net, s, v: list(v.unbind(1)),
    "delayed": lambda net, s, v: functional.pad(v, (0, 0, 2, 0))[:, :-2],
    "sum": lambda net, s, v: s.sum(1),
    "mean": lambda net, s, v: s.mean(1).log_softmax(1),
    "total by length": lambda net, s, v: running(s) / s.shape[1],
    "total by a constant": lambda net, s, v: running(s) / STEPS,
    "total of later steps": lambda net, s, v: running(v, first=3),
    "last": lambda net, s, v: v[:, -1],
    "last but one": lambda net, s, v: net.head(s[:, -2]).sigmoid(),
    "third": lambda net, s, v: v[:, 2],
    "max": lambda net, s, v: v.max(1).values,
    "min": lambda net, s, v: v.amin(1) * 2 + 1,
    "head after max": lambda net, s, v: net.top(torch.max(v, dim=1)[0]),
    "running max": lambda net, s, v: running(v, torch.maximum, torch.tensor(-torch.inf)),
    "running max from zero": lambda net, s, v: running(v, torch.max, torch.zeros(1)),
    "moving average": lambda net, s, v: running(v, lambda old, new: 0.8 * old + 0.2 * new),
    "first steps": lambda net, s, v: v[:, :4].sum(1),
    "last steps": lambda net, s, v: v[:, -4:].mean(1),
    "inner steps": lambda net, s, v: v[:, 1:-1].amax(1),
    "softmax each step": lambda net, s, v: v.softmax(-1).mean(1),
    "softmax in a loop": lambda net, s, v: sum(each.softmax(1) for each in v.unbind(1)),
    "head before": lambda net, s, v: running(net.head(s)),
    "head after": lambda net, s, v: net.head(s.sum(1)),
    "head after a rate": lambda net, s, v: net.head(running(s) / s.shape[1]),
    "two layers": lambda net, s, v: net.head(s.mean(1)) + v.mean(1),
    "votes": lambda net, s, v: s.unflatten(2, (3, 3)).mean((1, 3)),
    "pooled": lambda net, s, v: functional.adaptive_avg_pool1d(v.transpose(1, 2), 1).squeeze(2),
}
ONE_LENGTH = {
    "weights": lambda net, s, v: (v * RAMP[:, None]).sum(1),
    "mask": lambda net, s, v: (v * (RAMP > 0.5)[:, None]).mean(1),
    "filled": lambda net, s, v: v.masked_fill((RAMP < 0.5)[:, None], -torch.inf).amax(1),
    "einsum": lambda net, s, v: torch.einsum("btc,t->bc", v, RAMP),
    "matmul": lambda net, s, v: v.transpose(1, 2) @ RAMP,
    "weights in a loop": lambda net, s, v: sum(RAMP[t] * v[:, t] for t in range(STEPS)),
    "stacked": lambda net, s, v: torch.stack([v[:, t] * RAMP[t] for t in range(STEPS)]).sum(0),
    "second half": lambda net, s, v: v[:, v.shape[1] // 2 :].sum(1),
    "every other": lambda net, s, v: v[:, ::2].sum(1),
    "head after softmax": lambda net, s, v: net.top(v.softmax(2)).sum(1),
    "rise": lambda net, s, v: v[:, -1] - v[:, 0],
    "longer window": lambda net, s, v: v[:, -500:].mean(1),
}


def with_readout(read):
    def forward(net, inputs):
        hidden = net.lif(net.fc1(inputs))
        return read(net, hidden, net.out(net.fc2(hidden)))

    linear = {"fc1": (7, 9), "fc2": (9, 3), "head": (9, 3), "top": (3, 2)}
    parts = {name: nn.Linear(*sizes) for name, sizes in linear.items()}
    return strong(Model(forward, lif=LIF(), out=LI(0.7), **parts))


@pytest.mark.parametrize("kind", ANY_LENGTH)
def test_a_readout_holds_at_any_length(kind):
    net = with_readout(ANY_LENGTH[kind])
    network = sp.from_torch(net, spikes(3, STEPS, 7))
    for steps in (5, STEPS, 70):
        assert_same_answer(network, net, spikes(4, steps, 7))


@pytest.mark.parametrize("kind", ONE_LENGTH)
def test_a_readout_of_one_length_refuses_others(kind):
    net = with_readout(ONE_LENGTH[kind])
    network = sp.from_torch(net, spikes(3, STEPS, 7))
    assert_same_answer(network, net, spikes(4, STEPS, 7))
    with pytest.raises(sp.SpikeportError, match="defined for 12 steps"):
        sp.simulate(network, spikes(4, 20, 7))


def test_two_steps_are_enough():
    net = with_readout(lambda net, s, v: (v * torch.tensor([[1.0], [2.0]])).sum(1))
    assert_same_answer(sp.from_torch(net, spikes(3, 2, 7)), net, spikes(4, 2, 7))


def test_logits_go_before_a_firing_rate():
    net = with_readout(lambda net, s, v: (s.mean(1), net.head(s), s))
    inputs = spikes(3, STEPS, 7)
    assert_same_answer(sp.from_torch(net, inputs), lambda x: net(x)[1], inputs)


def test_a_silent_example_does_not_hide_a_mean():
    net = with_readout(ANY_LENGTH["total by length"])
    net.lif.threshold = 500.0
    assert str(sp.from_torch(net, torch.zeros(2, STEPS, 7)).readout) == "mean"


@pytest.mark.parametrize("choose", [torch.argmax, lambda scores, dim: scores.max(dim)[1]])
def test_a_returned_class_is_the_prediction(choose):
    net = with_readout(lambda net, s, v: choose(v[:, -1], 1))
    inputs = spikes(40, 20, 7)
    network = sp.from_torch(net, spikes(2, STEPS, 7))
    assert np.array_equal(sp.simulate(network, inputs).predictions, net(inputs))


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda net, s, v: v.mean(1) + v.amax(1), "read out in different ways"),
        (lambda net, s, v: (v * v.softmax(1)).sum(1), "multiplies or divides|must run over all"),
        (lambda net, s, v: net.top(net.head(s.sum(1)).relu()), "Nor does a readout"),
        (lambda net, s, v: v.median(1).values, "`median`"),
    ],
)
def test_other_readouts_are_refused_and_the_layer_can_be_named(read, message):
    net, inputs = with_readout(read), spikes(3, STEPS, 7)
    with pytest.raises(sp.SpikeportError, match=message):
        sp.from_torch(net, inputs)
    assert sp.from_torch(net, inputs, output="out").output == "out"


def test_one_of_several_results_is_announced_or_chosen(caplog):
    net = with_readout(lambda net, s, v: {"spikes": s, "logits": v.amax(1), "rate": s.mean()})
    inputs = spikes(3, STEPS, 7)
    assert_same_answer(sp.from_torch(net, inputs), lambda x: net(x)["logits"], inputs)
    assert "result['logits'] is taken" in caplog.text
    network = sp.from_torch(net, inputs, output="spikes")
    assert_same_answer(network, lambda x: net(x)["spikes"], inputs)


def jelly_voltage(name, mode):
    def forward(net, drive):
        net.out.reset()
        for part in [drive.transpose(0, 1)] if mode == "m" else drive.unbind(1):
            net.out(part)
        return net.out.v if name == "v" else net.out.v_seq.amax(0)

    options = {"step_mode": mode, "store_v_seq": name == "v_seq"}
    return forward, neuron.LIFNode(v_threshold=float("inf") if mode == "s" else 1e9, **options)


def snntorch_voltage(net, drive):
    net.out.reset_mem()
    return sum((net.out(frame), net.out.mem)[1] for frame in drive.unbind(1))


def sinabs_voltage(net, drive):
    net.out.v_mem = torch.zeros(0)
    net.out(drive)
    return net.out.v_mem


VOLTAGES = {
    "v": lambda: jelly_voltage("v", "m"),
    "v, by steps": lambda: jelly_voltage("v", "s"),
    "v_seq": lambda: jelly_voltage("v_seq", "m"),
    "v_seq, by steps": lambda: jelly_voltage("v_seq", "s"),
    "mem": lambda: (snntorch_voltage, snn.Leaky(0.8, init_hidden=True, reset_mechanism="none")),
    "v_mem": lambda: (sinabs_voltage, sl.ExpLeak(4.0)),
    "state.v": lambda: (lambda net, drive: net.out(drive.transpose(0, 1))[1].v, norse.LI()),
}


@pytest.mark.parametrize("kind", VOLTAGES)
def test_a_voltage_is_read_where_its_framework_keeps_it(kind):
    read, out = VOLTAGES[kind]()
    net = Model(lambda net, x: read(net, net.fc(x)), fc=nn.Linear(7, 3), out=out)
    assert_same_answer(sp.from_torch(net, spikes(2, STEPS, 7)), net, spikes(3, 30, 7))


def late_class(samples):
    """The class is the group of channels that is active last. Another comes first."""
    labels, others = torch.randint(4, (2, samples, 1, 1))
    group, late = torch.arange(20) // 5, torch.arange(25)[:, None] >= 18
    rates = torch.where(late, 0.7 * (group == labels), 0.3 * (group == others)) + 0.03
    return (torch.rand(rates.shape) < rates).float(), labels.flatten()


@pytest.mark.parametrize(
    "read",
    [
        lambda v: v[:, -1],
        lambda v: v.amax(1),
        lambda v: (v * (torch.arange(25) >= 18)[:, None]).sum(1),
    ],
    ids=["last", "max", "mask"],
)
def test_a_trained_readout_keeps_its_accuracy_in_integers(read):
    body = nn.Sequential(nn.Linear(20, 32), LIF(0.7, 0.5), nn.Linear(32, 4), LI(0.7))
    net = Model(lambda net, x: read(net.body(x)), body=body)
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    for _ in range(50):
        inputs, labels = late_class(96)
        optimizer.zero_grad()
        functional.cross_entropy(net(inputs), labels).backward()
        optimizer.step()
    program = sp.quantize(sp.from_torch(net, inputs), inputs)
    inputs, labels = late_class(500)
    in_torch = float((net(inputs).argmax(1) == labels).float().mean())
    assert in_torch > 0.9
    assert sp.simulate(program, inputs).accuracy(labels) == pytest.approx(in_torch, abs=0.01)

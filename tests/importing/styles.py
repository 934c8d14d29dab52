"""Models in the styles of public research code. Each gives the module, its input and its scores."""

import math
from collections import namedtuple
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from tests.importing.helpers import Model, spikes, strong

STEPS, BATCH = 12, 4
Style = namedtuple("Style", "module make run")
STYLES = {}


def style(build):
    STYLES[build.__name__] = build
    return build


def sequences(*shape):
    return lambda: spikes(BATCH, STEPS, *shape)


def images(*shape):
    return lambda: torch.rand(BATCH, 1, *shape)


class Fire(torch.autograd.Function):
    @staticmethod
    def forward(context, excess):
        fired = torch.zeros_like(excess)
        fired[excess > 0] = 1.0
        return fired


@style
def fires_before_it_integrates():
    """Bare weights, a recurrent einsum, and a second loop for a readout that takes the maximum."""

    def forward(net, inputs):
        drive = torch.einsum("abc,cd->abd", (inputs, net.w1))
        syn, mem, out = (torch.zeros(BATCH, 10) for _ in range(3))
        sent, voltages = [], []
        for t in range(STEPS):
            arriving = drive[:, t] + torch.einsum("ab,bc->ac", (out, net.v1))
            out = Fire.apply(mem - 1.0)
            voltages.append(mem)
            sent.append(out)
            syn, mem = 0.8 * syn + arriving, (0.9 * mem + syn) * (1.0 - out.detach())
        voltages, sent = torch.stack(voltages, 1), torch.stack(sent, 1)
        drive = torch.einsum("abc,cd->abd", (sent, net.w2))
        filtered, level = torch.zeros(BATCH, 3), torch.zeros(BATCH, 3)
        levels = [level]
        for t in range(STEPS):
            filtered, level = 0.8 * filtered + drive[:, t], 0.9 * level + filtered
            levels.append(level)
        return torch.stack(levels, 1).max(1)[0], [voltages, sent]

    shapes = {"w1": (6, 10), "v1": (10, 10), "w2": (10, 3)}
    net = Model(forward, **{k: nn.Parameter(torch.randn(x) * 0.4 + 0.1) for k, x in shapes.items()})
    return Style(net, sequences(6), lambda x: net(x)[0])


@style
def one_update_function_for_all_layers():
    """A held image, a batch size that is built in, and states in lists."""

    def update(synapses, inputs, mem, spike):
        mem = mem * 0.4 * (1.0 - spike) + synapses(inputs)
        return mem, Fire.apply(mem - 0.5)

    def forward(net, image):
        mem = [torch.zeros(BATCH, 3, 6, 6), torch.zeros(BATCH, 8), torch.zeros(BATCH, 4)]
        spike, total = list(mem), torch.zeros(BATCH, 4)
        for _ in range(6):
            x = image
            for i, synapses in enumerate(net.layers):
                mem[i], spike[i] = update(synapses, x, mem[i], spike[i])
                x = functional.avg_pool2d(spike[i], 2).view(BATCH, -1) if i == 0 else spike[i]
            total += x
        return total / 6

    layers = nn.ModuleList([nn.Conv2d(1, 3, 3, padding=1), nn.Linear(27, 8), nn.Linear(8, 4)])
    net = strong(Model(forward, layers=layers))
    return Style(net, images(1, 6, 6), lambda x: net(x[:, 0]))


@style
def adaptive_threshold_with_learnt_time_constants():
    """Time constants pass through exp at each step, and each step's softmax is summed."""

    def forward(net, inputs):
        mem = spike = torch.zeros(len(inputs), 10)
        b, out, total = 0.01, torch.zeros(len(inputs), 3), 0
        for t in range(inputs.shape[1]):
            alpha, rho = torch.exp(-1 / net.tau_m), torch.exp(-1 / net.tau_a)
            b = rho * b + (1 - rho) * spike
            threshold = 0.1 + 1.8 * b
            drive = net.i2h(inputs[:, t, :].float()) + net.h2h(spike)
            mem = mem * alpha + (1 - alpha) * drive - threshold * spike
            spike = (mem - threshold).gt(0).float()
            keep = torch.exp(-1 / net.tau_o)
            out = out * keep + (1.0 - keep) * net.h2o(spike)
            if t > 2:
                total = total + functional.softmax(out, dim=1)
        return total

    taus = {"tau_m": 10, "tau_a": 10, "tau_o": 3}
    parts = {name: nn.Parameter(torch.rand(size) * 8 + 2) for name, size in taus.items()}
    parts |= {"i2h": nn.Linear(6, 10), "h2h": nn.Linear(10, 10), "h2o": nn.Linear(10, 3)}
    net = strong(Model(forward, **parts))
    return Style(net, sequences(6), net)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.mem = nn.Parameter(torch.tensor(0.3)), None

    def forward(self, inputs):
        if self.mem is None:
            self.mem = torch.zeros_like(inputs)
        self.mem = self.mem + (inputs - self.mem) * self.w.sigmoid()
        soft = torch.sigmoid(4 * (self.mem - 0.5))
        spike = ((self.mem >= 0.5).float() - soft).detach() + soft
        self.mem = self.mem - spike * 0.5
        return spike


@style
def state_in_attributes_that_the_caller_clears():
    """One step a call, a straight-through spike, and state that the last batch left behind."""
    net = strong(nn.Sequential(nn.Linear(6, 9), Remembering(), nn.Linear(9, 4), Remembering()))

    def run(inputs):
        net[1].mem = net[3].mem = None
        return sum(net(frame) for frame in inputs.unbind(1))

    run(spikes(5, 3, 6))
    return Style(net, sequences(6), run)


@style
def izhikevich_in_place():
    """Masks, two half steps, and a start at rest."""

    def forward(net, inputs):
        v = torch.full((inputs.shape[1], 8), -65.0)
        u, counts = 0.2 * v, torch.zeros_like(v)
        for frame in inputs:
            current = 20 * (net.weights @ frame.T).T
            for _ in range(2):
                v += 0.5 * (0.04 * v**2 + 5 * v + 140 - u + current)
                v.clamp_(max=35)
            u += 0.02 * (0.2 * v - u)
            fired = v >= 30
            v[fired] = -65
            u[fired] += 8
            counts += fired
        return counts

    net = Model(forward, weights=nn.Parameter(torch.rand(8, 6)))
    return Style(net, sequences(6), lambda x: net(x.transpose(0, 1)))


class Ternary(nn.Module):
    def forward(self, inputs):
        mem, sent = torch.zeros_like(inputs[0]), []
        for drive in inputs:
            mem = mem * 0.25 + drive
            hard = torch.sign(mem)
            hard[torch.abs(mem) < 0.5] = 0
            soft = torch.clamp(mem, -1, 1)
            spike = (hard - soft).detach() + soft
            mem = mem * (1 - torch.abs(spike))
            sent.append(spike)
        return torch.stack(sent)


class Counting(nn.Module):
    def forward(self, inputs):
        sent = torch.zeros_like(inputs)
        for t in range(len(inputs)):
            mem = inputs[0] if t == 0 else (mem - spike) * 0.25 + inputs[t]  # noqa: F821
            spike = torch.round(torch.clamp(mem, min=0, max=4))
            sent[t] = spike
        return sent / 4


@style
def ternary_and_whole_number_spikes():
    """An image repeated four times, with time and batch on one axis for the convolutions."""

    def forward(net, image):
        x = image.unsqueeze(0).repeat(4, 1, 1, 1, 1)
        for conv, neurons in zip(net.convs, net.neurons, strict=True):
            x = neurons(conv(x.flatten(0, 1)).unflatten(0, (4, -1)))
        return net.head(x.flatten(3).mean(3)).mean(0)

    convs = nn.ModuleList([nn.Conv2d(2, 3, 3), nn.Conv2d(3, 4, 3)])
    neurons = nn.ModuleList([Ternary(), Counting()])
    net = strong(Model(forward, convs=convs, neurons=neurons, head=nn.Linear(4, 3)))
    return Style(net, images(2, 6, 6), lambda x: net(x[:, 0]))


Resonance = namedtuple("Resonance", "z u v q")


class Resonator(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(6 + 8, 8, bias=False)
        self.omega, self.offset = nn.Parameter(torch.rand(8) * 5 + 2), nn.Parameter(torch.rand(8))

    def forward(self, frame, state=None):
        z, u, v, q = state or Resonance(*torch.zeros(4, len(frame), 8))
        dt, omega = 0.05, self.omega.abs()
        b = (-1 + torch.sqrt(1 - (dt * omega) ** 2)) / dt - self.offset.abs() - q
        u, v = (
            u + b.mul(u).mul(dt) - omega * v * dt + self.fc(torch.cat((frame, z), 1)),
            v + omega * u * dt + b * v * dt,
        )
        z = torch.heaviside(u - 1 - q, torch.zeros(()))
        return z, Resonance(z, u, v, q.mul(0.9) + z)


@style
def resonator_whose_caller_holds_the_state():
    net = strong(Resonator())

    def run(inputs):
        state, total = None, 0
        for frame in inputs.unbind(1):
            z, state = net(frame, state)
            total = total + z
        return total

    return Style(net, sequences(6), run)


@style
def dendritic_branches_and_a_refractory_counter():
    def forward(net, inputs):
        branches = torch.zeros(len(inputs), 7, 3)
        soma = net.start.expand(len(inputs), -1)
        wait, sent = torch.zeros(len(inputs), 7, dtype=torch.long), []
        for frame in inputs.transpose(0, 1):
            arriving = functional.linear(frame, net.fc.weight * net.mask, net.fc.bias)
            branches = torch.lerp(arriving.view(-1, 7, 3), branches, net.keep.sigmoid())
            soma = torch.where(wait > 0, soma, 0.8 * soma + branches.sum(2))
            fired = (soma > 1) & ~(wait > 0)
            soma = soma.masked_fill(fired, 0)
            wait = torch.where(fired, 2, (wait - 1).clamp(min=0))
            sent.append(fired.to(inputs.dtype))
        return net.head(torch.stack(sent, 1).mean(1))

    parts = {"keep": nn.Parameter(torch.randn(7, 3)), "start": nn.Parameter(torch.rand(7))}
    parts |= {"fc": nn.Linear(6, 21), "head": nn.Linear(7, 3), "mask": spikes(21, 6, density=0.7)}
    net = strong(Model(forward, **parts))
    return Style(net, sequences(6), net)


class TimeLast(nn.Module):
    def forward(self, inputs):
        u = torch.zeros(inputs.shape[:-1])
        out = torch.zeros(inputs.shape)
        for step in range(inputs.shape[-1]):
            u = 0.25 * u * (1 - out[..., max(step - 1, 0)]) + inputs[..., step]
            out[..., step] = torch.gt(u, 0.5).float()
        return out


@style
def time_on_the_last_axis_and_one_neuron_module_for_all():
    def each_step(layer, inputs):
        result = torch.zeros((len(inputs), layer.out_features, STEPS))
        for step in range(STEPS):
            result[..., step] = layer(inputs[..., step])
        return result

    def forward(net, inputs):
        first = net.spike(each_step(net.fc1, inputs.permute(0, 2, 1)))
        second = net.spike(each_step(net.fc2, first)) + first
        return torch.sum(net.spike(each_step(net.fc3, second)), dim=2) / STEPS

    linear = {"fc1": nn.Linear(6, 8), "fc2": nn.Linear(8, 8), "fc3": nn.Linear(8, 3)}
    net = strong(Model(forward, spike=TimeLast(), **linear), 2)
    return Style(net, sequences(6), net)


@torch.jit.script
def scripted_step(v: torch.Tensor, drive: torch.Tensor, keep: float):
    v = keep * v + drive
    spike = (v >= 1.0).to(v)
    return spike, (1.0 - spike) * v


@dataclass
class Compartments:
    dendrite: float = 0.0
    soma: float = 0.5


@style
def two_compartments_gated_by_a_scripted_neuron():
    def forward(net, inputs):
        state, v, sent = Compartments(), torch.zeros(len(inputs), 8), []
        for frame in inputs.unbind(1):
            state.dendrite = state.dendrite - 0.3 * state.soma + net.fc(frame)
            state.soma = state.soma * math.exp(-0.1) + net.coupling.sigmoid() * state.dendrite
            spike = (state.soma > 1).type_as(frame)
            state.dendrite, state.soma = state.dendrite - 0.5 * spike, state.soma - spike
            gate, v = scripted_step(v, net.gate(frame), 0.9)
            sent.append(net.head(spike * (1 - gate)))
        return torch.stack(sent).mean(0)

    parts = {"fc": nn.Linear(6, 8), "gate": nn.Linear(6, 8), "head": nn.Linear(8, 3)}
    net = strong(Model(forward, coupling=nn.Parameter(torch.randn(8)), **parts))
    return Style(net, sequences(6), net)

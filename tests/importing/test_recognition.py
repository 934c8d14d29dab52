"""LIF is recognized however it is spelt, and nothing else is taken for it."""

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_neurons import network_of
from spikeport.compile.importers.recognition import recognized
from spikeport.graph import Firing, GeneralPopulation, Population
from spikeport.neurons import clip, maximum, minimum, neuron, where


def spelt(step, sends="spikes"):
    states = {"v": 0.0, "i": 0.0, "z": 0.0}
    used = {name: 0.0 for name in states if name in step.__code__.co_names}
    return neuron(states=used, parameters={"a": 0.8, "b": 0.6, "level": 0.7}, sends=sends)(step)


def multiplied(n, x):
    v = n.a * n.v + x
    z = v - n.level > 0
    n.v = v * (1 - z)
    return z


def reset_at_the_next_step(n, x):
    n.v = n.v * n.a * (1 - n.z) + x
    n.z = n.v > n.level
    return n.z


def toward_a_rest_level(n, x):
    v = n.v + (1 - n.a) * (6 * x - (n.v + 0.2))
    n.v = where(v >= n.level, -0.2, v)
    return v >= n.level


def subtracted_late(n, x):
    n.v = n.a * n.v + x - (n.v > n.level) * n.level
    return n.v > n.level


def synaptic(n, x):
    n.i = n.b * n.i + (1 - n.b) * x
    v = n.a * n.v + n.i
    n.v = where(v > n.level, 0, v)
    return v > n.level


def fires_before_it_integrates(n, x):
    z = n.v - n.level > 0
    n.v, n.i = (n.a * n.v + n.i) * (1 - z), n.b * n.i + x
    return z


def with_two_ports(n, x, feedback):
    v = n.a * n.v + x - 0.3 * feedback
    n.v = where(v > n.level, 0, v)
    return v > n.level


def bursts_with_a_floor(n, x):
    v = n.v + x
    z = clip(v // n.level, 0, 5)
    n.v = maximum(v - z * n.level, -n.level)
    return z


def integrator(n, x):
    n.v = n.a * n.v + (1 - n.a) * x
    return n.v


SPELLINGS = {
    multiplied: ("spikes", Firing()),
    reset_at_the_next_step: ("spikes", Firing()),
    toward_a_rest_level: ("spikes", Firing(inclusive=True)),
    subtracted_late: ("spikes", Firing(reset="subtract")),
    synaptic: ("spikes", Firing()),
    fires_before_it_integrates: ("spikes", Firing(timing="next")),
    with_two_ports: ("spikes", Firing()),
    bursts_with_a_floor: ("counts", Firing(True, "subtract", max_spikes=5)),
    integrator: ("values", None),
}


@pytest.mark.parametrize("per_neuron", [False, True])
@pytest.mark.parametrize("step", SPELLINGS)
def test_a_spelling_of_lif_becomes_lif(step, per_neuron):
    rng, (sends, firing) = np.random.default_rng(0), SPELLINGS[step]
    parameters = dict(zip(("a", "b", "level"), rng.uniform(0.3, 0.95, (3, 24)), strict=True))
    if step is not fires_before_it_integrates:
        parameters["x_bias"] = rng.normal(0, 0.1, 24)
    network, inputs = network_of(spelt(step, sends), rng, **parameters if per_neuron else {})
    found = recognized(network)
    (population,) = found.populations
    assert isinstance(population, Population) and population.firing == firing
    ours, theirs = (sp.simulate(each, inputs).output for each in (found, network))
    assert np.mean(np.abs(ours - theirs) > 1e-5) < 1e-3 and np.mean(theirs != 0) > 0.02
    if firing and firing.reset == "value" and firing.timing == "now" and not per_neuron:
        assert sp.fit(sp.quantize(found, inputs)).layers[0].stock


def barely_adaptive(n, x):
    v = n.a * n.v + x
    z = v > n.level + n.i
    n.v, n.i = where(z, 0, v), 0.99 * n.i + 0.001 * z
    return z


def capped_far_above(n, x):
    v = minimum(n.a * n.v + x, 500)
    n.v = v - (v > n.level) * n.level
    return v > n.level


def reset_every_thousand_steps(n, x):
    n.i = where(n.i >= 1000, 0, n.i + 1)
    v = n.a * n.v + x
    n.v = where((v > n.level) | (n.i <= 0), 0, v)
    return v > n.level


def refractory(n, x):
    v = n.a * n.v + x * (1 - n.z)
    n.z = v > n.level
    n.v = v - n.z * n.level
    return n.z


def quadratic(n, x):
    v = n.a * n.v + 0.01 * minimum(n.v * n.v, 1) + x
    n.v = where(v > n.level, 0, v)
    return v > n.level


@pytest.mark.parametrize(
    "step", [barely_adaptive, capped_far_above, reset_every_thousand_steps, refractory, quadratic]
)
def test_what_only_resembles_lif_stays_as_it_is(step):
    network, _ = network_of(spelt(step), np.random.default_rng(0))
    assert isinstance(recognized(network).populations[0], GeneralPopulation)

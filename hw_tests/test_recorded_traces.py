"""Traces that the NIR paper recorded from Norse, from Lava and from a real Loihi 2."""

import numpy as np
import pytest

import spikeport as sp
from spikeport.graph import Dense, Input, IntegerPopulation, Program, Projection


def recorded(samples, name):
    return np.loadtxt(samples / "nir" / f"lif_{name}.csv", delimiter=",").T


def trace_of(model, inputs):
    result = sp.simulate(model, inputs[None, :, None], record="all", record_state=True)
    trace = result.traces[model.output]
    return trace.voltage.ravel(), trace.output.ravel()


def test_the_float_neuron_follows_norse(samples):
    inputs, expected, _ = recorded(samples, "norse")
    network = sp.load(samples / "nir" / "lif_norse.nir", dt=1e-4)
    voltage, spikes = trace_of(network, inputs)
    assert np.flatnonzero(spikes).tolist() == [460, 510, 710, 760]
    np.testing.assert_allclose(voltage, expected, atol=1e-6)
    assert np.array_equal(trace_of(sp.quantize(network), inputs)[1], spikes)


@pytest.mark.parametrize(("name", "on_spike"), [("lava_cpu_fixed", 0), ("lava_loihi_fixed", 128)])
def test_the_engine_reproduces_lava_and_the_chip(samples, name, on_spike):
    inputs, expected_voltage, expected_spikes = recorded(samples, name)
    neuron = IntegerPopulation("lif", (1,), threshold=25, current_decay=4095, voltage_decay=163)
    synapse = Projection("input", "lif", Dense(np.array([[10]])))
    program = Program(Input("input", (1,)), (neuron,), (synapse,), "lif")
    # The recordings keep Lava's step of latency. On a spike, the chip reports a marker as voltage.
    voltage, spikes = (np.pad(each[:-1], (1, 0)) for each in trace_of(program, inputs))
    assert len(voltage) == 1000
    assert np.array_equal(spikes, expected_spikes) and spikes.sum() == 4
    assert np.array_equal(np.where(spikes, on_spike, voltage), expected_voltage)

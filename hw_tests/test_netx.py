"""netx files mean here what they mean to lava-dl's own loader."""

import json
import subprocess
from dataclasses import replace

import h5py
import numpy as np
import pytest

import spikeport as sp
from hw_tests.test_conformance import two_layers
from spikeport.compile.netx_timing import with_latency
from spikeport.graph import (
    Dense,
    Firing,
    Input,
    IntegerPopulation,
    Network,
    Population,
    Program,
    Projection,
    linear,
)
from spikeport.support.hdf5 import write_tree

# slayer and sequential_modules need torch and OpenCV, and loading a CUBA network uses neither.
IN_NETX = """
import json, sys
from unittest.mock import MagicMock
import numpy as np
for name in ("slayer", "slayer.neuron", "slayer.neuron.rf", "netx.sequential_modules"):
    stub = sys.modules["lava.lib.dl." + name] = type(sys)(name)
    stub.__file__, stub.__getattr__ = __file__, lambda attribute: getattr(MagicMock(), attribute)
from lava.lib.dl import netx
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source

if __name__ == "__main__":
    inputs = np.load("inputs.npy")
    options = json.loads(sys.argv[2])
    net = netx.hdf5.Network(sys.argv[1], input_shape=inputs.shape[:0:-1], **options)
    driven = net.in_layer.block == "Input"
    latency = len(net) - driven
    steps = len(inputs) + latency
    receiver = sink.RingBuffer(shape=net.out.shape, buffer=steps)
    net.out.connect(receiver.a_in)
    if driven and hasattr(net.in_layer.neuron, "bias_mant"):
        net.in_layer.neuron.bias_mant.init = inputs[0].T.astype(int)
    else:
        padded = np.pad(inputs, [(0, latency)] + [(0, 0)] * (inputs.ndim - 1))
        port = net.in_layer.neuron.a_in if driven else net.inp
        source.RingBuffer(data=padded.T.astype(int)).s_out.connect(port)
    net.run(RunSteps(steps), Loihi2SimCfg(select_tag="fixed_pt"))
    np.save("output.npy", receiver.data.get().T[latency:])
    if hasattr(net.out_layer.neuron, "v"):
        np.save("last_voltage.npy", net.out_layer.neuron.v.get())
    net.stop()
"""


@pytest.fixture
def in_netx(stock_lava_python, tmp_path):
    def run(path, inputs, last_voltage=False, **options):
        np.save(tmp_path / "inputs.npy", inputs[0])
        (tmp_path / "in_netx.py").write_text(IN_NETX)
        subprocess.run(
            [stock_lava_python, "-E", "in_netx.py", path, json.dumps(options)],
            cwd=tmp_path,
            check=True,
            timeout=200,
        )
        if last_voltage:
            return np.load(tmp_path / "last_voltage.npy")[None]
        output = np.load(tmp_path / "output.npy")[None]
        assert 0.1 < np.mean(output == output.min()) < 0.99
        return output

    return run


def spikes(*shape, density=0.2):
    return (np.random.default_rng(0).random((1, *shape)) < density).astype(np.uint8)


def test_oxford_gives_its_recorded_output(samples):
    folder = samples / "netx"
    result = sp.simulate(
        sp.load(folder / "oxford.net"), sp.load_data(folder / "oxford_input.npz").inputs
    )
    assert np.array_equal(result.output, np.load(folder / "oxford_expected.npz")["output"])
    assert result.output.sum() == 9632


def test_mnist_equals_netx(samples, in_netx):
    path, inputs = samples / "netx" / "mnist.net", spikes(100, 784, density=0.03)
    assert np.array_equal(sp.simulate(sp.load(path), inputs).output, in_netx(path, inputs))


def test_tiny_equals_netx_and_exports_to_lava(samples, in_netx):
    path = samples / "netx" / "tiny.net"
    inputs = np.tile(np.load(path.with_name("tiny_input_bias.npy")).T, (1, 40, 1, 1, 1))
    program = sp.load(path)
    assert np.array_equal(sp.simulate(program, inputs).output, in_netx(path, inputs))
    assert sp.verify(program, inputs).ok


def test_every_sample_file_loads(samples):
    assert len([sp.load(path) for path in (samples / "netx").glob("*.net")]) >= 7


def test_the_small_sigma_delta_net_gives_lava_dls_ground_truth(samples):
    path = samples / "netx" / "sdnn_small.net"
    frame, truth = (np.load(path.with_name(f"sdnn_small_{x}.npy")) for x in ("input", "output"))
    program, inputs = sp.load(path), np.tile(frame.T, (1, 9, 1, 1, 1))
    assert all(layer.stock for layer in sp.fit(program).layers)
    assert sp.simulate(program, inputs).output[0, 0] == truth[0, -1]
    # The steps before that are Lava's latency, in which biases ripple through.
    at_rest = [
        replace(x, parameters={k: v for k, v in x.parameters.items() if "initial" not in k})
        for x in program.populations
    ]
    lagging = with_latency(replace(program, populations=at_rest))
    assert np.array_equal(sp.simulate(lagging, inputs).output[..., 0], truth)


def test_pilotnet_sigma_delta_equals_netx(samples, in_netx):
    path = samples / "netx" / "pilotnet_sdnn.net"
    rows, columns = np.indices((66, 200))
    moving = [np.sin((columns + 3 * step) / 17) * np.cos(rows / 9 + step / 5) for step in range(4)]
    inputs = np.rint(np.array(moving)[None, :, None] * np.array([60, 40, -50])[:, None, None])
    program, expected = sp.load(path), in_netx(path, inputs)
    assert all(layer.stock for layer in sp.fit(program).layers) and len(np.unique(expected)) == 4
    assert np.array_equal(sp.simulate(program, inputs).output, expected)


def dense_layer(rng, inputs, outputs, kind="dense", **extras):
    neuron = {"type": "CUBA", "iDecay": 1500, "vDecay": 300, "vThMant": 400}
    weight = rng.integers(-200, 250, (outputs, inputs))  # nine bits, which netx keeps
    return {"type": [kind], "shape": [outputs], "weight": weight, "neuron": neuron} | extras


@pytest.fixture
def written(tmp_path):
    def write(*layers):
        write_tree(tmp_path / "mine.net", {"layer": dict(zip("0123", layers, strict=False))})
        return tmp_path / "mine.net"

    return write


def test_delays_biases_and_recurrence_equal_netx_and_survive_export(written, in_netx, tmp_path):
    rng = np.random.default_rng(0)
    path = written(
        dense_layer(rng, 12, 20, delay=rng.integers(0, 4, 12), bias=rng.integers(-20, 30, 20)),
        dense_layer(rng, 20, 9, "dense_rec", weight_rec=rng.integers(-100, 40, (9, 9))),
        dense_layer(rng, 9, 6, delay=rng.integers(0, 3, 6), bias=rng.integers(-20, 30, 6)),
    )
    inputs, program = spikes(60, 12), sp.load(path)
    expected = in_netx(path, inputs)
    assert np.array_equal(sp.simulate(program, inputs).output, expected)
    sp.export(program, tmp_path / "again.net", to="netx")
    assert np.array_equal(in_netx(tmp_path / "again.net", inputs), expected)


def test_spikes_ahead_of_the_input_keep_netxs_latency(written, in_netx):
    rng = np.random.default_rng(1)
    feedback = rng.integers(-250, 10, (9, 9))
    path = written(dense_layer(rng, 12, 9, "dense_rec", weight_rec=feedback, bias=np.full(9, 450)))
    inputs, program = spikes(40, 12), sp.load(path)
    assert "latency is kept" in program.notes[0]
    assert np.array_equal(sp.simulate(program, inputs).output[:, 1:], in_netx(path, inputs)[:, :-1])


def with_neuron(layer, **values):
    return layer | {"neuron": layer["neuron"] | values}


def test_decays_past_the_registers_equal_netx(written, in_netx):
    rng = np.random.default_rng(2)

    def layer(inputs, **values):
        weight, bias = rng.integers(-60, 61, (14, inputs)) * 2, rng.integers(-9, 9, 14)
        return with_neuron(dense_layer(rng, inputs, 14, weight=weight, bias=bias), **values)

    path = written(
        layer(12, vDecay=4096, vThMant=100),
        layer(14, iDecay=0, vThMant=900),
        layer(14, iDecay=4096, vDecay=4096, vThMant=64),
        layer(14, iDecay=0, vDecay=4096, vThMant=200),
    )
    inputs = spikes(60, 12)
    assert np.array_equal(sp.simulate(sp.load(path), inputs).output, in_netx(path, inputs))


@pytest.mark.parametrize("has_neurons", [True, False])
def test_a_layer_that_cannot_fire_gives_its_voltage(written, in_netx, has_neurons):
    rng = np.random.default_rng(3)
    affine = with_neuron(dense_layer(rng, 9, 4), vThMant=2**18 - 1)
    if not has_neurons:
        del affine["neuron"]
    path, inputs = written(dense_layer(rng, 12, 9), affine), spikes(30, 12)
    expected = in_netx(path, inputs, last_voltage=True)
    scores = sp.simulate(sp.load(path, readout="last"), inputs).scores
    assert expected.all() and np.array_equal(scores, expected)


@pytest.mark.parametrize("exponent", [-2, 1])
def test_slayers_weight_exponent_divides_current_and_bias(written, exponent):
    rng = np.random.default_rng(4)
    layer = dense_layer(rng, 12, 9, bias=rng.integers(-20, 30, 9))
    path = written(with_neuron(layer, iDecay=4096, vDecay=0, weight_exp=[float(exponent)]))
    inputs = spikes(40, 12)
    voltage, expected = layer["bias"] / 2.0**exponent, []  # the bias acts a step before the input
    for current in inputs[0] @ layer["weight"].T:
        voltage = voltage + (current + layer["bias"]) / 2.0**exponent
        expected.append(voltage > 400)
        voltage = voltage * ~expected[-1]
    assert np.any(expected) and np.array_equal(
        sp.simulate(sp.load(path), inputs).output[0], expected
    )


def test_a_first_convolution_takes_its_input_shape(written, in_netx):
    rng = np.random.default_rng(5)
    geometry = {"stride": [2, 1], "padding": [0, 0], "dilation": [1, 1], "groups": 1}
    kernel = rng.integers(-50, 90, (3, 2, 3, 2))
    conv = dense_layer(rng, 1, 1, "conv", shape=[3, 4, 6], weight=kernel, **geometry)
    path, inputs = (
        written(conv, {"type": ["flatten"]}, dense_layer(rng, 72, 5)),
        spikes(30, 2, 9, 7),
    )
    with pytest.raises(sp.SpikeportError, match="--input-shape"):
        sp.load(path)
    program = sp.load(path, input_shape=(2, 9, 7))
    assert np.array_equal(sp.simulate(program, inputs).output, in_netx(path, inputs))


def test_the_netx_target_avoids_weights_that_netx_spoils(in_netx, tmp_path):
    rng = np.random.default_rng(6)
    layers = (
        Population("loop", (10,), voltage_keep=0.9),
        Population("pruned", (10,), voltage_keep=0.9, voltage_bias=0.3),
        Population("ternary", (10,), voltage_keep=0.9, voltage_bias=0.24),
        Population("readout", (3,), None, voltage_keep=0.8),
    )
    links = (
        Projection("input", "loop", Dense(rng.random((10, 12)) * 0.4)),
        Projection("loop", "loop", Dense(-rng.random((10, 10)) * 0.2), 1),
        Projection(
            "loop", "pruned", Dense(-rng.random((10, 10)) * (rng.random((10, 10)) < 0.8) / 20)
        ),
        Projection("pruned", "ternary", Dense((rng.random((10, 10)) < 0.3) / -8)),
        Projection("ternary", "readout", Dense(rng.normal(size=(3, 10)))),
    )
    network = Network(Input("input", (12,)), layers, links, "readout", readout="last")
    program, path, inputs = sp.quantize(network, target="netx"), tmp_path / "m.net", spikes(40, 12)
    assert all(layer.stock for layer in sp.fit(program).layers)
    sp.export(program, path, "netx")
    expected = sp.simulate(program, inputs).scores
    voltage = in_netx(path, inputs, last_voltage=True)
    assert expected.all() and np.allclose(voltage / program.population("readout").scale, expected)
    assert np.array_equal(sp.simulate(sp.load(path), inputs).scores, expected)

    skip = Projection("input", "readout", Dense(np.ones((3, 12))))
    with pytest.raises(sp.SpikeportError, match="readout: netx holds only a chain"):
        sp.quantize(replace(network, projections=(*links, skip)), target="netx")
    with pytest.raises(sp.SpikeportError, match="up to 2 spikes a step"):
        sp.quantize(network, inputs * 2, target="netx")


@pytest.mark.parametrize(("lowest", "message"), [(-201, "set them to zero"), (-64, "clip it")])
def test_weights_that_netx_would_spoil_are_not_written(tmp_path, lowest, message):
    link = Projection("input", "lif", Dense(np.array([[lowest, 0, -3]])))
    program = Program(Input("input", (3,)), (IntegerPopulation("lif", (1,)),), (link,), "lif")
    with pytest.raises(sp.SpikeportError, match=message):
        sp.export(program, tmp_path / "m.net", "netx")


def test_graded_input_and_periodic_reset_equal_netx(written, in_netx):
    rng = np.random.default_rng(7)
    slow = dense_layer(rng, 20, 9, bias=rng.integers(-20, 30, 9))
    path = written(dense_layer(rng, 12, 20), with_neuron(slow, iDecay=0, vThMant=2000))
    inputs = spikes(50, 12) * rng.integers(-2, 4, (50, 12))
    expected = in_netx(path, inputs, input_message_bits=16, reset_interval=8, reset_offset=3)
    program = sp.load(path, graded=True, reset_interval=8, reset_offset=3)
    assert np.array_equal(sp.simulate(program, inputs).output, expected)
    assert not np.array_equal(sp.simulate(sp.load(path, graded=True), inputs).output, expected)
    assert sp.verify(program, inputs, ["brian2"]).ok


def test_an_average_gives_each_groups_mean(written):
    layer, inputs = dense_layer(np.random.default_rng(8), 12, 12), spikes(30, 12)
    each = sp.simulate(sp.load(written(layer)), inputs).output
    program = sp.load(written(layer, {"type": ["average"], "shape": [4, 1, 1]}))
    expected = each.reshape(1, 30, 4, 3).mean(-1)
    assert expected.any() and np.allclose(sp.simulate(program, inputs).output, expected)


def test_an_unknown_neuron_is_refused_by_layer(written):
    layer = with_neuron(dense_layer(np.random.default_rng(0), 3, 2), type="SRMALPHA")
    with pytest.raises(sp.SpikeportError, match="layer0: SRMALPHA neurons are not supported"):
        sp.load(written(layer))


def test_an_exported_cnn_runs_in_netx(in_netx, tmp_path):
    rng = np.random.default_rng(0)
    kernel = rng.integers(-90, 127, (6, 2, 3, 2))
    weights, shape = linear.convolution(kernel, (4, 7, 10), (1, 2), (1, 0), (1, 2), 2)
    program = Program(
        Input("input", (4, 7, 10)),
        (
            IntegerPopulation("conv", shape, threshold=200),
            IntegerPopulation("fc", (5,), threshold=500),
        ),
        (
            Projection("input", "conv", weights, exponent=1),
            Projection("conv", "fc", Dense(rng.integers(-100, 127, (5, weights.shape[0])))),
        ),
        "fc",
    )
    path, inputs = tmp_path / "cnn.net", spikes(30, 4, 7, 10)
    sp.export(program, path, to="netx")
    expected = sp.simulate(program, inputs).output
    assert np.array_equal(in_netx(path, inputs), expected)
    assert np.array_equal(sp.simulate(sp.load(path), inputs).output, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"firing": Firing(reset="subtract")}, "neurons spike once, reset to zero"),
        ({"bias_mantissa": 3}, "bias exponent at 6"),
        ({"bias_mantissa": 64}, "biases act before the first input"),
    ],
)
def test_what_netx_cannot_hold_is_refused(tmp_path, change, message):
    program, _ = two_layers()
    hidden, out = program.populations
    with pytest.raises(sp.SpikeportError, match=f"out: .*{message}"):
        sp.export(
            replace(program, populations=(hidden, replace(out, **change))),
            tmp_path / "x.net",
            "netx",
        )
    assert not list(tmp_path.iterdir())


def test_a_file_cannot_point_at_another(written, tmp_path):
    path = written(dense_layer(np.random.default_rng(0), 3, 2))
    with h5py.File(tmp_path / "link.net", "w") as file:
        file["layer"] = h5py.ExternalLink(str(path), "layer")
    with pytest.raises(sp.SpikeportError, match="links are not followed"):
        sp.load(tmp_path / "link.net")

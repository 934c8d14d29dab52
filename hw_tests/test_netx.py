"""netx files mean here what they mean to lava-dl's own loader."""

import subprocess
from dataclasses import replace

import h5py
import numpy as np
import pytest

import spikeport as sp
from hw_tests.test_conformance import two_layers
from spikeport.graph import Dense, Firing, Input, IntegerPopulation, Program, Projection, linear
from spikeport.support.hdf5 import write_tree

# slayer and sequential_modules need torch and OpenCV, and loading a CUBA network uses neither.
IN_NETX = """
import sys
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
    net = netx.hdf5.Network(net_config=sys.argv[1])
    inputs = np.load("inputs.npy")
    driven = net.in_layer.block == "Input"
    latency = len(net) - driven
    steps = len(inputs) + latency
    receiver = sink.RingBuffer(shape=net.out.shape, buffer=steps)
    net.out.connect(receiver.a_in)
    if driven:
        net.in_layer.neuron.bias_mant.init = inputs[0].T.astype(int)
    else:
        padded = np.concatenate([inputs, np.zeros_like(inputs[:latency])])
        source.RingBuffer(data=padded.T.astype(int)).s_out.connect(net.inp)
    net.run(RunSteps(steps), Loihi2SimCfg(select_tag="fixed_pt"))
    np.save("output.npy", receiver.data.get().T[latency:])
    net.stop()
"""


@pytest.fixture
def in_netx(stock_lava_python, tmp_path):
    def run(path, inputs):
        np.save(tmp_path / "inputs.npy", inputs[0])
        (tmp_path / "in_netx.py").write_text(IN_NETX)
        subprocess.run(
            [stock_lava_python, "-E", "in_netx.py", path], cwd=tmp_path, check=True, timeout=200
        )
        output = np.load(tmp_path / "output.npy")[None]
        assert 0.01 < output.mean() < 0.9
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


def test_sigma_delta_is_refused(samples):
    with pytest.raises(sp.SpikeportError, match="layer0: sigma-delta neurons are not supported"):
        sp.load(samples / "netx" / "pilotnet_sdnn.net")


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


def test_resonate_and_fire_is_refused(written):
    layer = dense_layer(np.random.default_rng(0), 3, 2) | {"neuron": {"type": "RF_PHASE"}}
    with pytest.raises(sp.SpikeportError, match="layer0: resonate-and-fire"):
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

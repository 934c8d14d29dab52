"""NIR files go through each framework's own exporter and importer, and keep their spikes."""

from dataclasses import replace

import nir
import norse.torch as norse
import numpy as np
import pytest
import sinabs
import sinabs.layers as sl
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir as snntorch_export
from snntorch.import_nir import import_from_nir as snntorch_import
from spikingjelly.activation_based import neuron, nir_exchange
from torch import nn

import spikeport as sp
from spikeport.graph import Dense, Firing, Input, Network, Population, Projection, Readout, linear
from tests.importing.helpers import spikes, strong

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
STEPS = 20


def stepped(module, inputs):
    outputs, state = [], None
    for frame in inputs.unbind(1):
        result = module(frame) if state is None else module(frame, state)
        result, state = result if isinstance(result, tuple) else (result, None)
        outputs.append(result)
    return torch.stack(outputs, 1).detach().numpy()


def squeezed(module, inputs):
    return module(inputs.flatten(0, 1)).unflatten(0, (-1, STEPS)).detach().numpy()


def leaky(size, beta=0.9, **options):
    return snn.Leaky(torch.full((size,), beta), torch.ones(size), init_hidden=True, **options)


def synaptic(size, **options):
    decays = torch.full((size,), 0.5), torch.linspace(0.7, 0.9, size)
    return snn.Synaptic(*decays, torch.ones(size), init_hidden=True, **options)


def norse_box(size):
    return norse.LIFBoxCell(
        norse.LIFBoxParameters(v_th=torch.tensor(0.3), v_leak=torch.tensor(0.1))
    )


def sinabs_lif(size, **options):
    constants = {"tau_mem": torch.full((size,), 2.0), "spike_threshold": torch.full((size,), 0.4)}
    return sl.LIFSqueeze(**constants, num_timesteps=STEPS, **options)


EXPORTERS = {
    "snntorch": lambda module, x: snntorch_export(module, x[0, 0]),
    "spikingjelly": lambda module, x: nir_exchange.export_to_nir(module, x[:, 0]),
    "norse": lambda module, x: norse.to_nir(module, x[:, 0]),
    "sinabs": lambda module, x: sinabs.to_nir(module, x[0]),
}


@pytest.mark.parametrize(
    ("source", "neurons", "options"),
    [
        ("snntorch", leaky, {}),
        ("snntorch", leaky, {"dt": 0.01}),
        ("snntorch", lambda n: leaky(n, beta=1.0), {}),
        ("snntorch", lambda n: leaky(n, reset_delay=False), {"reset_delay": False}),
        ("snntorch", lambda n: leaky(n, reset_mechanism="zero"), {"reset": "zero"}),
        ("snntorch", synaptic, {}),
        ("snntorch", lambda n: synaptic(n, reset_mechanism="zero"), {"reset": "zero"}),
        ("spikingjelly", lambda n: neuron.LIFNode(v_threshold=0.4), {}),
        ("spikingjelly", lambda n: neuron.LIFNode(8.0, False, v_reset=-0.5), {}),
        ("spikingjelly", lambda n: neuron.IFNode(v_reset=0.25), {}),
        ("spikingjelly", lambda n: neuron.CUBALIFNode(), {}),
        ("norse", norse_box, {}),
        ("norse", lambda n: norse.LIFCell(), {}),
        ("sinabs", lambda n: sl.IAFSqueeze(num_timesteps=STEPS), {}),
        ("sinabs", lambda n: sl.IAFSqueeze(min_v_mem=-0.5, num_timesteps=STEPS), {"floor": -0.5}),
        ("sinabs", sinabs_lif, {}),
        (
            "sinabs",
            lambda n: sinabs_lif(n, spike_fn=sinabs.activation.SingleSpike),
            {"max_spikes": 1},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_source_restores_the_modules_spikes(tmp_path, source, neurons, options):
    def build():
        torch.manual_seed(1)
        chain = norse.SequentialState if source == "norse" else nn.Sequential
        return strong(chain(nn.Linear(12, 16), neurons(16), nn.Linear(16, 5), neurons(5)))

    inputs, path = spikes(4, STEPS, 12), tmp_path / "model.nir"
    expected = (squeezed if source == "sinabs" else stepped)(build(), inputs)
    nir.write(path, EXPORTERS[source](build(), inputs), compression=None)
    assert expected.std() > 0
    assert np.array_equal(
        sp.simulate(sp.load(path, source=source, **options), inputs).output, expected
    )
    with pytest.raises(sp.SpikeportError, match="--source"):
        sp.load(path)


@pytest.mark.parametrize("options", [{"source": "rockpool"}, {"reset": "subtract"}])
def test_rockpools_classifier_gets_its_recordings_right(samples, options):
    path = samples / "nir" / "rockpool_xylo.nir"
    network, data = sp.load(path, **options), sp.load_data(path.with_name("rockpool_xylo_data.npz"))
    for model in (network, sp.quantize(network, data.inputs)):
        assert sp.simulate(model, data.inputs).accuracy(data.labels) == 1
    with pytest.raises(sp.SpikeportError, match="--source rockpool"):
        sp.load(path, dt=0.01)
    # Rockpool's own count, with the limit of the Xylo chip that the model was trained for.
    assert sp.simulate(sp.load(path, max_spikes=31, **options), data.inputs).output.sum() == 142


@pytest.mark.parametrize(
    ("stated", "layer", "expected"),
    [((8, 10), (6,), (10,)), ((25, 8, 10), (6,), (10,)), ((8, 10), (8, 6), (8, 10))],
)
def test_batch_and_time_leave_the_input(tmp_path, stated, layer, expected):
    graph = nir.NIRGraph(
        {
            "in": nir.Input(np.array(stated)),
            "fc": nir.Linear(np.ones((6, 10))),
            "if": nir.IF(np.ones(layer), np.ones(layer)),
            "out": nir.Output(np.array([*stated[:-1], 6])),
        },
        [("in", "fc"), ("fc", "if"), ("if", "out")],
        type_check=False,
    )
    nir.write(tmp_path / "model.nir", graph)
    assert sp.load(tmp_path / "model.nir").input.shape == expected


def network_of(recurrent=False, convolution=False, dt=None, **neurons):
    rng = np.random.default_rng(0)
    first, shape, port = Dense(rng.normal(0.1, 0.4, (16, 12))), (16,), (12,)
    if convolution:
        port = (2, 4, 4)
        first, shape = linear.convolution(rng.normal(0.1, 0.4, (4, 2, 3, 3)), port)
    links = [
        Projection("input", "hidden", first),
        Projection("hidden", "out", Dense(rng.normal(0.1, 0.4, (5, 16)))),
    ]
    if recurrent:
        links.insert(0, Projection("hidden", "hidden", Dense(rng.normal(0, 0.2, (16, 16))), 1))
    settings = {"voltage_keep": 0.9, "current_bias": 0.05} | neurons
    layers = Population("hidden", shape, **settings), Population("out", (5,), **settings)
    return Network(Input("input", port), layers, links, "out", dt)


IMPORTERS = {
    "snntorch": lambda path, dt: snntorch_import(nir.read(path)),
    "spikingjelly": lambda path, dt: nir_exchange.import_from_nir(path, dt=dt),
    "norse": lambda path, dt: norse.from_nir(nir.read(path), dt=dt),
}


@pytest.mark.parametrize("framework", IMPORTERS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"recurrent": True},
        {"convolution": True},
        {"current_keep": 0.5, "recurrent": True},
        {"reset_level": -0.5, "initial_voltage": -0.5, "voltage_bias": -0.05},
        {"voltage_keep": 1},
        {"dt": 1e-3},
    ],
    ids=str,
)
def test_the_frameworks_importers_give_our_spikes(tmp_path, framework, settings):
    network, path = network_of(**settings), tmp_path / "model.nir"
    inputs = spikes(4, STEPS, *network.input.shape)
    needs_its_own = framework == "snntorch" and settings.keys() & {"dt", "voltage_keep"}
    sp.export(network, path, "nir", reader="snntorch" if needs_its_own else None)
    expected = sp.simulate(network, inputs).output
    assert 0.02 < expected.mean() < 0.9
    assert np.array_equal(stepped(IMPORTERS[framework](path, network.dt or 1e-4), inputs), expected)
    assert np.array_equal(sp.simulate(sp.load(path), inputs).output, expected)


@pytest.mark.parametrize(("framework", "reader"), [("snntorch", None), ("norse", "norse")])
def test_decays_that_differ_by_neuron(tmp_path, framework, reader):
    network, inputs, path = network_of(), spikes(4, STEPS, 12), tmp_path / "model.nir"
    hidden, out = network.populations
    hidden = replace(hidden, voltage_keep=np.linspace(0.5, 0.95, 16))
    network = replace(network, populations=(hidden, out))
    sp.export(network, path, "nir", reader=reader)
    expected = sp.simulate(network, inputs).output
    assert np.array_equal(stepped(IMPORTERS[framework](path, 1e-4), inputs), expected)


@pytest.mark.parametrize("framework", IMPORTERS)
def test_a_program_with_synapses_and_a_linear_output_loads_too(tmp_path, framework):
    network, inputs, path = network_of(current_keep=0.5), spikes(4, STEPS, 12), tmp_path / "m.nir"
    head = Population("out", (5,), None, voltage_keep=0)
    program = sp.quantize(replace(network, populations=(network.populations[0], head)), inputs)
    sp.export(program, path, "nir")
    theirs = stepped(IMPORTERS[framework](path, 1e-4), inputs)
    assert np.mean(np.abs(theirs - sp.simulate(program, inputs).output) < 0.01) > 0.95


@pytest.mark.parametrize(
    ("neurons", "reader"),
    [
        ({"firing": Firing(inclusive=True)}, None),
        ({"firing": Firing(reset="subtract", timing="next"), "reset_level": 0.7}, "spikeport"),
        (
            {"firing": Firing(True, "subtract", "now", 3), "reset_level": 1, "floor": -1},
            "spikeport",
        ),
    ],
)
def test_an_export_records_the_whole_model(tmp_path, caplog, neurons, reader):
    network, path = network_of(dt=0.002, **neurons), tmp_path / "model.nir"
    network = replace(
        network,
        input=replace(network.input, signed=True, held=True, steps=9),
        readout=Readout("mean", start=2, weights=np.arange(9), matrix=np.eye(5)[:3], gain=2.0),
    )
    sp.export(network, path, "nir", reader=reader)
    assert ("present each frame for 9 steps" in caplog.text) == (reader is None)
    again, frames = sp.load(path), np.random.default_rng(0).integers(-1, 2, (6, 12))
    assert again.dt == 0.002 and again.populations[0].firing == neurons["firing"]
    assert again.populations[0].threshold == 1
    expected = sp.simulate(network, frames).scores
    assert expected.any() and np.array_equal(sp.simulate(again, frames).scores, expected)


def test_commands_take_the_readout_and_show_each_note_once(cli, samples, tmp_path):
    path, data = samples / "nir" / "braille_noDelay_noBias_subtract.nir", tmp_path / "x.npy"
    np.save(data, inputs := spikes(3, 40, 12).numpy())
    options = "--source", "snntorch", "--no-reset-delay", "--readout", "mean[-10:]"
    network = sp.load(path, source="snntorch", reset_delay=False)
    expected = sp.simulate(network, inputs).output[:, -10:].mean(axis=1)
    commands = {
        "run": [data, "-o", tmp_path / "out.npz"],
        "inspect": [],
        "compile": ["-o", tmp_path / "out.spk"],
        "energy": [data],
        "sweep": [data, "--bits", "8"],
    }
    for command, arguments in commands.items():
        done = cli(command, path, *arguments, *options)
        assert done.code == 0 and done.err.count("The time step is") == 1
    assert expected.any() and np.allclose(np.load(tmp_path / "out.npz")["scores"], expected)
    assert "mean[-10:]" in cli("inspect", tmp_path / "out.spk").out

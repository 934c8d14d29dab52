"""Files are written by the nir package, and the expected values are its equations in torch."""

import h5py
import nir
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import spikeport as sp
from spikeport.graph import Convolution
from spikeport.train import LI, LIF
from tests.importing.helpers import ALL, spikes, strong

DT = 1e-3


@pytest.fixture
def written(tmp_path):
    def write(shape, nodes, edges=None):
        nodes = {"input": nir.Input(np.array(shape)), **nodes, "output": nir.Output(np.array([1]))}
        edges = edges or list(zip(nodes, list(nodes)[1:], strict=False))
        nir.write(tmp_path / "model.nir", nir.NIRGraph(nodes, edges, type_check=False))
        return tmp_path / "model.nir"

    return write


def assert_runs(path, shape, reference, backends=("brian2",), **options):
    inputs = spikes(2, 20, *shape)
    network, expected = sp.load(path, DT, **options), reference(inputs).numpy()
    assert expected.std() > 0
    output = sp.simulate(network, inputs).output
    np.testing.assert_allclose(output.reshape(expected.shape), expected, atol=1e-4)
    assert sp.verify(sp.quantize(network, inputs), inputs, backends).ok
    return network


def per_step(function):
    return lambda x: function(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def uniform(least, most, size=6):
    return torch.empty(size).uniform_(least, most).numpy()


def euler(node, drive, feedback=None, subtract=False):
    """NIR's differential equations, one forward Euler step at a time."""
    p = {k: torch.tensor(v) for k, v in vars(node).items() if isinstance(v, np.ndarray)}
    current = voltage = sent = torch.zeros_like(drive[:, 0])
    outputs = []
    for arriving in drive.unbind(1):
        arriving = arriving + (0 if feedback is None else sent @ feedback.T)
        if "tau_syn" in p:
            arriving = current = current + DT / p["tau_syn"] * (p["w_in"] * arriving - current)
        if (tau := p.get("tau", p.get("tau_mem"))) is None:
            sent = voltage = voltage + DT * p["r"] * arriving
        else:
            sent = voltage = voltage + DT / tau * (p["v_leak"] - voltage + p["r"] * arriving)
        if "v_threshold" in p:
            sent = (voltage > p["v_threshold"]).float()
            after = voltage - p["v_threshold"] if subtract else p["v_reset"]
            voltage = torch.where(sent > 0, after, voltage)
        outputs.append(sent.float())
    return torch.stack(outputs, 1)


def neurons(kind):
    fields = {"r": uniform(300, 900) if kind in ("I", "IF") else uniform(1, 3)}
    if kind.startswith("Cuba"):
        fields |= {"tau_syn": uniform(0.002, 0.005), "w_in": uniform(0.5, 2)}
    if "L" in kind:
        fields |= {"tau_mem" if "Cuba" in kind else "tau": uniform(0.002, 0.01)}
        fields |= {"v_leak": uniform(-0.2, 0.2)}
    if kind.endswith("F"):
        fields |= {"v_threshold": uniform(0.5, 1), "v_reset": uniform(-0.3, 0.1)}
    return getattr(nir, kind)(**fields)


@pytest.mark.parametrize("kind", ["I", "IF", "LI", "LIF", "CubaLI", "CubaLIF"])
@pytest.mark.parametrize("reset", [None, "subtract"])
def test_each_neuron_follows_its_equation(written, kind, reset):
    weight, bias, node = torch.randn(6, 8) * 0.5 + 0.3, torch.randn(6) * 0.1, neurons(kind)
    path = written([8], {"fc": nir.Affine(weight.numpy(), bias.numpy()), "cell": node})
    assert_runs(
        path, [8], lambda x: euler(node, x @ weight.T + bias, None, bool(reset)), reset=reset
    )


@pytest.mark.parametrize(
    ("kernel", "geometry"),
    [
        ((6, 4, 2, 3), {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 2), "groups": 1}),
        ((6, 2, 3, 1), {"stride": 1, "padding": "same", "dilation": 1, "groups": 2}),
        ((3, 4, 5), {"stride": 2, "padding": 1, "dilation": 1, "groups": 1}),
    ],
)
def test_convolutions_keep_their_orientation(written, kernel, geometry):
    weight, bias = torch.randn(kernel), torch.randn(kernel[0])
    kind, function, shape = (
        (nir.Conv2d, torch.conv2d, (4, 7, 9))
        if len(kernel) == 4
        else (nir.Conv1d, torch.conv1d, (4, 11))
    )
    size = shape[1:] if len(kernel) == 4 else shape[1]
    path = written(shape, {"conv": kind(size, weight.numpy(), bias=bias.numpy(), **geometry)})
    network = assert_runs(path, shape, per_step(lambda x: function(x, weight, bias, **geometry)))
    assert isinstance(network.projections[0].weights, Convolution)


@pytest.mark.parametrize(("kind", "divisor"), [(nir.SumPool2d, 1), (nir.AvgPool2d, 6)])
def test_pooling_flatten_scale_and_threshold(written, kind, divisor):
    weight, scale = torch.randn(5, 12), torch.rand(5) + 0.5
    nodes = {
        "pool": kind(np.array([2, 3]), np.array([2, 3]), np.array([0, 0])),
        "flat": nir.Flatten({"input": np.array([2, 3, 2])}, 0),
        "fc": nir.Linear(weight.numpy()),
        "scale": nir.Scale(scale.numpy()),
        "step": nir.Threshold(np.full(5, 0.2)),
    }

    def reference(x):
        pooled = functional.avg_pool2d(x, (2, 3), divisor_override=divisor)
        return (pooled.flatten(1) @ weight.T * scale > 0.2).float()

    assert_runs(written([2, 6, 6], nodes), [2, 6, 6], per_step(reference))


def test_nested_recurrence_with_a_delayed_skip_path(written):
    first, feedback, second, skip = (torch.randn(6, 6) * 0.4 + 0.2 for _ in range(4))
    hidden, out, delays = neurons("CubaLIF"), neurons("LIF"), np.array([0, 1, 1, 2, 5, 0])
    ports = {"input": nir.Input(np.array([6])), "output": nir.Output(np.array([6]))}
    loop = nir.NIRGraph(
        ports | {"lif": hidden, "back": nir.Linear(feedback.numpy())},
        [("input", "lif"), ("lif", "back"), ("back", "lif"), ("lif", "output")],
    )
    nodes = {"loop": loop, "late": nir.Delay(delays * DT), "out": out}
    nodes |= {
        name: nir.Linear(w.numpy()) for name, w in {"a": first, "b": second, "c": skip}.items()
    }
    edges = "input a,a loop,loop b,b out,input late,late c,c out,out output"

    def reference(x):
        late = torch.stack(
            [functional.pad(x[..., i], (d, 0))[:, :20] for i, d in enumerate(delays)], 2
        )
        return euler(out, euler(hidden, x @ first.T, feedback) @ second.T + late @ skip.T)

    path = written([6], nodes, [tuple(edge.split()) for edge in edges.split(",")])
    assert_runs(path, [6], reference, ALL)


def test_an_old_file_with_scalars_a_batch_axis_and_no_reset(written):
    weight = torch.rand(6, 8)
    node = nir.LIF(*(np.full(6, value, np.float32) for value in (0.004, 2, 0, 1, 0)))
    path = written([1, 8], {"fc": nir.Linear(weight.numpy()), "lif": node})
    with h5py.File(path, "r+") as file:
        group = file["node/nodes/lif"]
        for name in ("tau", "r", "v_leak", "v_threshold"):
            group[name] = group.pop(name)[0]
        del group["v_reset"]
    assert assert_runs(path, [8], lambda x: euler(node, x @ weight.T)).input.shape == (8,)


def test_the_time_step_is_never_guessed(written):
    path = written([6], {"fc": nir.Linear(np.eye(6)), "lif": neurons("LIF")})
    with pytest.raises(sp.SpikeportError, match="--dt SECONDS"):
        sp.load(path)
    with pytest.raises(
        sp.SpikeportError, match=r"lif: a time constant of .* shorter than the step"
    ):
        sp.load(path, dt=1.0)
    assert "--reset subtract" in sp.load(path, DT).notes[0]


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("braille_noDelay_noBias_subtract", {"reset": "subtract"}),
        ("lif_norse", {"dt": 1e-4}),
        ("lif_rockpool", {"source": "rockpool"}),
        ("two_lif_neurons", {"dt": 1e-3}),
    ],
)
def test_published_files_compile_and_verify(samples, file, options):
    network = sp.load(samples / "nir" / f"{file}.nir", **options)
    inputs = spikes(2, 200, *network.input.shape, density=0.1 if "braille" in file else 0.3)
    # The second of the two neurons can never reach its threshold.
    verification = sp.verify(sp.quantize(network, check=file != "two_lif_neurons"), inputs)
    assert verification.ok and any(verification.spikes.values())


def test_the_broken_published_file_is_refused(samples):
    with pytest.raises(sp.SpikeportError, match="there is no such node"):
        sp.load(samples / "nir" / "braille_noDelay_bias_zero_subgraph.nir")


def test_the_published_cnn_keeps_its_accuracy_and_runs_exactly_on_lava(samples):
    network, data = (
        sp.load(samples / "nir" / "cnn_sinabs.nir", reset="zero"),
        sp.load_data(samples / "nmnist"),
    )
    program = sp.quantize(network)
    assert sp.simulate(network, data.inputs).accuracy(data.labels) == 1
    assert sp.simulate(program, data.inputs).accuracy(data.labels) >= 0.98
    verification = sp.verify(program, np.asarray(data.inputs[:1])[:, :80])
    assert verification.ok and all(verification.spikes.values())


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.first = nn.Conv2d(2, 4, (3, 1), (1, 2), 1, groups=2), LIF(1.0)
        self.fc, self.second = nn.Linear(4 * 5 * 4, 7), LIF(0.8, current_keep=0.5, recurrent=7)
        self.head, self.out = nn.Linear(7, 3), LI(0.7)

    def forward(self, inputs):
        hidden = self.first(per_step(self.conv)(inputs))
        return self.out(self.head(self.second(self.fc(hidden.flatten(2)))))


def test_an_export_opens_in_nir_and_means_the_same(tmp_path):
    inputs, path = spikes(3, 20, 2, 5, 6), tmp_path / "out.nir"
    network = sp.from_torch(strong(Cnn(), 2), inputs)
    for model in (network, sp.quantize(network)):
        sp.export(model, path, to="nir")
        kinds = {type(node).__name__ for node in nir.read(path).nodes.values()}
        assert kinds >= {"Conv2d", "IF", "Flatten", "Affine", "CubaLIF", "LI"}
        expected, again = (sp.simulate(each, inputs).output for each in (model, sp.load(path)))
        assert np.mean(np.abs(again - expected) < 0.01) > (0.999 if model is network else 0.9)


def test_what_nir_cannot_hold_is_refused(tmp_path):
    network = sp.from_torch(nn.Sequential(nn.Linear(3, 3), LIF(reset="subtract")), spikes(2, 5, 3))
    with pytest.raises(sp.SpikeportError, match="1: NIR's neurons spike once and reset to a value"):
        sp.export(network, tmp_path / "out.nir", to="nir")
    assert not list(tmp_path.iterdir())

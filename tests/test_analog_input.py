"""Real-valued input keeps its accuracy on the way through the port."""

import json
import logging
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn import datasets
from torch import nn

import spikeport as sp
from spikeport.compile.dequantize import dequantize
from spikeport.data.samples import checked_frames
from spikeport.graph import Dense, Input, Network, Population, Projection
from spikeport.train import LI, LIF, QuantizationAware

pytestmark = pytest.mark.filterwarnings("error::spikeport.SpikeportWarning")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Standardized(nn.Module):
    def __init__(self, mean, deviation, *layers):
        super().__init__()
        self.mean, self.deviation, self.layers = mean, deviation, nn.Sequential(*layers)

    def forward(self, x):
        return self.layers((x - self.mean) / self.deviation)


class EachStep(nn.Sequential):
    def forward(self, x):
        return super().forward(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def error(model, module, inputs):
    wanted = module(inputs).detach().numpy()
    return np.abs(sp.simulate(model, inputs).output - wanted).mean() / wanted.std(axis=0).mean()


def sensors(mean, deviation):
    """A module that standardizes its input, and a way to draw input for it."""
    mean, deviation = torch.as_tensor(mean), torch.as_tensor(deviation)
    module = Standardized(mean, deviation, nn.Linear(len(mean), 6), LI(0.8, 0.5))
    return module, lambda samples: mean + deviation * torch.randn(samples, 10, len(mean))


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_raw_features_classify_as_in_torch(load):
    features, labels = map(torch.tensor, load(return_X_y=True))
    inputs, size = features.float()[:, None].repeat(1, 10, 1), features.shape[1]
    known, fresh = torch.randperm(len(labels)).chunk(2)
    module = nn.Sequential(
        EachStep(nn.BatchNorm1d(size)), nn.Linear(size, 32), LIF(0.9), nn.Linear(32, 3), LI(0.8)
    )
    optimizer = torch.optim.Adam(module.parameters(), 1e-2)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(inputs[known]).mean(1), labels[known]).backward()
        optimizer.step()
    wanted = (module.eval()(inputs[fresh]).sum(1).argmax(1) == labels[fresh]).double().mean()
    network = sp.from_torch(module, inputs[known])
    for calibration in (inputs[known], None):
        result = sp.simulate(sp.quantize(network, calibration), inputs[fresh])
        assert result.accuracy(labels[fresh]) >= wanted - 0.01 > 0.9


@pytest.mark.parametrize("examples", [1, 2, 40])
@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize(
    ("mean", "deviation"),
    [([0.0, 0, 0, 0], [1e-5, 1, 300, 1e6]), ([1013.0, -273, 0, 5e-3], [0.5, 0.1, 1, 1e-5])],
)
def test_sizes_and_offsets_cost_no_precision(mean, deviation, calibrated, examples):
    module, draw = sensors(mean, deviation)
    example = draw(examples)
    program = sp.quantize(sp.from_torch(module, example), example if calibrated else None)
    assert error(program, module, draw(50)) < 0.015


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("place", [(3, 2, 1), 3])
@pytest.mark.parametrize("size", [10, 40, 1e3, 1e8])
def test_an_outlier_costs_the_other_samples_little(size, place, calibrated, caplog):
    module, draw = sensors([0.0] * 8, [1.0] * 8)
    example = draw(60)
    example[place] = size
    network = sp.from_torch(module, example)
    with caplog.at_level(logging.WARNING, "spikeport"):
        program = sp.quantize(network, example if calibrated else None)
    assert error(program, module, draw(50)) < 0.03
    assert ("calibration sample 3 holds" in caplog.text) == (calibrated and size >= 1e3)
    if calibrated and size < 1e3:
        assert (
            error(program, module, example[3:4].repeat(2, 1, 1) * torch.tensor([[[1]], [[0]]]))
            < 0.03
        )


@pytest.mark.parametrize("calibrated", [True, False])
def test_an_image_has_a_scale_and_an_offset_for_each_channel(calibrated, tmp_path):
    mean, deviation = (torch.tensor(x)[:, None, None] for x in ([300.0, 0, 0], [2.0, 1e-3, 50]))
    layers = EachStep(nn.Conv2d(3, 4, 3, padding=1)), LI(0.5)
    module = Standardized(mean, deviation, *layers)
    known, fresh = mean + deviation * torch.randn(2, 20, 4, 3, 6, 6)
    sp.quantize(sp.from_torch(module, known), known if calibrated else None).save(
        tmp_path / "m.spk"
    )
    program = sp.load(tmp_path / "m.spk")
    assert program.input.scale.shape == program.input.offset.shape == (3, 1, 1)
    assert error(program, module, fresh) < 0.015
    assert error(dequantize(program), module, fresh) < 0.015
    assert sp.verify(program, fresh[:1], ["brian2"]).ok


def test_zeros_stay_free_beside_an_offset():
    module, draw = sensors([1000.0, 0, 0], [1.0, 1, 1])
    inputs = draw(30)
    inputs[..., 1:] *= torch.rand(30, 10, 2) < 0.1
    network = sp.from_torch(module, inputs)
    macs = [
        sum(each.macs for each in sp.simulate(model, inputs).counts.values())
        for model in (sp.quantize(network, inputs), network)
    ]
    assert 0.95 * macs[1] < macs[0] <= macs[1]


def test_louder_input_runs_and_far_louder_is_refused():
    module, draw = sensors([1000.0, 0], [1.0, 1e-3])
    known = draw(30)
    program = sp.quantize(sp.from_torch(module, known), known)
    assert error(program, module, module.mean + 3 * (draw(20) - module.mean)) < 0.015
    known[4, 2, 1] = 50
    with pytest.raises(sp.SpikeportError, match="50 in channel 1 is beyond"):
        sp.simulate(program, known)


def test_the_port_is_named_where_it_is_the_cause():
    # A delay rules out an offset, so the difference of two large values is lost.
    layer = Population("out", (1,), None, voltage_keep=0.5)
    wire = Projection("sensor", "out", Dense(np.array([[1.0, -1]])), delay=1)
    network = Network(Input("sensor", (2,), graded=True), (layer,), (wire,), "out")
    inputs = 1e5 + np.random.default_rng(0).normal(size=(30, 10, 2))
    with pytest.raises(sp.SpikeportError, match="The input port is a cause"):
        sp.quantize(network, inputs)
    assert sp.Fidelity.of(sp.quantize(network, inputs - 1e5)).input_error < 0.01


def test_fine_tuning_goes_through_the_port():
    module, draw = sensors([1013.0, 0, 0], [0.5, 1e-3, 200])
    inputs = draw(30)
    aware = QuantizationAware(module, inputs)
    assert error(aware.program(), module, inputs) < 0.015
    for model in (module, aware):
        model(inputs).square().sum().backward()
    # Each input's weights have units of their own, so only directions can be compared.
    ours, theirs = aware.layers[0].weights[0].grad, module.layers[0].weight.grad
    assert torch.cosine_similarity(ours, theirs, dim=0, eps=0).min() > 0.98


def test_the_lava_exports_runner_converts_input_as_the_engine_does(tmp_path):
    module, draw = sensors([1013.0, 0, 0], [0.5, 1e-3, 200])
    inputs = draw(10)
    program = sp.quantize(sp.from_torch(module, inputs), inputs)
    sp.export(program, tmp_path / "lava", "lava")
    port = json.loads((tmp_path / "lava" / "graph.json").read_text())["input"]
    encode = runpy.run_path(tmp_path / "lava" / "encoding.py")["encode"]
    sent = encode(SimpleNamespace(**port), inputs.numpy())
    assert (
        np.array_equal(sent, checked_frames(program, inputs))
        and np.ptp(sent, axis=(0, 1)).min() > 100
    )

"""What keeps deep networks within time and memory must not change their integers."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_programs import random_case
from spikeport.compile.exporters import lava_kernels
from spikeport.compile.quantize import statistics
from spikeport.graph import Convolution, Dense, Input, IntegerPopulation, Population, Projection
from spikeport.references import brian
from spikeport.support import progress

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")


def residual_program():
    rng = np.random.default_rng(0)

    def kernel(shape, *geometry, **named):
        return Convolution(rng.integers(-90, 127, shape), *geometry, **named)

    first = kernel((4, 2, 3, 2), (2, 9, 7), (5, 7), (2, 1), (1, 1), (1, 2))
    second = kernel((6, 2, 3, 3), (4, 5, 7), (5, 7), padding=(1, 1), groups=2)
    uneven = kernel((6, 2, 2, 1), (2, 9, 7), (5, 7), (2, 1))
    shortcut = kernel((6, 4, 1, 1), (4, 5, 7), (5, 7))
    layers = [IntegerPopulation(x, (n, 5, 7), threshold=250) for x, n in (("a", 4), ("b", 6))]
    layers[1] = replace(layers[1], bias_mantissa=rng.integers(-4000, 0, 210))
    projections = (
        Projection("in", "a", first),
        Projection("a", "b", second, exponent=1),
        Projection("in", "b", uneven),
        Projection("a", "b", shortcut, exponent=-2),
    )
    program = sp.Program(Input("in", (2, 9, 7)), tuple(layers), projections, "b")
    return program, rng.integers(0, 3, (2, 6, 2, 9, 7))


@pytest.mark.parametrize(("most", "otherwise"), [(10**6, "Sparse"), (0, "Kernel")])
def test_lava_gets_conv_where_that_is_exact(tmp_path, monkeypatch, most, otherwise):
    monkeypatch.setattr(lava_kernels, "_MOST_IN_SPARSE", most)
    program, inputs = residual_program()
    sp.export(program, tmp_path, "lava")
    graph = json.loads((tmp_path / "graph.json").read_text())
    processes = [each["kernel"]["process"] for each in graph["projections"]]
    assert processes == ["Conv", "Conv", otherwise, otherwise]
    stored = np.load(tmp_path / graph["parameters"])
    assert stored["projection2.weights"].shape == (6, 2, 2, 1)
    verification = sp.verify(program, inputs, "lava")
    assert verification.ok
    assert all(verification.spikes.values())


def test_lavas_conv_takes_wide_images_and_many_channels():
    rng = np.random.default_rng(0)
    kernel = Convolution(rng.integers(-99, 99, (130, 1, 1, 2)), (1, 1, 130), (1, 129))
    layers = (IntegerPopulation("a", kernel.output_shape, threshold=50),)
    program = sp.Program(Input("in", (1, 1, 130)), layers, (Projection("in", "a", kernel),), "a")
    assert sp.verify(program, rng.random((1, 3, 1, 1, 130)) < 0.5, "lava").ok


@pytest.mark.parametrize("case", [residual_program(), random_case(3, "anything")])
def test_brian2_agrees_a_few_neurons_at_a_time(monkeypatch, case):
    program, inputs = case
    largest = max(each.weights.synapses for each in program.projections)
    monkeypatch.setattr(brian, "_SYNAPSES_A_RUN", largest // 2)
    assert sp.verify(program, inputs, "brian2").ok


def two_layers():
    rng = np.random.default_rng(0)
    first, second = (Dense(rng.normal(0.1, 0.3, (12, 12))) for _ in range(2))
    projections = Projection("in", "a", first), Projection("a", "b", second)
    layers = tuple(Population(name, (12,), voltage_keep=0.5) for name in "ab")
    return sp.Network(Input("in", (12,)), layers, projections, "b")


@pytest.mark.parametrize(
    ("terminal", "quiet_for", "shown"), [(True, 0, True), (True, 600, False), (False, 0, False)]
)
def test_only_a_long_call_on_a_terminal_shows_progress(
    monkeypatch, capsys, terminal, quiet_for, shown
):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_for)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    sp.quantize(two_layers())
    assert ("Quantizing b (2 of 2" in capsys.readouterr().err) == shown


def test_a_chaotic_model_is_refused_as_such():
    def balanced(weights):
        return weights - weights.mean(axis=1, keepdims=True)

    rng = np.random.default_rng(0)
    names = ["in", *(f"layer{number}" for number in range(24))]
    projections = tuple(
        Projection(*pair, Dense(balanced(rng.normal(0, 1, (256, 256)))))
        for pair in itertools.pairwise(names)
    )
    layers = tuple(Population(name, (256,), threshold=1, voltage_keep=0) for name in names[1:])
    network = sp.Network(Input("in", (256,)), layers, projections, names[-1])
    inputs = rng.random((15, 8, 256)) < 0.3
    with pytest.raises(sp.SpikeportError, match="That model is chaotic"):
        sp.quantize(network, inputs)


def test_weights_fitted_in_narrow_blocks_still_beat_the_nearest(monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_WIDTHS", (16,))
    rng = np.random.default_rng(0)
    kernel = Convolution(rng.normal(0.03, 0.2, (8, 5, 3, 3)), (10, 8, 8), (6, 6), groups=2)
    layer = Population("a", (8, 6, 6), voltage_keep=0.8)
    network = sp.Network(Input("in", (10, 8, 8)), (layer,), (Projection("in", "a", kernel),), "a")
    known, fresh = rng.random((2, 32, 20, 10, 8, 8)) < rng.uniform(0, 0.5, (2, 32, 1, 1, 1, 1))
    fitted, nearest = (
        1
        - sp.compare(network, sp.quantize(network, data, 3, check=False), fresh).layers[0].agreement
        for data in (known, None)
    )
    assert fitted < 0.7 * nearest

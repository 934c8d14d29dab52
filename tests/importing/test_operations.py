"""What may stand between two layers of neurons, and how it folds."""

import numpy as np
import pytest
import torch
from hypothesis import given
from torch import nn
from torch.nn import functional

import spikeport as sp
from hw_tests.random_programs import random_convolution
from spikeport.graph import Convolution, Dense, linear
from spikeport.train import LI, LIF
from tests.importing.helpers import ALL, Model, assert_same, spikes, strong
from tests.reference import matrix_of
from tests.test_engine import seeds


@given(seeds)
def test_two_convolutions_fold_into_their_product(seed):
    rng = np.random.default_rng(seed)
    first = random_convolution(rng, (4, 7, 6), (-3, 3))
    second = random_convolution(rng, first.output_shape, (-3, 3))
    folded = linear.compose(second, first)
    assert np.array_equal(folded.to_matrix().toarray(), matrix_of(second) @ matrix_of(first))
    assert not isinstance(folded, Dense)


def trained_norm(norm, *shape):
    norm(torch.randn(50, *shape) * 0.5 + 0.3)
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    nn.init.normal_(norm.bias)
    return norm.eval()


BETWEEN = {
    "strided, dilated, grouped": lambda: [nn.Conv2d(4, 6, (2, 3), (2, 1), (1, 2), (1, 2), 2)],
    "same padding, even kernel": lambda: [nn.Conv2d(4, 3, 2, padding="same")],
    "batch norm after": lambda: [nn.Conv2d(4, 5, 3), trained_norm(nn.BatchNorm2d(5), 5, 2, 2)],
    "batch norm before padding": lambda: [
        trained_norm(nn.BatchNorm2d(4), 4, 2, 2),
        nn.Conv2d(4, 2, 3, padding=1),
    ],
    "pool before": lambda: [nn.AvgPool2d(2), nn.Conv2d(4, 3, 3, padding=1)],
    "pool after": lambda: [nn.Conv2d(4, 3, 3), nn.AvgPool2d(2), nn.Dropout()],
    "global pool": lambda: [nn.Conv2d(4, 3, 1), nn.AdaptiveAvgPool2d(1)],
}
OTHERS = {
    "pool that skips padding": lambda: [nn.AvgPool2d(3, 2, 1, count_include_pad=False)],
    "zero padding": lambda: [nn.ZeroPad2d((1, 0, 2, 1)), nn.Conv2d(4, 2, 3)],
    "reflection": lambda: [nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect")],
    "one dimension": lambda: [nn.Flatten(2), nn.Conv1d(4, 3, 5, 2, 1), nn.AvgPool1d(2)],
    "linear chain": lambda: [
        nn.Flatten(),
        nn.Linear(192, 9),
        trained_norm(nn.BatchNorm1d(9), 9),
        nn.Linear(9, 4),
    ],
    "uneven adaptive pool": lambda: [nn.AdaptiveAvgPool2d((4, 3))],
    "adaptive pool that enlarges": lambda: [nn.AdaptiveAvgPool2d((7, None))],
    "last axis only": lambda: [nn.Linear(8, 3)],
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("kind", BETWEEN | OTHERS)
def test_linear_layers_fold_into_one_projection(kind):
    def forward(net, inputs):
        return net.out(net.between(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2]))

    net = Model(forward, between=nn.Sequential(*(BETWEEN | OTHERS)[kind]()), out=LI(0.5)).eval()
    (projection,) = assert_same(net, (4, 6, 8), steps=6).projections
    assert kind in OTHERS or isinstance(projection.weights, Convolution)


def test_skips_joins_slices_scales_and_delays():
    def forward(net, inputs):
        left = net.left(net.fc1(inputs[..., :6]) * 1.5 - 0.1)
        right = net.right(inputs[..., 4:] @ net.matrix / 2)
        late = functional.pad(left, (0, 0, 3, 0))[:, :-3]
        drive = net.fc2(torch.cat([late, right], dim=2))
        drive += net.skip(inputs)
        return net.out(drive - left.mean(2, keepdim=True))

    parts = {
        "fc1": nn.Linear(6, 8),
        "fc2": nn.Linear(13, 4),
        "skip": nn.Linear(10, 4),
        "matrix": torch.rand(6, 5),
    }
    net = strong(Model(forward, left=LIF(), right=LIF(), out=LIF(), **parts), 2)
    network = assert_same(net, (10,), backends=ALL)
    paths = {(each.source, each.delay) for each in network.incoming("out")}
    assert paths == {("left", 3), ("left", 0), ("right", 0), ("input", 0)}


def test_recurrence_written_by_hand():
    import snntorch as snn

    def forward(net, inputs):
        spiked, voltage = torch.zeros(len(inputs), 12), net.lif.init_leaky()
        outputs = torch.zeros(len(inputs), inputs.shape[1], 12)
        for step in range(inputs.shape[1]):
            spiked, voltage = net.lif(net.fc(torch.cat([inputs[:, step], spiked], 1)), voltage)
            outputs[:, step] = spiked
        return outputs

    network = assert_same(strong(Model(forward, fc=nn.Linear(19, 12), lif=snn.Leaky(0.8))), (7,))
    assert {(p.source, p.delay) for p in network.projections} == {("input", 0), ("lif", 1)}


def test_neurons_may_read_a_voltage():
    net = strong(nn.Sequential(nn.Linear(8, 10), LI(0.6), nn.Linear(10, 6), LIF()), 1.5)
    network = assert_same(net, (8,), backends=ALL)
    counts = sp.simulate(network, spikes(1, 5, 8)).counts["3"]
    assert (counts.acs, counts.macs) == (0, 5 * 60)


def test_embeddings_become_weights_and_cost_no_macs():
    def forward(net, indices):
        return net.lif(
            net.fc(torch.cat([net.first(indices[..., 0]), net.second(indices[..., 1])], 2))
        )

    def indices(*shape):
        return torch.stack([torch.randint(size, shape[:2]) for size in (30, 5)], dim=2)

    net = Model(
        forward, first=nn.Embedding(30, 6), second=nn.Embedding(5, 2), fc=nn.Linear(8, 9), lif=LIF()
    )
    network = assert_same(net, (2,), make=indices, backends=["brian2"])
    counts = sp.simulate(network, indices(1, 10)).counts["lif"]
    assert (network.input.shape, counts.acs, counts.macs) == ((35,), 10 * 2 * 9, 0)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda net, x: net.lif(net.fc(x) / net.fc(x)), "divides by a value that depends"),
        (lambda net, x: net.lif(net.fc(x).cumsum(1)), "`cumsum` is not"),
        (
            lambda net, x: net.lif(net.fc(x) - net.fc(x).mean(1, keepdim=True)),
            "its `mean` draws on every",
        ),
        (lambda net, x: net.lif(net.fc(x) - net.fc(x).mean(0)), "across samples"),
        (lambda net, x: net.lif(net.fc(x) + torch.randn(*x.shape)), "lif: neuron . gives"),
        (lambda net, x: net.lif(net.fc(x).flip(1)), "steps or samples in the wrong place"),
        (lambda net, x: net.lif(net.fc(x).tanh()), "`tanh` is not"),
        (lambda net, x: net.lif(net.fc(x[..., :3])), "does not run on an example of shape"),
    ],
)
def test_other_functions_are_refused(forward, message):
    with pytest.raises(sp.SpikeportError, match=message):
        sp.from_torch(Model(forward, fc=strong(nn.Linear(6, 6)), lif=LIF()), spikes(3, 10, 6))


def test_nan_weights_are_refused_by_name():
    net = nn.Sequential(nn.Linear(3, 3), LIF())
    net[0].weight.data[1, 1] = torch.nan
    with pytest.raises(sp.SpikeportError, match=r"0\.weight holds NaN"):
        sp.from_torch(net, spikes(1, 5, 3))

"""Modules of SLAYER's blocks, and the files that they write, give the module's own output."""

import h5py
import numpy as np
import pytest
import torch
from torch import nn

import spikeport as sp

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")

CUBA = {"threshold": 1.25, "current_decay": 0.25, "voltage_decay": 0.03}
ADAPTIVE = {"threshold_step": 0.25, "threshold_decay": 0.1, "refractory_decay": 0.2}
RESONATOR = {"threshold": 0.5, "period": 7.0, "decay": 0.05}
SIGMA_DELTA = {"threshold": 0.1, "activation": torch.relu}
NEURONS = {
    "cuba": CUBA,
    "alif": CUBA | ADAPTIVE,
    "rf": RESONATOR,
    "rf_iz": RESONATOR,
    "adrf": RESONATOR | ADAPTIVE,
    "adrf_iz": RESONATOR | ADAPTIVE,
}


@pytest.fixture(autouse=True)
def seeded_and_mended(slayer, monkeypatch):
    torch.manual_seed(0)
    # This neuron's forward leaves out an argument of its own `spike`.
    monkeypatch.setattr(
        slayer.neuron.adrf_iz.Neuron, "forward", lambda self, x: self.spike(*self.dynamics(x))
    )


def spikes(*shape):
    return (torch.rand(6, 30, *shape) < 0.25).float()


def sent_by(module, inputs):
    with torch.no_grad():
        output = module.eval()(inputs.movedim(1, -1)).movedim(-1, 1).numpy()
    assert np.count_nonzero(output) > 20
    return output


def warmed_up(module, inputs):
    """Its norms have statistics, and its delays and per-neuron values are drawn."""
    for _ in range(8):
        module.train()(inputs.movedim(1, -1))
    return module


def check(module, example, fresh, stock=None):
    program = sp.quantize(sp.from_torch(module, example), example)
    assert np.array_equal(sp.simulate(program, fresh).output, sent_by(module, fresh))
    assert stock is None or {each.stock for each in sp.fit(program).layers} == {stock}
    return program


def written(module, path):
    with h5py.File(path, "w") as file:
        for number, block in enumerate(module):
            block.export_hdf5(file.create_group(f"layer/{number}"))
    return path


@pytest.mark.parametrize("kind", NEURONS)
def test_each_neuron_in_a_module_and_in_its_file(slayer, kind, tmp_path):
    dense, options = getattr(slayer.block, kind).Dense, {"weight_scale": 3, "delay_shift": False}
    module = nn.Sequential(
        dense(NEURONS[kind], 20, 32, **options), dense(NEURONS[kind], 32, 9, **options)
    )
    fresh = spikes(20)
    check(module, spikes(20), fresh, stock="ad" not in kind)
    program = sp.load(written(module, tmp_path / "model.net"))
    assert np.array_equal(sp.simulate(program, fresh).output, sent_by(module, fresh))


@pytest.mark.parametrize("kind", NEURONS)
def test_graded_spikes_norms_and_values_by_neuron(slayer, kind):
    extras = {
        "graded_spike": True,
        "norm": slayer.neuron.norm.WgtScaleBatchNorm,
        "shared_param": False,
    }
    dense, neurons = getattr(slayer.block, kind).Dense, NEURONS[kind] | extras
    module = nn.Sequential(dense(neurons, 20, 16, weight_scale=2), dense(neurons, 16, 9))
    with pytest.raises(sp.SpikeportError, match="Run the module once"):
        sp.from_torch(module, spikes(20))
    program = check(warmed_up(module, spikes(20)), spikes(20), spikes(20))
    assert sp.verify(program, spikes(20)[:1], ["brian2"]).ok


def test_learnt_delays_weight_norm_recurrence_and_extreme_decays(slayer):
    blocks = slayer.block.cuba
    module = nn.Sequential(
        blocks.Dense(dict(CUBA), 20, 24, weight_scale=3, weight_norm=True, delay=True),
        blocks.Recurrent(dict(CUBA), 24, 16, weight_scale=2),
        blocks.Dense(CUBA | {"current_decay": 0, "voltage_decay": 1}, 16, 12, delay=True),
    )
    warmed_up(module, spikes(20)[:2])
    for block in module[::2]:
        block.delay.delay.data *= 6
    check(module, spikes(20), spikes(20))


def test_images_in_a_module_and_in_its_file(slayer, tmp_path):
    blocks, now = slayer.block.cuba, {"delay_shift": False}
    module = nn.Sequential(
        blocks.Conv(dict(CUBA), 2, 4, (3, 2), padding=1, weight_scale=3, **now),
        blocks.Pool(dict(CUBA), 2, **now),
        blocks.ConvT(dict(CUBA), 4, 3, 2, stride=2, weight_scale=2, **now),
        blocks.Unpool(dict(CUBA), 2, **now),
        blocks.Flatten(),
        blocks.Dense(dict(CUBA), 3 * 16 * 20, 16, weight_scale=3, **now),
        blocks.Affine(dict(CUBA), 16, 10),
    )
    fresh = spikes(2, 7, 8)
    check(module, spikes(2, 7, 8), fresh)
    program = sp.load(written(module, tmp_path / "model.net"), input_shape=(2, 7, 8))
    assert np.array_equal(sp.simulate(program, fresh).output, sent_by(module, fresh) * 4096)


def test_a_sigma_delta_net_keeps_its_integers_on_stock_processes(slayer, tmp_path):
    blocks = slayer.block.sigma_delta
    normed = SIGMA_DELTA | {"norm": slayer.neuron.norm.MeanOnlyBatchNorm}
    module = nn.Sequential(
        blocks.Input(SIGMA_DELTA, weight=0.7, bias=-0.2),
        blocks.Conv(normed, 2, 4, 3, stride=2, weight_scale=2, weight_norm=True),
        blocks.Flatten(),
        blocks.Dense(normed, 36, 16, weight_scale=2),
        blocks.Output(SIGMA_DELTA, 16, 3),
    )
    example, fresh = torch.randn(2, 6, 12, 2, 7, 7) * 2  # some of it beyond the clamp
    check(warmed_up(module, example), example, fresh, stock=True).save(tmp_path / "model.spk")
    assert sp.verify(sp.load(tmp_path / "model.spk"), fresh[:2]).ok


@pytest.mark.parametrize("affine", [{}, {"weight": 0.6, "bias": 0.1}])
def test_an_input_block_takes_real_values(slayer, affine):
    blocks = slayer.block.cuba
    module = nn.Sequential(
        blocks.Input(dict(CUBA), **affine),
        blocks.Dense(dict(CUBA), 20, 12, weight_scale=2),
        blocks.Affine(dict(CUBA), 12, 4, dynamics=False),
    )
    check(module, *torch.rand(2, 6, 30, 20), stock=None if affine else True)


def test_real_values_without_an_input_block_are_rounded_finely(slayer):
    module, (example, fresh) = slayer.block.cuba.Dense(CUBA, 20, 32), torch.randn(2, 6, 30, 20)
    expected = sent_by(module, fresh)
    output = sp.simulate(sp.from_torch(module, example), fresh).output
    assert np.sum(output != expected) < 0.02 * expected.sum()


class WithSkipPath(nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.first = blocks.Dense(dict(CUBA), 20, 12, weight_scale=3)
        self.second = blocks.Dense(dict(CUBA), 12, 12, weight_scale=3)
        self.third = blocks.Dense(dict(CUBA), 12, 12, weight_scale=2)
        self.average = blocks.Average(4)

    def forward(self, x):
        x = x.transpose(1, 2)
        first = self.first(x)
        last = self.third(first + self.second(first))
        return torch.stack([first.mean(), last.mean()]), self.average(last).mean(-1)


def test_a_skip_path_and_the_modules_own_readout(slayer):
    module, fresh = WithSkipPath(slayer.block.cuba), spikes(20)
    program = sp.from_torch(module, spikes(20))
    expected = module(fresh)[1].detach().numpy()
    assert expected.any() and np.allclose(sp.simulate(program, fresh).scores, expected)
    assert sp.from_torch(module, fresh, output="second").output == "second.delay"


def test_a_module_that_divides_by_its_steps_keeps_that_length(slayer):
    class Rates(nn.Sequential):
        def forward(self, x):
            return super().forward(x).sum(-1) / 30

    block = slayer.block.cuba.Dense(CUBA, 20, 9)
    assert sp.from_torch(Rates(block), spikes(20)).input.steps == 30
    assert sp.from_torch(nn.Sequential(block), spikes(20)).input.steps is None


def test_what_cannot_be_kept_is_refused_with_its_cause(slayer):
    blocks, example = slayer.block.cuba, spikes(20)

    class Doubling(blocks.Dense):
        def forward(self, x):
            return super().forward(2 * x)

    def chain(*rest):
        return nn.Sequential(blocks.Dense(CUBA, 20, 12, weight_scale=3), *rest)

    for module, message in (
        (chain(nn.Sigmoid(), blocks.Dense(CUBA, 12, 4)), "2: what it gets is not"),
        (chain(Doubling(CUBA, 12, 9)), "1: on the example, its output is not"),
        (chain(blocks.Dense(CUBA, 12, 4, pre_hook_fx=None)), "1: its weights are not rounded"),
        (chain(blocks.KWTA(dict(CUBA), 12, 6, 2)), "1: SLAYER's KWTA block"),
        (chain(nn.ReLU()), "output='0'"),
    ):
        with pytest.raises(sp.SpikeportError, match=message):
            sp.from_torch(module, example)
    with pytest.raises(sp.SpikeportError, match=r"example.movedim\(-1, 1\)"):
        sp.from_torch(chain(), example.movedim(1, -1))
    with pytest.raises(sp.SpikeportError, match="cannot be made narrower"):
        sp.quantize(sp.from_torch(chain(), example), weight_bits=4)


def test_energy_counts_a_modules_spikes(slayer):
    block, inputs = slayer.block.cuba.Dense(CUBA, 20, 8, delay_shift=False), spikes(20)
    fan_out = block.synapse.pre_hook_fx(block.synapse.weight).count_nonzero(0).ravel()
    acs = sp.energy_report(block, example=inputs).total.acs
    assert acs == pytest.approx(float(inputs.sum(1).mean(0) @ fan_out.float()))


def test_the_command_line_compiles_a_module(slayer, cli, tmp_path):
    (tmp_path / "net.py").write_text(
        "from lava.lib.dl import slayer\n"
        f"def build(): return slayer.block.cuba.Dense({CUBA}, 20, 8, weight_scale=3)"
    )
    done = cli("compile", tmp_path / "net.py:build", "--input-shape", 20, "-o", tmp_path / "m.spk")
    assert done.code == 0, done.err
    assert sp.simulate(sp.load(tmp_path / "m.spk"), spikes(20)).output.any()

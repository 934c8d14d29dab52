import copy

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import surrogate
from torch import nn
from torch.nn.modules import module as everywhere
from torch.nn.utils import parametrizations, prune

import spikeport as sp
from spikeport.pulses.networks import rate_loss
from spikeport.train import LI, LIF, FastSigmoid, QuantizationAware, Rectangle, SpikeLinear


def test_spikes_and_gradients_equal_snntorchs():
    torch.manual_seed(0)
    drive = (torch.randn(4, 30, 20) * 0.6).requires_grad_()
    weighting = torch.randn(4, 30, 20)
    theirs = snn.Leaky(0.8, 0.9, surrogate.fast_sigmoid(5), reset_mechanism="zero")
    expected = torch.stack([theirs(frame)[0] for frame in drive.unbind(1)], dim=1)
    spikes = LIF(0.8, 0.9, surrogate=FastSigmoid(5))(drive)
    assert torch.equal(spikes, expected) and spikes.any()
    torch.testing.assert_close(
        *(torch.autograd.grad((each * weighting).sum(), drive) for each in (spikes, expected))
    )


def test_the_rectangle_is_eq_18():
    assert Rectangle(0.25)(torch.tensor([-0.13, -0.12, 0.12, 0.13])).tolist() == [0, 4, 4, 0]


def test_the_loss_is_eq_17():
    spikes = torch.tensor([[[1.0, 0], [1, 1], [1, 0], [0, 0]]])
    expected = -np.log(0.01 + 0.98 * 0.75) - np.log(1 - (0.01 + 0.98 * 0.25))
    assert rate_loss(spikes, torch.tensor([0])).item() == pytest.approx(expected)


@pytest.mark.parametrize("current_keep", [0, 0.6])
@pytest.mark.parametrize("recurrent", [None, 24])
@pytest.mark.parametrize("reset", ["zero", "subtract"])
def test_our_layers_import_as_they_are(current_keep, recurrent, reset):
    torch.manual_seed(0)
    hidden = LIF(0.8, 0.5, current_keep=current_keep, recurrent=recurrent, reset=reset)
    module = nn.Sequential(nn.Linear(10, 24), hidden, nn.Linear(24, 3), LI(0.7, current_keep))
    example, fresh = (torch.rand(2, 6, 25, 10) < 0.3).float()
    network = sp.from_torch(module, example)
    result = sp.simulate(network, fresh, record=["1"])
    assert np.array_equal(result.traces["1"].output, module[:2](fresh).detach())
    np.testing.assert_allclose(result.output, module(fresh).detach(), atol=1e-4)
    assert result.counts["1"].spikes > 100
    assert sp.quantize(network).population("1").stock == (reset == "zero")


@pytest.mark.parametrize("current_keep", [0, 0.6])
@pytest.mark.parametrize("recurrent", [None, 70])
@pytest.mark.parametrize("reset", ["zero", "subtract"])
@pytest.mark.parametrize("detach", [True, False])
@pytest.mark.parametrize("density", [0.05, 0.5])
def test_the_fused_paths_equal_plain_torch(current_keep, recurrent, reset, detach, density):
    torch.manual_seed(0)
    neurons = LIF(
        0.8, 0.3, current_keep=current_keep, recurrent=recurrent, reset=reset, detach_reset=detach
    )
    fast = nn.Sequential(SpikeLinear(150, 70), neurons, SpikeLinear(70, 9))
    plain = copy.deepcopy(fast).double()  # the fused paths are for float32 alone
    inputs = (torch.rand(3, 15, 150) < density).to(torch.uint8) * 2
    outputs = [each(inputs) for each in (fast, plain)]
    torch.testing.assert_close(outputs[0], outputs[1].float())
    for output in outputs:
        output.square().sum().backward()
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 1e-4 * theirs.grad.norm()
    imported = sp.simulate(sp.from_torch(fast, inputs), inputs).output
    np.testing.assert_allclose(imported, outputs[0].detach(), atol=1e-4)


def _halved(layer, values, *others):
    return tuple(each if each is None else each / 2 for each in values)


def _tripled_if_linear(layer, given, result):
    return 3 * result if isinstance(layer, nn.Linear) else result


CHANGES_TO_A_LAYER = {
    "forward hook": lambda x: x.register_forward_hook(_tripled_if_linear),
    "forward pre-hook": lambda x: x.register_forward_pre_hook(_halved),
    "backward hook": lambda x: x.register_full_backward_hook(_halved),
    "backward pre-hook": lambda x: x.register_full_backward_pre_hook(_halved),
    "global hook": lambda x: everywhere.register_module_forward_hook(_tripled_if_linear),
    "own forward": lambda x: setattr(x, "forward", lambda spikes: -spikes @ x.weight),
    "parametrization": parametrizations.weight_norm,
    "pruning": lambda x: prune.l1_unstructured(x, "weight", 0.5),
}


def _spikes_and_gradients(run, layer, drive):
    spikes = run(drive)
    return spikes, torch.autograd.grad(spikes.sum(), [drive, *layer.parameters()])


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("change", CHANGES_TO_A_LAYER)
def test_what_is_attached_to_the_recurrent_layer_takes_effect(change):
    torch.manual_seed(0)
    layer, drive = LIF(0.8, 0.5, recurrent=12), torch.randn(3, 10, 12, requires_grad=True)
    handle = CHANGES_TO_A_LAYER[change](layer.recurrent)
    try:
        found = _spikes_and_gradients(layer, layer, drive)
        if change == "pruning":
            layer.recurrent.weight_orig.data.mul_(2)  # as an optimizer's step would
            found = _spikes_and_gradients(layer, layer, drive)
        stepwise = _spikes_and_gradients(lambda x: LI.forward(layer, x), layer, drive)
    finally:
        if hasattr(handle, "remove"):
            handle.remove()
    torch.testing.assert_close(found, stepwise)


@pytest.mark.parametrize("density", [0.02, 0.6])
@pytest.mark.parametrize("first", ["synapses", "neurons"])
def test_autocast_gives_what_it_gives_in_plain_torch(density, first):
    torch.manual_seed(0)
    synapses, neurons = SpikeLinear(70, 70), LIF(0.8, 0.3, recurrent=70)
    spikes = (torch.rand(3, 10, 70) < density).float().requires_grad_()

    def in_plain_torch(x):
        if first == "synapses":
            x = nn.Linear.forward(synapses, x)
        return LI.forward(neurons, x)

    module = nn.Sequential(synapses, neurons) if first == "synapses" else neurons
    with torch.autocast("cpu"):
        found = [_spikes_and_gradients(run, module, spikes) for run in (module, in_plain_torch)]
    torch.testing.assert_close(*found)
    assert found[0][0].any()


@pytest.mark.parametrize("reset", ["subtract", "zero"])
@pytest.mark.parametrize("neuron", [snn.Leaky, lambda *x, **named: snn.Synaptic(0.5, *x, **named)])
def test_fine_tuning_has_snntorchs_gradients_also_with_a_delayed_reset(neuron, reset):
    torch.manual_seed(0)
    slope = surrogate.fast_sigmoid(5)
    module = nn.Sequential(
        nn.Linear(20, 30), neuron(0.9, spike_grad=slope, reset_mechanism=reset, init_hidden=True)
    )
    module[0].weight.data = torch.randn(30, 20) / 4 + 0.04
    inputs, weighting = (torch.rand(40, 25, 20) < 0.3).float(), torch.randn(30)
    aware = QuantizationAware(module, inputs)
    expected = torch.stack([module(frame) for frame in inputs.unbind(1)], dim=1)
    for spikes in (expected, aware(inputs)):
        (spikes * weighting).sum().backward()
    ours, theirs = aware.layers[0].weights[0].grad, module[0].weight.grad
    assert (ours - theirs).norm() < 0.03 * theirs.norm()

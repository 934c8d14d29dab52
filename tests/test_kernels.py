"""Whichever kernel delivers a projection, the sums and the counts are the same."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import spikeport as sp
from hw_tests.random_neurons import random_integer_case
from hw_tests.random_programs import random_case, wide_case
from spikeport.compile.dequantize import dequantize
from spikeport.neuro_sim.engine import layout, packing, product_layout
from tests.test_engine import everything, seeds

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")


def with_pick(model, inputs, products, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(product_layout, "_SPREADING_CYCLES", -(2**30) if products else 2**30)
        return everything(replace(model), inputs, **options)


@settings(max_examples=30)
@given(seeds, st.sampled_from([1, 3]))
def test_lists_and_products_both_equal_torchs_integers(seed, threads):
    program, inputs = wide_case(seed)
    expected = everything(program, inputs, backend="torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spikeport.neuro_sim.engine.batch._NEURONS_WORTH_A_MEMBER", 1)
        for products in (False, True):
            assert with_pick(program, inputs, products, threads=2 * threads) == expected


@settings(max_examples=15)
@given(seeds)
def test_in_float_the_pick_changes_no_bit(seed):
    program, inputs = wide_case(seed)
    network = dequantize(program)
    noisy = (
        replace(x, weights=replace(x.weights, values=x.weights.values * math.pi))
        for x in network.projections
    )
    network = replace(network, projections=tuple(noisy))
    assert with_pick(network, inputs, False) == with_pick(network, inputs, True)
    first = network.projections[0]
    current = sp.simulate(network, inputs, record="all", record_state=True).traces["first"].current
    weights, images = first.weights, torch.tensor(inputs).flatten(0, 1).float()
    geometry = weights.stride, weights.padding, weights.dilation
    expected = torch.conv2d(images, torch.tensor(weights.values), None, *geometry).reshape(
        current.shape
    )
    late = current[:, first.delay :]
    np.testing.assert_allclose(late, expected[:, : late.shape[1]], atol=1e-5 * expected.abs().max())


def test_the_wide_cases_are_gathered():
    kinds = [
        packing.pack(wide_case(seed)[0], 0, 1).plan.projections["kind"][1] for seed in range(5)
    ]
    assert kinds == [layout.GATHERED] * 5


@settings(max_examples=25)
@given(seeds, st.booleans())
def test_a_held_frame_gives_what_its_copies_do(seed, wide):
    program, inputs = wide_case(seed) if wide else random_case(seed, "anything", steps=9)
    steps, frames = inputs.shape[1], inputs[:, :1]
    expected = everything(program, frames.repeat(steps, axis=1), backend="torch")
    held = replace(program, input=replace(program.input, held=True, steps=steps))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spikeport.neuro_sim.engine.batch._WORK_A_CALL", seed % 50_000)
        assert everything(held, frames) == expected
    assert everything(program, frames.repeat(steps, axis=1)) == expected


@pytest.mark.parametrize("seed", range(30))
def test_the_torch_back_end_gives_the_engines_integers_counts_and_overflows(seed, monkeypatch):
    monkeypatch.setattr("spikeport.neuro_sim.in_torch._VALUES_AT_ONCE", 20_000)
    program, inputs = random_case(seed) if seed < 18 else random_integer_case(seed)
    assert everything(program, inputs, backend="torch", device="cpu") == everything(program, inputs)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("case", [random_case, random_integer_case, wide_case])
def test_a_gpu_gives_them_too(case):
    for program, inputs in map(case, range(20)):
        assert everything(program, inputs, backend="torch", device="cuda") == everything(
            program, inputs
        )


def test_a_device_is_refused_where_it_cannot_be_used():
    program, inputs = random_case(0)
    with pytest.raises(sp.SpikeportError, match="A device is for backend='torch'"):
        sp.simulate(program, inputs, device="cuda")
    with pytest.raises(sp.SpikeportError, match="cannot compute in float64 on 'abacus'"):
        sp.simulate(program, inputs, "torch", device="abacus")

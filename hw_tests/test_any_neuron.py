"""Neurons of any definition compute the same integers on the engine, Brian2 and Lava."""

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_neurons import network_of, random_float_neuron, random_integer_case
from spikeport.neurons.definition import _INTEGER_SIGNATURES

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
INTEGER_SEEDS = range(40)


@pytest.mark.parametrize("seed", INTEGER_SEEDS)
def test_random_integer_steps_agree(seed):
    program, inputs = random_integer_case(seed)
    verification = sp.verify(program, inputs, ["brian2", "lava"] if seed < 8 else ["brian2"])
    assert verification.ok, verification
    ours, theirs = (sp.simulate(program, inputs, each).counts for each in ("engine", "brian2"))
    assert repr(ours) == repr(theirs)


def test_the_random_steps_use_every_operation_and_overflow():
    cases = list(map(random_integer_case, INTEGER_SEEDS))
    neurons = [layer.neuron for program, _ in cases for layer in program.populations]
    kinds = {operation.kind for each in neurons for operation in each.operations}
    assert kinds >= set(_INTEGER_SIGNATURES) - {"low_bits"}  # only the engine's own forms use it
    assert {len(each.ports) for each in neurons} == {1, 2}
    assert {len(each.states) for each in neurons} == {0, 1, 2, 3}
    overflows = [each for case in cases for each in sp.simulate(*case).overflows.values()]
    assert np.sum(overflows, axis=0).min() > 100


@pytest.mark.parametrize("seed", range(30))
def test_random_float_steps_keep_their_meaning_in_fixed_point(seed):
    rng = np.random.default_rng(seed)
    network, inputs = network_of(random_float_neuron(rng), rng)
    program = sp.quantize(network, inputs[:20] if seed % 3 else None, 16, "generic")
    in_float, in_integers = (sp.simulate(each, inputs[20:]) for each in (network, program))
    apart = np.abs(in_integers.output - in_float.output).sum()
    assert apart <= 0.003 * np.abs(in_float.output).sum() > 0
    assert not any(in_integers.overflows["layer"])
    if seed < 8:
        narrow = sp.quantize(network, inputs[:20])
        assert sp.verify(narrow, inputs[20:22, :20], None if seed < 4 else ["brian2"]).ok

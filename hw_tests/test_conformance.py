"""The engine, Brian2 and Lava compute the same integers."""

from dataclasses import replace

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_programs import FLAVOURS, random_case
from spikeport.graph import Dense, Input, IntegerPopulation, Program, Projection
from spikeport.references.run import REFERENCES

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
LAVA_CASES = [
    (flavour, seed) for flavour in FLAVOURS for seed in range(14 if flavour == "anything" else 5)
]


@pytest.mark.parametrize(("flavour", "seed"), LAVA_CASES)
def test_all_three_agree(flavour, seed):
    program, inputs = random_case(seed, flavour)
    verification = sp.verify(program, inputs)
    assert verification.ok, verification
    assert [(each.backend, each.samples) for each in verification.comparisons] == [
        ("brian2", 3),
        ("lava", 3),
    ]


@pytest.mark.parametrize("seed", range(100, 160))
def test_engine_and_brian2_agree_in_values_and_counts(seed):
    program, inputs = random_case(seed, "anything" if seed % 2 else None)
    assert sp.verify(program, inputs, ["brian2"]).ok
    ours, theirs = (sp.simulate(program, inputs, each).counts for each in ("engine", "brian2"))
    assert repr(ours) == repr(theirs)


def test_the_random_programs_reach_the_corners():
    programs, results = [], []
    for flavour, seed in LAVA_CASES:
        program, inputs = random_case(seed, flavour)
        programs.append(program)
        results.append(sp.simulate(program, inputs))
    overflows = np.array([each for result in results for each in result.overflows.values()])
    assert overflows.sum(axis=0).min() > 1000  # wide sums, wraps and saturations
    assert sum(any(c.spikes for c in result.counts.values()) for result in results) >= 18
    layers = [each for program in programs for each in program.populations]
    assert {0, 4095} <= {int(each.voltage_decay) for each in layers if each.stock}
    assert {0, 4095} <= {int(each.current_decay) for each in layers if each.stock}
    assert any(each.stock and each.bias.any() for each in layers)
    rules = {(each.firing.reset, each.firing.timing) for each in layers if each.firing}
    assert {reset for reset, _ in rules} == {"value", "subtract", "none"}
    assert {timing for _, timing in rules} == {"now", "next", "both"}
    assert any(each.graded for each in layers)
    projections = [each for program in programs for each in program.projections]
    assert {type(each.weights).__name__ for each in projections} == {
        "Dense",
        "Sparse",
        "Convolution",
    }
    assert any(each.source == each.target for each in projections)


def two_layers():
    rng = np.random.default_rng(0)
    program = Program(
        Input("input", (6,)),
        (
            IntegerPopulation("hidden", (9,), threshold=90),
            IntegerPopulation("out", (4,), threshold=90),
        ),
        (
            Projection("input", "hidden", Dense(rng.integers(-60, 127, (9, 6)))),
            Projection("hidden", "out", Dense(rng.integers(-60, 127, (4, 9)))),
        ),
        "out",
    )
    return program, (rng.random((3, 20, 6)) < 0.4).astype(np.uint8)


@pytest.mark.parametrize("backend", REFERENCES)
def test_a_planted_bit_is_caught_where_it_first_acts(monkeypatch, backend):
    program, inputs = two_layers()
    inputs[0] = inputs[1, :7, 4] = 0
    inputs[1, 7, 4] = 1
    weights = program.projections[0].weights.values.copy()
    weights[5, 4] ^= 1
    changed = replace(program.projections[0], weights=Dense(weights))
    planted = replace(program, projections=(changed, program.projections[1]))
    honest = REFERENCES[backend]
    monkeypatch.setitem(REFERENCES, backend, lambda _, *others: honest(planted, *others))

    verification = sp.verify(program, inputs, [backend])
    assert not verification.ok
    first = verification.comparisons[0].first_mismatch
    assert (first.layer, first.neuron, first.sample, first.step) == ("hidden", 5, 1, 7)
    assert (first.quantity, abs(first.other_value - first.engine_value)) == ("current", 64)
    assert "layer hidden, neuron 5, step 7 of sample 1" in str(verification)


def test_a_silent_comparison_is_flagged():
    program, inputs = two_layers()
    with pytest.warns(sp.SpikeportWarning, match="hidden, out stayed silent"):
        verification = sp.verify(program, 0 * inputs, ["brian2"], samples=2)
    assert (verification.comparisons[0].samples, verification.samples_given) == (2, 3)

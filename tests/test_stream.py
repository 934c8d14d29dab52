import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spikeport as sp
from hw_tests.random_programs import random_case
from spikeport.compile.dequantize import dequantize
from spikeport.neuro_sim.engine import machine
from spikeport.neuro_sim.run import run
from tests.test_engine import seeds


@pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
@given(seeds, st.integers(0, 29), st.sampled_from([None, np.float32]), st.booleans())
def test_steps_chunks_and_a_restored_state_equal_the_batch_run(
    tmp_path, seed, cut, dtype, in_float
):
    program, inputs = random_case(seed, samples=2)
    model, inputs = (
        dequantize(program) if in_float else program,
        inputs.astype(dtype or inputs.dtype),
    )
    expected = run(model, inputs[1:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "_NEURON_STEPS_A_PASS", seed % 2000)
        first, second = sp.Stream(model), sp.Stream(replace(model))
    first.run(inputs[0])
    first.reset()
    outputs = [first.step(frame) for frame in inputs[1, :cut]]
    np.savez(tmp_path / "state.npz", **first.state())
    second.step(inputs[0, 0])
    second.restore(np.load(tmp_path / "state.npz"))
    outputs += [
        second.step(inputs[1, cut]),
        *(second.run(inputs[1, cut + 1 :]) if cut < 29 else []),
    ]
    assert np.array_equal(outputs, expected.output[0], equal_nan=True)
    assert repr(second.counts) == repr(expected.counts) and second.steps == 30


def test_a_refused_frame_changes_nothing():
    program, inputs = random_case(0, "stock", samples=1)
    stream, outputs = sp.Stream(program), []
    for frame in inputs[0].astype(np.float32):
        for bad, message in ((frame + 0.5, "carries spikes"), (frame[1:], "must be shaped")):
            with pytest.raises(sp.SpikeportError, match=message):
                stream.step(bad)
        outputs.append(stream.step(frame))
    assert np.array_equal(outputs, run(program, inputs).output[0])


def test_another_models_state_is_refused():
    first, second = (sp.Stream(random_case(seed)[0]) for seed in (0, 3))
    with pytest.raises(sp.SpikeportError, match="not from a stream of the same model"):
        first.restore(second.state())


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_goes_its_own_way(duplicate):
    program, inputs = random_case(0, "stock", samples=1)
    first, expected = sp.Stream(program), run(program, inputs).output[0, 10:]
    first.run(inputs[0, :10])
    for stream in (duplicate(first), first):
        assert np.array_equal(list(map(stream.step, inputs[0, 10:])), expected)

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spikeport as sp
from hw_tests.random_programs import random_case
from hw_tests.test_conformance import two_layers
from spikeport.compile.dequantize import dequantize
from spikeport.graph import Dense, Input, IntegerPopulation, Projection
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


READOUTS = [
    "sum",
    "mean[3:]",
    "last",
    "max[-5:-2]",
    "min[2:-3]",
    "softmax[4:280]",
    "mean[-400:290]",
]


@pytest.mark.parametrize("readout", [*READOUTS, sp.Readout(weights=np.linspace(0, 1, 300) ** 2)])
def test_a_streams_scores_are_the_readout_of_its_steps(readout):
    program, _ = two_layers()
    program = replace(program, readout=readout)
    frames = (np.random.default_rng(0).random((300, 6)) < 0.4).astype(np.uint8)
    stream = sp.Stream(program)
    stream.run(frames[::-1])
    stream.reset()
    stream.run(frames[:4])
    for step, frame in enumerate(frames[4:], start=5):
        stream.step(frame)
        if step == 20:
            stream = copy.deepcopy(stream)
        if step == 300 or (step in (7, 21) and readout in READOUTS):
            for as_events in (False, True):
                batch = sp.simulate(program, frames[None, :step], as_events=as_events)
                np.testing.assert_allclose(stream.scores, batch.scores[0])
    assert stream.prediction == batch.predictions[0]


def test_a_state_from_release_0_1_goes_on_but_has_no_scores():
    program, inputs = two_layers()
    first, second = sp.Stream(program), sp.Stream(program)
    first.run(inputs[0])
    second.restore({key: x for key, x in first.state().items() if key not in ("total", "recent")})
    assert np.array_equal(second.run(inputs[1]), first.run(inputs[1]))
    with pytest.raises(sp.SpikeportError, match="holds no scores"):
        second.scores  # noqa: B018


@pytest.mark.parametrize("by_step", [False, True])
def test_a_stream_warns_of_saturation_once(by_step):
    wire = Projection("input", "sum", Dense(np.full((2, 3), 255)), exponent=5)
    program = sp.Program(
        Input("input", (3,)), [IntegerPopulation("sum", (2,), None)], [wire], "sum"
    )
    stream, frames = sp.Stream(program), np.ones((20, 3), np.uint8)
    for _ in range(2):
        with pytest.warns(sp.SpikeportWarning, match="sum: the voltage saturated") as caught:
            for chunk in frames if by_step else frames.reshape(2, 10, 3):
                (stream.step if by_step else stream.run)(chunk)
        assert len(caught) == 1 and stream.overflows["sum"].saturations == 2 * 15
        stream.reset()

"""A copy behaves as its original does, and neither can change the other."""

import copy
import pickle
from dataclasses import fields, is_dataclass

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_programs import random_case
from spikeport import cnn_edge
from spikeport.compile.dequantize import dequantize
from spikeport.pulses import PulseStream, Recognizer

pytestmark = [
    pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning"),
    pytest.mark.parametrize(
        "copied",
        [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 5))],
        ids=["copy", "pickle"],
    ),
]


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from arrays_in(item)
    elif is_dataclass(value):
        yield from arrays_in(tuple(getattr(value, each.name) for each in fields(value)))


@pytest.mark.parametrize("seed", range(8))
def test_a_copy_of_a_model_is_as_frozen_as_the_model(copied, seed):
    program, inputs = random_case(seed, "anything")
    for model in (program, dequantize(program)):
        expected = sp.simulate(model, inputs)
        for twin in (copied(model), copied(expected).model):
            arrays = list(arrays_in(twin))
            assert arrays and not any(each.flags.writeable for each in arrays)
            assert np.array_equal(sp.simulate(twin, inputs).output, expected.output)


def test_a_copy_of_a_pulse_stream_goes_on_by_itself(copied):
    def answer(stream):
        return [stream.push(175 * pulse, 2) for pulse in range(20, 40)][-1]

    stream = PulseStream(Recognizer(), 40)
    for pulse in range(20):
        stream.push(175 * pulse, 2)
    twin = copied(stream)
    assert not any(each.flags.writeable for each in arrays_in(twin.recognizer.program))
    found = answer(twin)
    assert found == answer(stream) and found.label == "1"


def test_a_copy_of_a_waveform_classifier_gives_the_same_answers(copied):
    classifier, (records, _) = cnn_edge.Classifier(threads=1), cnn_edge.simulate_records(8, seed=0)
    assert copied(classifier).classify(records) == classifier.classify(records)

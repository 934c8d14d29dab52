"""The engine's integers on the random programs are frozen: no redesign may move one."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_programs import random_case

DIGESTS = json.loads((Path(__file__).parent / "digests.json").read_text())


def digest(seed):
    """Of every layer's messages, currents, voltages, counts and overflows."""
    result = sp.simulate(*random_case(seed), record="all", record_state=True)
    hashed = hashlib.sha256()
    for name, trace in result.traces.items():
        counts = result.counts[name]
        work = counts.acs, counts.macs, counts.spikes, *result.overflows[name]
        for values in (trace.output, trace.current, trace.voltage, work):
            hashed.update(np.asarray(values, "<i8").tobytes())
    return hashed.hexdigest()[:16]


@pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
def test_the_random_programs_give_their_frozen_results():
    assert [digest(seed) for seed in range(len(DIGESTS))] == DIGESTS

"""A real Loihi 2. These tests have never run, for want of a chip."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import spikeport as sp
from hw_tests.test_conformance import two_layers

PYTHON = os.environ.get("SPIKEPORT_LOIHI2_PYTHON")
pytestmark = pytest.mark.skipif(
    not PYTHON,
    reason="needs a Loihi 2: set SPIKEPORT_LOIHI2_PYTHON to a Python with Intel's Lava extension",
)

ON_CHIP = """
import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2HwCfg
from lava.proc.embedded_io.spike import NxToPyAdapter, PyToNxAdapter
from lava.proc.io import sink, source
from exported import Model

inputs = np.load("inputs.npy")
model = Model()
sender = source.RingBuffer(data=inputs.T.astype(int))
onto_chip, off_chip = PyToNxAdapter(shape=model.s_in.shape), NxToPyAdapter(shape=model.s_out.shape)
receiver = sink.RingBuffer(shape=model.s_out.shape, buffer=len(inputs))
sender.s_out.connect(onto_chip.inp)
onto_chip.out.connect(model.s_in)
model.s_out.connect(off_chip.inp)
off_chip.out.connect(receiver.a_in)
sender.run(RunSteps(len(inputs)), Loihi2HwCfg(select_tag="fixed_pt"))
np.save("output.npy", receiver.data.get().T[model.latency:])
sender.stop()
"""


@pytest.mark.parametrize(("current_decay", "voltage_decay"), [(4095, 0), (1000, 410)])
def test_the_chip_gives_the_engines_spikes(tmp_path, current_decay, voltage_decay):
    program, inputs = two_layers()
    decays = {"current_decay": current_decay, "voltage_decay": voltage_decay}
    program = replace(program, populations=tuple(replace(p, **decays) for p in program.populations))
    sp.export(program, tmp_path / "exported")
    np.save(tmp_path / "inputs.npy", np.pad(inputs[0], ((0, 8), (0, 0))))
    subprocess.run([PYTHON, "-c", ON_CHIP], cwd=tmp_path, check=True, timeout=1800)
    got, expected = np.load(tmp_path / "output.npy"), sp.simulate(program, inputs).output[0]
    # The adapters between host and chip may add a step each.
    assert any(np.array_equal(got[late : late + len(expected)], expected) for late in range(3))

"""The exported package, on unmodified lava-nc under Python 3.10."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_programs import random_case
from hw_tests.test_conformance import two_layers
from spikeport.graph import Readout

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")

OWN_GRAPH = """
import importlib.util, sys
import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source
from exported import Model

assert sys.version_info[:2] == (3, 10) and not importlib.util.find_spec("spikeport")
inputs = np.load("inputs.npy")[0]
model = Model()
steps = len(inputs) + model.latency
sender = source.RingBuffer(data=np.pad(inputs, ((0, model.latency), (0, 0))).T.astype(int))
receiver = sink.RingBuffer(shape=model.s_out.shape, buffer=steps)
sender.s_out.connect(model.s_in)
model.s_out.connect(receiver.a_in)
{root}.run(RunSteps(steps), Loihi2SimCfg(select_tag="fixed_pt"))
np.save("output.npy", receiver.data.get().T[model.latency:])
model.stop()
"""


def run(python, folder, *arguments):
    subprocess.run([python, "-E", *arguments], cwd=folder, check=True, timeout=120)


@pytest.mark.parametrize(("flavour", "seed"), [("stock", 0), ("anything", 102)])
def test_the_run_script_gives_our_spikes(stock_lava_python, tmp_path, flavour, seed):
    program, inputs = random_case(seed, flavour)
    sp.export(program, tmp_path / "exported")
    np.save(tmp_path / "inputs.npy", inputs)
    run(stock_lava_python, tmp_path, "exported/run.py", "inputs.npy", "out.npz")
    expected = sp.simulate(program, inputs).output
    assert expected.any()
    assert np.array_equal(np.load(tmp_path / "out.npz")["output"], expected)


def test_the_run_script_holds_a_signed_frame_and_applies_the_readout(stock_lava_python, tmp_path):
    program, _ = two_layers()
    readout = Readout("mean", start=3, each_step="softmax", weights=np.arange(12), offset=1.5)
    port = replace(program.input, signed=True, held=True, steps=12)
    program = replace(program, input=port, readout=readout)
    frames = np.random.default_rng(0).integers(-1, 3, (3, *port.shape))
    sp.export(program, tmp_path / "exported")
    np.save(tmp_path / "inputs.npy", frames)
    run(stock_lava_python, tmp_path, "exported/run.py", "inputs.npy", "out.npz")
    expected, written = sp.simulate(program, frames), np.load(tmp_path / "out.npz")
    assert expected.output.any() and np.array_equal(written["output"], expected.output)
    assert np.allclose(written["scores"], expected.scores)
    assert np.array_equal(written["predictions"], expected.predictions)

    np.save(tmp_path / "inputs.npy", np.stack([frames] * 5, axis=1))
    with pytest.raises(subprocess.CalledProcessError):
        run(stock_lava_python, tmp_path, "exported/run.py", "inputs.npy", "out.npz")


@pytest.mark.parametrize("root", ["model", "sender"])
def test_the_process_works_in_a_graph_of_the_users_own(stock_lava_python, tmp_path, root):
    program, inputs = two_layers()
    biased = tuple(replace(each, bias_mantissa=900) for each in program.populations)
    program = replace(program, populations=biased)
    sp.export(program, tmp_path / "exported")
    np.save(tmp_path / "inputs.npy", inputs)
    (tmp_path / "mine.py").write_text(
        f"if __name__ == '__main__':\n    exec({OWN_GRAPH.format(root=root)!r})"
    )
    run(stock_lava_python, tmp_path, "mine.py")
    assert np.array_equal(np.load(tmp_path / "output.npy"), sp.simulate(program, inputs).output[0])


def test_another_interpreter_can_run_the_back_end(stock_lava_python, monkeypatch):
    monkeypatch.setenv("SPIKEPORT_LAVA_PYTHON", stock_lava_python)
    assert sp.verify(*random_case(3, "anything"), ["lava"]).ok


def test_the_readme_states_the_input_scale(tmp_path):
    program, _ = two_layers()
    port = replace(program.input, graded=True, scale=37.5)
    sp.export(replace(program, input=port, readout="last"), tmp_path)
    readme = (tmp_path / "README.md").read_text()
    assert "scale is 37.5" in readme and "last step" in readme


def test_an_export_replaces_only_an_earlier_export(tmp_path):
    program, _ = two_layers()
    (tmp_path / "model.py").write_text("mine")
    with pytest.raises(sp.SpikeportError, match="not from an earlier export"):
        sp.export(program, tmp_path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]

    folder = tmp_path / "exported"
    sp.export(program, folder)
    (folder / "notes.txt").write_text("mine too")
    sp.export(random_case(0)[0], folder)
    assert (folder / "notes.txt").read_text() == "mine too"
    assert "layer0" in (folder / "graph.json").read_text()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["exported", "model.py"]

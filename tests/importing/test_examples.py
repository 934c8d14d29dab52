import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import spikeport as sp
from tests.importing.helpers import spikes, strong

EXAMPLES = Path(__file__).parents[2] / "examples"
FACTORY = f"{EXAMPLES / 'with_snntorch.py'}:Net"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("error::spikeport.SpikeportWarning")
@pytest.mark.parametrize("framework", ["snntorch", "spikingjelly", "norse", "sinabs"])
def test_an_example_runs_and_verifies(framework, capsys):
    runpy.run_path(str(EXAMPLES / f"with_{framework}.py"), run_name="__main__")
    assert capsys.readouterr().out.count(" 0 differing") == 2


@pytest.fixture
def net():
    return strong(runpy.run_path(str(EXAMPLES / "with_snntorch.py"))["Net"]())


SAVERS = {
    "w.pt": torch.save,
    "w.safetensors": save_file,
    "w.ckpt": lambda state, path: torch.save({"epoch": 3, "model": state}, path),
}


@pytest.mark.parametrize("file", SAVERS)
@pytest.mark.parametrize("options", [[], ["--calibrate", "x.npy"], ["--input-shape", "20"]])
def test_the_command_takes_a_factory_and_a_state_dict(cli, net, file, options):
    inputs = spikes(30, 25, 20)
    expected = net(inputs).sum(1).detach().numpy()
    SAVERS[file](net.state_dict(), file)
    np.save("x.npy", inputs)
    assert cli("compile", FACTORY, "--weights", file, "-o", "m.spk", *options).code == 0
    scores = sp.simulate(sp.load("m.spk"), inputs).scores
    assert np.abs(scores - expected).sum() < 0.03 * expected.sum()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([FACTORY, "--weights", "whole.pt"], "loading that could run code"),
        ([FACTORY, "--weights", "other.pt"], 'Missing key(s) in state_dict: "fc1.weight"'),
        ([FACTORY + "work"], "has no `Network`"),
        ([FACTORY.removesuffix(":Net")], "Name the function or class"),
        ([FACTORY, "--input-shape", "7"], "does not run on an example of shape (2, 25, 7)"),
        ([FACTORY, "--reset", "zero"], "A torch module has its own"),
    ],
)
def test_a_wrong_factory_or_state_dict_is_refused(cli, arguments, message):
    torch.save(torch.nn.Linear(2, 2), "whole.pt")
    torch.save({"weight": torch.ones(2)}, "other.pt")
    done = cli("compile", *arguments, "-o", "m.spk")
    assert done.code == 2 and message in done.err and not Path("m.spk").exists()


TIME_FIRST = """
from spikingjelly.activation_based import neuron
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.lif = nn.Linear(20, 8), neuron.IFNode(step_mode="m")

    def forward(self, inputs):
        spikes = self.lif(self.fc(inputs))
        return spikes.mean(0), spikes[-5:].sum(0)
"""


def test_the_command_asks_about_time_first_data_and_takes_the_answer(cli):
    Path("net.py").write_text(TIME_FIRST)
    inputs = (torch.rand(25, 40, 20) < torch.rand(40, 20) ** 2) * 20.0
    np.save("x.npy", inputs)
    command = ["compile", "net.py:Net", "--calibrate", "x.npy", "-o", "m.spk"]
    assert "--time-first" in cli(*command).err
    assert cli(*command, "--time-first", "--spikes", "--result", "[1]").code == 0
    program = sp.load("m.spk")
    assert str(program.readout) == "sum[-5:]" and not program.input.graded
    assert '"samples": 40' in cli("energy", "net.py:Net", "x.npy", "--time-first", "--json").out

"""A kill, a full disk or Ctrl-C leaves the earlier file whole."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

import spikeport as sp
from hw_tests.test_conformance import two_layers

# The fault strikes as a finished draft is about to take its place, or at a size limit before that.
FAULTY = """
import os, pathlib, resource, signal, sys
from spikeport.cli import main
fault, *arguments = sys.argv[1:]
if fault == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
else:
    moved = pathlib.Path.replace
    def strike(draft, target):
        if target.name in ("out", "out.npz", "graph.json"):
            signal.raise_signal(signal.Signals[fault])
        return moved(draft, target)
    pathlib.Path.replace = strike
main(arguments)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    program, inputs = two_layers()
    program.save(tmp_path / "m.spk")
    sp.export(program, tmp_path / "m.nir", "nir")
    np.save(tmp_path / "x.npy", inputs)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.mark.parametrize("fault", ["full", "SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.parametrize(
    "command",
    [
        "compile m.nir -o out",
        "run m.spk x.npy -o out.npz",
        "export m.spk --to netx -o out",
        "export m.spk -o lava",
    ],
)
def test_a_fault_while_writing_leaves_the_earlier_output(folder, command, fault):
    program = two_layers()[0]
    stronger = [
        replace(each, weights=replace(each.weights, values=each.weights.values // 2))
        for each in program.projections
    ]
    sp.export(replace(program, projections=stronger), "lava")
    for name in ("out", "out.npz", "lava/notes.txt"):
        (folder / name).write_text("earlier")
    before = contents(folder)
    done = subprocess.run(
        [sys.executable, "-B", "-c", FAULTY, fault, *command.split()],
        capture_output=True,
        text=True,
    )
    after = contents(folder)
    assert done.returncode and "Traceback" not in done.stderr and before.items() <= after.items()
    assert fault != "full" or "Cannot write" in done.stderr
    assert fault == "SIGKILL" or not [each for each in after if ".part" in str(each)]


@pytest.mark.parametrize("fault", [signal.SIGINT, signal.SIGKILL])
def test_stopped_training_keeps_the_earlier_model_and_goes_on(cli, folder, fault):
    quick = "import sys, spikeport.train.loop as loop; loop._SECONDS_BETWEEN_CHECKPOINTS = 0\n"
    quick += "from spikeport.cli import main; main(sys.argv[1:])"
    command, earlier = (
        ["pulses", "train", "--recipe", "tiny", "--steps", "300", "-o"],
        (folder / "m.spk").read_bytes(),
    )
    with subprocess.Popen(
        [sys.executable, "-c", quick, *command, "m.spk"], start_new_session=True
    ) as process:
        while process.poll() is None and not (folder / "m.spk.checkpoint").exists():
            time.sleep(0.01)
        process.send_signal(fault)
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert process.returncode and (folder / "m.spk").read_bytes() == earlier
    assert "Going on from" in cli(*command, "m.spk").err
    assert sp.load("m.spk").metadata["pulses"]["classes"] == list("1234567")


def test_two_runs_fill_one_cache_at_once(folder):
    environment = os.environ | {"SPIKEPORT_CACHE": str(folder / "cache"), "NUMBA_OPT": "1"}

    def both():
        commands = (
            [sys.executable, "-m", "spikeport", "run", x, "x.npy", "--json"]
            for x in ("m.spk", "m.nir")
        )
        running = [
            subprocess.Popen(each, env=environment, stdout=subprocess.PIPE) for each in commands
        ]
        return [(each.communicate()[0], each.returncode) for each in running]

    cold, cached = both(), contents(folder / "cache")
    assert both() == cold and not any(code for _, code in cold)
    assert contents(folder / "cache") == cached and len(list(folder.rglob("advance*.kernel"))) == 2

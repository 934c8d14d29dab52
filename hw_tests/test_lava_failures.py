"""Whatever goes wrong inside Lava ends as an error, with no process or shared memory left."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import spikeport as sp
from hw_tests.test_conformance import two_layers
from spikeport.references.lava.runner import run_worker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are read from /proc")


@pytest.fixture
def job(tmp_path):
    program, inputs = two_layers()
    sp.export(program, tmp_path / "package")
    np.save(tmp_path / "inputs.npy", inputs)
    return tmp_path


def read_all(pattern):
    for path in Path("/proc").glob(pattern):
        try:
            yield path.parent, path.read_text(errors="replace")
        except OSError:
            continue


def workers(job):
    return [pid for pid, line in read_all("[0-9]*/cmdline") if f"main.py\0{job}" in line]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def sabotage(job, statement):
    """Make the LIF actors run `statement` at their fifth step."""
    with (job / "package" / "model.py").open("a") as model:
        model.write(
            "\nimport os, time\nfrom lava.proc.lif.models import AbstractPyLifModelFixed\n"
            "def broken(self, activation_in, honest=AbstractPyLifModelFixed.subthr_dynamics):\n"
            f"    if self.time_step == 5: {statement}\n"
            "    honest(self, activation_in)\n"
            "AbstractPyLifModelFixed.subthr_dynamics = broken\n"
        )


def test_an_exception_in_an_actor_is_reported(job):
    path = job / "package" / "graph.json"
    graph = json.loads(path.read_text())
    graph["projections"][0]["delay"] = 64  # Lava raises on this inside the running model
    path.write_text(json.dumps(graph))
    with pytest.raises(sp.SpikeportError, match="expects values between 0 and 63"):
        run_worker(job)
    assert not workers(job)


@pytest.mark.parametrize(
    ("statement", "message"),
    [("os._exit(9)", "processes was killed"), ("time.sleep(999)", "no progress for 12 s")],
)
def test_a_dead_or_stuck_actor_is_reported(job, monkeypatch, statement, message):
    monkeypatch.setenv("SPIKEPORT_LAVA_TIMEOUT", "12")
    sabotage(job, statement)
    with pytest.raises(sp.SpikeportError, match=message):
        run_worker(job)
    assert not workers(job)


def test_killing_the_caller_ends_the_worker_and_frees_its_memory(job):
    sabotage(job, f"open({str(job / 'running')!r}, 'w'); time.sleep(999)")
    script = "import sys, pathlib; from spikeport.references.lava.runner import run_worker\n"
    with subprocess.Popen(
        [sys.executable, "-c", script + "run_worker(pathlib.Path(sys.argv[1]))", job]
    ) as caller:
        try:
            wait_until((job / "running").exists)
            maps = "".join((pid / "maps").read_text() for pid in workers(job))
        finally:
            caller.kill()
    segments = set(re.findall(r"/dev/shm/psm_\w+", maps))
    assert segments
    wait_until(lambda: not workers(job) and not any(Path(each).exists() for each in segments))


def test_offline_it_says_what_to_do(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("SPIKEPORT_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(sp.SpikeportError, match="pip download --no-deps"):
        sp.simulate(*two_layers(), backend="lava")
    assert "Fetching lava-nc 0.10.0" in capsys.readouterr().err
    assert not list(tmp_path.glob("*lava*"))

"""A real Dask cluster and a real torchrun, both on loopback."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster

import spikeport as sp
from hw_tests.random_programs import random_case
from hw_tests.test_conformance import two_layers
from spikeport.compile.dequantize import dequantize
from spikeport.data.samples import checked_frames
from spikeport.pulses import Recognizer, evaluate
from spikeport.pulses.training import PulseTask
from spikeport.train import Run
from tests.test_engine import everything

pytestmark = [
    pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning"),
    pytest.mark.xdist_group("cluster"),
]


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as connected,
    ):
        yield connected


def test_a_data_set_on_a_cluster_equals_the_local_run(client):
    program, inputs = random_case(102, "anything", samples=70)
    assert everything(program, inputs, cluster=client) == everything(program, inputs)
    program, inputs = two_layers()
    assert np.array_equal(
        sp.simulate(program, inputs, as_events=True, cluster=client).output,
        sp.simulate(program, inputs).output,
    )
    with pytest.raises(sp.SpikeportError, match="carries spikes"):
        sp.simulate(program, inputs + 0.5, cluster=client)


def test_a_cluster_object_serves_as_a_client_does(client):
    program, inputs = two_layers()
    assert everything(program, inputs, cluster=client.cluster) == everything(program, inputs)
    assert client.submit(abs, -1).result() == 1  # the user's cluster stays open
    with pytest.raises(sp.SpikeportError, match="a Dask cluster or an address, not 4"):
        sp.simulate(program, inputs, cluster=4)


@pytest.mark.parametrize("use", ["cluster", "verify", "calibrate", "compare"])
def test_a_bad_value_is_blamed_on_its_own_sample_however_the_work_is_split(client, use):
    program = two_layers()[0]
    inputs = np.zeros((900, 3000 if use == "compare" else 200, 6), np.float32)
    inputs[877, 3, 2] = np.nan
    run = {
        "cluster": lambda: sp.simulate(program, inputs, cluster=client),
        "verify": lambda: sp.verify(program, inputs),
        "calibrate": lambda: checked_frames(program, inputs, most_steps=179_999),
        "compare": lambda: sp.compare(dequantize(program), program, inputs),
    }
    with pytest.raises(sp.SpikeportError, match="sample 877, step 3, channel 2"):
        run[use]()


def test_a_sweep_survives_a_killed_worker(client):
    sweep, victim = ([0.1, 0.3, 0.5], [0, 1], range(4)), next(iter(client.run(os.getpid).items()))
    killed = threading.Event()

    def kill_it_at_work():
        while not any(task.startswith("_point") for task in client.processing().get(victim[0], ())):
            time.sleep(0.005)
        os.kill(victim[1], signal.SIGKILL)
        killed.set()

    threading.Thread(target=kill_it_at_work, daemon=True).start()
    there, here = (
        evaluate(Recognizer("tiny"), *sweep, trains=500, cluster=x) for x in (client, None)
    )
    assert killed.is_set() and [each.to_dict() for each in there] == [
        each.to_dict() for each in here
    ]


@pytest.mark.parametrize(
    "command",
    [
        "run m.spk x.npy",
        "sweep m.nir x.npy --bits 2 --bits 4",
        "waveforms evaluate --snr -10 --records 40",
    ],
)
def test_commands_take_an_address(cli, client, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    program, inputs = two_layers()
    program.save("m.spk")
    sp.export(dequantize(program), "m.nir", "nir")
    np.save("x.npy", inputs)
    assert (
        cli(*command.split(), "--json", "--cluster", client.scheduler.address).json()
        == cli(*command.split(), "--json").json()
    )


def test_an_address_where_nothing_answers_is_an_error(monkeypatch):
    monkeypatch.setattr("spikeport.support.cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as closed, pytest.raises(sp.SpikeportError, match="No Dask cluster"):
        closed.bind(("127.0.0.1", 0))
        sp.simulate(*two_layers(), cluster=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


UNDER_TORCHRUN = """
import torch
from spikeport.cli import main
from spikeport.train import Run, loop
from spikeport.pulses.training import PulseTask
torch.save(PulseTask(recipe="tiny").train(Run(5)).state_dict(), f"{loop.rank()}.pt")
main(["pulses", "train", "--recipe", "tiny", "--steps", "150", "-o", "m.spk"])
"""


def test_two_processes_train_one_model_under_torchrun(tmp_path):
    (tmp_path / "job.py").write_text(UNDER_TORCHRUN)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
    ]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--rdzv-conf=is_host=1"]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    subprocess.run([*launcher, "job.py"], cwd=tmp_path, env=environment, check=True, timeout=200)
    first, second = (torch.load(tmp_path / f"{rank}.pt")["fc1.weight"] for rank in (0, 1))
    assert torch.equal(first, second) and not torch.equal(
        first, PulseTask(recipe="tiny").train(Run(5)).fc1.weight
    )
    assert evaluate(Recognizer(tmp_path / "m.spk"), trains=300)[0].scores.accuracy > 0.9

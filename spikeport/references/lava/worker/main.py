"""The Lava worker: python main.py FOLDER [LAVA_FOLDER]. It imports nothing of spikeport.

It runs FOLDER/package on FOLDER/inputs.npy, and writes layerN.npy, shaped (the output, then
each state; samples; steps; neurons). It is alone in its folder because Lava runs every file beside
a process's own.
"""

import contextlib
import dataclasses
import functools
import importlib
import multiprocessing
import multiprocessing.connection
import operator
import os
import resource
import signal
import sys
import threading
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np


def import_lava() -> None:
    # Python 3.11 refuses unhashable dataclass defaults, and one Lava module has some.
    hashable = functools.partial(dataclasses.dataclass, unsafe_hash=True)
    importlib.import_module("lava.magma.core.process.variable")
    with mock.patch.object(dataclasses, "dataclass", hashable):
        importlib.import_module("lava.magma.compiler.var_model")
    # Lava names an argument of reshape as numpy did before 2.1.
    port = importlib.import_module("lava.magma.core.process.ports.ports").ReshapePort
    port.get_transform_func_fwd = lambda self: operator.methodcaller("reshape", self.shape)


def widen_conv_geometry() -> None:
    """Conv keeps it in bytes. From numpy 2 on, those overflow beside a size of 128 or more."""
    if utils := sys.modules.get("lava.proc.conv.utils"):
        conv = utils.conv

        def widened(values: np.ndarray, kernel: np.ndarray, *geometry: Any) -> Any:
            return conv(values, kernel, *(each.tolist() for each in geometry))

        mock.patch.object(utils, "conv", widened).start()


def end_everything() -> None:
    os.killpg(0, signal.SIGTERM)


def watch_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    end_everything()


def watch_actors(folder: Path, stopping: threading.Event) -> None:
    """Lava would wait for ever on an actor that has died."""
    actors: dict[Any, Any] = {each.sentinel: each for each in multiprocessing.active_children()}
    ended = actors[multiprocessing.connection.wait(list(actors))[0]]
    if not stopping.is_set():
        error, _ = getattr(ended, "exception", None) or (None, None)
        cause = f"{type(error).__name__}: {error}" if error else "One of its processes was killed."
        (folder / "failure.txt").write_text(cause.splitlines()[0])
        end_everything()


@functools.cache
def define_probe(count: int) -> Any:
    """A process that reads so many variables. Lava wants each port declared in its model."""
    from lava.magma.core.decorator import implements, requires, tag
    from lava.magma.core.model.py.model import PyLoihiProcessModel
    from lava.magma.core.model.py.ports import PyInPort, PyRefPort
    from lava.magma.core.model.py.type import LavaPyType
    from lava.magma.core.process.ports.ports import InPort, RefPort
    from lava.magma.core.process.process import AbstractProcess
    from lava.magma.core.resources import CPU
    from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

    ports = [f"variable{number}" for number in range(count)]

    class Probe(AbstractProcess):
        """Records a layer into a mapped file, since Var.get moves one value at a time."""

        def __init__(self, layer: Any, variables: list[Any], **settings: Any) -> None:
            super().__init__(**settings)
            self.s_in = InPort(shape=layer.s_out.shape)
            layer.s_out.connect(self.s_in)
            for name, variable in zip(ports, variables, strict=True):
                setattr(self, name, RefPort(shape=variable.shape))
                getattr(self, name).connect_var(variable)

    @implements(proc=Probe, protocol=LoihiProtocol)
    @requires(CPU)
    @tag("fixed_pt")
    class ProbeModel(PyLoihiProcessModel):
        s_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)

        def __init__(self, proc_params: Any) -> None:
            super().__init__(proc_params)
            self.trace = np.load(proc_params["file"], mmap_mode="r+")
            self.progress = np.memmap(proc_params["progress"], np.int64)

        def run_spk(self) -> None:
            self.sent = self.s_in.recv()
            self.sample, phase = divmod(self.time_step - 1, self.proc_params["period"])
            self.step = phase - self.proc_params["start"]
            self.progress[0] = self.time_step

        def post_guard(self) -> bool:
            return bool(0 <= self.step < self.trace.shape[2])

        def run_post_mgmt(self) -> None:
            values = np.concatenate([self.sent, *(getattr(self, name).read() for name in ports)])
            self.trace[:, self.sample, self.step] = values.reshape(len(self.trace), -1)

    for name in ports:
        setattr(ProbeModel, name, LavaPyType(PyRefPort.VEC_DENSE, np.int32))
    globals()[f"ProbeModel{count}"] = ProbeModel  # Lava looks for it in the module
    return Probe


def main(folder: Path, lava_folders: list[str]) -> None:
    threading.Thread(target=watch_parent, daemon=True).start()
    with contextlib.suppress(ValueError, OSError):  # each layer takes dozens of descriptors
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most if most > 0 else 2**16, most))
    sys.path[:0] = [str(folder / "package"), *lava_folders]
    import_lava()
    model = importlib.import_module("model").Model()
    widen_conv_geometry()

    inputs = np.load(folder / "inputs.npy")
    samples, steps, _ = inputs.shape
    period = steps + max(spec["start"] for spec in model.specs.values())
    progress = folder / "progress"
    progress.write_bytes(bytes(8))
    probes = []
    for index, (name, layer) in enumerate(model.layers.items()):
        file = folder / f"layer{index}.npy"
        spec, variables = model.specs[name], model.state_variables(name)
        shape = 1 + len(spec["neuron"]["states"]), samples, steps, *layer.s_out.shape
        np.lib.format.open_memmap(file, "w+", np.int32, shape)
        timing = {"period": period, "start": spec["start"]}
        probe = define_probe(len(variables))
        probes.append(probe(layer, variables, file=file, progress=progress, **timing))

    stopping = threading.Event()
    watcher = threading.Thread(target=watch_actors, args=(folder, stopping), daemon=True)
    importlib.import_module("run").run_samples(model, inputs, period, on_start=watcher.start)
    stopping.set()
    probes[0].stop()


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2:])
    except Exception:
        # A normal exit would wait for Lava's actors.
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
        end_everything()

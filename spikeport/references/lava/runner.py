"""Run a Program on Lava's own compiler and runtime, and watch the worker.

Lava changes the process that imports it, and hangs when one of its actors raises. So it runs in
a process group of its own, which is ended on every way out.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from spikeport.compile.exporters.lava import export_lava
from spikeport.graph import Program
from spikeport.neuro_sim.result import Trace
from spikeport.references.lava.install import lava_folder
from spikeport.support.errors import BackendError
from spikeport.targets.native.catalog import stock_process

_WORKER = Path(__file__).parent / "worker" / "main.py"
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 5


def run_lava(program: Program, inputs: np.ndarray, traces: dict[str, Trace]) -> None:
    """Fill every layer's trace. `inputs` is (samples, steps, inputs), in integers."""
    with tempfile.TemporaryDirectory(prefix="spikeport-lava-") as name:
        folder = Path(name)
        export_lava(program, folder / "package")
        np.save(folder / "inputs.npy", inputs)
        run_worker(folder)
        for index, population in enumerate(program.populations):
            recorded = np.load(folder / f"layer{index}.npy", mmap_mode="r")
            process = stock_process(population)
            offsets = process.offsets if process else {}
            for row, (quantity, array) in enumerate(traces[population.name].arrays().items()):
                array[...] = recorded[row].reshape(array.shape) - offsets.get(quantity, 0)


def run_worker(folder: Path) -> None:
    """Run the export in `folder`/package on `folder`/inputs.npy."""
    if os.name != "posix":
        raise BackendError("The Lava back end needs Linux or macOS. On Windows, use WSL.")
    python = os.environ.get("SPIKEPORT_LAVA_PYTHON")
    command = [python or sys.executable, str(_WORKER), str(folder)]
    if not python:
        command.append(str(lava_folder()))
    # Lava starts a process for each layer and projection. More threads in each only compete.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    log = folder / "log.txt"
    with log.open("wb") as output:
        try:
            worker = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,  # it closes if we are killed, and the worker then ends too
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise BackendError(f"Cannot start {command[0]} for Lava: {error.strerror}.") from error
    with worker:
        try:
            _wait_while_progressing(worker, folder / "progress")
        finally:
            _end_group(worker)
    if worker.returncode:
        failure = folder / "failure.txt"
        details = (failure if failure.exists() else log).read_text(errors="replace")
        last_lines = "\n".join(details.strip().splitlines()[-6:])
        raise BackendError(f"Lava failed:\n{last_lines or f'exit status {worker.returncode}'}")


def _wait_while_progressing(worker: subprocess.Popen[bytes], progress: Path) -> None:
    patience = float(os.environ.get("SPIKEPORT_LAVA_TIMEOUT", 300))
    seen, seen_at = b"", time.monotonic()
    while worker.poll() is None:
        time.sleep(_POLL_SECONDS)
        now = progress.read_bytes() if progress.exists() else b""
        if now != seen:
            seen, seen_at = now, time.monotonic()
        elif time.monotonic() - seen_at > patience:
            raise BackendError(
                f"Lava made no progress for {patience:g} s and was stopped.\n"
                "For a very large model, set SPIKEPORT_LAVA_TIMEOUT to more seconds."
            )


def _end_group(worker: subprocess.Popen[bytes]) -> None:
    # Python's resource tracker outlives SIGTERM, and uses the grace to free Lava's shared memory.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            worker.poll()
            os.killpg(worker.pid, 0)
            time.sleep(_POLL_SECONDS)
        os.killpg(worker.pid, signal.SIGKILL)

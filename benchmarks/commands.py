"""Wall time and peak memory of whole commands, on small and large inputs, with kernels cached."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

from benchmarks.timing import duration, machine, markdown_table, write_section

# In a process of its own, since a child's peak memory starts from its parent's.
PREPARE = """
import numpy as np
import spikeport as sp
from benchmarks.scenes import scene
from benchmarks.workloads import WORKLOADS
from spikeport.cnn_edge.waveforms import noise
from spikeport.compile.dequantize import dequantize
from dataclasses import replace

for name, case in (("small", "W1 small"), ("large", "W1 wide")):
    workload = WORKLOADS[case]()
    workload.program.save(f"{name}.spk")
    network, rng = dequantize(workload.program), np.random.default_rng(0)
    weights = []
    for each in network.projections:
        values = each.weights.values * rng.uniform(0.9, 1.1, each.weights.shape)
        weights.append(replace(each, weights=replace(each.weights, values=values)))
    sp.export(replace(network, projections=weights), f"{name}.nir", "nir")
    np.save(f"{name}.npy", workload.inputs)
samples, _ = scene(0, 100)
samples.tofile("small.cf32")
with open("large.cf32", "wb") as file:
    for _ in range(32):
        np.concatenate([samples, noise(rng, (2**22 - samples.size,))]).tofile(file)
"""
COMMANDS = [
    "--help",
    "inspect {}.spk",
    "run {}.spk {}.npy -o out.npz",
    "energy {}.spk {}.npy --html out.html",
    "compile {}.nir -o out.spk",
    "compile {}.nir --calibrate {}.npy -o out.spk",
    "export {}.spk -o out",
    "verify {}.spk {}.npy --samples 3",
    "pulses recognize {}.csv --json",
    "waveforms recognize {}.cf32 --json",
]


def timed(command: str) -> str:
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "spikeport", *command.split()], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return f"{duration(time.perf_counter() - start)}, {usage.ru_maxrss / 1024:,.0f} MiB"


environment = os.environ | {"PYTHONPATH": os.getcwd()}  # noqa: PTH109
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    subprocess.run([sys.executable, "-c", PREPARE], env=environment, check=True)
    for name, trains in (("small", 70), ("large", 25_000)):
        timed(f"pulses simulate --trains {trains} --missing 0.3 --spurious 0.3 -o {name}.csv")
    timed("run small.nir small.npy")
    timed("pulses recognize small.csv")
    rows = [
        [
            f"`{each.replace('{}', 'X')}`",
            *(timed(each.replace("{}", x)) for x in ("small", "large")),
        ]
        for each in COMMANDS
    ]
print(text := f"{markdown_table(['Command', 'Small', 'Large'], rows)}\n\n{machine()}.")
write_section("benchmarks.md", "commands", text)

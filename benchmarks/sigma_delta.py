"""Sigma-delta networks: python -m benchmarks.sigma_delta [PILOTNET_SDNN.net]

It gives the drift in a long stream, and with lava-dl's PilotNet file, the speed beside netx.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import spikeport as sp
from hw_tests.test_netx import IN_NETX
from spikeport import train

_LAVA_PYTHON = Path(__file__).parents[1] / ".venv-lava" / "bin" / "python"
_FRAMES = 100


def waves(samples: int, steps: int) -> torch.Tensor:
    speeds, phases = torch.rand(2, samples, 1, 20)
    return torch.sin(torch.arange(steps)[:, None] * speeds * 0.3 + phases * 6)


def drift() -> None:
    torch.manual_seed(0)
    layers: list[nn.Module] = [train.Delta(threshold=0.01)]
    for sizes in ((20, 64), (64, 64), (64, 64), (64, 5)):
        weights = nn.Linear(*sizes, bias=False)
        nn.init.kaiming_normal_(weights.weight)
        layers += [weights, train.SigmaDelta(threshold=0.01, bias=torch.randn(sizes[1]) / 5)]
    calibration, stream = waves(20, 50), waves(1, 20_000)
    network = sp.from_torch(nn.Sequential(*layers[:-1], train.Sigma()), calibration)
    expected = sp.simulate(network, stream).output[0]
    for target in ("loihi2", "generic"):
        output = sp.simulate(sp.quantize(network, calibration, target=target), stream).output[0]
        for end in (100, 1000, 20_000):
            ours, theirs = output[end - 100 : end], expected[end - 100 : end]
            error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
            print(f"{target}, after {end:,} steps: {error:.1%}")


def netx_seconds(path: Path, frames: np.ndarray) -> float:
    """The processor time of all of Lava's processes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "in_netx.py").write_text(IN_NETX)
        np.save(folder / "inputs.npy", frames)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [_LAVA_PYTHON, "-E", "in_netx.py", path.resolve(), "{}"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def speed(path: Path) -> None:
    """On a moving pattern that changes two thirds of the pixels in each frame."""
    step, _, row, column = np.indices((_FRAMES, 1, 66, 200))
    pattern = np.sin((column + 3 * step) / 17) * np.cos(row / 9 + step / 5)
    frames = np.rint(pattern * np.array([60, 40, -50])[:, None, None]).astype(np.float32)
    program, runs = sp.load(path), []
    for _ in range(8):
        began = time.process_time()
        sp.simulate(program, frames[None], threads=1)
        runs.append(time.process_time() - began)
    ours = statistics.median(runs[1:]) / _FRAMES
    # The run of one frame takes Lava's start out.
    theirs = (netx_seconds(path, frames) - netx_seconds(path, frames[:1])) / (_FRAMES - 1)
    print(f"A frame: {ours * 1e3:.2f} ms, and {theirs * 1e3:.0f} ms in netx: {theirs / ours:.0f}x")


if __name__ == "__main__":
    drift()
    if sys.argv[1:]:
        speed(Path(sys.argv[1]))

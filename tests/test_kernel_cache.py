"""Each run is a new process, since a process compiles a kernel only once."""

import os
import pty
import subprocess
import sys

import pytest

SOURCES = {
    "constants.py": "GAIN = 3\nUNUSED = 0\n",
    "offsets.py": "OFFSET = 10\n",
    "parts.py": """
import offsets
from constants import GAIN
from spikeport.support.jit import by_arithmetic, inline

def real(values):
    return values[0] + offsets.OFFSET

shifted = by_arithmetic(lambda values: 0, real)

@inline
def scaled(values):
    return GAIN * shifted(values)
""",
    "main.py": """
import numpy as np
from parts import scaled
from spikeport.support.jit import kernel

@kernel
def answer(values):
    return scaled(values)

print(answer(np.ones(1)), sum(answer.stats.cache_hits.values()))
""",
}


@pytest.fixture
def run(tmp_path):
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)

    def run(*command, **options):
        environment = os.environ | {"SPIKEPORT_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-B", *(command or ["main.py"])]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, **options)
        value, hits = output.split()
        return float(value), "cached" if int(hits) else "compiled"

    return run


def test_a_damaged_kernel_is_compiled_again(run, tmp_path):
    assert run() == (33, "compiled")
    (file,) = tmp_path.rglob("*.kernel")
    flipped = bytearray(whole := file.read_bytes())
    flipped[whole.index(b"ELF") + 200 if b"ELF" in whole else len(whole) // 2] ^= 4
    for damaged in (whole[: len(whole) // 2], flipped):
        file.write_bytes(damaged)
        assert run() == (33, "compiled")
    assert run() == (33, "cached")


def test_only_what_is_compiled_in_makes_a_kernel_stale(run, tmp_path):
    assert run() == (33, "compiled")
    (tmp_path / "constants.py").write_text("GAIN = 3\nUNUSED = 1\n")
    assert run() == (33, "cached")
    (tmp_path / "constants.py").write_text("GAIN = 2\n")
    assert run() == (22, "compiled")
    (tmp_path / "offsets.py").write_text("OFFSET = 20\n")
    assert run() == (42, "compiled")
    assert run("-c", "import llvmlite; llvmlite.__version__ += '1'; import main")[1] == "compiled"


def test_any_slow_compilation_is_announced_on_a_terminal(run):
    screen, terminal = pty.openpty()
    impatient = "from spikeport.support import kernel_cache as k; k._NOTICE_AFTER_SECONDS = 0"
    for _ in ("compiled", "cached"):
        run("-c", f"{impatient}; import main", stderr=terminal)
    os.write(terminal, b"end")
    assert os.read(screen, 1000).count(b"Compiling") == 1
    os.close(screen), os.close(terminal)


def test_the_engines_key_is_the_same_in_each_process_and_follows_its_constants():
    def key(change=""):
        script = f"""
import spikeport.graph
{change}
from spikeport.neuro_sim.engine.kernel import advance
from spikeport.support.fingerprint import fingerprint
print(fingerprint(advance))
"""
        return subprocess.check_output([sys.executable, "-c", script])

    assert key() == key() != key("spikeport.graph.MAX_COUNT -= 1")

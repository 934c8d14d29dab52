import json
import os
import signal
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the suite runs a test on each core
# A shell's background job ignores Ctrl-C, and some tests would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def samples():
    """Third-party models and recordings, which are not ours to ship."""
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the third-party samples are not in ../shared/samples")
    return folder


@pytest.fixture(scope="session")
def stock_lava_python():
    """Python 3.10 with unmodified lava-nc and lava-dl, and without spikeport."""
    python = ROOT / ".venv-lava" / "bin" / "python"
    if not python.exists():
        pytest.skip("`make test` found no Python 3.10 to install unmodified Lava into")
    return str(python)


@pytest.fixture(scope="session")
def slayer():
    """lava-dl's, without its object detection, which needs torchvision and OpenCV."""
    name = "lava.lib.dl.slayer"
    sys.modules.setdefault(f"{name}.object_detection", ModuleType("object_detection"))
    return pytest.importorskip(name)


@pytest.fixture
def cli(capsys):
    from spikeport.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(
            code=ended.value.code, out=out, err=err, json=lambda: json.loads(out)
        )

    return run

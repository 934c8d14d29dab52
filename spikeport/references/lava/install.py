"""Fetch lava-nc into the user's cache. Its metadata bars an ordinary install on Python 3.11+."""

import subprocess
import sys
from pathlib import Path

from spikeport.support.errors import BackendError, require_extra
from spikeport.support.files import cache_folder, draft_beside

VERSION = "0.10.0"
WHEEL_SHA256 = "d646723e888a72868dac77d31beee3eef1f540366a8c1a8578a2dc3302470926"
_PIP_SECONDS = 300


def lava_folder() -> Path:
    """The folder to put on the worker's path, fetched on first use."""
    require_extra("lava", "asteval", "networkx")
    folder = cache_folder() / f"lava-nc-{VERSION}"
    if not folder.exists():
        _fetch(folder)
    return folder


def _fetch(folder: Path) -> None:
    print(f"Fetching lava-nc {VERSION} (8 MB, once) into {folder}", file=sys.stderr)
    with draft_beside(folder) as draft:
        draft.mkdir()
        pinned = draft / "requirements.txt"
        pinned.write_text(f"lava-nc=={VERSION} --hash=sha256:{WHEEL_SHA256}\n")
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-input", "--no-user"]
        command += ["--no-deps", "--ignore-requires-python", "--only-binary=:all:"]
        command += ["--require-hashes", "--retries=1", "--timeout=15"]
        command += ["--target", str(draft / "site"), "--requirement", str(pinned)]
        try:
            subprocess.run(
                command, capture_output=True, text=True, timeout=_PIP_SECONDS, check=True
            )
        except subprocess.TimeoutExpired:
            raise _not_fetched(f"pip did not finish in {_PIP_SECONDS} s") from None
        except subprocess.CalledProcessError as error:
            raise _not_fetched("\n".join(error.stderr.strip().splitlines()[-3:])) from None
        try:
            (draft / "site").rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another run got there first
                raise


def _not_fetched(reason: str) -> BackendError:
    return BackendError(
        f"Could not fetch lava-nc {VERSION}:\n{reason}\n"
        "If this machine is offline, run this on one that is not:\n"
        f"  pip download --no-deps --ignore-requires-python lava-nc=={VERSION}\n"
        "Copy the wheel into a folder here, and run again with PIP_NO_INDEX=1 and "
        "PIP_FIND_LINKS set to that folder."
    )

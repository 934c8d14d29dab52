"""Read a model file by its suffix."""

from dataclasses import replace
from pathlib import Path

from spikeport.graph import Network, Program
from spikeport.support.errors import FileError, SpikeportError
from spikeport.support.files import PathLike


def load(
    path: PathLike, dt: float | None = None, reset: str | None = None, *, graded: bool = False
) -> Network | Program:
    """Read a .nir file as a Network, or a .net or .spk file as a Program.

    For NIR: `dt` is the time step in seconds, `reset` ("zero" or "subtract") overrides the file,
    and `graded` makes the input real-valued.
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".nir":
        from spikeport.compile.importers.nir.read import read_nir

        network = read_nir(path, dt, reset)
        return replace(network, input=network.input.graded_up_to(1)) if graded else network
    if suffix not in (".spk", ".net"):
        raise FileError(
            f"{path}: a model file must end in .nir, .net or .spk.\n"
            "For torch weights, use from_torch or: spikeport compile FILE.py:NAME --weights PATH"
        )
    if dt is not None or reset is not None or graded:
        raise SpikeportError(
            f"{path} holds integers already; dt, reset and graded cannot change it."
        )
    if suffix == ".net":
        from spikeport.compile.importers.netx import read_netx

        return read_netx(path)
    from spikeport.graph.spk import read_program

    return read_program(path)

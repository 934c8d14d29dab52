"""The public functions that join the compiler to the simulator."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spikeport.errors import FileError, SpikeportError, check_choice, require_extra
from spikeport.files import PathLike
from spikeport.graph import Network, Program
from spikeport.neuro_sim.events import Events
from spikeport.neuro_sim.inputs import as_array
from spikeport.neuro_sim.simulate import Engine, check_model, check_program

if TYPE_CHECKING:
    from spikeport.compile.fit import Fit
    from spikeport.compile.targets import Target


def from_torch(
    module: Any, example: Any, *, graded: bool | None = None, output: str | None = None
) -> Network:
    """Import a torch module, and check the import against it. The module is left as it was.

    `example` is shaped (samples, steps, *shape). Fractions or negative values in it make the input
    graded, unless `graded` says otherwise. `output` names a layer to use in place of the result.
    """
    require_extra("torch", "torch")
    from spikeport.compile.pytorch.read import read_module

    example = example[:2] if isinstance(example, Events) else example
    return read_module(module, as_array(example), Engine, graded, output)


def load(
    path: PathLike, dt: float | None = None, reset: str | None = None, *, graded: bool = False
) -> Network | Program:
    """Read a .nir file as a Network, or a .net or .spk file as a Program.

    For NIR: `dt` is the time step in seconds, `reset` ("zero" or "subtract") overrides the file,
    and `graded` makes the input real-valued.
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".nir":
        from spikeport.compile.nir.read import read_nir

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
        from spikeport.compile.netx.read import read_netx

        return read_netx(path, Engine)
    from spikeport.graph.spk import read_program

    return read_program(path)


def export(model: Network | Program, path: PathLike, to: str = "lava") -> None:
    """Write a Lava package (a folder), a netx file or a NIR file. Only NIR takes a Network too.

    A model that the format cannot hold is refused by layer.
    """
    check_choice("export format", to, ("lava", "netx", "nir"))
    check_model(model)
    if to == "lava":
        from spikeport.compile.export_lava import export_lava

        export_lava(check_program(model, "Export to Lava"), path)
    elif to == "netx":
        from spikeport.compile.netx.write import write_netx

        write_netx(check_program(model, "Export to netx"), path, Engine)
    else:
        from spikeport.compile.dequantize import dequantize
        from spikeport.compile.nir.write import write_nir

        write_nir(dequantize(model) if isinstance(model, Program) else model, path)


def fit(program: Program, target: "Target | PathLike | None" = None) -> "Fit":
    """Estimate the cores, memory and chips that a program needs, and list the rules it breaks.

    The default target is the built-in one that it was compiled for, or else loihi2.
    """
    from spikeport.compile.fit import estimate_fit
    from spikeport.compile.targets import TARGETS, load_target

    compiled_for = check_program(program, "Fitting a chip").metadata.get("quantization", {})
    usual = TARGETS.get(compiled_for.get("target"), TARGETS["loihi2"])
    return estimate_fit(program, load_target(target or usual))

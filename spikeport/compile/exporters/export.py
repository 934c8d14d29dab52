"""Write a model in the format asked for."""

from spikeport.graph import Network, Program, check_model, check_program
from spikeport.support.errors import SpikeportError, check_choice
from spikeport.support.files import PathLike


def export(
    model: Network | Program, path: PathLike, to: str = "lava", *, reader: str | None = None
) -> None:
    """Write a Lava package (a folder), a netx file or a NIR file. Only NIR takes a Network too.

    A model that the format cannot hold is refused by layer. A NIR file is written for every
    importer. Where those disagree, `reader` names one: "snntorch" or "norse"; or "spikeport",
    which also reads the resets and floors that NIR has no words for.
    """
    check_choice("export format", to, ("lava", "netx", "nir"))
    check_model(model)
    if reader is not None and to != "nir":
        raise SpikeportError("Only a NIR file is written for a reader.")
    if to == "lava":
        from spikeport.compile.exporters.lava import export_lava

        export_lava(check_program(model, "Export to Lava"), path)
    elif to == "netx":
        from spikeport.compile.exporters.netx import write_netx

        write_netx(check_program(model, "Export to netx"), path)
    else:
        from spikeport.compile.dequantize import dequantize
        from spikeport.compile.exporters.nir import write_nir

        write_nir(dequantize(model) if isinstance(model, Program) else model, path, reader)

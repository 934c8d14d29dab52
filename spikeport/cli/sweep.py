from pathlib import Path
from typing import Annotated, Any

import typer

from spikeport.cli.common import (
    Bin,
    Cluster,
    DataFile,
    Json,
    Steps,
    read_data,
    show,
)
from spikeport.cli.model_options import ModelOptions, with_model_options


@with_model_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .nir file.")],
    data: DataFile,
    calibrate: Annotated[Path | None, typer.Option(metavar="DATA", help="Other input.")] = None,
    bits: Annotated[list[int] | None, typer.Option(help="Repeatable. Default: 2 to 8.")] = None,
    target: Annotated[
        str, typer.Option(help="loihi2, loihi1, netx, generic or a TOML file.")
    ] = "loihi2",
    cluster: Cluster = None,
    *,
    options: ModelOptions,
    bin_width: Bin = None,
    steps: Steps = None,
    as_json: Json = False,
) -> None:
    """Quantize at each number of weight bits, and compare with the float model."""
    import spikeport as sp
    from spikeport.report.tables import Table, share

    network: Any = options.load(model)
    test = read_data(data, network, bin_width, steps)
    known = read_data(calibrate, network, bin_width, steps).inputs if calibrate else None
    swept = sp.sweep_bits(
        network, known, test.inputs, test.labels, bits or range(2, 9), target, cluster
    )
    rows = []
    for width, each in swept.items():
        rows.append(
            [
                str(width),
                *map(
                    share,
                    (
                        each.score_agreement,
                        each.same_class,
                        each.float_accuracy,
                        each.integer_accuracy,
                    ),
                ),
            ]
        )
    table = Table(
        ["Bits", "Score agreement", "Same class", "Float accuracy", "Integer accuracy"], rows
    )
    show(as_json, [{"bits": width} | each.to_dict() for width, each in swept.items()], table)

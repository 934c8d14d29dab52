from pathlib import Path
from typing import Annotated, Any

import typer

from spikeport.cli import torch_model
from spikeport.cli.common import (
    Bin,
    Cluster,
    Json,
    Plot,
    Steps,
    Threads,
    check_apart,
    read_data,
    show,
)
from spikeport.cli.model_options import ModelOptions, with_model_options
from spikeport.support.errors import SpikeportError, check_choice

Output = Annotated[Path | None, typer.Option(metavar="FILE")]


@with_model_options
def command(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL... DATA",
            help="Each MODEL is .spk, .nir, .net or FILE.py:FACTORY, which may be an ordinary one.",
        ),
    ],
    costs: Annotated[
        str, typer.Option(help="45nm, 45nm-fp32, loihi1, target or a TOML file.")
    ] = "45nm",
    per: Annotated[str, typer.Option(help="Print means per sample or per step.")] = "sample",
    html: Output = None,
    csv: Output = None,
    latex: Output = None,
    plot: Plot = None,
    verify: Annotated[bool, typer.Option("--verify", help="Verify the first model too.")] = False,
    threads: Threads = None,
    cluster: Cluster = None,
    time_first: torch_model.TimeFirst = None,
    result: torch_model.ResultPart = None,
    *,
    options: ModelOptions,
    bin_width: Bin = None,
    steps: Steps = None,
    as_json: Json = False,
) -> None:
    """Run models, count their operations per layer, and price them."""
    import spikeport as sp
    from spikeport.graph import check_program
    from spikeport.report.energy_tables import energy_blocks
    from spikeport.report.save import as_data, save_reports

    *models, data = files
    if not models:
        raise SpikeportError("Energy is measured by running a model: give MODEL and DATA.")
    check_choice("--per", per, ("sample", "step"))
    wanted = {".html": html, ".csv": csv, ".tex": latex, None: plot}
    outputs = {kind: path for kind, path in wanted.items() if path}
    for path in outputs.values():
        check_apart(path, *files)

    reports, file_names = [], [each.name for each in models]
    for path in models:
        if torch_model.is_factory(path):
            inputs = read_data(data, None, bin_width, steps, time_first).inputs
            model, inputs = _from_factory(path, inputs, options, time_first, result)
        else:
            model = (options if len(models) == 1 else options.suited_to(path)).load(path)
            inputs = read_data(data, model, bin_width, steps, time_first).inputs
        name = path.name if file_names.count(path.name) == 1 else str(path)
        reports.append(
            sp.energy_report(
                model, costs, example=inputs, name=name, threads=threads, cluster=cluster
            )
        )
    checked = None
    if verify:
        first = reports[0].result
        if first is None:
            raise SpikeportError(f"--verify is for a spiking program, and {models[0]} is ordinary.")
        checked = sp.verify(check_program(first.model, "Verification"), first.inputs)
    for kind, path in outputs.items():
        save_reports(reports, path, checked, kind)
    lines = [str(checked)] if verify else []
    lines += [f"Wrote {path}" for path in outputs.values()]
    show(as_json, as_data(reports), *energy_blocks(reports, per == "step"), *lines)
    raise typer.Exit(1 if checked is not None and not checked.ok else 0)


def _from_factory(
    path: Path, inputs: Any, options: ModelOptions, time_first: bool | None, result: str | None
) -> tuple[Any, Any]:
    """A spiking module as a Network, with the data; an ordinary one, with its own example."""
    module, example = torch_model.build_module(path, None, time_first)
    from spikeport.compile.importers.pytorch.spiking import is_spiking

    example = inputs if example is None else example
    if example is not None and is_spiking(module, example):
        return torch_model.import_module(module, example, options, time_first, result), inputs
    return module, example

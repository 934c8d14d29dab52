from pathlib import Path
from typing import Annotated, Any

import typer

from spikeport.cli import torch_model
from spikeport.cli.common import (
    Bin,
    Json,
    Steps,
    check_apart,
    read_data,
    show,
    working,
)
from spikeport.cli.model_options import ModelOptions, with_model_options
from spikeport.support.errors import SpikeportError


@with_model_options
def command(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="A .nir, .net or float .spk file, or FILE.py:FACTORY."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .spk file to write.")],
    calibrate: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Typical input. It needs no labels.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Other input, to report on.")
    ] = None,
    weight_bits: Annotated[int, typer.Option(help="2 to 8, or to 16 for the target generic.")] = 8,
    max_accuracy_drop: Annotated[
        float | None, typer.Option(metavar="POINTS", help="Spend this on fewer bits and pruning.")
    ] = None,
    target: Annotated[
        str, typer.Option(help="loihi2, loihi1, netx, generic or a TOML file.")
    ] = "loihi2",
    force: Annotated[
        bool, typer.Option("--force", help="Keep a program that is silent or grossly wrong.")
    ] = False,
    weights: Annotated[
        Path | None, typer.Option(help="torch: a state dict, as .pt or .safetensors.")
    ] = None,
    time_first: torch_model.TimeFirst = None,
    result: torch_model.ResultPart = None,
    *,
    options: ModelOptions,
    bin_width: Bin = None,
    steps: Steps = None,
    as_json: Json = False,
) -> None:
    """Quantize a float model to an integer program."""
    from rich.text import Text

    import spikeport as sp
    from spikeport.report.model_tables import fidelity_blocks, model_table

    check_apart(output, model, calibrate, test, weights)
    graph: Any = None
    if not torch_model.is_factory(model):
        if weights or result:
            raise SpikeportError("--weights and --result are for FILE.py:FACTORY.")
        graph = options.load(model)
    elif options != options.without_nir():
        raise SpikeportError(
            "--source, --dt, --reset and the like are for NIR files. A torch module has its own."
        )
    known = read_data(calibrate, graph, bin_width, steps, time_first) if calibrate else None
    if graph is None:
        module, example = torch_model.build_module(model, weights, time_first)
        if example is None:
            example = (
                known.inputs
                if known
                else torch_model.blank_example(module, options.input_shape, steps)
            )
        graph = torch_model.import_module(module, example, options, time_first, result)

    if model.suffix.lower() == ".net":
        if calibrate or test or weight_bits != 8 or max_accuracy_drop is not None:
            raise SpikeportError(f"{model} holds integers already, and is converted as it is.")
        graph.save(output)
        show(as_json, {"output": str(output)}, model_table(graph), f"Wrote {output}")
        return

    if isinstance(graph, sp.Program) and torch_model.is_factory(model):
        if test:
            raise SpikeportError(
                f"{model} was trained in integers, so --test has nothing to compare."
            )
        graph = sp.quantize(graph, None, weight_bits, target, max_accuracy_drop=max_accuracy_drop)
        graph.save(output)
        show(as_json, {"output": str(output)}, model_table(graph), f"Wrote {output}")
        return

    held_out = read_data(test, graph, bin_width, steps, time_first) if test else None
    with working("Quantizing") as status:
        program = sp.quantize(
            graph,
            known and known.inputs,
            weight_bits,
            target,
            labels=known and known.labels,
            max_accuracy_drop=max_accuracy_drop,
            check=not force,
            on_layer=lambda name: status.update(Text(f"Quantizing {name}")),
        )
    fidelity: Any = sp.Fidelity.of(program)
    if held_out:
        fidelity = sp.compare(graph, program, held_out.inputs, held_out.labels)
    program.save(output)
    proved = program.metadata["quantization"]["overflow_proved"]
    show(
        as_json,
        {"output": str(output), "overflow_proved": proved} | fidelity.to_dict(),
        *fidelity_blocks(fidelity, "test" if held_out else "calibration", proved),
        f"Wrote {output}",
    )

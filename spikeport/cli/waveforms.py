"""The `waveforms` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spikeport.cli.common import Cluster, Json, Plot, Seed, check_apart, show
from spikeport.cli.training import Device, TrainingSteps, training
from spikeport.support.errors import require_extra

app = typer.Typer(no_args_is_help=True, help="Recognize radar waveforms in IQ samples.")

Model = Annotated[str, typer.Option(help="default, iifnet-slim or an .onnx file.")]
Preset = Annotated[str, typer.Option(help="narrow, aligned or literature.")]
Provider = Annotated[str, typer.Option(help="auto, tensorrt, cuda or cpu.")]
Offset = Annotated[float, typer.Option(help="Move each carrier by up to this, in cycles a sample.")]
Multipath = Annotated[bool, typer.Option("--multipath", help="Add three echoes.")]
OnnxOutput = Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")]


@app.command()
def simulate(
    output: Annotated[
        Path, typer.Option("--output", "-o", help=".npy, or .npz to get labels too.")
    ],
    records: int = 80,
    preset: Preset = "aligned",
    snr: Annotated[float | None, typer.Option(help="In dB. Default: from -10 to 6.")] = None,
    samples: int = 1024,
    carrier_offset: Offset = 0.0,
    multipath: Multipath = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write records of the eight waveforms, which take turns."""
    from spikeport.cnn_edge.recordings import write_records
    from spikeport.cnn_edge.waveforms import CLASSES, simulate_records

    signals, numbers = simulate_records(
        records,
        preset,
        (-10, 6) if snr is None else snr,
        seed=seed,
        samples=samples,
        carrier_offset=carrier_offset,
        multipath=multipath,
    )
    labels = [CLASSES[number] for number in numbers]
    write_records(signals, labels, output)
    summary = {"output": str(output), "labels": labels}
    show(as_json, summary, f"Wrote {records:,} records to {output}")


@app.command()
def train(
    output: OnnxOutput,
    data: Annotated[Path | None, typer.Argument(help="A .npz with `records` and `labels`.")] = None,
    preset: Annotated[
        str, typer.Option(help="Without data: field, narrow, aligned or literature.")
    ] = "field",
    architecture: Annotated[
        str, typer.Option(help="iq, iifnet56/107/158, resnet50/101/152 or vgg16/19.")
    ] = "iq",
    width: Annotated[float, typer.Option(help="Multiplies the channels.")] = 1.0,
    size: Annotated[int, typer.Option(min=32, help="Of the image.")] = 224,
    branch: Annotated[int, typer.Option(help="Channels in each view of a GFBE.")] = 8,
    recipe: Annotated[str, typer.Option(help="adamw or paper.")] = "adamw",
    flips: Annotated[
        bool, typer.Option("--flips", help="The paper's; they cost accuracy.")
    ] = False,
    batch: int = 64,
    steps: TrainingSteps = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train a classifier, and export it. Run it again to go on after an interruption."""
    require_extra("torch", "torch")
    require_extra("onnx", "onnx", "onnxruntime")
    from spikeport.cnn_edge.examples import Labelled, Simulated
    from spikeport.cnn_edge.export import save_classifier
    from spikeport.cnn_edge.recordings import read_labelled
    from spikeport.cnn_edge.training import USUAL_STEPS, Design, train_classifier
    from spikeport.train.loop import rank

    check_apart(output, data)
    design = Design(architecture, width, size, branch, recipe, batch, flips)
    source = Labelled(*read_labelled(data)) if data else Simulated(preset)
    with training(output, steps or USUAL_STEPS, seed, device) as run:
        trained = train_classifier(source, design, run)
        if rank():
            return
        save_classifier(trained, output)
    summary = {"output": str(output), "classes": trained.classes}
    show(
        as_json,
        summary,
        f"Wrote {output}. Test it with: spikeport waveforms evaluate --model {output}",
    )


@app.command()
def evaluate(
    data: Annotated[Path | None, typer.Argument(help="A labelled .npz. Default: simulate.")] = None,
    model: Model = "default",
    preset: Preset = "aligned",
    snr: Annotated[list[float] | None, typer.Option(help="Repeatable. Default: -10 to 6.")] = None,
    records: Annotated[int, typer.Option(help="At each SNR.")] = 2304,
    carrier_offset: Offset = 0.0,
    multipath: Multipath = False,
    seed: Seed = 0,
    plot: Plot = None,
    provider: Provider = "auto",
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Measure accuracy by SNR and class, and give parameters, MACs and energy."""
    from spikeport.cnn_edge import Classifier, evaluation, recordings, waveforms
    from spikeport.cnn_edge.tables import cost_note, recall_table
    from spikeport.report.scores import save_confusion

    classifier = Classifier(model, provider)
    if data:
        scores = {"all": evaluation.score(classifier, *recordings.read_labelled(data))}
    else:
        channel: dict[str, Any] = {"carrier_offset": carrier_offset, "multipath": multipath}
        by_snr = evaluation.evaluate(
            classifier,
            preset,
            snr or waveforms.PAPER_SNRS,
            records,
            seed,
            cluster=cluster,
            **channel,
        )
        scores = {f"{level:g} dB": each for level, each in by_snr.items()}
    if plot:
        save_confusion(scores, plot)
    cost = evaluation.ModelCost.of(classifier)
    summary = vars(cost) | {"scores": {title: each.to_dict() for title, each in scores.items()}}
    show(as_json, summary, recall_table(data.name if data else preset, scores), cost_note(cost))


@app.command()
def export(
    output: OnnxOutput,
    model: Model = "default",
    precision: Annotated[
        str, typer.Option(help="float32, float16, int8 or int8-tensorrt.")
    ] = "float32",
    batch: Annotated[int | None, typer.Option(help="A fixed batch size. Default: any.")] = None,
    calibrate: Annotated[Path | None, typer.Option(help="Records, as .npy or .npz.")] = None,
    as_json: Json = False,
) -> None:
    """Write a model for an edge device, having checked it against the float32 one."""
    from spikeport.cnn_edge import export_classifier, read_iq

    check_apart(output, Path(model), calibrate)
    done = export_classifier(
        model, output, precision, batch, read_iq(calibrate) if calibrate else None
    )
    show(
        as_json,
        {"output": str(output)} | vars(done),
        f"Wrote {output} ({done.size_bytes / 1e6:.2f} MB). On {done.records:,} records "
        "in onnxruntime, "
        f"{done.agreement:.1%} get the class that float32 gives.",
    )


@app.command()
def recognize(
    file: Annotated[Path, typer.Argument(help="SigMF, .npy, .npz, or raw .cf32 or .ci16.")],
    model: Model = "default",
    raw: Annotated[str | None, typer.Option(help="cf32 or ci16, if the name does not say.")] = None,
    find: Annotated[bool, typer.Option("--find", help="Find pulses, despite annotations.")] = False,
    annotate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new .sigmf-meta, beside the samples.")
    ] = None,
    plot: Plot = None,
    provider: Provider = "auto",
    as_json: Json = False,
) -> None:
    """Name the waveform of each record, or of each pulse in a recording."""
    from spikeport.cnn_edge import Classifier, read_iq
    from spikeport.cnn_edge.findings import name_waveforms
    from spikeport.cnn_edge.pulse_images import save_pictures
    from spikeport.cnn_edge.tables import findings_block

    findings = name_waveforms(Classifier(model, provider), read_iq(file, raw), not find, annotate)
    if plot:
        save_pictures(findings, plot)
    show(as_json, findings.rows, findings_block(findings))

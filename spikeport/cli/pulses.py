"""The `pulses` commands."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from spikeport.cli.common import Cluster, Json, Plot, Seed, check_apart, show, show_notes
from spikeport.cli.training import Device, TrainingSteps, training
from spikeport.support.errors import DataError, FileError

app = typer.Typer(no_args_is_help=True, help="Recognize radars by their pulse trains.")

Model = Annotated[str, typer.Option(help="default, paper, tiny, interleaved or a .spk file.")]
ToaUnit = Annotated[str | None, typer.Option(help="s, ms, us or ns, if the header has none.")]
PwUnit = Annotated[str | None, typer.Option(help="Likewise.")]
TrainColumn = Annotated[str | None, typer.Option(help="The column that tells trains apart.")]
PriError = Annotated[float, typer.Option(help="Each train's PRI is off by up to this share.")]


@app.command()
def simulate(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .csv file to write.")],
    library: Annotated[Path | None, typer.Option(help="A TOML file. Default: the paper's.")] = None,
    trains: int = 70,
    pulses: int = 40,
    missing: float = 0.0,
    spurious: float = 0.0,
    pri_error: PriError = 0.0,
    interleave: Annotated[int, typer.Option(min=1, help="Emitters in each train.")] = 1,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write labelled trains as a receiver would record them."""
    import csv

    import numpy as np

    from spikeport import pulses as radar
    from spikeport.support.files import replacing, spreadsheet_text

    check_apart(output, library)
    if output.suffix.lower() != ".csv":
        raise FileError(f"{output}: trains are written as .csv.")
    emitters = radar.load_library(library) if library else radar.PAPER_LIBRARY
    names = np.array(emitters.names)
    settings: dict[str, Any] = {"seed": seed, "library": emitters, "pri_error": pri_error}
    if interleave > 1:
        drawn = radar.simulate_interleaved(
            trains, pulses, missing, spurious, emitters=(interleave, interleave), **settings
        )
    else:
        drawn = radar.simulate_trains(trains, pulses, missing, spurious, **settings)
    with replacing(output) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["train", "toa_us", "pw_us", "label"])
        for train, label in enumerate(drawn.labels):
            name = spreadsheet_text("+".join(np.atleast_1d(names[label])))
            rows = zip(drawn.arrivals[train].tolist(), drawn.widths[train].tolist(), strict=True)
            writer.writerows((train, f"{toa:.4f}", f"{max(pw, 0):.4f}", name) for toa, pw in rows)
    show(as_json, {"output": str(output), "trains": trains}, f"Wrote {trains:,} trains to {output}")


@app.command()
def train(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .spk file to write.")],
    source: Annotated[
        Path | None,
        typer.Argument(help="A TOML library, or labelled pulses. Default: the paper's emitters."),
    ] = None,
    recipe: Annotated[
        str, typer.Option(help="default, tiny, interleaved, paper or direct.")
    ] = "default",
    steps: TrainingSteps = None,
    weight_bits: Annotated[int, typer.Option(min=2, max=8)] = 8,
    seed: Seed = 0,
    device: Device = "cpu",
    toa_unit: ToaUnit = None,
    pw_unit: PwUnit = None,
    train_column: TrainColumn = None,
    as_json: Json = False,
) -> None:
    """Train and compile a recognizer. Run it again to go on after an interruption."""
    from spikeport import pulses as radar
    from spikeport.pulses.training import PulseTask
    from spikeport.train.loop import rank

    check_apart(output, source)
    emitters: Any = radar.PAPER_LIBRARY
    if source and source.suffix.lower() == ".toml":
        emitters = radar.load_library(source)
    elif source:
        emitters = radar.read_pulses(source, toa_unit, pw_unit, train_column)
    task = PulseTask(emitters, recipe)
    with training(output, steps or task.recipe.steps, seed, device) as run:
        model = task.train(run)
        if rank():
            return
        task.compile(model, weight_bits).program.save(output)
    summary = {"output": str(output), "classes": task.classes, "encoder": vars(task.encoder)}
    show(
        as_json,
        summary,
        f"Wrote {output}. Test it with: spikeport pulses evaluate --model {output}",
    )


@app.command()
def evaluate(
    file: Annotated[Path | None, typer.Argument(help="Labelled pulses. Default: simulate.")] = None,
    model: Model = "default",
    missing: Annotated[
        list[float] | None, typer.Option(help="Repeat to sweep. Default: 0.5.")
    ] = None,
    spurious: Annotated[list[float] | None, typer.Option(help="Likewise.")] = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="Repeat to sweep.")] = None,
    trains: int = 3500,
    pulses: int | None = None,
    pri_error: PriError = 0.0,
    plot: Plot = None,
    cluster: Cluster = None,
    toa_unit: ToaUnit = None,
    pw_unit: PwUnit = None,
    train_column: TrainColumn = None,
    as_json: Json = False,
) -> None:
    """Measure accuracy, confusion, precision, recall and ACs a pulse."""
    from spikeport import pulses as radar
    from spikeport.report.plots import save_figure
    from spikeport.report.scores import confusion_figure, scores_table

    recognizer = radar.Recognizer(model)
    if file:
        recording = radar.read_pulses(file, toa_unit, pw_unit, train_column)
        scores = {"Recording": radar.evaluate_recording(recognizer, recording)}
        data, extras = [scores["Recording"].to_dict()], [""]
    else:
        sweep: Any = missing or [0.5], spurious or [0.5], seed or [0]
        points = radar.evaluate(
            recognizer,
            *map(dict.fromkeys, sweep),
            trains=trains,
            pulses=pulses,
            pri_error=pri_error,
            cluster=cluster,
        )
        scores = {
            f"Missing {p.missing:g}, spurious {p.spurious:g}, seed {p.seed}": p.scores
            for p in points
        }
        data = [each.to_dict() for each in points]
        extras = [
            f", {p.acs_a_pulse:,.0f} ACs a pulse. Of other emitters and noise, "
            f"{p.strangers_unknown:.1%} are unknown"
            for p in points
        ]
    if plot:
        save_figure(confusion_figure(scores), plot)
    blocks: list[Any] = []
    for (title, each), extra in zip(scores.items(), extras, strict=True):
        blocks += [
            f"{title}: accuracy {each.accuracy:.2%}, macro F1 {each.macro_f1:.3f}{extra}.",
            scores_table(each),
        ]
    show(as_json, data, *blocks)


@app.command()
def recognize(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet or HDF5; or - for a pipe.")],
    model: Model = "default",
    window: Annotated[int | None, typer.Option(help="Answer for every so many pulses.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="With -, print a line as each window arrives.")
    ] = False,
    toa_unit: ToaUnit = None,
    pw_unit: PwUnit = None,
    train_column: TrainColumn = None,
    as_json: Json = False,
) -> None:
    """Name the emitter of each train, or of each window of a long recording."""
    from spikeport.pulses import Recognizer, read_pulses
    from spikeport.pulses.columns import Choices
    from spikeport.pulses.reading import follow_text, read_text
    from spikeport.report.tables import Table

    recognizer, choices = Recognizer(model), Choices(toa_unit, pw_unit, train_column)
    if follow:
        if str(file) != "-":
            raise DataError("--follow reads a pipe. Give - in place of the file.")
        for part in follow_text(
            sys.stdin, choices, recognizer.window if window is None else window
        ):
            for answer in recognizer.recognize(part, window):
                print(
                    json.dumps(answer.to_dict())
                    if as_json
                    else f"{answer.start_us} {answer.label}",
                    flush=True,
                )
        return
    piped = str(file) == "-"
    recording = (
        read_text(sys.stdin.buffer.read(), choices)
        if piped
        else read_pulses(file, toa_unit, pw_unit, train_column)
    )
    answers = recognizer.recognize(recording, window)
    show_notes(() if answers else (f"{file} holds no pulses.",))
    rows = [
        [e.train or "", e.label, f"{e.pulses:,}", str(e.start_us), f"{max(e.rates.values()):.2f}"]
        for e in answers
    ]
    table = Table(["Train", "Label", "Pulses", "Start, us", "Top rate"], rows, 2)
    show(as_json, [each.to_dict() for each in answers], table)

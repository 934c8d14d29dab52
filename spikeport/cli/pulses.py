"""The `pulses` commands."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from spikeport.cli.common import Cluster, Json, Plot, Seed, check_apart, show
from spikeport.cli.training import Device, TrainingSteps, training
from spikeport.support.errors import DataError
from spikeport.support.notes import announce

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
    from spikeport import pulses as radar

    check_apart(output, library)
    emitters = radar.load_library(library) if library else radar.PAPER_LIBRARY
    settings: dict[str, Any] = {"seed": seed, "library": emitters, "pri_error": pri_error}
    if interleave > 1:
        drawn = radar.simulate_interleaved(
            trains, pulses, missing, spurious, emitters=(interleave, interleave), **settings
        )
    else:
        drawn = radar.simulate_trains(trains, pulses, missing, spurious, **settings)
    radar.write_trains(drawn, output, emitters)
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
    from spikeport.pulses.reading import read_emitters
    from spikeport.pulses.training import PulseTask
    from spikeport.train.loop import rank

    check_apart(output, source)
    task = PulseTask(read_emitters(source, toa_unit, pw_unit, train_column), recipe)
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
    from spikeport.pulses.tables import scores_blocks, sweep_blocks
    from spikeport.report.scores import save_confusion

    recognizer = radar.Recognizer(model)
    if file:
        recording = radar.read_pulses(file, toa_unit, pw_unit, train_column)
        scores = radar.evaluate_recording(recognizer, recording)
        if plot:
            save_confusion({"Recording": scores}, plot)
        show(as_json, [scores.to_dict()], *scores_blocks("Recording", scores))
        return
    points = radar.evaluate(
        recognizer,
        missing or [0.5],
        spurious or [0.5],
        seed or [0],
        trains=trains,
        pulses=pulses,
        pri_error=pri_error,
        cluster=cluster,
    )
    if plot:
        save_confusion({each.title: each.scores for each in points}, plot)
    show(as_json, [each.to_dict() for each in points], *sweep_blocks(points))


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
    from spikeport.pulses.reading import read_text
    from spikeport.pulses.tables import answers_table

    recognizer, choices = Recognizer(model), Choices(toa_unit, pw_unit, train_column)
    piped = str(file) == "-"
    if follow:
        if not piped:
            raise DataError("--follow reads a pipe. Give - in place of the file.")
        for answer in recognizer.follow(sys.stdin, choices, window):
            line = json.dumps(answer.to_dict()) if as_json else f"{answer.start_us} {answer.label}"
            print(line, flush=True)
        return
    recording = (
        read_text(sys.stdin.buffer.read(), choices)
        if piped
        else read_pulses(file, toa_unit, pw_unit, train_column)
    )
    answers = recognizer.recognize(recording, window)
    if not answers:
        announce([f"{file} holds no pulses."])
    show(as_json, [each.to_dict() for each in answers], answers_table(answers))

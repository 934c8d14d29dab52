from pathlib import Path
from typing import Annotated

import typer

from spikeport.cli.common import Json, console, show

_TEST_TRAINS, _TEST_PULSES, _TEST_NOISE = 3500, 40, 0.5
_CALIBRATION_TRAINS = 256
_VERIFIED_TRAINS = 20


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the results.")
    ] = Path("spikeport-demo"),
    batches: Annotated[int, typer.Option(min=1, help="Training batches.")] = 1000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: Json = False,
) -> None:
    """Train a radar pulse recognizer, compile it, verify it and measure its energy."""
    import numpy as np
    from rich.progress import Progress

    import spikeport as sp
    from spikeport.pulses import Recognizer, simulate_trains
    from spikeport.report.energy_tables import energy_blocks
    from spikeport.support.errors import require_extra
    from spikeport.support.files import check_writable, replacing

    require_extra("all", "torch", "brian2", "asteval", "networkx")
    from spikeport.pulses.training import PulseTask
    from spikeport.train.loop import Run

    check_writable(output / "pulses.spk")
    paper, fresh = PulseTask(recipe="paper"), np.random.default_rng(seed)
    calibration = paper.inputs(paper.draw(fresh, _CALIBRATION_TRAINS))
    test = simulate_trains(_TEST_TRAINS, _TEST_PULSES, _TEST_NOISE, _TEST_NOISE, seed=fresh)
    inputs = paper.encoder(test.arrivals, test.widths)

    with Progress(console=console()) as progress:
        task = progress.add_task("Train in torch", total=batches)
        module = paper.train(Run(batches, seed, on_step=lambda *_: progress.advance(task)))

        task = progress.add_task("Compile and run", total=4)
        network = sp.from_torch(module, calibration)
        progress.advance(task)
        program = sp.quantize(network, calibration)
        progress.advance(task)
        in_float = sp.simulate(network, inputs)
        progress.advance(task)
        in_integers = sp.simulate(program, inputs)
        progress.advance(task)

        recognizer = Recognizer.of(
            program, paper.encoder, paper.classes, _TEST_PULSES, library=paper.library
        )
        recognizer.program.save(output / "pulses.spk")
        sp.export(program, output / "lava")
        with replacing(output / "test.npz") as draft, draft.open("wb") as file:
            np.savez_compressed(file, inputs=inputs, labels=test.labels)

        task = progress.add_task("Verify on Brian2 and Lava", total=3)
        verification = sp.verify(
            program, inputs, samples=_VERIFIED_TRAINS, on_backend=lambda _: progress.advance(task)
        )
        progress.advance(task)

    accuracy = {
        "float": in_float.accuracy(test.labels),
        "integer": in_integers.accuracy(test.labels),
    }
    energy = sp.energy_report(in_integers, name="Pulse recognizer")
    energy.save(output / "report.html", verification)
    show(
        as_json,
        {
            "accuracy": accuracy,
            "verification": verification.to_dict(),
            "energy": energy.to_dict(),
            "output": str(output),
        },
        f"Accuracy on {_TEST_TRAINS:,} fresh trains of {_TEST_PULSES} pulses "
        f"(missing rate {_TEST_NOISE}, spurious rate {_TEST_NOISE})\n"
        f"  float    {accuracy['float']:.2%}\n  integer  {accuracy['integer']:.2%}",
        str(verification),
        *energy_blocks([energy]),
        f"Wrote pulses.spk, test.npz, report.html and the Lava package lava/ in {output}",
    )
    raise typer.Exit(0 if verification.ok else 1)

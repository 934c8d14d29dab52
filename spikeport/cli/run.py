from pathlib import Path
from typing import Annotated

import typer

from spikeport.cli.common import (
    Bin,
    Cluster,
    DataFile,
    Dt,
    Graded,
    Json,
    ModelFile,
    Reset,
    Steps,
    Threads,
    check_apart,
    read_data,
    show,
    show_notes,
)


def command(
    model: ModelFile,
    data: DataFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .npz file to get `output`.")
    ] = None,
    backend: Annotated[str, typer.Option(help="engine, brian2 or lava.")] = "engine",
    events: Annotated[
        bool, typer.Option("--events", help="Write `shape`, `places` and `counts`, not an array.")
    ] = False,
    threads: Threads = None,
    cluster: Cluster = None,
    dt: Dt = None,
    reset: Reset = None,
    graded: Graded = False,
    bin_width: Bin = None,
    steps: Steps = None,
    as_json: Json = False,
) -> None:
    """Run a program in integers, or a NIR model in float."""
    import numpy as np

    from spikeport.compile.importers.file import load
    from spikeport.simulation import simulate
    from spikeport.support.files import replacing

    if output:
        check_apart(output, model, data)
    graph = load(model, dt, reset, graded=graded)
    show_notes(graph.notes if model.suffix.lower() != ".spk" else ())
    given = read_data(data, graph, bin_width, steps)
    result = simulate(graph, given.inputs, backend, threads, as_events=events, cluster=cluster)
    accuracy = None if given.labels is None else result.accuracy(given.labels)
    spikes = {name: counts.spikes for name, counts in result.counts.items()}
    total = sum(spikes.values())
    lines = [f"Ran {result.samples:,} sample(s) of {result.steps:,} steps: {total:,} spikes."]
    if accuracy is not None:
        lines.append(f"Accuracy: {accuracy:.2%}")
    if output:
        with replacing(output) as draft, draft.open("wb") as file:
            arrays = vars(result.output) if events else {"output": result.output}
            np.savez(file, predictions=result.predictions, **arrays)
        lines.append(f"Wrote {output}")
    summary = {
        "backend": backend,
        "samples": result.samples,
        "steps": result.steps,
        "spikes": spikes,
        "accuracy": accuracy,
        "predictions": result.predictions.tolist(),
        "output": output and str(output),
    }
    show(as_json, summary, "\n".join(lines))

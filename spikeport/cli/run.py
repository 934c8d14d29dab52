from pathlib import Path
from typing import Annotated

import typer

from spikeport.cli.common import (
    Bin,
    Cluster,
    DataFile,
    Json,
    ModelFile,
    Steps,
    Threads,
    check_apart,
    read_data,
    show,
)
from spikeport.cli.model_options import ModelOptions, with_model_options

_MOST_SCORED_IN_TEXT = 10


@with_model_options
def command(
    model: ModelFile,
    data: DataFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .npz for `output`, `scores` and `predictions`."),
    ] = None,
    backend: Annotated[str, typer.Option(help="engine, torch, brian2 or lava.")] = "engine",
    device: Annotated[str | None, typer.Option(help="For torch, such as cuda.")] = None,
    events: Annotated[
        bool, typer.Option("--events", help="Write `shape`, `places` and `counts`, not an array.")
    ] = False,
    threads: Threads = None,
    cluster: Cluster = None,
    *,
    options: ModelOptions,
    bin_width: Bin = None,
    steps: Steps = None,
    as_json: Json = False,
) -> None:
    """Run a program in integers, or a NIR model in float."""
    import numpy as np

    from spikeport.simulation import simulate
    from spikeport.support.files import replacing

    if output:
        check_apart(output, model, data)
    graph = options.load(model)
    given = read_data(data, graph, bin_width, steps)
    result = simulate(
        graph, given.inputs, backend, threads, as_events=events, cluster=cluster, device=device
    )
    accuracy = None if given.labels is None else result.accuracy(given.labels)
    spikes = {name: counts.spikes for name, counts in result.counts.items()}
    total = sum(spikes.values())
    lines = [f"Ran {result.samples:,} sample(s) of {result.steps:,} steps: {total:,} spikes."]
    scores = result.scores
    if result.samples <= _MOST_SCORED_IN_TEXT:
        rows = np.array2string(scores, precision=4, suppress_small=True, edgeitems=4, threshold=200)
        lines.append(f"Scores ({graph.readout}):\n{rows}")
    if accuracy is not None:
        lines.append(f"Accuracy: {accuracy:.2%}")
    if output:
        with replacing(output) as draft, draft.open("wb") as file:
            arrays = vars(result.output) if events else {"output": result.output}
            np.savez(file, scores=scores, predictions=result.predictions, **arrays)
        lines.append(f"Wrote {output}")
    summary = {
        "backend": backend,
        "samples": result.samples,
        "steps": result.steps,
        "spikes": spikes,
        "accuracy": accuracy,
        "readout": str(graph.readout),
        "scores": scores.tolist(),
        "predictions": result.predictions.tolist(),
        "output": output and str(output),
    }
    show(as_json, summary, "\n".join(lines))

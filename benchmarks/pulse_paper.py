"""The pulse paper's experiments, beside its claims. It rewrites its part of docs/pulse-paper.md."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import spikeport as sp
from benchmarks.timing import duration, machine, markdown_table, race, write_section
from spikeport.energy.activity import measure_activity
from spikeport.pulses import (
    PAPER_LIBRARY,
    PulseStream,
    PulseTrains,
    Recognizer,
    networks,
    simulate_trains,
)
from spikeport.pulses.likelihood import most_likely
from spikeport.pulses.training import PulseTask
from spikeport.report import plots
from spikeport.report.scores import confusion_figure
from spikeport.support.metrics import Scores
from spikeport.train import Run

TRAINS, PULSES = 3500, 40
POINTS = [
    (0.1, 0.2),
    (0.3, 0.3),
    (0.5, 0.5),
    (0.5, 0.8),
    (0.5, 1.4),
    (0.5, 1.8),
    (0.8, 0.5),
    (0.8, 1.4),
]
CONFUSION_POINTS = [(0.1, 0.2), (0.3, 0.3), (0.5, 0.8), (0.8, 1.4)]
SPURIOUS, MISSING = (0.0, 0.2, 0.5, 0.8, 1.1, 1.4, 1.8), (0.0, 0.3, 0.5, 0.6, 0.7, 0.8)
BASELINES = {
    "LSTM": networks.LstmBaseline,
    "CNN": networks.cnn_baseline,
    "MLP": networks.mlp_baseline,
}
Results = dict[tuple[float, float], dict[str, Scores]]


def spiking(recognizer: Recognizer, trains: PulseTrains, noise: Any) -> np.ndarray:
    return recognizer.scores(trains.arrivals, trains.widths).argmax(axis=1)


def ordinary(task: PulseTask, model: Any, trains: PulseTrains, noise: Any) -> np.ndarray:
    return torch.cat([model(part) for part in task.inputs(trains).split(250)]).argmax(dim=1).numpy()


def score_all(methods: dict[str, Callable[..., np.ndarray]]) -> Results:
    sweeps = [(m, s) for m in (0.3, 0.5) for s in SPURIOUS] + [(m, 0.5) for m in MISSING]
    results = {}
    for noise in dict.fromkeys(POINTS + sweeps):
        trains = simulate_trains(TRAINS, PULSES, *noise, seed=1)
        results[noise] = {
            name: Scores.of(PAPER_LIBRARY.names, trains.labels, method(trains, noise))
            for name, method in methods.items()
        }
    return results


def sweep_figure(results: Results) -> Any:
    figure = plots.new_figure(14, 9)
    top, *rows = figure.subfigures(3, 1)
    sweeps = {
        "Missing rate, at spurious 0.5": (MISSING, lambda x: (x, 0.5)),
        "Spurious rate, at missing 0.5": (SPURIOUS, lambda x: (0.5, x)),
    }
    for axes, (title, (rates, noise)) in zip(top.subplots(1, 2), sweeps.items(), strict=True):
        for name in results[POINTS[0]]:
            axes.plot(rates, [results[noise(x)][name].accuracy for x in rates], ".-", label=name)
        axes.set(xlabel=title, ylabel="Accuracy")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    for row, name in zip(rows, ("Direct SNN", "LTS SNN"), strict=True):
        panels = [(kind, missing) for kind in ("recall", "precision") for missing in (0.3, 0.5)]
        for axes, (kind, missing) in zip(row.subplots(1, 4), panels, strict=True):
            shares = [list(getattr(results[missing, x][name], kind).values()) for x in SPURIOUS]
            axes.plot(SPURIOUS, shares, ".-", label=PAPER_LIBRARY.names)
            axes.set(title=f"{name}: {kind}, missing {missing}", xlabel="Spurious rate")
        axes.legend(title="Class", loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def costs(
    snns: dict[str, Recognizer], task: PulseTask, lstm: Any
) -> dict[str, tuple[float, float]]:
    """pJ and streamed seconds, both a pulse."""
    trains = simulate_trains(500, PULSES, 0.3, 0.3, seed=2)
    indices, pulses = (
        task.inputs(trains),
        list(zip(trains.arrivals[0].tolist(), trains.widths[0].tolist(), strict=True)),
    )
    energy = {
        name: sp.energy_report(sp.simulate(r.program, r.encoder(trains.arrivals, trains.widths)))
        for name, r in snns.items()
    }
    energy["LSTM"] = sp.energy_report(lstm, example=indices)
    cell = torch.nn.LSTMCell(networks.HIDDEN, networks.HIDDEN)
    cell.load_state_dict(
        {name.removesuffix("_l0"): x for name, x in lstm.lstm.state_dict().items()}
    )

    def stream_lstm() -> None:
        state = None
        for pulse in indices[0, :, None, None]:
            state = cell(lstm.embed(pulse)[0], state)
            lstm.head(state[0])

    def stream(own: PulseStream, clock: list[float]) -> None:
        clock[0] += 1e6
        for arrival, width in pulses:
            own.push(clock[0] + arrival, width)

    jobs = {name: partial(stream, PulseStream(each), [0.0]) for name, each in snns.items()}
    times = race(jobs | {"LSTM": stream_lstm}, 51)
    return {name: (energy[name].synaptic_pj / PULSES, times[name] / PULSES) for name in times}


def claims(results: Results, cost: dict[str, tuple[float, float]]) -> list[list[str]]:
    def accuracy(name: str, *noise: float) -> float:
        return results[noise[0], noise[1]][name].accuracy

    lead = np.mean([accuracy("Direct SNN", *x) - accuracy("LSTM", *x) for x in POINTS])
    worst = min(results[0.8, 1.4]["LTS SNN"].recall.values())
    direct = min(accuracy("Direct SNN", x, 0.5) for x in MISSING)
    lts, at_half = accuracy("LTS SNN", 0.5, 1.4), accuracy("Direct SNN", 0.5, 0.8)
    time, energy = cost["LTS SNN"][1] / cost["LSTM"][1], cost["LSTM"][0] / cost["LTS SNN"][0]
    checks = [
        ("The LTS SNN is near 100% up to (0.5, 1.4)", f"{lts:.1%}", lts > 0.98),
        (
            "Each of its classes stays above 85% at (0.8, 1.4)",
            f"{worst:.1%} at worst",
            worst > 0.85,
        ),
        (
            "The direct SNN stays above 90% up to missing 0.8",
            f"{direct:.1%} at worst",
            direct > 0.9,
        ),
        ("The direct SNN stays above 90% up to spurious 0.8", f"{at_half:.1%}", at_half > 0.9),
        ("The direct SNN beats the LSTM", f"{100 * lead:+.1f} points on average", lead > 0),
        ("A pulse takes a third of the LSTM's time", f"1/{1 / time:.0f}", time <= 1 / 3),
        (
            "A layer takes 1/320 of an ANN's energy",
            f"1/{energy:.0f} of the LSTM's, for the whole network",
            energy >= 320,
        ),
    ]
    return [[claim, found, "yes" if holds else "no"] for claim, found, holds in checks]


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    task = PulseTask(recipe="direct")
    snns = {
        "LTS SNN": Recognizer("paper"),
        "Direct SNN": task.compile(task.train(Run())),
        "tiny": Recognizer("tiny"),
    }
    models = {
        name: task.train(Run(), partial(kind, task.encoder, 7)) for name, kind in BASELINES.items()
    }
    methods: dict[str, Any] = {name: partial(spiking, each) for name, each in snns.items()}
    methods |= {name: partial(ordinary, task, each) for name, each in models.items()}
    methods["Likelihood"] = lambda trains, noise: most_likely(trains, PAPER_LIBRARY, *noise)
    results, cost = score_all(methods), costs(snns, task, models["LSTM"])

    def cell(scores: Scores) -> str:
        return (
            f"{100 * scores.accuracy:.1f} / {100 * min(scores.recall.values()):.0f} / "
            f"{100 * min(scores.precision.values()):.0f}"
        )

    tables = [
        markdown_table(
            ["Noise", *methods],
            [[f"{m}, {s}", *map(cell, results[m, s].values())] for m, s in POINTS],
        ),
        markdown_table(
            ["A pulse at (0.3, 0.3)", "pJ", "Streamed"],
            [[k, f"{pj:,.0f}", duration(t)] for k, (pj, t) in cost.items()],
        ),
        markdown_table(["The paper's claim", "Measured", "Holds"], claims(results, cost)),
    ]
    print(text := "\n\n".join([*tables, f"{machine()}."]))
    page = write_section("pulse-paper.md", "results", text)
    confusions = {
        f"{name} at {x}": results[x][name]
        for name in ("Direct SNN", "LTS SNN")
        for x in CONFUSION_POINTS
    }
    plots.save_figure(confusion_figure(confusions), page.with_name("pulse-confusion.png"))
    plots.save_figure(sweep_figure(results), page.with_name("pulse-sweeps.png"))
    trains, paper = simulate_trains(40, PULSES, 0.3, 0.3, seed=3), snns["LTS SNN"]
    seventh = paper.encoder(trains.arrivals, trains.widths)[trains.labels == 6][:1]
    plots.rasters(
        figure := plots.new_figure(7, 5), measure_activity(sp.simulate(paper.program, seventh))[0]
    )
    plots.save_figure(figure, page.with_name("pulse-rasters.png"))


if __name__ == "__main__":
    main()

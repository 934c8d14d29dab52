"""The shipped pulse recognizers: accuracy and speed. It rewrites its part of docs/pulses.md."""

import itertools

import numpy as np

from benchmarks.timing import machine, markdown_table, race, write_section
from spikeport.pulses import (
    PAPER_LIBRARY,
    PulseRecording,
    Recognizer,
    evaluate,
    simulate_interleaved,
    simulate_trains,
)
from spikeport.support.metrics import Scores

SEED = 1
CASES = [
    ("default", 0.5, 0.5, 0.02),
    ("default", 0.5, 1.8, 0.02),
    ("tiny", 0.5, 1.8, 0),
    ("tiny", 0.8, 1.4, 0),
    ("tiny", 0.5, 0.5, 0.02),
    ("paper", 0.5, 0.5, 0),
    ("paper", 0.5, 0.5, 0.02),
    ("interleaved", 0.2, 0.2, 0),
]


def row(name: str, missing: float, spurious: float, pri_error: float) -> list[str]:
    recognizer = Recognizer(name)
    (point,) = evaluate(recognizer, [missing], [spurious], [SEED], pri_error=pri_error)
    trains = simulate_trains(1, 200_000, missing, spurious, seed=SEED)
    arrivals, widths, scores = trains.arrivals[0], np.abs(trains.widths[0]), point.scores
    taken = race({name: lambda: recognizer.recognize(PulseRecording.of(arrivals, widths))}, 3)[name]
    shares = (
        scores.accuracy,
        min(scores.recall.values()),
        min(scores.precision.values()),
        point.strangers_unknown,
    )
    figures = (
        f"{scores.macro_f1:.3f}",
        f"{point.acs_a_pulse:,.0f}",
        f"{arrivals.size / taken / 1e6:.2f} M",
    )
    return [
        f"`{name}`",
        f"{missing}, {spurious}",
        f"{pri_error:.0%}",
        *(f"{x:.1%}" for x in shares),
        *figures,
    ]


def hardest_sets() -> str:
    trains, recognizer = (
        simulate_interleaved(30_000, 40, 0.2, 0.2, seed=SEED),
        Recognizer("interleaved"),
    )
    found, names = (
        recognizer.decide(recognizer.scores(trains.arrivals, trains.widths), 40),
        PAPER_LIBRARY.names,
    )
    by_set = {}
    for members in (x for size in (2, 3) for x in itertools.combinations(range(len(names)), size)):
        own = np.all(trains.labels == np.isin(range(len(names)), members), axis=1)
        by_set["+".join(names[x] for x in members)] = Scores.of_sets(
            names, trains.labels[own], found[own]
        )
    worst = sorted(by_set, key=lambda name: by_set[name].accuracy)[:4]
    listed = ", ".join(f"{name} ({by_set[name].accuracy:.0%} wholly right)" for name in worst)
    return f"The hardest of the {len(by_set)} interleaved sets are {listed}."


headings = [
    "Model",
    "Missing, spurious",
    "PRI error",
    "Accuracy",
    "Worst recall",
    "Worst precision",
]
headings += ["Unknown emitters rejected", "Macro F1", "ACs a pulse", "Pulses/s"]
print(
    text := "\n\n".join(
        [
            markdown_table(headings, list(itertools.starmap(row, CASES))),
            hardest_sets(),
            f"{machine()}.",
        ]
    )
)
write_section("pulses.md", "results", text)

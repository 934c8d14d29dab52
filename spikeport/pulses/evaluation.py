"""How well a recognizer does on simulated trains, or on labelled recordings."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeport.neuro_sim.run import run
from spikeport.pulses.recognizer import Recognizer
from spikeport.pulses.recording import PulseRecording
from spikeport.pulses.simulator import Receiver, simulate_interleaved, simulate_trains
from spikeport.pulses.unknown_emitters import simulate_unknown
from spikeport.support.cluster import run_jobs
from spikeport.support.errors import DataError
from spikeport.support.metrics import UNKNOWN, Scores

_COUNTED_TRAINS = 500


@dataclass(frozen=True)
class Point:
    """`strangers_unknown` is the share of trains from outside the library that get no name."""

    missing: float
    spurious: float
    seed: int
    scores: Scores
    acs_a_pulse: float
    strangers_unknown: float

    @property
    def title(self) -> str:
        return f"Missing {self.missing:g}, spurious {self.spurious:g}, seed {self.seed}"

    def to_dict(self) -> dict[str, Any]:
        own = dict(vars(self))
        return own.pop("scores").to_dict() | own


def evaluate(
    recognizer: Recognizer,
    missing: Iterable[float] = (0.5,),
    spurious: Iterable[float] = (0.5,),
    seeds: Iterable[int] = (0,),
    *,
    trains: int = 3500,
    pulses: int | None = None,
    pri_error: float = 0.0,
    cluster: Any = None,
) -> list[Point]:
    """Each combination of rates and seed, on fresh trains from the recognizer's own library."""
    if recognizer.library is None:
        raise DataError(
            "This recognizer learnt from recordings, so it needs a labelled file to be tested on."
        )
    shared = recognizer, trains, pulses or recognizer.window, pri_error
    combinations = dict.fromkeys(itertools.product(missing, spurious, seeds))
    return run_jobs(_point, shared, combinations, cluster)


def _point(shared: Any, job: tuple[float, float, int]) -> Point:
    (recognizer, count, pulses, pri_error), (missing, spurious, seed) = shared, job
    library, rng = recognizer.library, np.random.default_rng(seed)
    draw = simulate_interleaved if recognizer.interleaved else simulate_trains
    trains = draw(count, pulses, missing, spurious, seed=rng, library=library, pri_error=pri_error)
    others = simulate_unknown(rng, library, Receiver.of(library, missing, spurious), count, pulses)
    found, claimed = (
        recognizer.decide(recognizer.scores(x.arrivals, x.widths), pulses) for x in (trains, others)
    )
    known = len(library.names)
    if recognizer.interleaved:
        scores = Scores.of_sets(library.names, trains.labels, found)
    else:
        scores = Scores.of(
            [*library.names, UNKNOWN], trains.labels, np.where(found.any(1), found.argmax(1), known)
        )
    counted = run(
        recognizer.program,
        recognizer.encoder(trains.arrivals[:_COUNTED_TRAINS], trains.widths[:_COUNTED_TRAINS]),
    )
    acs = sum(each.acs for each in counted.counts.values()) / (counted.samples * pulses)
    return Point(missing, spurious, seed, scores, acs, float(np.mean(~claimed.any(axis=1))))


def evaluate_recording(recognizer: Recognizer, recording: PulseRecording) -> Scores:
    """Labels that the recognizer does not know should come out as unknown."""
    if not (recording.names and recording.labels):
        raise DataError(
            "Testing needs a `train` column, and a `label` column with one label a train."
        )
    names = [each for each in recognizer.classes if each != UNKNOWN]
    answers = recognizer.recognize(recording)
    if recognizer.interleaved:
        sets = [each.split("+") for each in recording.labels], [each.emitters for each in answers]
        return Scores.of_sets(
            names, *(np.array([[x in own for x in names] for own in each]) for each in sets)
        )
    return Scores.of_names(names, recording.labels, [each.label for each in answers])

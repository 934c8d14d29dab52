"""How well a waveform classifier does."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeport.cnn_edge.classifier import Classifier
from spikeport.cnn_edge.waveforms import CLASSES, PAPER_SNRS, simulate_records
from spikeport.energy.costs import TABLES
from spikeport.support.cluster import run_jobs
from spikeport.support.errors import DataError
from spikeport.support.metrics import UNKNOWN, Scores
from spikeport.support.schema import entry


@dataclass(frozen=True)
class ModelCost:
    """Of the network on one record, without preprocessing. `pj` is by cost table."""

    parameters: int
    macs: int
    pj: dict[str, float]

    @classmethod
    def of(cls, classifier: Classifier) -> "ModelCost":
        parameters, macs = (entry(classifier.description, x, int) for x in ("parameters", "macs"))
        pj = {name: TABLES[name].synaptic_pj(0, macs) for name in ("45nm", "45nm-fp32")}
        return cls(parameters, macs, pj)


def score(classifier: Classifier, records: Any, labels: list[str]) -> Scores:
    """A label that the model does not know should come out as unknown."""
    classes = classifier.classes
    if not set(labels) & {*classes, UNKNOWN}:
        raise DataError(f"None of these labels is among the model's classes: {', '.join(classes)}.")
    return Scores.of_names(classes, labels, [each.label for each in classifier.classify(records)])


def evaluate(
    classifier: Classifier,
    preset: str = "aligned",
    snrs: Iterable[float] = PAPER_SNRS,
    records: int = 2304,
    seed: int = 0,
    *,
    cluster: Any = None,
    **channel: Any,
) -> dict[float, Scores]:
    """By SNR, on fresh records. `channel` goes to `simulate_records`."""
    listed = list(dict.fromkeys(snrs))
    shared = classifier, preset, records, seed, channel
    return dict(zip(listed, run_jobs(_at_snr, shared, listed, cluster), strict=True))


def _at_snr(shared: Any, snr: float) -> Scores:
    classifier, preset, count, seed, channel = shared
    rng = np.random.default_rng([seed, *np.frombuffer(np.float64(snr).tobytes(), np.uint32)])
    records, labels = simulate_records(count, preset, snr, seed=rng, **channel)
    return score(classifier, records, [CLASSES[x] for x in labels])

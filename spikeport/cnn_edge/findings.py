"""Name the waveforms in whatever `read_iq` gives: a recording, or separate records."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeport.cnn_edge.classifier import Classifier, as_complex
from spikeport.cnn_edge.detection import Pulse, pulse_samples, recognize
from spikeport.cnn_edge.recordings import IqRecording, annotated_file, write_annotations
from spikeport.support.errors import DataError
from spikeport.support.files import PathLike


@dataclass(frozen=True, eq=False)
class Findings:
    """`rows` has one entry for each record, or for each pulse of a recording."""

    source: IqRecording | np.ndarray
    rows: list[dict[str, Any]]

    def samples(self, number: int) -> np.ndarray:
        """The IQ samples behind one of the rows."""
        if not isinstance(self.source, IqRecording):
            return as_complex(self.source[number])
        row = self.rows[number]
        return pulse_samples(self.source, row["start"], row["start"] + row["samples"])


def name_waveforms(
    classifier: Classifier,
    source: IqRecording | np.ndarray,
    use_annotations: bool = True,
    annotate: PathLike | None = None,
) -> Findings:
    """`annotate` is a new .sigmf-meta file for the pulses of a recording."""
    if not isinstance(source, IqRecording):
        if annotate:
            raise DataError(
                "Annotations are for a recording, and this file holds separate records."
            )
        answers = enumerate(classifier.classify(source))
        return Findings(source, [vars(each) | {"record": number} for number, each in answers])
    if annotate:
        annotated_file(source, annotate)  # refused before the long work
    pulses = recognize(classifier, source, use_annotations)
    if annotate:
        write_annotations(source, pulses, annotate)
    return Findings(source, [_row(each, source.sample_rate) for each in pulses])


def _row(pulse: Pulse, sample_rate: float | None) -> dict[str, Any]:
    row = dict(vars(pulse))
    if sample_rate:
        row["start_s"] = pulse.start / sample_rate
        row["offset_hz"] = round(pulse.carrier * sample_rate)
    return row

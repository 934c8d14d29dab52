"""A pulse recognizer's answers and test results, as text and tables."""

from collections.abc import Sequence

from spikeport.pulses.evaluation import Point
from spikeport.pulses.recognizer import Recognition
from spikeport.report.scores import scores_table
from spikeport.report.tables import Block, Table
from spikeport.support.metrics import Scores


def answers_table(answers: Sequence[Recognition]) -> Table:
    rows = [
        [e.train or "", e.label, f"{e.pulses:,}", str(e.start_us), f"{max(e.rates.values()):.2f}"]
        for e in answers
    ]
    return Table(["Train", "Label", "Pulses", "Start, us", "Top rate"], rows, 2)


def scores_blocks(title: str, scores: Scores, more: str = "") -> list[Block]:
    summary = f"{title}: accuracy {scores.accuracy:.2%}, macro F1 {scores.macro_f1:.3f}{more}."
    return [summary, scores_table(scores)]


def sweep_blocks(points: Sequence[Point]) -> list[Block]:
    blocks: list[Block] = []
    for point in points:
        more = (
            f", {point.acs_a_pulse:,.0f} ACs a pulse. Of other emitters and noise, "
            f"{point.strangers_unknown:.1%} are unknown"
        )
        blocks += scores_blocks(point.title, point.scores, more)
    return blocks

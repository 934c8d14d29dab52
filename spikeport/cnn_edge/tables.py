"""A waveform classifier's answers and test results, as text and tables."""

from collections.abc import Mapping

from spikeport.cnn_edge.evaluation import ModelCost
from spikeport.cnn_edge.findings import Findings
from spikeport.report.tables import Block, Table, share
from spikeport.support.metrics import Scores


def findings_block(findings: Findings) -> Block:
    if not findings.rows:
        return "No pulses were found."
    headings = [key.replace("_", " ").capitalize() for key in findings.rows[0]]
    return Table(headings, [list(map(str, row.values())) for row in findings.rows])


def recall_table(heading: str, by_title: Mapping[str, Scores]) -> Table:
    rows = [
        [title, share(scores.accuracy, 2), *map(share, scores.recall.values())]
        for title, scores in by_title.items()
    ]
    return Table([heading, "Accuracy", *next(iter(by_title.values())).recall], rows)


def cost_note(cost: ModelCost) -> str:
    return (
        f"{cost.parameters:,} parameters and {cost.macs:,} MACs a record, without preprocessing: "
        f"{cost.pj['45nm'] / 1e6:,.1f} uJ in integers at 45 nm, "
        f"{cost.pj['45nm-fp32'] / 1e6:,.1f} uJ in float32."
    )

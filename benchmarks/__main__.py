"""Time spikeport and its peers in turn. A full run rewrites the table and the plot in docs/."""

import argparse
import itertools
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed import GROUPS, Row, measure
from benchmarks.timing import duration, machine, markdown_table, write_section

TWO = "two threads"


def cells(row: Row) -> list[str]:
    ratios = row.ratios
    speedup = f"{1 / ratios.pop(TWO):.2f}x" if TWO in ratios else ""
    rivals = ", ".join(f"{name} {ratio:,.{int(ratio < 100)}f}x" for name, ratio in ratios.items())
    return [row.case, duration(row.ours), speedup, rivals]


def plot(rows: list[Row], path: Path) -> None:
    figure = Figure((8, 1 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    peers = dict.fromkeys(name for row in rows for name in row.ratios if name != TWO)
    for peer, marker in zip(peers, itertools.cycle("osD^v<>PXph*d"), strict=False):
        points = [(row.ratios[peer], at) for at, row in enumerate(rows) if peer in row.ratios]
        axes.plot(*zip(*points, strict=True), marker, label=peer)
    axes.set(xscale="log", xlim=(1, None), xlabel="The peer's time over spikeport's")
    axes.set_yticks(range(len(rows)), [row.case for row in rows])
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, help="print just these groups")
    parser.add_argument("--samples", type=Path, help="a folder with nir/cnn_sinabs.nir and nmnist/")
    arguments = parser.parse_args()
    rows = []
    for row in measure(arguments.only or list(GROUPS), arguments.samples):
        print(*cells(row), sep=" | ", flush=True)
        rows.append(row)
    if not arguments.only:
        headings = ["Case", "spikeport", "On two threads", "Times faster than"]
        table = markdown_table(headings, list(map(cells, rows)))
        page = write_section("benchmarks.md", "speed", f"{table}\n\n{machine()}.")
        plot(rows, page.with_name("speed.png"))


main()

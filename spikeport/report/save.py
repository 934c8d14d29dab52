"""Write energy reports in the format that a file's name asks for."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spikeport.energy.account import EnergyAccount
from spikeport.report import plots
from spikeport.report.energy_tables import energy_blocks
from spikeport.report.tables import Table
from spikeport.support.errors import check_choice
from spikeport.support.files import PathLike, replacing, spreadsheet_text

if TYPE_CHECKING:
    from spikeport.references.verify import Verification

SUFFIXES = (".html", ".json", ".csv", ".tex", *plots.PLOT_SUFFIXES)
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
)


def save_reports(
    reports: Sequence[EnergyAccount],
    path: PathLike,
    verification: "Verification | None" = None,
    kind: str | None = None,
) -> None:
    """Several models side by side, as .html, .json, .csv, .tex, .png, .svg or .pdf.

    `verification` is that of the first. `kind` is a suffix to use in place of the file's.
    """
    kind = kind or Path(path).suffix.lower()
    check_choice("report format", kind, SUFFIXES)
    if kind in plots.PLOT_SUFFIXES:
        return plots.save_figure(plots.energy_figure(reports), path)
    if kind == ".html":
        from spikeport.report.page import page

        text = page(reports, verification)
    else:
        text = {".json": _json, ".csv": _csv, ".tex": _latex}[kind](reports)
    with replacing(path) as draft:
        draft.write_bytes(text.encode())


def as_data(reports: Sequence[EnergyAccount]) -> Any:
    data = [each.to_dict() for each in reports]
    return data if len(data) > 1 else data[0]


def _json(reports: Sequence[EnergyAccount]) -> str:
    return json.dumps(as_data(reports), indent=2)


def _csv(reports: Sequence[EnergyAccount]) -> str:
    rows = []
    for report in reports:
        for per, steps in (("sample", 1), ("step", report.steps)):
            for layer in (*report.layers, report.total):
                values = dict(vars(layer.per_step(steps)))
                names = {
                    "model": report.name,
                    "layer": values.pop("name"),
                    "costs": report.costs.name,
                }
                row = {key: spreadsheet_text(name) for key, name in names.items()} | {"per": per}
                spread = values.pop("spread").items()
                rows.append(
                    row
                    | values
                    | {f"{k}_{x}": v for k, each in spread for x, v in vars(each).items()}
                )
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _latex(reports: Sequence[EnergyAccount]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for block in energy_blocks(reports):
        if isinstance(block, Table):
            columns = ("l" * block.text_columns).ljust(len(block.headings), "r")
            lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(block.headings)]
            lines += [r"\midrule", *map(line, block.rows), r"\bottomrule", r"\end{tabular}", ""]
        else:
            lines += [block.translate(_LATEX), ""]
    return "\n".join(lines)

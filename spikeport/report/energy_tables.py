"""An energy report as tables of text."""

from collections.abc import Sequence
from typing import Any

from spikeport.energy.account import EnergyAccount, LayerEnergy
from spikeport.report.tables import Block, Table, amount, share

_OTHER_PRICES = {"update_pj": "Update pJ", "spike_pj": "Spike pJ", "memory_pj": "Memory pJ"}


def layer_table(report: EnergyAccount, per_step: bool = False) -> Table:
    rows = [
        each.per_step(report.steps) if per_step else each for each in (*report.layers, report.total)
    ]
    columns: dict[str, Any] = {"Layer": lambda e: e.name}
    if report.result:
        columns["Firing"] = lambda e: share(e.firing_rate)
        columns["Spikes"] = lambda e: amount(e.spikes)
        columns["ACs"] = lambda e: amount(e.acs)
    columns["MACs"] = lambda e: amount(e.macs)
    columns["Updates"] = lambda e: amount(e.updates)
    columns["Weights KiB"] = lambda e: f"{e.weight_bytes / 1024:,.1f}"
    columns["Synaptic pJ"] = lambda e: amount(e.synaptic_pj)
    if report.result:
        columns["± sd"] = lambda e: amount(e.spread["synaptic_pj"].deviation)
    for kind, heading in _OTHER_PRICES.items():
        if getattr(report.costs, kind) is not None:
            columns[heading] = lambda e, kind=kind: amount(getattr(e, kind))
    if report.baselines:
        passes = 1 if per_step else report.steps
        columns["Dense ANN pJ"] = lambda e: amount(e.dense_macs * passes * report.costs.mac_pj)
    return Table(list(columns), [[cell(row) for cell in columns.values()] for row in rows])


def baseline_table(report: EnergyAccount) -> Table:
    rows = [
        [
            e.name,
            amount(e.macs),
            amount(e.synaptic_pj),
            (e.ratio and f"{amount(e.ratio)}x") or "",
            _rate(e.break_even_rate),
        ]
        for e in report.baselines
    ]
    return Table(
        ["Same shape, per sample", "MACs", "Synaptic pJ", "Over this network", "Break-even rate"],
        rows,
    )


def _rate(rate: float | None) -> str:
    return "" if rate is None else f"{amount(100 * rate)}%" if rate <= 1 else "over 100%"


def comparison_table(reports: Sequence[EnergyAccount]) -> Table:
    least = min(each.synaptic_pj for each in reports)

    def cells(total: LayerEnergy) -> list[str]:
        values = (
            total.acs,
            total.macs,
            total.updates,
            round(total.weight_bytes / 1024, 2),
            total.synaptic_pj,
        )
        return [*map(amount, values), f"{amount(total.synaptic_pj / least)}x" if least else ""]

    headings = [
        "Model, per sample",
        "ACs",
        "MACs",
        "Updates",
        "Weights KiB",
        "Synaptic pJ",
        "Over the least",
    ]
    return Table(headings, [[each.name, *cells(each.total)] for each in reports])


def scope(report: EnergyAccount, per_step: bool = False) -> str:
    if not report.result:
        return f"{report.name}: per sample, by torch's counter."
    held = report.result.model.input.held
    return (
        f"{report.name}: mean per {'step' if per_step else 'sample'}, over {report.samples:,} "
        f"sample(s) of {'one frame, held for ' if held else ''}{report.steps:,} steps."
    )


def rate_note(report: EnergyAccount) -> str:
    note = (
        "The dense ANN in the layer table runs every step. A baseline wins above its "
        "break-even rate."
    )
    if report.synapse_rate is None:
        return note
    return f"{note} Here a synapse carries a spike in {share(report.synapse_rate, 2)} of steps."


def price_note(report: EnergyAccount) -> str:
    costs = report.costs
    mac = "" if costs.mac_pj is None else f" and a MAC {costs.mac_pj:g} pJ"
    return f"An AC costs {costs.ac_pj:g} pJ{mac} ({costs.name}: {costs.source})."


def energy_blocks(reports: Sequence[EnergyAccount], per_step: bool = False) -> list[Block]:
    blocks: list[Block] = []
    for report in reports:
        blocks += [scope(report, per_step), layer_table(report, per_step)]
        blocks += [f"Warning: {each}" for each in report.warnings]
        if report.priced_pj != report.synaptic_pj:
            blocks.append(
                f"With everything that is priced: {amount(report.priced_pj)} pJ a sample."
            )
        if report.baselines:
            blocks += [baseline_table(report), rate_note(report)]
    if len(reports) > 1:
        blocks.append(comparison_table(reports))
    return [*blocks, f"{price_note(reports[0])}\n{reports[0].left_out}"]

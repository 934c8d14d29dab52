"""What each operation costs, with the source of the figures."""

import math
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path

from spikeport.errors import FileError, SpikeportError
from spikeport.files import PathLike, reading


@dataclass(frozen=True)
class Costs:
    """Prices in pJ. None means that the table does not price it, not that it is free.

    `memory_pj` is for fetching one weight, which every AC and MAC does.
    """

    name: str
    source: str
    ac_pj: float
    mac_pj: float | None = None
    update_pj: float | None = None
    spike_pj: float | None = None
    memory_pj: float | None = None


TABLES = {
    table.name: table
    for table in (
        Costs("45nm", "32-bit integer arithmetic at 45 nm, as the pulse paper prices it", 0.1, 3.2),
        Costs(
            "45nm-fp32", "float32 arithmetic at 45 nm, the figures customary in the field", 0.9, 4.6
        ),
        Costs(
            "loihi1",
            "Davies et al. 2018, simulated before silicon and quoted second-hand",
            ac_pj=23.6,
            update_pj=81.0,
        ),
    )
}


def load_costs(costs: Costs | PathLike) -> Costs:
    """A built-in table by name, or a TOML file with the fields of `Costs`."""
    if isinstance(costs, Costs):
        return costs
    if costs in TABLES:
        return TABLES[str(costs)]
    if Path(costs).suffix.lower() != ".toml":
        raise SpikeportError(
            f"Unknown cost table {str(costs)!r}. Choose from {', '.join(TABLES)}, or a .toml file."
        )
    with reading(costs, "a TOML file") as path:
        table = {
            key.lower(): value for key, value in tomllib.loads(path.read_text("utf-8-sig")).items()
        }
        prices = [each.name for each in fields(Costs) if each.name.endswith("_pj")]
        for key, value in table.items():
            if key not in (*prices, "name", "source"):
                raise FileError(f"unknown key {key!r}. Use name, source, {', '.join(prices)}.")
            if key in prices and not (type(value) in (int, float) and 0 <= value < math.inf):
                raise FileError(f"{key} must be a number of picojoules, not {value!r}.")
        if "ac_pj" not in table:
            raise FileError("it must give ac_pj, the price of one accumulate.")
        name, source = table.pop("name", path.stem), table.pop("source", f"the file {path.name}")
        return Costs(str(name), str(source), **table)

"""Simulated trains as a table that `read_pulses` reads."""

import csv
from pathlib import Path

import numpy as np

from spikeport.pulses.library import PAPER_LIBRARY, Library
from spikeport.pulses.simulator import PulseTrains
from spikeport.support.errors import FileError
from spikeport.support.files import PathLike, replacing, spreadsheet_text


def write_trains(trains: PulseTrains, path: PathLike, library: Library = PAPER_LIBRARY) -> None:
    """A .csv file, labelled with the names of the `library` that the trains were drawn from."""
    if Path(path).suffix.lower() != ".csv":
        raise FileError(f"{path}: trains are written as .csv.")
    names = np.array(library.names)
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["train", "toa_us", "pw_us", "label"])
        for train, label in enumerate(trains.labels):
            name = spreadsheet_text("+".join(np.atleast_1d(names[label])))
            rows = zip(trains.arrivals[train].tolist(), trains.widths[train].tolist(), strict=True)
            writer.writerows((train, f"{toa:.4f}", f"{max(pw, 0):.4f}", name) for toa, pw in rows)

"""The whole flow on the pulse paper's task: train, compile, verify and measure."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.compile.exporters.export import export
from spikeport.compile.importers.module import from_torch
from spikeport.compile.quantize.quantize import quantize
from spikeport.pulses.recognizer import Recognizer
from spikeport.pulses.simulator import simulate_trains
from spikeport.pulses.training import PulseTask
from spikeport.references.verify import Verification, verify
from spikeport.report.energy import EnergyReport, energy_report
from spikeport.report.energy_tables import energy_blocks
from spikeport.report.tables import Block
from spikeport.simulation import simulate
from spikeport.support.files import check_writable, replacing
from spikeport.train.loop import Run

_TEST_TRAINS, _TEST_PULSES, _TEST_NOISE = 3500, 40, 0.5
_CALIBRATION_TRAINS = 256
_VERIFIED_TRAINS = 20

Advance = Callable[[], None]


@dataclass(frozen=True)
class Demo:
    """`accuracy` is that of the "float" and of the "integer" model."""

    accuracy: dict[str, float]
    verification: Verification
    energy: EnergyReport
    folder: Path

    def to_dict(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "verification": self.verification.to_dict(),
            "energy": self.energy.to_dict(),
            "output": str(self.folder),
        }

    def blocks(self) -> list[Block]:
        return [
            f"Accuracy on {_TEST_TRAINS:,} fresh trains of {_TEST_PULSES} pulses "
            f"(missing rate {_TEST_NOISE}, spurious rate {_TEST_NOISE})\n"
            f"  float    {self.accuracy['float']:.2%}\n  integer  {self.accuracy['integer']:.2%}",
            str(self.verification),
            *energy_blocks([self.energy]),
            f"Wrote pulses.spk, test.npz, report.html and the Lava package lava/ in {self.folder}",
        ]


def run_demo(
    folder: Path, batches: int, seed: int, begin_stage: Callable[[str, int], Advance]
) -> Demo:
    """`begin_stage` takes a stage's title and length, and gives what to call after each step."""
    check_writable(folder / "pulses.spk")
    paper, fresh = PulseTask(recipe="paper"), np.random.default_rng(seed)
    calibration = paper.inputs(paper.draw(fresh, _CALIBRATION_TRAINS))
    test = simulate_trains(_TEST_TRAINS, _TEST_PULSES, _TEST_NOISE, _TEST_NOISE, seed=fresh)
    inputs = paper.encoder(test.arrivals, test.widths)

    trained = begin_stage("Train in torch", batches)
    module = paper.train(Run(batches, seed, on_step=lambda *_: trained()))

    compiled = begin_stage("Compile and run", 4)
    network = from_torch(module, calibration)
    compiled()
    program = quantize(network, calibration)
    compiled()
    results = {}
    for name, model in (("float", network), ("integer", program)):
        results[name] = simulate(model, inputs)
        compiled()

    recognizer = Recognizer.of(
        program, paper.encoder, paper.classes, _TEST_PULSES, library=paper.library
    )
    recognizer.program.save(folder / "pulses.spk")
    export(program, folder / "lava")
    with replacing(folder / "test.npz") as draft, draft.open("wb") as file:
        np.savez_compressed(file, inputs=inputs, labels=test.labels)

    verified = begin_stage("Verify on Brian2 and Lava", 3)
    verification = verify(
        program, inputs, samples=_VERIFIED_TRAINS, on_backend=lambda _: verified()
    )
    verified()

    energy = energy_report(results["integer"], name="Pulse recognizer")
    energy.save(folder / "report.html", verification)
    accuracy = {name: result.accuracy(test.labels) for name, result in results.items()}
    return Demo(accuracy, verification, energy, folder)

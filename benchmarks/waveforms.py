"""The shipped waveform models, for docs/waveforms.md; or the Table 4 row of a given .onnx file."""

import sys
import tempfile
from pathlib import Path

from benchmarks.scenes import named_rightly, scene
from benchmarks.timing import duration, machine, markdown_table, race, write_section
from spikeport import cnn_edge
from spikeport.cnn_edge import Classifier
from spikeport.cnn_edge.waveforms import PAPER_SNRS

SEED, RECORDS = 1, 4000
PAPER_ROW = ["92.36", "94.55", "96.53", "99.36", "99.74", "100", "100", "100", "100"]
HEADINGS = ["Model", "Preset", *(f"{snr} dB" for snr in PAPER_SNRS), "MACs", "A record"]


def row(name: str, classifier: Classifier, preset: str, records: int = RECORDS) -> list[str]:
    scores = cnn_edge.evaluate(classifier, preset, records=records, seed=SEED)
    one = cnn_edge.simulate_records(32, preset, seed=SEED)[0][:, None]
    taken = race({name: lambda: [classifier.classify(each) for each in one]})[name] / len(one)
    cells = (f"{100 * each.accuracy:.2f}".removesuffix(".00") for each in scores.values())
    return [name, preset, *cells, f"{classifier.description['macs'] / 1e6:,.1f} M", duration(taken)]


def shipped() -> str:
    default = Classifier("default", "cpu", 1)
    rows = [["The paper's IIF-Net56", "its own data", *PAPER_ROW, "5,300 M", ""]]
    rows += [row("`default`", default, preset) for preset in ("aligned", "literature")]
    with tempfile.TemporaryDirectory() as folder:
        for precision in ("int8", "int8-tensorrt"):
            cnn_edge.export_classifier("default", path := Path(folder, "m.onnx"), precision)
            rows.append(row(f"`default`, {precision}", Classifier(path, "cpu", 1), "aligned"))
    rows.append(row("`iifnet-slim`", Classifier("iifnet-slim", "cpu", 1), "narrow", 2304))
    samples, truth = scene(SEED, 1000)
    found = cnn_edge.recognize(default, cnn_edge.IqRecording.of(samples))
    records = cnn_edge.simulate_records(16, seed=SEED)[0]
    image = race({"": lambda: cnn_edge.choi_williams(records)}, 21)[""] / len(records)
    return (
        f"{markdown_table(HEADINGS, rows)}\n\n"
        f"In a recording of {len(truth):,} pulses with 512 to 8,192 samples, at any "
        "carrier and 0 dB, "
        f"{named_rightly(found, truth):.1%} are found and labelled rightly, in "
        f"{len(found):,} detections. "
        f"A 224 x 224 Choi-Williams image takes {duration(image)}.\n\n{machine()}; one thread."
    )


if len(sys.argv) > 1:
    given = Classifier(sys.argv[1])
    print(
        markdown_table(
            HEADINGS, [row(f"{sys.argv[1]} on {given.provider}", given, "aligned", 2304)]
        )
    )
else:
    print(text := shipped())
    write_section("waveforms.md", "results", text)

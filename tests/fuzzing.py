"""Mutate good files, and demand of each reader a result or a clear error. All else is a crash.

A long run, with each case under a cap on memory and time: python -m tests.fuzzing [CASES A READER]
"""

import json
import logging
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import safetensors.torch
import torch

import spikeport as sp
from hw_tests.random_neurons import network_of
from hw_tests.random_programs import random_case
from hw_tests.test_conformance import two_layers
from spikeport import cnn_edge, pulses
from spikeport.cli.torch_model import build_module
from spikeport.cnn_edge.classifier import read_model
from spikeport.cnn_edge.recordings import read_labelled
from spikeport.energy.costs import load_costs
from spikeport.graph import Dense, Input, Network, Population, Projection, linear
from spikeport.neurons.refractory_lif import refractory_lif
from spikeport.support.hdf5 import write_tree
from spikeport.targets.catalog import load_target
from tests.mutations import write_mutant

_LARGEST_RUN = 10**6  # neurons; a model that is merely large is not a fault


def use_model(path):
    model = sp.load(path)
    if sum(node.size for node in model.nodes.values()) < _LARGEST_RUN:
        program = model if isinstance(model, sp.Program) else sp.quantize(model, check=False)
        result = sp.simulate(program, np.ones((2, 5, *program.input.shape), bool), record="all")
        str(sp.energy_report(result)), str(sp.fit(program)), sp.Fidelity.of(program)


def use_data(path):
    inputs = sp.load_data(path).inputs
    if np.prod(inputs.shape[:2], dtype=float) < _LARGEST_RUN:
        size = {".bin": 2312, ".h5": 700}.get(path.suffix, 6)
        wire = Projection("input", "lif", Dense(np.ones((2, size))))
        sp.simulate(
            Network(Input("input", (size,)), [Population("lif", (2,))], [wire], "lif"), inputs
        )


def use_pulses(path):
    json.dumps(
        [each.to_dict() for each in pulses.Recognizer("tiny").recognize(pulses.read_pulses(path))],
        allow_nan=False,
    )


def use_recognizer(path):
    pulses.evaluate(pulses.Recognizer(path), trains=4)


def use_library(path):
    library = pulses.load_library(path)
    trains = pulses.simulate_trains(4, 10, 0.2, 0.2, seed=0, library=library, pri_error="tolerance")
    pulses.Encoder.for_library(library)(trains.arrivals, trains.widths)


def use_iq(path):
    cnn_edge.recognize(cnn_edge.Classifier(threads=1), cnn_edge.read_iq(path))


def use_weights(path):
    build_module(path.with_name("model.py:build"), path)


def use_classifier(path):
    cnn_edge.Classifier(path, threads=1).classify(cnn_edge.simulate_records(1, seed=0)[0][:2])


def use_records(path):
    cnn_edge.Classifier(threads=1).classify(read_labelled(path)[0])


def good_files(folder):
    """Each reader's file, and what to do with it."""
    rng, (small, inputs) = np.random.default_rng(0), two_layers()
    random_case(17, "anything", sizes=(7,))[0].save(folder / "model.spk")
    floats, spikes = network_of(refractory_lif, rng, size=7, keep=rng.random(7))
    floats.save(folder / "float.spk")
    sp.quantize(floats, spikes[:2], 16, "generic").save(folder / "neurons.spk")
    (folder / "version1.spk").write_bytes(
        (Path(__file__).parent / "data/version1.spk").read_bytes()
    )
    (folder / "recognizer.spk").write_bytes(
        (Path(pulses.__file__).parent / "models/tiny.spk").read_bytes()
    )
    kernel, shape = linear.convolution(rng.normal(size=(3, 2, 3, 3)), (2, 5, 5), 2, 1)
    layers = Population("conv", shape), Population("lif", (4,), voltage_keep=0.9, current_keep=0.5)
    links = [
        ("input", "conv", kernel, 0),
        ("conv", "lif", Dense(rng.random((4, 27))), 2),
        ("lif", "lif", Dense(np.eye(4)), 1),
    ]
    sp.export(
        Network(Input("input", (2, 5, 5)), layers, [Projection(*x) for x in links], "lif"),
        folder / "model.nir",
        "nir",
    )
    neuron = {"type": "CUBA", "iDecay": 1500, "vDecay": 300, "vThMant": 400}
    conv = {
        "type": ["conv"],
        "shape": shape,
        "weight": rng.integers(-99, 99, (3, 2, 3, 3)),
        "stride": 2,
        "padding": 1,
        "dilation": 1,
        "groups": 1,
    }
    dense = {
        "type": ["dense"],
        "shape": [4],
        "weight": rng.integers(-99, 99, (4, 27)),
        "delay": np.arange(27) % 3,
        "bias": np.arange(4),
    }
    chain = (
        {"type": ["input"], "shape": [2, 5, 5]},
        conv | {"neuron": neuron},
        dense | {"neuron": neuron},
    )
    write_tree(folder / "model.net", {"layer": dict(zip("012", chain, strict=True))})

    np.save(folder / "frames.npy", inputs)
    np.savez(
        folder / "events.npz",
        **vars(sp.Events.from_indices((2, 9, 6), [0, 1], [3, 8], [5, 2])),
        labels=[0, 1],
    )
    (folder / "events.bin").write_bytes(bytes([3, 4, 128, 9, 9, 33, 0, 0, 50, 1] * 5))
    write_tree(
        folder / "shd.h5",
        {
            "spikes": {"times": rng.random((2, 9)) / 50, "units": rng.integers(700, size=(2, 9))},
            "labels": [1, 0],
        },
    )

    table = pa.table(
        {
            "train": [0] * 12,
            "toa_us": np.arange(12) * 175.5,
            "pw_us": [2.0] * 12,
            "label": ["1"] * 12,
        }
    )
    pa.csv.write_csv(table, folder / "pulses.csv")
    pa.parquet.write_table(table, folder / "pulses.parquet")
    write_tree(
        folder / "turing.h5", {"data": rng.random((12, 5)).cumsum(0), "labels": np.zeros(12)}
    )
    write_tree(
        folder / "pdw.hdf5",
        {
            "samp_rate": 1e6,
            "toa_course": np.full(12, 9),
            "toa_fine": np.arange(12),
            "pulse_width_secs": np.ones(12),
        },
    )
    (folder / "library.toml").write_bytes(
        (Path(__file__).parents[1] / "examples/emitters.toml").read_bytes()
    )
    (folder / "costs.toml").write_text('name = "x"\nac_pj = 0.5\nmac_pj = 2\nupdate_pj = 1\n')
    (folder / "target.toml").write_text("neurons_per_core = 4\nmax_delay = 9\nmicrocode = true\n")
    cnn_edge.simulate_records(1, seed=0)[0].tofile(folder / "iq.sigmf-data")
    header = {
        "core:datatype": "cf32_le",
        "core:version": "1.2.0",
        "core:sample_rate": 1e6,
        "core:offset": 0,
    }
    spans = {
        "captures": [{"core:sample_start": 0}],
        "annotations": [{"core:sample_start": 8, "core:sample_count": 900}],
    }
    (folder / "iq.sigmf-meta").write_text(json.dumps({"global": header} | spans))
    np.savez(folder / "records.npz", records=rng.random((2, 2, 128)), labels=["P1", "P2"])
    (folder / "model.py").write_text("import torch\nbuild = lambda: torch.nn.Linear(2, 3)\n")
    state = {"weight": torch.ones(3, 2), "bias": torch.ones(3)}
    torch.save({"model": state, "epoch": 3}, folder / "weights.pt")
    safetensors.torch.save_file(state, folder / "weights.safetensors")
    (folder / "model.onnx").write_bytes(read_model("default"))
    uses = {
        "model.spk neurons.spk float.spk version1.spk model.nir model.net": use_model,
        "recognizer.spk": use_recognizer,
        "frames.npy events.npz events.bin shd.h5": use_data,
        "pulses.csv pulses.parquet turing.h5 pdw.hdf5": use_pulses,
        "library.toml": use_library,
        "costs.toml": lambda path: str(
            sp.energy_report(sp.simulate(small, inputs), load_costs(path))
        ),
        "target.toml": lambda path: str(sp.fit(small, load_target(path))),
        "iq.sigmf-meta": use_iq,
        "records.npz": use_records,
        "weights.pt weights.safetensors": use_weights,
        "model.onnx": use_classifier,
    }
    return {
        name: ((folder / name).read_bytes(), use)
        for names, use in uses.items()
        for name in names.split()
    }


def outcome(seed, path, contents, use):
    with warnings.catch_warnings(action="ignore"):
        write_mutant(np.random.default_rng(seed), path, contents)
        try:
            use(path)
        except sp.SpikeportError:
            return "refused"
    return "read"


def _in_a_child(seed, path, contents, use):
    if not (child := os.fork()):
        signal.alarm(30)
        resource.setrlimit(resource.RLIMIT_DATA, (6 * 2**30,) * 2)
        try:
            os._exit(outcome(seed, path, contents, use) == "refused")
        except Exception:
            print(
                f"{path.name}, seed {seed}:",
                *traceback.format_exc().splitlines()[-4:],
                sep="\n",
                flush=True,
            )
            os._exit(2)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code < 0:
        print(f"{path.name}, seed {seed}: {signal.Signals(-code).name}", flush=True)
    return {0: "read", 1: "refused"}.get(code, "FAULT")


def main(cases, *only):
    logging.disable()  # the readers' notes
    with tempfile.TemporaryDirectory() as folder:
        for name, (contents, use) in good_files(Path(folder)).items():
            if name in only or not only:
                use(path := Path(folder, name))
                print(
                    name,
                    dict(Counter(_in_a_child(seed, path, contents, use) for seed in range(cases))),
                    flush=True,
                )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000, *sys.argv[2:])

import json

import numpy as np
import onnx
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import spikeport as sp
from spikeport.cnn_edge import (
    Classifier,
    evaluate,
    export_classifier,
    save_classifier,
    simulate_records,
)
from spikeport.cnn_edge.classifier import SHIPPED
from spikeport.cnn_edge.examples import Simulated
from spikeport.cnn_edge.image_models import image_model
from spikeport.cnn_edge.training import Design, train_classifier
from spikeport.train import Run

TABLE_4 = {-10: 92.36, -8: 94.55, -6: 96.53, -4: 99.36, -2: 99.74, 0: 100, 2: 100, 4: 100, 6: 100}


@pytest.mark.parametrize(
    ("name", "classes", "millions", "billions"),
    [
        # What the paper's ratios imply, then the published sizes of the baselines.
        ("iifnet56", 8, 25.44, 5.30),
        ("iifnet107", 8, 44.45, 9.06),
        ("iifnet158", 8, 60.1, 12.83),
        ("resnet50", 1000, 25.56, 4.09),
        ("vgg16", 1000, 138.36, 15.47),
    ],
)
def test_sizes_are_the_papers(name, classes, millions, billions):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = image_model(name, classes).eval()
        model(torch.zeros(1, 3, 224, 224))
    assert sum(each.numel() for each in model.parameters()) == pytest.approx(
        millions * 1e6, rel=0.01
    )
    assert counter.get_total_flops() / 2 == pytest.approx(billions * 1e9, rel=0.04)


@pytest.mark.parametrize(
    "design",
    [
        Design("iifnet56", batch=2),
        Design("iifnet107", 0.1, 32, recipe="paper", flips=True),
        Design("iifnet158", 0.1, 32, batch=4),
        Design("resnet50", 0.1, 32, batch=4),
        Design("vgg16", 0.1, 32, batch=4),
    ],
    ids=lambda design: design.architecture,
)
def test_image_models_train_and_export_as_they_are_in_torch(tmp_path, design):
    trained = train_classifier(Simulated("narrow"), design, Run(2))
    save_classifier(trained, tmp_path / "m.onnx")
    classifier = Classifier(tmp_path / "m.onnx")
    inputs = classifier.front.features(classifier.front.band(simulate_records(3, seed=0)[0]))
    expected = trained.module(torch.from_numpy(inputs)).detach().numpy()
    np.testing.assert_allclose(
        classifier.logits(inputs), expected, atol=1e-3 * np.abs(expected).max()
    )


def test_the_default_model_meets_the_papers_row():
    classifier = Classifier()
    for snr, scores in evaluate(classifier, "aligned", TABLE_4, 1000, seed=2027).items():
        assert 100 * scores.accuracy >= TABLE_4[snr]
    assert classifier.description["macs"] <= 5.13e9 / 50


def test_the_slim_iif_net_reaches_the_papers_figure():
    assert (
        evaluate(Classifier("iifnet-slim"), "narrow", [-10], 1000, seed=2027)[-10].accuracy >= 0.924
    )


@pytest.mark.parametrize("model", SHIPPED)
@pytest.mark.parametrize(
    ("precision", "batch"),
    [("float32", 3), ("float16", None), ("int8", None), ("int8-tensorrt", 8)],
)
def test_an_export_keeps_its_answers_and_its_metadata(tmp_path, model, precision, batch):
    assert export_classifier(model, tmp_path / "m.onnx", precision, batch).agreement > 0.95
    source, exported = Classifier(model), Classifier(tmp_path / "m.onnx")
    assert len(source.contents) <= 3e6 and exported.front == source.front
    records, _ = simulate_records(20, "narrow", 0, seed=0)
    assert [each.label for each in exported.classify(records)] == [
        each.label for each in source.classify(records)
    ]

    graph = onnx.load(tmp_path / "m.onnx").graph
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_value == (batch or 0)
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    kinds = {str(each.dtype) for each in stored.values()}
    assert precision.partition("-")[0] in kinds
    if precision == "int8-tensorrt":
        zero_points = [
            stored[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")
        ]
        assert zero_points and not any(each.any() or each.dtype != np.int8 for each in zero_points)


def test_a_users_own_records_are_learnt(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, times = np.random.default_rng(0), np.arange(400) / 400
    for file in ("train.npz", "test.npz"):
        sweeps = rng.choice([-30, 0, 30], (150, 1))
        turns = -100 * times + sweeps * (times - 0.5) ** 2 + rng.random((150, 1))
        records = np.exp(2j * np.pi * turns) + rng.normal(0, 0.7, (150, 400, 2)) @ [1, 1j]
        np.savez(file, records=records, labels=sweeps.ravel())
    assert (
        cli("waveforms", "train", "train.npz", "-o", "m.onnx", "--steps", 80, "--width", 0.5).code
        == 0
    )
    assert (
        "needs some: --calibrate"
        in cli(
            "waveforms", "export", "--model", "m.onnx", "--precision", "int8", "-o", "q.onnx"
        ).err
    )
    cli(
        "waveforms",
        "export",
        "--model",
        "m.onnx",
        "--precision",
        "int8",
        "--calibrate",
        "train.npz",
        "-o",
        "q.onnx",
    )
    scores = cli(
        "waveforms", "evaluate", "test.npz", "--model", "q.onnx", "--json", "--plot", "c.svg"
    ).json()["scores"]
    assert scores["all"]["accuracy"] > 0.95 and scores["all"]["classes"] == [
        "-30",
        "0",
        "30",
        "unknown",
    ]


def test_a_model_cannot_point_at_other_files_or_be_newer(tmp_path):
    model = onnx.load_from_string(Classifier().contents)
    model.metadata_props[0].value = json.dumps(Classifier().description | {"version": 2})
    onnx.save(model, tmp_path / "newer.onnx")
    onnx.save(model, tmp_path / "outside.onnx", save_as_external_data=True)
    for file, message in (("newer", "Upgrade spikeport"), ("outside", "weights in another file")):
        with pytest.raises(sp.SpikeportError, match=message):
            Classifier(tmp_path / f"{file}.onnx")

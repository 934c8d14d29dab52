import csv
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from hypothesis import given, settings
from torch import nn

import spikeport as sp
from benchmarks.energy import neurobench_acs, snntorch_model
from hw_tests.random_programs import random_case
from spikeport.energy.activity import measure_activity
from spikeport.graph import Dense, Input, IntegerPopulation, Program, Projection
from spikeport.neuro_sim.run import run
from spikeport.train import LI, LIF, EnergyMeter
from tests.importing.helpers import Model, spikes, strong
from tests.reference import count_operations
from tests.test_engine import seeds, sent_by_all

NAMES = ["<script>document.title='ran'</script>", "=1+1", "a_b%$x$"]


def chain(names, size=12):
    rng, sources = np.random.default_rng(0), ["input", *names]
    layers = [IntegerPopulation(name, (size,), threshold=200, voltage_decay=400) for name in names]
    links = [(a, b, 0) for a, b in zip(sources, names, strict=False)]
    links += [(names[0], names[0], 1), (names[0], names[-1], 0)]
    projections = [
        Projection(a, b, Dense(rng.integers(-90, 127, (size, size))), d) for a, b, d in links
    ]
    return Program(Input("input", (size,)), layers, projections, names[-1]), rng.random(
        (5, 30, size)
    ) < 0.3


@settings(max_examples=25)
@given(seeds)
def test_prices_and_spread_follow_a_brute_force_count(seed):
    program, inputs = random_case(seed, "anything", steps=8, sizes=(1, 7, 20))
    result = run(program, inputs, record="all")
    sent = sent_by_all(program, inputs, result)
    by_sample = [
        count_operations(program, {k: v[[at]] for k, v in sent.items()}) for at in range(3)
    ]
    report = sp.energy_report(result)
    totals = [sum(0.1 * acs + 3.2 * macs for acs, macs in each.values()) for each in by_sample]
    assert report.synaptic_pj == pytest.approx(np.mean(totals))
    assert report.total.spread["synaptic_pj"].deviation == pytest.approx(np.std(totals), abs=1e-6)
    for layer in report.to_dict()["layers"]:
        acs = [each[layer["name"]][0] for each in by_sample]
        assert layer["per_step"]["acs"] == pytest.approx(np.mean(acs) / 8)
        assert layer["spread"]["acs"]["most"] == max(acs)


def test_a_rate_of_a_tenth_gives_the_papers_320():
    layer = Projection("input", "lif", Dense(np.ones((30, 100))))
    program = Program(Input("input", (100,)), [IntegerPopulation("lif", (30,))], [layer], "lif")
    inputs = np.arange(2 * 40 * 100).reshape(2, 40, 100) % 10 == 0
    report = sp.energy_report(sp.simulate(program, inputs))
    once, every_step, lstm = report.baselines
    assert every_step.ratio == pytest.approx(320) and report.synapse_rate == pytest.approx(0.1)
    assert once.break_even_rate == pytest.approx(32 / 40)
    assert (
        lstm.macs == sp.energy_report(nn.LSTM(100, 30, batch_first=True), example=inputs).total.macs
    )


def test_an_analog_input_of_ones_costs_macs_and_loihi1_has_no_price_for_them():
    program, _ = chain(["a", "b"])
    result = sp.simulate(replace(program, input=Input("input", (12,), True)), np.ones((2, 3, 12)))
    assert sp.energy_report(result).layers[0].macs == 3 * np.count_nonzero(
        program.projections[0].weights.values
    )
    with pytest.raises(sp.SpikeportError, match="loihi1 has no price for a MAC"):
        sp.energy_report(result, "loihi1")


def test_a_cost_file_prices_updates_spikes_and_memory(tmp_path):
    (tmp_path / "mine.toml").write_text(
        "ac_pj = 1\nupdate_pj = 10\nspike_pj = 100\nmemory_pj = 0.5"
    )
    result = sp.simulate(*chain(["a", "b"]))
    report = sp.energy_report(result, tmp_path / "mine.toml")
    expected = (
        sum(1.5 * c.acs + 10 * c.updates + 100 * c.spikes for c in result.counts.values()) / 5
    )
    assert report.priced_pj == pytest.approx(expected) and "neuron updates" not in report.left_out
    assert "Not priced: neuron updates" in str(sp.energy_report(result))


def test_acs_equal_neurobenchs():
    torch.manual_seed(0)
    model, inputs = strong(snntorch_model((30, 20, 5))), spikes(6, 15, 30)
    model[0].weight.data[:, ::3] = 0
    report = sp.energy_report(sp.simulate(sp.from_torch(model, inputs), inputs))
    assert report.total.acs == pytest.approx(neurobench_acs(model, inputs)) and report.layers[1].acs


@pytest.mark.parametrize(
    ("module", "shape", "macs"),
    [
        (
            nn.Sequential(nn.Conv2d(2, 4, 3, 2), nn.Flatten(), nn.Linear(36, 5)),
            (2, 7, 7),
            36 * 18 + 180,
        ),
        (nn.GRU(6, 4, batch_first=True), (9, 6), 9 * 3 * 4 * (6 + 4)),
        (
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            (5, 8),
            5 * (4 * 64 + 2 * 128 + 2 * 5 * 8),
        ),
    ],
)
def test_ordinary_models_are_counted(module, shape, macs):
    report = sp.energy_report(module, example=torch.rand(3, *shape))
    assert report.total.macs == sum(each.macs for each in report.layers) == macs
    assert report.synaptic_pj == pytest.approx(3.2 * macs) and module.training


def test_the_meter_agrees_with_the_counter_and_its_gradient_saves_energy():
    def forward(net, inputs):
        pooled = net.first(net.conv(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2]))
        pooled = nn.functional.max_pool2d(pooled.flatten(0, 1), 2).reshape(*inputs.shape[:2], -1)
        return net.out(net.head(net.loop(net.fc(pooled))))

    torch.manual_seed(0)
    parts = {"conv": nn.Conv2d(1, 3, 3, 1, 1), "fc": nn.Linear(27, 9), "head": nn.Linear(9, 2)}
    net = strong(Model(forward, first=LIF(), loop=LIF(recurrent=9), out=LI(), **parts))
    inputs = spikes(8, 10, 1, 6, 6) * torch.rand(8, 10, 1, 6, 6)
    meter, optimizer, history = (
        EnergyMeter(net, inputs),
        torch.optim.Adam(net.parameters(), 0.03),
        [],
    )
    for _ in range(10):
        with meter(inputs) as used:
            net(inputs)
        report = sp.energy_report(sp.simulate(sp.from_torch(net, inputs), inputs))
        assert used.pj.item() == pytest.approx(report.synaptic_pj, rel=1e-5)
        history.append(used.acs.item())
        optimizer.zero_grad()
        used.pj.backward()
        optimizer.step()
    assert history[-1] < history[0] / 2


def test_the_meter_refuses_macs_that_have_no_price():
    net, inputs = strong(nn.Sequential(nn.Linear(5, 6), LIF())), torch.rand(4, 9, 5)
    meter = EnergyMeter(net, inputs, "loihi1")
    with pytest.raises(sp.SpikeportError, match="no price for a MAC"), meter(inputs):
        net(inputs)


def test_the_meter_follows_a_stepwise_module():
    net = strong(nn.Sequential(nn.Linear(5, 6), snn.Leaky(0.9, init_hidden=True), nn.Linear(6, 2)))
    inputs = spikes(4, 9, 5)
    with EnergyMeter(net, inputs)(inputs) as used:
        for frame in inputs.unbind(1):
            net(frame)
    assert used.acs == sp.energy_report(sp.simulate(sp.from_torch(net, inputs), inputs)).total.acs


@pytest.fixture
def written(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program, inputs = chain(NAMES)
    program.save("odd.spk")
    np.save("x.npy", inputs)
    (tmp_path / "rival.py").write_text(
        "import torch\nlstm = lambda: torch.nn.LSTM(12, 4, batch_first=True)"
    )
    files = "--html r.html --csv r.csv --latex r.tex --plot r.svg"
    return cli("energy", "odd.spk", "rival.py:lstm", "x.npy", *files.split(), "--verify", "--json")


def test_odd_names_stay_text(written, tmp_path):
    ours, lstm = written.json()
    assert [each["name"] for each in ours["layers"]] == NAMES and lstm["total"][
        "macs"
    ] == 30 * 16 * 16
    with (tmp_path / "r.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["layer"] for row in rows[:3]] == [NAMES[0], "'=1+1", NAMES[2]]
    assert float(rows[3]["synaptic_pj"]) == ours["synaptic_pj"]
    latex = (tmp_path / "r.tex").read_text()
    assert r"a\_b\%\$x\$ &" in latex and r"\textless{}script" in latex
    assert "<script>" not in (tmp_path / "r.svg").read_text()
    report = sp.energy_report(sp.simulate(*chain(NAMES)))
    assert "<script>" not in report._repr_html_() and NAMES[0] in str(report)

    sp.export(sp.load("odd.spk"), "lava")
    assert not any(
        name in file.read_text() for file in tmp_path.glob("lava/*.py") for name in NAMES
    )
    assert [
        each["name"] for each in json.loads((tmp_path / "lava/graph.json").read_text())["layers"]
    ] == NAMES


@pytest.mark.parametrize(
    ("suffix", "start"), [(".png", b"\x89PNG"), (".pdf", b"%PDF"), (".json", b"{")]
)
def test_a_report_saves_by_suffix(tmp_path, suffix, start):
    sp.energy_report(sp.simulate(*chain(["a", "b"]))).save(tmp_path / f"r{suffix}")
    assert (tmp_path / f"r{suffix}").read_bytes().startswith(start)


def test_the_page_opens_in_chromium_and_needs_nothing_else(written, tmp_path):
    browser = (
        shutil.which("chromium")
        or shutil.which("google-chrome")
        or pytest.skip("Chromium is not on PATH")
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *(f"--{each}" for each in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    page = subprocess.run(
        [*command, (tmp_path / "r.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>Energy of odd.spk, rival.py:lstm</title>" in page
    assert "<b>&lt;script&gt;document.title" in page and page.count('class="raster"') == 4
    for heading in ("Models side by side", "Chip fit", "Verification", "0 differing"):
        assert heading in page
    assert not re.search(r"<script>d[^\"]*</script></b>|src=|href=|@import|url\((?!#)", page)


def one_layer(port, weight=3, **neurons):
    wire = Projection("input", "lif", Dense(np.full((2, 4), weight)))
    return Program(port, [IntegerPopulation("lif", (2,), **neurons)], [wire], "lif")


@pytest.mark.parametrize(
    ("port", "inputs", "acs", "macs"),
    [
        ({"graded": True, "held": True, "steps": 25}, [[[1.0, 0, 2, 3]]], 0, 25 * 3 * 2),
        ({"held": True, "steps": 25}, [[1, 0, 2, 0]], 25 * 3 * 2, 0),
        ({"signed": True}, [[[1, -1, 0, 2], [0, 0, -1, 0]]], 5 * 2, 0),
        ({"steps": 9}, np.ones((3, 9, 4), bool), 9 * 4 * 2, 0),
    ],
)
def test_each_kind_of_port_is_priced_and_drawn(tmp_path, monkeypatch, port, inputs, acs, macs):
    program = one_layer(Input("input", (4,), **port))
    report = sp.energy_report(program, example=np.array(inputs))
    assert report.synaptic_pj == pytest.approx(0.1 * acs + 3.2 * macs)
    assert ("held for 25 steps" in str(report)) == ("held" in port)
    monkeypatch.setattr("spikeport.energy.activity._MOST_VALUES", 24)  # room for four steps
    drawn = measure_activity(report.result)[0][-1]
    assert np.array_equal(drawn.raster, report.result.output[0].T) and drawn.raster.any()
    report.save(tmp_path / "report.html")
    assert "Spike raster" in (tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
@pytest.mark.parametrize(("kind", "current_decay"), [("wraps", 0), ("saturations", 4095)])
def test_every_view_shows_an_overflow(tmp_path, kind, current_decay):
    program = one_layer(Input("input", (4,)), 255, firing=None, current_decay=current_decay)
    short, long = (sp.energy_report(program, example=np.ones((1, n, 4))) for n in (3, 300))
    assert not short.overflows and "Warning" not in str(short) + short._repr_html_()
    long.save(tmp_path / "report.html")
    long.save(tmp_path / "report.json")
    data = json.loads((tmp_path / "report.json").read_text())
    assert data["overflows"]["lif"][kind] > 0 and data["warnings"][0].startswith("lif: ")
    for view in (str(long), long._repr_html_(), (tmp_path / "report.html").read_text()):
        assert "Warning: lif: " in view


def test_a_spiking_module_is_priced_as_its_simulation_is():
    torch.manual_seed(0)
    module, inputs = nn.Sequential(nn.Linear(6, 5), LIF(0.8, 0.2)), torch.ones(2, 7, 6)
    assert sp.energy_report(module, example=inputs).total.acs == 7 * 6 * 5

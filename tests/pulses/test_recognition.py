import io
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import spikeport as sp
from spikeport.pulses import PulseRecording, PulseStream, Recognizer, evaluate, simulate_trains
from spikeport.pulses.recognizer import SHIPPED
from spikeport.pulses.training import PulseTask, train_recognizer
from spikeport.train import Run
from tests.pulses.test_simulation import EXAMPLE


def point(model, missing, spurious, **options):
    return evaluate(Recognizer(model), [missing], [spurious], [2027], **options)[0]


def test_the_paper_model_reaches_the_papers_claims():
    assert point("paper", 0.5, 0.5).scores.accuracy > 0.999
    assert min(point("paper", 0.8, 1.4).scores.recall.values()) > 0.85


@pytest.mark.parametrize("noise", [(0.5, 1.8), (0.8, 1.4)])
def test_the_tiny_model_is_right_on_little_energy(noise):
    found = point("tiny", *noise)
    assert found.scores.accuracy >= 0.985 and found.acs_a_pulse <= 300
    assert min(*found.scores.recall.values(), *found.scores.precision.values()) > 0.95


def test_the_default_model_bears_pri_error_and_rejects_unknown_emitters():
    found = point("default", 0.5, 0.5, pri_error=0.02)
    assert found.scores.accuracy >= 0.98 and found.strangers_unknown >= 0.9


@pytest.mark.parametrize(
    "cycle", [[130], [260], [1000], [90, 310], [175, 230], [150, 190, 280], [20]]
)
def test_a_hand_made_emitter_outside_the_library_is_unknown(cycle):
    arrivals = np.resize(cycle, 40).cumsum() + np.random.default_rng(0).normal(0, 2, 40)
    for width in (2, 3):
        assert (
            Recognizer().recognize(PulseRecording.of(arrivals, np.full(40, width)))[0].label
            == "unknown"
        )


def test_interleaved_emitters_are_told_apart():
    assert point("interleaved", 0.2, 0.2).scores.macro_f1 >= 0.9


@pytest.mark.parametrize("model", SHIPPED)
def test_shipped_models_verify(model):
    recognizer, trains = Recognizer(model), simulate_trains(2, 40, 0.3, 0.3, seed=0)
    assert sp.verify(recognizer.program, recognizer.encoder(trains.arrivals, trains.widths)).ok


def test_the_direct_network_learns_and_compiles_without_macs():
    recognizer, trains = (
        train_recognizer(recipe="direct", run=Run(400)),
        simulate_trains(200, seed=0),
    )
    result = sp.simulate(recognizer.program, recognizer.encoder(trains.arrivals, trains.widths))
    assert result.accuracy(trains.labels) > 0.8 and not any(
        each.macs for each in result.counts.values()
    )
    assert sp.verify(recognizer.program, result.inputs[:2]).ok


def changing_emitters():
    trains = simulate_trains(6, 120, 0.2, 0.2, seed=1)
    arrivals = (
        np.rint(trains.arrivals + np.arange(6)[:, None] * 10**6).astype(int) + 1_800_000_000 * 10**6
    )
    return arrivals.ravel(), trains.widths.ravel(), [str(x + 1) for x in trains.labels.repeat(3)]


def test_a_long_recording_a_stream_and_a_pipe_give_the_same_windows(cli, monkeypatch):
    arrivals, widths, labels = changing_emitters()
    order = np.random.default_rng(0).permutation(720)
    answers = Recognizer().recognize(PulseRecording.of(arrivals[order], widths[order]))
    assert [each.label for each in answers] == labels and answers[3].start_us == arrivals[120]

    stream = PulseStream(Recognizer())
    assert list(filter(None, map(stream.push, arrivals.tolist(), widths))) == answers
    with pytest.raises(sp.SpikeportError, match="out of order"):
        stream.push(0, 2)

    text = "toa_us,pw_us\n" + "".join(
        f"{toa},{pw}\n" for toa, pw in zip(arrivals, widths, strict=True)
    )
    expected = json.loads(json.dumps([each.to_dict() for each in answers]))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert cli("pulses", "recognize", "-", "--json").json() == expected
    monkeypatch.setattr(sys, "stdin", io.StringIO(text))
    assert (
        list(
            map(json.loads, cli("pulses", "recognize", "-", "--json", "--follow").out.splitlines())
        )
        == expected
    )


def test_trains_of_any_length_keep_their_order():
    lengths, trains = [3, 25, 40, 79, 300], simulate_trains(5, 300, seed=3)
    kept, names = np.arange(300) < np.array(lengths)[:, None], np.repeat(list("zyxab"), lengths)
    answers = Recognizer().recognize(
        PulseRecording.of(trains.arrivals[kept], trains.widths[kept], names)
    )
    expected = ["unknown", *(str(x + 1) for x in trains.labels[1:])]
    assert [(e.train, e.pulses, e.label) for e in answers] == list(
        zip("zyxab", lengths, expected, strict=True)
    )


def test_recognizing_needs_no_torch(cli, tmp_path):
    cli("pulses", "simulate", "-o", tmp_path / "x.csv", "--trains", 3)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "spikeport",
        "pulses",
        "recognize",
        tmp_path / "x.csv",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(done.stdout.splitlines()) == 5 and "| torch" not in done.stderr


@pytest.mark.parametrize("recorded", [False, True])
def test_a_users_own_emitters_are_learnt(cli, tmp_path, monkeypatch, recorded):
    monkeypatch.chdir(tmp_path)
    simulate = [
        "pulses",
        "simulate",
        "--library",
        EXAMPLE,
        "--missing",
        0.2,
        "--spurious",
        0.2,
        "--trains",
        100,
    ]
    cli(*simulate, "-o", "train.csv", "--pulses", 90)
    cli(*simulate, "-o", "test.csv", "--seed", 1, "--pri-error", 0.01)
    assert (
        cli(
            "pulses", "train", "train.csv" if recorded else EXAMPLE, "-o", "m.spk", "--steps", 400
        ).code
        == 0
    )
    (scores,) = cli(
        "pulses", "evaluate", "test.csv", "--model", "m.spk", "--json", "--plot", "c.png"
    ).json()
    assert scores["accuracy"] >= 0.93 and "weather" in scores["recall"]
    assert sorted(each.name for each in tmp_path.iterdir()) == [
        "c.png",
        "m.spk",
        "test.csv",
        "train.csv",
    ]


def test_training_goes_on_after_an_interruption_as_if_there_had_been_none(tmp_path, monkeypatch):
    monkeypatch.setattr("spikeport.train.loop._SECONDS_BETWEEN_CHECKPOINTS", 0)
    task, checkpoint, seen = PulseTask(recipe="tiny"), tmp_path / "state", []

    def interrupt(step, loss):
        seen.append(step)
        if step == 7:
            raise KeyboardInterrupt

    run = Run(12, checkpoint=checkpoint, on_step=interrupt)
    with pytest.raises(KeyboardInterrupt):
        task.train(run)
    resumed, straight = task.train(run), task.train(Run(12))
    assert seen == list(range(1, 13)) and torch.equal(resumed.fc1.weight, straight.fc1.weight)
    with pytest.raises(sp.SpikeportError, match="other settings or data"):
        task.train(Run(12, seed=1, checkpoint=checkpoint))


@pytest.mark.filterwarnings("error::spikeport.SpikeportWarning")
@pytest.mark.parametrize("model", ["default", "paper", "tiny", "interleaved"])
def test_the_longest_window_gives_one_answer_both_ways_and_no_warning(model):
    recognizer, trains = Recognizer(model), simulate_trains(1, 10_000, 0.2, 0.2, seed=0)
    arrivals, widths = trains.arrivals[0], np.maximum(trains.widths[0], 0)
    stream = PulseStream(recognizer, 10_000)
    *_, streamed = map(stream.push, arrivals.tolist(), widths.tolist())
    (whole,) = recognizer.recognize(PulseRecording.of(arrivals, widths), 10_000)
    assert streamed.rates == whole.rates

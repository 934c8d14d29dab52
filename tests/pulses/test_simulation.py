from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

from spikeport import SpikeportError
from spikeport.pulses import (
    PAPER_LIBRARY,
    Encoder,
    Library,
    load_library,
    simulate_interleaved,
    simulate_trains,
)
from spikeport.pulses.likelihood import most_likely
from spikeport.support.errors import DataError
from tests.test_engine import seeds

EXAMPLE = Path(__file__).parents[2] / "examples" / "emitters.toml"


def test_clean_trains_follow_table_1():
    trains = simulate_trains(700, 41, seed=0)
    for label, emitter in enumerate(PAPER_LIBRARY.emitters):
        gaps = np.diff(trains.arrivals[trains.labels == label])
        cycle = np.array(emitter.intervals)
        turns = np.array([np.resize(np.roll(cycle, -start), 40) for start in range(cycle.size)])
        errors = gaps[:, None] - turns
        starts = np.abs(errors).sum(axis=2).argmin(axis=1)
        assert set(starts) == set(range(cycle.size))
        # Two independent errors of 2 us in each gap, which do not add up along the train.
        assert errors[np.arange(len(gaps)), starts].std() == pytest.approx(2 * 2**0.5, rel=0.06)
        assert errors[np.arange(len(gaps)), starts].sum(axis=1).std() < 4
        widths = trains.widths[trains.labels == label]
        assert (widths.mean(), widths.std()) == pytest.approx((emitter.width, 0.1), abs=0.01)


@pytest.mark.parametrize(("per", "ratio"), [("emitted", 1.4), ("received", 1.4 * 0.4)])
def test_noise_has_the_stated_rates(per, ratio):
    trains = simulate_trains(
        100, 2000, 0.6, 1.4, seed=0, library=Library(PAPER_LIBRARY.emitters[:1]), spurious_per=per
    )
    real = (~trains.spurious).sum()
    assert trains.spurious.sum() / real == pytest.approx(ratio, rel=0.02)
    assert real / (trains.arrivals[:, -1].sum() / 175) == pytest.approx(0.4, rel=0.02)


@given(seeds)
def test_lts_coding_is_the_papers_set(seed):
    trains = simulate_trains(2, 30, (0, 0.8), (0, 2), seed=seed)
    trains.widths[0, 3] = 3.6
    spikes = Encoder()(trains.arrivals, trains.widths)
    assert spikes.shape == (2, 30, 1019)
    for times, widths, coded in zip(trains.arrivals, trains.widths, spikes, strict=True):
        for now, width, frame in zip(times, widths, coded, strict=True):
            expected = {int((now - then) / 5) for then in times if 0 < now - then < 5000}
            expected.add(1001 + (int(width / 0.2) if width <= 3.5 else 0))
            assert set(np.flatnonzero(frame)) == expected


def test_direct_coding_is_the_last_interval_and_the_width():
    arrivals, widths = np.array([[0, 174.9, 6000, 6200.0]]), np.array([[2.01, 3.3, 9, 0.1]])
    assert Encoder(direct=True).indices(arrivals, widths).tolist() == [
        [[0, 10], [34, 16], [0, 0], [40, 0]]
    ]


def test_each_kind_of_emitter_has_its_pattern():
    library = load_library(EXAMPLE)
    trains = simulate_trains(50, 201, seed=0, library=library)
    gaps = {
        name: np.diff(trains.arrivals[trains.labels == at]) for at, name in enumerate(library.names)
    }
    assert gaps["tracker"].mean() == pytest.approx(250, rel=0.01)
    assert gaps["tracker"].std() == pytest.approx(250 * 0.15 / 3**0.5, rel=0.05)
    assert set(np.diff(np.rint(gaps["altimeter"] / 40)).ravel()) == {1, -7}
    assert "000000" + "1111" + "000000" + "1" in "".join(
        str(int(x > 400)) for x in gaps["weather"][0]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pri_us = 400", "pri = 400", "emitter harbour: pri_us is missing"),
        ("pri_us = 400", "pri_us = [400, 500]", "constant and jitter take one"),
        ("pri_us = 400", "pri_us = 0.0004", "longer than its positive pulse width"),
        ("jitter = 0.15", "jitter = 15", "such as 0.02 for 2%"),
        ("steps = 8", "steps = 8000000000", "steps must be whole"),
        ('"search"', '"harbour"', "different names"),
        ("pw_tolerance", "pw_tolerence", "Unknown key 'pw_tolerence'"),
    ],
)
def test_a_faulty_library_is_refused(tmp_path, old, new, message):
    (tmp_path / "x.toml").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(SpikeportError, match=message):
        load_library(tmp_path / "x.toml")


def test_interleaved_trains_hold_the_emitters_that_they_name():
    trains = simulate_interleaved(200, 400, emitters=(2, 3), seed=0)
    rates = np.array([1 / np.mean(each.intervals) for each in PAPER_LIBRARY.emitters])
    assert set(trains.labels.sum(axis=1)) == {2, 3} and np.all(np.diff(trains.arrivals) >= 0)
    np.testing.assert_allclose(399 / trains.arrivals[:, -1], trains.labels @ rates, rtol=0.02)


def test_the_likelihood_classifier_is_the_ceiling():
    trains = simulate_trains(700, 40, 0.5, 1.8, seed=0)
    assert np.mean(most_likely(trains, PAPER_LIBRARY, 0.5, 1.8) == trains.labels) > 0.995


@pytest.mark.parametrize(("arrival", "width"), [(np.inf, 2), (175, np.inf), (175, np.nan)])
def test_the_encoder_refuses_what_is_not_finite(arrival, width):
    with pytest.raises(DataError, match="finite"):
        Encoder()(np.array([[0.0, arrival]]), np.array([[2.0, width]]))

import numpy as np
import pytest
from hypothesis import given

from spikeport.pulses.encoding import LtsEncoder
from spikeport.pulses.simulator import PAPER_EMITTERS, simulate_trains
from tests.test_engine import seeds


def test_clean_trains_follow_table_1():
    trains = simulate_trains(700, 41, seed=0)
    for label, emitter in enumerate(PAPER_EMITTERS):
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
        100, 2000, 0.6, 1.4, seed=0, emitters=PAPER_EMITTERS[:1], spurious_per=per
    )
    real = (~trains.spurious).sum()
    assert trains.spurious.sum() / real == pytest.approx(ratio, rel=0.02)
    assert real / (trains.arrivals[:, -1].sum() / 175) == pytest.approx(0.4, rel=0.02)


@given(seeds)
def test_lts_coding_is_the_papers_set(seed):
    trains = simulate_trains(2, 30, (0, 0.8), (0, 2), seed=seed)
    trains.widths[0, 3] = 3.6
    spikes = LtsEncoder()(trains.arrivals, trains.widths)
    assert spikes.shape == (2, 30, 1019)
    for times, widths, coded in zip(trains.arrivals, trains.widths, spikes, strict=True):
        for now, width, frame in zip(times, widths, coded, strict=True):
            expected = {int((now - then) / 5) for then in times if 0 < now - then < 5000}
            expected.add(1001 + (int(width / 0.2) if width <= 3.5 else 0))
            assert set(np.flatnonzero(frame)) == expected

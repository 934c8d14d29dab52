import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import spikeport as sp
from spikeport.pulses import read_pulses

TIMES, WIDTHS = [0, 175.25, 1375.5], [2.0, 2.5, 3.125]
CLEAN = "toa_us,pw_us\n0,2\n175.25,2.5\n1375.5,3.125\n"
SAME = {
    "clean": CLEAN,
    "title, gaps, comments": "Time of test: noon\nSite 4,,\n\n"
    + CLEAN.replace("2.5\n", "2.5\n,\n\n# pause\n"),
    "tabs and case": CLEAN.replace(",", "\t").upper(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "grouped": CLEAN.replace("1375.5", '"1,375.5"'),
    "aligned": "  toa_us   pw_us\n       0   2\n  175.25   2.5\n  1375.5   3.125\n",
    "unsorted, other columns": "RF (MHz),PW [ns],TOA (s),\n9,3125,1.3755e-3,\n9,2000,0,\n"
    "9,2500,0.00017525,\n",
    "absolute": "Time of arrival (s)|Pulse width (µs)\n1800000000|2\n1800000000.00017525|2.5\n"
    "1800000000.0013755|3.125",
    "nanoseconds": "# toa_ns,pw_us\n1800000000000000000,2\n1800000000000175250,2.5\n"
    "1800000000001375500,3.125",
    "a row of units": CLEAN.replace("toa_us,pw_us", "TOA,PW\nus,µs"),
    "a rule": CLEAN.replace("pw_us\n", "pw_us\n---,---\n"),
    "two files joined": CLEAN.replace("2.5\n", "2.5\ntoa_us,pw_us\n"),
}


def assert_read(recording, times=TIMES):
    np.testing.assert_allclose(recording.arrivals - recording.arrivals[0], times, atol=1e-6)
    np.testing.assert_allclose(recording.widths, WIDTHS)


@pytest.mark.parametrize("form", SAME)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_as_people_save_it(tmp_path, form, encoding):
    (tmp_path / "x.csv").write_bytes(SAME[form].encode(encoding))
    assert_read(read_pulses(tmp_path / "x.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("toa,pw\n0,2", "the column 'toa' does not give its unit"),
        ("toa_us,pw (?s),rf\n0,2,9", "no column of pulse width"),
        ("0,2\n175,2", "no header line"),
        ("train,toa_us,rf\n0,0,9", "no column of pulse width"),
        ("toa_us,toa_ns,pw_us\n0,0,2", "several columns for arrival time"),
        ("toa_us;pw_us\n1,175;2", "may mark decimals or thousands"),
        (CLEAN.replace("175.25", "175,25"), "line 3 has 3 values under 2 headings"),
        (CLEAN.replace("2.5", "n/a"), "line 3 has 'n/a' where a number"),
        (CLEAN.replace("2.5", "nan"), "line 3 has 'nan'"),
        (CLEAN.replace("2.5", ""), "line 3 has ''"),
        (CLEAN.replace("2.5", "-2.5"), "line 3 .* negative"),
        ("train,toa_us,pw_us\n1,0,2\n,175,2", "line 3 does not say which train"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    (tmp_path / "x.csv").write_text(text)
    with pytest.raises(sp.SpikeportError, match=message):
        read_pulses(tmp_path / "x.csv")


def test_names_in_any_script_are_kept(tmp_path):
    (tmp_path / "x.csv").write_bytes("train,toa_us,pw_us\n橱咖汇钉,0,2".encode())
    assert read_pulses(tmp_path / "x.csv").names == ["橱咖汇钉"]


def test_units_come_from_options_where_the_header_has_none(tmp_path):
    (tmp_path / "x.csv").write_text("TOA,pw_us\n0,2\n0.17525,2.5\n1.3755,3.125")
    assert_read(read_pulses(tmp_path / "x.csv", toa_unit="ms"))
    with pytest.raises(sp.SpikeportError, match="'pw_us' is in us, but --pw-unit says ns"):
        read_pulses(tmp_path / "x.csv", "ms", "ns")


@pytest.mark.parametrize(
    ("name", "kind"), [("toa_ns", pa.int64()), ("timestamp", pa.timestamp("ns"))]
)
def test_parquet_keeps_nanoseconds(tmp_path, name, kind):
    times = pa.array([18 * 10**17 + 1 + round(x * 1000) for x in TIMES]).cast(kind)
    table = pa.table({name: times, "PW (us)": WIDTHS, "train": ["a"] * 3})
    pa.parquet.write_table(table, tmp_path / "x.parquet")
    recording = read_pulses(tmp_path / "x.parquet")
    assert_read(recording)
    assert recording.origin_us == 18 * 10**14 and recording.names == ["a"]


def test_the_turing_layout(cli, tmp_path):
    for name, count in (("x.h5", 3), ("empty.h5", 0)):
        with h5py.File(tmp_path / name, "w") as file:
            file["data"] = np.array([TIMES, [9] * 3, WIDTHS, [0] * 3, [1] * 3], np.float32).T[
                :count
            ]
            file["labels"] = np.array([[4], [7], [4]])[:count]
            file["metadata/feature_names"] = ["ToA", "Frequency", "PulseWidth", "AoA", "Amplitude"]
    assert_read(read_pulses(tmp_path / "x.h5"))
    assert read_pulses(tmp_path / "x.h5", trains="labels").names == ["4", "7"]
    assert cli("pulses", "recognize", tmp_path / "empty.h5", "--json").json() == []


def test_the_gr_pdw_layout_across_a_second(tmp_path):
    with h5py.File(tmp_path / "x.hdf5", "w") as file:
        file.attrs["samp_rate"] = 4e6
        file["toa_course"] = np.array([0, 0, 1]) + 1_800_000_000
        file["toa_fine"] = [3_999_000, 3_999_701, 4502]
        file["pulse_width_secs"] = np.array(WIDTHS) * 1e-6
    assert_read(read_pulses(tmp_path / "x.hdf5"))


@pytest.mark.parametrize("more", [[], ["Class"]])
def test_a_turing_file_with_its_other_names(tmp_path, more):
    with h5py.File(tmp_path / "config.h5", "w") as file:
        file["data"] = [[500.0 * pulse, 9000, 2, 10, -80] for pulse in range(6)]
        file["labels"] = np.zeros((6, 1), np.int8)
        names = ["UTCTime", "RF", "PulseWidth", "AOA", "PA", *more]
        file["metadata/feature_names"] = np.array(names, "S")
    found = read_pulses(tmp_path / "config.h5")
    assert found.arrivals.tolist() == list(range(0, 3000, 500)) and set(found.widths) == {2}


def test_numbers_past_64_bits_are_read_or_refused(tmp_path):
    table = pa.table({"toa_ns": [-(2**63), 2**63 - 1], "pw_us": [1, 2]})
    pa.parquet.write_table(table, tmp_path / "far.parquet")
    assert np.diff(read_pulses(tmp_path / "far.parquet").arrivals) == pytest.approx(2**64 / 1000)
    (tmp_path / "tiny.csv").write_text(f"toa_us,pw_us\n1e-{'9' * 22},2\n2e13,2")
    with pytest.raises(sp.SpikeportError, match=r"line 2 has .* where a number should be"):
        read_pulses(tmp_path / "tiny.csv")

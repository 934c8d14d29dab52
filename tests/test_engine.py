import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import spikeport as sp
from benchmarks.workloads import sparse_program
from hw_tests.random_programs import random_case
from hw_tests.test_conformance import two_layers
from spikeport.compile.dequantize import dequantize
from spikeport.graph import Convolution, Dense, Input, IntegerPopulation, Program, Projection
from spikeport.neuro_sim.engine import batch, machine
from tests.reference import count_operations, matrix_of

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
seeds = st.integers(0, 2**32)


def everything(program, inputs, **options):
    result = sp.simulate(program, inputs, record="all", record_state=True, **options)
    arrays = [each for trace in result.traces.values() for each in trace.arrays().values()]
    return [each.tolist() for each in arrays], repr(result.counts), result.overflows


def sent_by_all(program, inputs, result):
    sent = {name: trace.output for name, trace in result.traces.items()}
    sent["input"] = np.rint(inputs * program.input.scale)
    return {name: each.reshape(*each.shape[:2], -1) for name, each in sent.items()}


@given(seeds)
def test_counts_equal_a_brute_force_count(seed):
    program, inputs = random_case(seed, "anything", samples=2, steps=9, sizes=(1, 7, 20, 70))
    result = sp.simulate(program, inputs, record="all")
    sent = sent_by_all(program, inputs, result)
    assert {name: (c.acs, c.macs) for name, c in result.counts.items()} == count_operations(
        program, sent
    )
    for layer in program.populations:
        assert result.counts[layer.name].updates == 2 * 9 * layer.size
        assert result.counts[layer.name].spikes == (0 if layer.graded else sent[layer.name].sum())


@given(seeds)
def test_synaptic_input_is_the_matrix_product(seed):
    program, inputs = random_case(
        seed, "anything", samples=1, steps=6, sizes=(15, 17, 64, 65, 200, 300)
    )
    layers = tuple(replace(each, current_decay=4095) for each in program.populations)
    program = replace(program, populations=layers)
    result = sp.simulate(program, inputs, record="all", record_state=True)
    sent = sent_by_all(program, inputs, result)
    for layer in layers:
        total = np.zeros((6 + 5, layer.size))
        for each in program.incoming(layer.name):
            sums = sent[each.source][0] @ matrix_of(each.weights).T
            total[each.delay : each.delay + 6] += np.floor(sums * 2.0**each.exponent)
        current = result.traces[layer.name].current.reshape(6, -1)
        assert not ((current - 64 * total[:6]) % 2**24).any()


@pytest.mark.parametrize("channels", [1, 2, 6, 8, 12, 16, 20, 63, 70])
@pytest.mark.parametrize(("groups", "stride", "dilation"), [(1, 1, 1), (1, 2, 2), (2, 2, 1)])
def test_a_convolution_of_any_width_equals_torch(channels, groups, stride, dilation, monkeypatch):
    rng = np.random.default_rng(channels)
    kernel = rng.integers(0, 256, (channels * groups, 2, 3, 5))
    inputs = rng.integers(0, 3, (1, 4, 2 * groups, 13, 37))
    inputs[0, :2] &= 1
    geometry = (stride, stride), (1, 2), (dilation, dilation), groups
    expected = torch.conv2d(
        torch.tensor(inputs[0]).double(), torch.tensor(kernel).double(), None, *geometry
    ).numpy()
    weights = Convolution(kernel, inputs.shape[2:], expected.shape[2:], *geometry)
    layer = IntegerPopulation("lif", expected.shape[1:], current_decay=4095)
    synapses = Projection("input", "lif", weights)
    program = Program(Input("input", inputs.shape[2:]), (layer,), (synapses,), "lif")
    monkeypatch.setattr(batch, "_NEURONS_WORTH_A_MEMBER", 1)
    for threads in (1, 3):
        result = sp.simulate(program, inputs, threads=threads, record="all", record_state=True)
        assert np.array_equal(result.traces["lif"].current[0], 64 * expected)


@pytest.mark.parametrize("weight", [-255, -128, 127, 255])
@pytest.mark.parametrize("size", [3, 40, 130])
def test_sums_of_many_extreme_weights_are_exact(weight, size):
    synapses = Projection("input", "lif", Dense(np.full((size, 1000), weight)), exponent=-2)
    program = Program(
        Input("input", (1000,)), (IntegerPopulation("lif", (size,)),), (synapses,), "lif"
    )
    active = np.array([0, 1, 255, 256, 257, 512, 513, 1000])
    inputs = (np.arange(1000) < active[:, None])[None]
    current = sp.simulate(program, inputs, record="all", record_state=True).traces["lif"].current
    assert np.array_equal(current[0], np.tile(64 * (active * weight >> 2)[:, None], size))


@given(seeds, st.integers(2, 5))
def test_threads_and_pass_length_change_nothing(seed, threads):
    program, inputs = random_case(seed, samples=5)
    expected = everything(program, inputs, threads=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "_NEURON_STEPS_A_PASS", seed % 2000)
        assert everything(replace(program), inputs, threads=threads) == expected


@given(seeds, st.integers(2, 3), st.booleans())
def test_threads_within_one_network_change_nothing(seed, threads, in_float):
    program, inputs = random_case(seed, samples=1, steps=12, sizes=(7, 130, 300, 450))
    model = dequantize(program) if in_float else program
    expected = everything(model, inputs, threads=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "_NEURONS_WORTH_A_MEMBER", 1)
        assert repr(everything(model, inputs, threads=threads)) == repr(expected)


@given(seeds, st.integers(1, 3))
def test_output_as_events_is_the_same_output(seed, threads):
    program, inputs = random_case(seed)
    assume(not program.populations[-1].graded)
    dense, listed = (
        sp.simulate(program, inputs, threads=threads, as_events=x) for x in (False, True)
    )
    assert np.array_equal(listed.output, dense.output) and np.array_equal(
        listed.scores, dense.scores
    )


@pytest.mark.parametrize(("samples", "threads"), [(1, 1), (2, 2), (1, 2)])
def test_ctrl_c_stops_a_long_run_and_leaves_the_program_usable(samples, threads):
    program = sparse_program(20_000, 20)
    endless = sp.Events.from_indices((samples, 10**8, 100), [0], [0], [0])
    short = np.ones((samples, 5, 100), bool)
    expected, running = everything(program, short, threads=threads), threading.active_count()
    sp.simulate(program, short, threads=threads, as_events=True)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        sp.simulate(program, endless, threads=threads, as_events=True)
    timer.join()
    assert threading.active_count() == running - (threads - 1)  # its helper has ended
    assert everything(program, short, threads=threads) == expected


@given(seeds)
def test_each_sample_starts_from_rest(seed):
    program, inputs = random_case(seed, "anything")
    together = sp.simulate(program, inputs).output
    assert np.array_equal(sp.simulate(program, inputs[2:]).output, together[2:])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own():
    program, inputs = random_case(102, "anything", samples=4)
    expected = everything(program, inputs, threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(everything(program, inputs, threads=2) != expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_calls_from_several_threads_are_safe():
    program, inputs = random_case(102, "anything", samples=40)
    expected = everything(program, inputs)
    with ThreadPoolExecutor(4) as pool:
        assert all(
            each == expected for each in pool.map(lambda _: everything(program, inputs), range(8))
        )


FORMS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "time major": lambda x: np.ascontiguousarray(x.swapaxes(0, 1)).swapaxes(0, 1),
    "tensor with gradient": lambda x: torch.tensor(x, dtype=torch.float32, requires_grad=True),
    "bfloat16": lambda x: torch.tensor(x, dtype=torch.bfloat16),
    "sparse tensor": lambda x: torch.tensor(x).to_sparse(),
    **{kind: lambda x, kind=kind: x.astype(kind) for kind in ["i1", ">i4", "u8", "f2", "f4", "f8"]},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("width", [7, 130])
def test_any_form_of_the_same_counts_gives_the_same_result(form, width):
    program, inputs = random_case(0, "stock", sizes=(width,))
    inputs[1, ::3] *= 3
    assert everything(program, FORMS[form](inputs)) == everything(program, inputs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [7, 130])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, "NaN"),
        (np.inf, "infinity"),
        (0.5, "0.5, but"),
        (-1, "-1, but"),
        (4e4, "40000, but"),
    ],
)
def test_a_spike_port_refuses_other_values_by_place(dtype, width, value, message):
    program, inputs = random_case(0, "stock", sizes=(width,))
    inputs = inputs.astype(dtype)
    inputs[2, 11, 4] = value
    with pytest.raises(sp.SpikeportError, match=f"sample 2, step 11, channel 4 holds {message}"):
        sp.simulate(program, inputs, threads=2)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((3, 20, 5)), r"shaped \(samples, steps, 6\), not \(3, 20, 5\)"),
        (np.zeros((20, 6)), "add a leading axis"),
        (np.zeros((0, 20, 6)), "need a sample"),
        (np.full((1, 2, 6), 1 + 1e-12), "this port carries spikes"),
        (np.zeros((1, 2, 6), complex), "real numbers"),
        ([np.zeros((2, 6)), np.zeros((3, 6))], "differ in length"),
    ],
)
def test_misshapen_inputs_are_refused(inputs, message):
    with pytest.raises(sp.SpikeportError, match=message):
        sp.simulate(two_layers()[0], inputs)


def test_overflow_is_reported_by_layer():
    program, inputs = random_case(1, "overflow")
    with pytest.warns(sp.SpikeportWarning, match=r"layer\d: synaptic input left 16 bits"):
        sp.simulate(program, inputs)


DIGEST = """
import hashlib, warnings
from hw_tests.random_programs import random_case, wide_case
import spikeport as sp
warnings.simplefilter("ignore")
digest = hashlib.sha256()
for seed in range(50):
    program, inputs = random_case(seed) if seed < 40 else wide_case(seed)
    result = sp.simulate(program, inputs, record="all", record_state=True)
    digest.update(repr(result.counts).encode())
    for trace in result.traces.values():
        for array in trace.arrays().values():
            digest.update(array.tobytes())
print(digest.hexdigest())
"""


def test_a_generic_processor_gives_the_same_integers(request):
    def digest(**settings):
        command = [sys.executable, "-c", DIGEST]
        return subprocess.check_output(
            command, env=os.environ | settings, cwd=request.config.rootpath
        )

    assert digest(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == digest()

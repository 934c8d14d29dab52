"""Our public calls against the peers, on one thread unless said. Each case is one row."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import spikeport as sp
from benchmarks import deep, energy, jax_peers, more_peers, peers, training
from benchmarks.timing import race, seconds
from benchmarks.workloads import WORKLOADS, Workload

_TORCH_PEERS = {
    "snnTorch": peers.snntorch,
    "SpikingJelly": peers.spikingjelly,
    "torch": peers.plain_torch,
}
_INT8_PEERS = {"onnxruntime int8": peers.onnxruntime_int8}
# Without VNNI, torch multiplies int8 matrices in a plain loop, twenty times slower than floats.
if torch.cpu._is_vnni_supported():
    _INT8_PEERS["torch int8"] = peers.torch_int8
_JAX_PEERS = {
    f"JAX {dtype}": partial(jax_peers.scanned, dtype=dtype) for dtype in ("float32", "bfloat16")
}
_STREAMED_STEPS = 1000


@dataclass(frozen=True)
class Row:
    """`times` are seconds, and begin with ours."""

    case: str
    times: dict[str, float]

    @property
    def ours(self) -> float:
        return next(iter(self.times.values()))

    @property
    def ratios(self) -> dict[str, float]:
        return {name: taken / self.ours for name, taken in list(self.times.items())[1:]}


def _check_alike(name: str, theirs: float, ours: float) -> None:
    """The peers compute in float, so they agree on the amount of work but not on every spike."""
    if abs(theirs - ours) > 0.1 * ours:
        raise SystemExit(f"{name} fires {theirs:,.0f} spikes where we fire {ours:,.0f}.")


def _spikes_in(sent: Any) -> int:
    return sum(map(_spikes_in, sent)) if isinstance(sent, list) else int((sent != 0).sum())


def _batch(case: str, workload: Workload, rivals: dict[str, peers.Job]) -> Row:
    program, inputs = workload.program, workload.inputs
    if not sp.verify(program, inputs[:1, :40], "brian2").ok:
        raise SystemExit(f"{case}: the engine differs from Brian2.")
    for name, job in rivals.items():
        _check_alike(name, _spikes_in(job()), sp.simulate(program, inputs).output.sum())
    return _race(case, workload, rivals)


def _race(case: str, workload: Workload, rivals: dict[str, peers.Job]) -> Row:
    program, inputs = workload.program, workload.inputs
    ours = {
        label: lambda threads=threads: sp.simulate(program, inputs, threads=threads)
        for label, threads in (("spikeport", 1), ("two threads", 2))
    }
    return Row(case, race(ours | rivals, 5))


def batches(samples: Path | None) -> Iterator[Row]:
    for case, build in WORKLOADS.items():
        if not case.startswith("W4"):
            workload = build()
            rivals = _TORCH_PEERS | ({} if case.startswith(("W3", "W1 analog")) else _INT8_PEERS)
            rivals |= {} if case.startswith("W3") else _JAX_PEERS
            yield _batch(case, workload, {name: peer(workload) for name, peer in rivals.items()})
    if samples:
        path = samples / "nir" / "cnn_sinabs.nir"
        inputs = np.asarray(sp.load_data(samples / "nmnist", steps=300).inputs[:16])
        workload = Workload(sp.quantize(sp.load(path, reset="zero"), inputs), inputs)
        yield _batch("N-MNIST CNN", workload, {"torch": more_peers.published_cnn(path, inputs)})


def deep_networks(samples: Path | None) -> Iterator[Row]:
    cases = {
        "ResNet-18": lambda: deep.resnet(8, 0.2),
        "ResNet-18, 50% firing": lambda: deep.resnet(8, 0.5),
        "ResNet-18, one sample": lambda: deep.resnet(1, 0.2),
        "ResNet-10, 96 to 384 wide, 40 x 40": lambda: deep.resnet(6, 0.2, 40, (96, 96, 192, 384)),
        "VGG-11": lambda: deep.vgg(8, 0.2),
        "VGG-11, 50% firing": lambda: deep.vgg(8, 0.5),
    }
    for case, build in cases.items():
        workload = build()
        program, inputs = workload.program, workload.inputs
        exact = (sp.simulate(program, inputs[:1], each).counts for each in ("engine", "torch"))
        if len(set(map(repr, exact))) > 1:
            raise SystemExit(f"{case}: the engine differs from the torch back end.")
        rivals = {
            f"{name} {label}": peer(workload, dtype)
            for name, peer in (("SpikingJelly", deep.spikingjelly), ("torch", deep.hand_written))
            for label, dtype in (("float32", torch.float32), ("bfloat16", torch.bfloat16))
        }
        rivals |= {name: peer(workload) for name, peer in _JAX_PEERS.items()}
        ours = sum(each.spikes for each in sp.simulate(program, inputs).counts.values())
        for name, job in rivals.items():
            _check_alike(name, _spikes_in(job()), ours)
        yield _race(case, workload, rivals)


def sparse(samples: Path | None) -> Iterator[Row]:
    workloads = {case: WORKLOADS[case]() for case in WORKLOADS if case.startswith("W4")}
    rows = [
        _batch(case, workload, {"brainevent": jax_peers.scanned(workload)})
        for case, workload in workloads.items()
    ]
    for row, workload in zip(rows, workloads.values(), strict=True):
        standalone = more_peers.brian2_standalone(workload)

        def ours(workload: Workload = workload) -> Any:
            return sp.simulate(workload.program, workload.inputs, threads=1)

        _check_alike("Brian2", standalone()[1], ours().output.sum())
        ratio = statistics.median(standalone()[0] / seconds(ours) for _ in range(5))
        yield Row(row.case, row.times | {"Brian2 C++": ratio * row.ours})


def streamed(samples: Path | None) -> Iterator[Row]:
    workload = WORKLOADS["W1"]()
    frames = workload.inputs.reshape(-1, 1, workload.program.input.size)[:_STREAMED_STEPS]
    stream, stepper = sp.Stream(workload.program), peers.onnx_stepper(workload.program, 1)
    flat, batched = list(frames[:, 0]), list(frames)
    jobs = {
        "spikeport": lambda: [stream.step(frame) for frame in flat],
        "snnTorch": peers.snntorch(Workload(workload.program, frames.swapaxes(0, 1))),
        "onnxruntime int8": lambda: [stepper(frame) for frame in batched],
    }
    yield Row("W1, one streamed step", {k: v / _STREAMED_STEPS for k, v in race(jobs).items()})


def in_float(samples: Path | None) -> Iterator[Row]:
    from spikeport.compile.dequantize import dequantize

    for case in ("W1", "W2", "W3"):
        workload = WORKLOADS[case]()
        network, inputs = dequantize(workload.program), workload.inputs
        ours = {"spikeport": lambda n=network, x=inputs: sp.simulate(n, x, threads=1)}
        yield Row(
            f"{case} in float", race(ours | {k: v(workload) for k, v in _TORCH_PEERS.items()}, 3)
        )


def lava(samples: Path | None) -> Iterator[Row]:
    """The time that more samples add, so that Lava's start-up is not counted."""
    workload = WORKLOADS["W1"]()
    program, inputs = workload.program, workload.inputs
    few, more = (seconds(lambda n=n: sp.simulate(program, inputs[:n], "lava")) for n in (2, 42))
    ours = race({"spikeport": lambda: sp.simulate(program, inputs, threads=1)})
    yield Row(
        "W1, a sample",
        {"spikeport": ours["spikeport"] / len(inputs), "Lava CPU": (more - few) / 40},
    )


def trained(samples: Path | None) -> Iterator[Row]:
    for case, shape in training.SHAPES.items():
        yield Row(f"Training {case}", race(training.jobs(*shape), 15))


def reported(samples: Path | None) -> Iterator[Row]:
    times = energy.times()
    for case, ours in (("W1, energy report", "tables"), ("W1, energy report as HTML", "page")):
        yield Row(case, {"spikeport": times[ours], "NeuroBench": times["NeuroBench"]})


GROUPS: dict[str, Callable[[Path | None], Iterator[Row]]] = {
    each.__name__: each
    for each in (batches, deep_networks, streamed, in_float, lava, trained, reported, sparse)
}


def measure(groups: list[str], samples: Path | None) -> Iterator[Row]:
    torch.set_num_threads(1)
    with torch.no_grad():
        for group in groups:
            yield from GROUPS[group](samples)

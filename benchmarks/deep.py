"""Deep convolutional networks as papers train them, and the peers that suit those."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import spikeport as sp
from benchmarks.peers import KEEP, Job
from benchmarks.workloads import VOLTAGE_DECAY, Workload, with_rate
from spikeport.graph import Dense, Input, IntegerPopulation, Program, Projection, linear

POOL = 0
VGG_11 = 64, POOL, 128, POOL, 256, 256, POOL, 512, 512, POOL, 512, 512, POOL
RESNET_18 = 64, 64, 128, 128, 256, 256, 512, 512
_STEPS, _CLASSES = 4, 10


class _Builder:
    def __init__(self, side: int) -> None:
        self.rng = np.random.default_rng(0)
        self.port = Input("input", (3, side, side), graded=True, steps=_STEPS, held=True)
        self.shapes = {self.port.name: self.port.shape}
        self.layers: list[IntegerPopulation] = []
        self.projections: list[Projection] = []

    def _weights(self, *shape: int) -> np.ndarray:
        return np.clip(np.rint(self.rng.normal(0, 30, shape)), -127, 127)

    def convolution(self, source: str, channels: int, size: int, stride: int) -> Projection:
        shape = self.shapes[source]
        kernel = self._weights(channels, shape[0], size, size)
        weights = linear.convolution(kernel, shape, stride, size // 2)[0]
        return Projection(source, "", weights, exponent=-3 if source == self.port.name else 0)

    def layer(self, *incoming: Projection, kind: str = "lif") -> str:
        name, weights = f"{kind}{len(self.layers)}", incoming[0].weights
        shape = self.shapes[name] = getattr(weights, "output_shape", weights.shape[:1])
        decay = VOLTAGE_DECAY if kind == "lif" else 4095
        self.layers.append(IntegerPopulation(name, shape, threshold=0, voltage_decay=decay))
        self.projections += [replace(each, target=name) for each in incoming]
        return name

    def workload(self, last: str, samples: int, rate: float) -> Workload:
        head = Dense(self._weights(_CLASSES, int(np.prod(self.shapes[last]))))
        output = self.layer(Projection(last, "", head))
        program = Program(self.port, tuple(self.layers), tuple(self.projections), output)
        images = np.rint(self.rng.normal(0, 40, (samples, 1, *self.port.shape)))
        return with_rate(program, images.astype(np.float32), rate)


def resnet(
    samples: int, rate: float, side: int = 32, widths: Sequence[int] = RESNET_18
) -> Workload:
    builder = _Builder(side)
    last = builder.layer(builder.convolution("input", widths[0], 3, 1))
    for channels in widths:
        stride = 1 if channels == builder.shapes[last][0] else 2
        inner = builder.layer(builder.convolution(last, channels, 3, stride))
        shortcut = builder.convolution(last, channels, 1, stride)
        if stride == 1:
            same = np.full((channels, 1, 1, 1), 100)
            weights = linear.convolution(same, builder.shapes[last], groups=channels)[0]
            shortcut = replace(shortcut, weights=weights)
        last = builder.layer(builder.convolution(inner, channels, 3, 1), shortcut)
    return builder.workload(last, samples, rate)


def vgg(samples: int, rate: float, side: int = 32, widths: Sequence[int] = VGG_11) -> Workload:
    """Max pooling of spikes is a layer of OR neurons, as on import."""
    builder, last = _Builder(side), "input"
    for channels in widths:
        if channels == POOL:
            windows = linear.sum_pooling(builder.shapes[last], 2, 2)[0]
            last = builder.layer(Projection(last, "", windows), kind="pool")
        else:
            last = builder.layer(builder.convolution(last, channels, 3, 1))
    return builder.workload(last, samples, rate)


def _in_torch(workload: Workload, dtype: torch.dtype, neurons: dict[str, nn.Module]) -> Job:
    """All steps of a layer at once, channels last, and the first convolution only once.

    The job gives every layer's spikes.
    """
    program, images = workload.program, torch.tensor(workload.inputs[:, 0]).to(dtype)
    images = images.contiguous(memory_format=torch.channels_last)
    tensors = {}
    for each in program.projections:
        values = torch.tensor(each.weights.values * 2.0**each.exponent).to(dtype)
        tensors[each] = (
            values.contiguous(memory_format=torch.channels_last) if values.ndim == 4 else values
        )

    def drive(projection: Projection, sent: Tensor) -> Tensor:
        weights, values = projection.weights, tensors[projection]
        if isinstance(weights, Dense):
            return functional.linear(sent.flatten(1), values)
        if weights.groups > 1:
            return sent * values[0].item()
        return functional.conv2d(sent, values, None, weights.stride, weights.padding)

    def run() -> list[Tensor]:
        sent = {"input": images}
        for layer in program.populations:
            first, *others = program.incoming(layer.name)
            if layer.name not in neurons:
                sent[layer.name] = functional.max_pool2d(sent[first.source], 2)
                continue
            total = drive(first, sent[first.source])
            for each in others:
                total += drive(each, sent[each.source])
            held = first.source == "input"
            steps = total.expand(_STEPS, *total.shape) if held else total.unflatten(0, (_STEPS, -1))
            sent[layer.name] = neurons[layer.name](steps).flatten(0, 1)
        return [sent[each.name] for each in program.populations]

    return run


class _HandWritten(nn.Module):
    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, drives: Tensor) -> Tensor:
        voltage = torch.zeros_like(drives[0])
        spikes = drives.new_empty_strided(drives.shape, (voltage.numel(), *voltage.stride()))
        for drive, fired in zip(drives, spikes, strict=True):
            torch.add(drive, voltage, alpha=KEEP, out=voltage)
            torch.gt(voltage, self.threshold, out=fired)
            voltage.addcmul_(voltage, fired, value=-1)
        return spikes


def _thresholds(program: sp.Program) -> dict[str, float]:
    spiking = (each for each in program.populations if each.name.startswith("lif"))
    return {each.name: float(each.parameters["threshold"]) for each in spiking}


def hand_written(workload: Workload, dtype: torch.dtype) -> Job:
    neurons = {name: _HandWritten(x) for name, x in _thresholds(workload.program).items()}
    return _in_torch(workload, dtype, dict(neurons))


def spikingjelly(workload: Workload, dtype: torch.dtype) -> Job:
    from spikingjelly.activation_based import neuron

    neurons = {
        name: neuron.LIFNode(1 / (1 - KEEP), False, threshold + 1 / 128, step_mode="m").eval()
        for name, threshold in _thresholds(workload.program).items()
    }
    forward = _in_torch(workload, dtype, dict(neurons))

    def run() -> list[Tensor]:
        for each in neurons.values():
            each.reset()
        return forward()

    return run

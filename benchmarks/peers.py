"""The same networks in other tools, written as their own documentation does.

Each function prepares a job that returns the output spikes, shaped (steps, samples, outputs). The
input is converted to the tool's favourite type and layout beforehand, outside the timing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.workloads import VOLTAGE_DECAY, Workload
from spikeport.graph import Convolution, Dense, Program, Weights

KEEP = 1 - VOLTAGE_DECAY / 4096
Job = Callable[[], Any]


def _time_first(workload: Workload, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.from_numpy(workload.inputs).transpose(0, 1).to(dtype).contiguous()


def _module(weights: Weights, pooled: bool) -> nn.Module:
    """With `pooled`, undo the folding: a pooling and a small kernel is faster in torch."""
    values = torch.tensor(weights.values, dtype=torch.float32)
    if isinstance(weights, Convolution):
        step = 2 if pooled else 1
        values = values[..., ::step, ::step]
        geometry = values.shape[2], weights.stride[0] // step, weights.padding[0] // step
        layer: Any = nn.Conv2d(values.shape[1], len(values), *geometry, bias=False)
    else:
        layer = nn.Linear(values.shape[1], len(values), bias=False)
    layer.weight.data = values.contiguous()
    return nn.Sequential(nn.AvgPool2d(2, divisor_override=1), layer) if pooled else layer


def torch_layers(program: Program) -> list[tuple[nn.Module, nn.Module | None, float]]:
    """For each layer: its forward synapses, any recurrent ones, and its threshold."""
    layers = []
    for index, population in enumerate(program.populations):
        forward, *feedback = program.incoming(population.name)
        weights, source = forward.weights, program.node(forward.source).shape
        if isinstance(weights, Dense) and len(source) == 3:
            pooled = weights.values.reshape(-1, *source)[..., ::2, ::2]
            matrix = _module(Dense(pooled.reshape(len(pooled), -1)), False)
            synapses: nn.Module = nn.Sequential(
                nn.AvgPool2d(2, divisor_override=1), nn.Flatten(), matrix
            )
        else:
            synapses = _module(weights, isinstance(weights, Convolution) and index == 2)
        recurrent = _module(feedback[0].weights, False) if feedback else None
        layers.append((synapses, recurrent, float(population.threshold)))
    return layers


def snntorch_layers(program: Program) -> list[tuple[nn.Module, Any]]:
    import snntorch as snn

    layers = []
    for synapses, recurrent, threshold in torch_layers(program):
        if recurrent is None:
            neurons = snn.Leaky(KEEP, threshold, reset_mechanism="zero")
        else:
            size = recurrent.in_features
            neurons = snn.RLeaky(
                KEEP,
                linear_features=size,
                threshold=threshold,
                reset_mechanism="zero",
                reset_delay=False,
            )
            neurons.recurrent = recurrent
        layers.append((synapses, neurons))
    return layers


def snntorch(workload: Workload) -> Job:
    layers, inputs = snntorch_layers(workload.program), _time_first(workload)

    def run() -> Tensor:
        for _, neurons in layers:
            neurons.reset_mem()
        outputs = []
        for spikes in inputs:
            for synapses, neurons in layers:
                spikes, _ = neurons(synapses(spikes))
            outputs.append(spikes)
        return torch.stack(outputs)

    return run


def spikingjelly(workload: Workload) -> Job:
    from spikingjelly.activation_based import functional, layer, neuron

    modules: list[nn.Module] = []
    for synapses, recurrent, threshold in torch_layers(workload.program):
        settings = {"tau": 1 / (1 - KEEP), "decay_input": False, "v_threshold": threshold + 1 / 128}
        if recurrent is None:
            neurons = neuron.LIFNode(**settings, step_mode="m")
        else:
            inner = neuron.LIFNode(**settings)
            neurons = layer.MultiStepContainer(JellyFeedback(inner, recurrent))
        modules += [layer.SeqToANNContainer(synapses), neurons]
    model, inputs = nn.Sequential(*modules).eval(), _time_first(workload)

    def run() -> Tensor:
        functional.reset_net(model)
        for each in model.modules():
            if isinstance(each, JellyFeedback):
                each.spikes = None
        return model(inputs)

    return run


class JellyFeedback(nn.Module):
    """SpikingJelly's own recurrent container would add a second matrix for the input."""

    def __init__(self, neurons: nn.Module, recurrent: nn.Module) -> None:
        super().__init__()
        self.neurons, self.recurrent = neurons, recurrent
        self.spikes: Tensor | None = None

    def forward(self, drive: Tensor) -> Tensor:
        self.spikes = self.neurons(
            drive if self.spikes is None else drive + self.recurrent(self.spikes)
        )
        return self.spikes


def _stepped(layers: list[Any], inputs: Tensor, fire: Callable[..., tuple[Tensor, Tensor]]) -> Job:
    def run() -> Tensor:
        states: list[Any] = [None] * len(layers)
        outputs = []
        for spikes in inputs:
            for index, (synapses, recurrent, threshold) in enumerate(layers):
                drive = synapses(spikes)
                before, voltage = states[index] or (None, torch.zeros_like(drive))
                if recurrent and before is not None:
                    drive += recurrent(before)
                spikes, _ = states[index] = fire(voltage, drive, threshold)
            outputs.append(spikes)
        return torch.stack(outputs)

    return run


def plain_torch(workload: Workload) -> Job:
    def fire(voltage: Tensor, drive: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
        voltage = drive.add_(voltage, alpha=KEEP)
        fired = voltage > threshold
        return fired.float(), voltage.masked_fill_(fired, 0)

    inputs, layers = _time_first(workload), torch_layers(workload.program)
    if inputs.ndim == 5:
        inputs = inputs.permute(0, 1, 3, 4, 2).contiguous().permute(0, 1, 4, 2, 3)  # channels last
    return _stepped(layers, inputs, fire)


def torch_int8(workload: Workload) -> Job:
    """Integer matrix products, and a neuron update compiled by torch. It needs a C++ compiler."""

    def product(module: Any) -> Any:
        if module is None:
            return None
        weights = module.weight.to(torch.int8).T.contiguous()
        return lambda spikes: torch._int_mm(spikes, weights)

    @torch.compile(dynamic=True)
    def fire(voltage: Tensor, drive: Tensor, threshold: int) -> tuple[Tensor, Tensor]:
        voltage = voltage - (voltage * VOLTAGE_DECAY >> 12) + (drive << 6)
        fired = voltage > threshold
        return fired.to(torch.int8), torch.where(fired, 0, voltage)

    layers = [
        (product(synapses), product(recurrent), 64 * int(threshold))
        for synapses, recurrent, threshold in torch_layers(workload.program)
    ]
    return _stepped(layers, _time_first(workload, torch.int8), fire)


def onnx_stepper(program: Program, samples: int) -> Callable[[np.ndarray], np.ndarray]:
    """One step of the network in onnxruntime, with int8 products. It keeps its state."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants, state = [], [], {}

    def constant(values: Any, dtype: Any) -> str:
        constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(constants)}"))
        return constants[-1].name

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    sent, results = "input", []
    for population in program.populations:
        name, shape = population.name, (samples, population.size)
        voltage = node("Mul", f"{name}.v", constant(KEEP, np.float32))
        for projection in program.incoming(name):
            source = f"{name}.s" if projection.delay else sent
            product = node("MatMulInteger", source, constant(projection.weights.values.T, np.int8))
            voltage = node("Add", voltage, node("Cast", product, to=TensorProto.FLOAT))
        fired = node("Greater", voltage, constant(population.threshold, np.float32))
        sent = node("Cast", fired, to=TensorProto.UINT8)
        results.append(node("Mul", voltage, node("Cast", node("Not", fired), to=TensorProto.FLOAT)))
        state[f"{name}.v"] = np.zeros(shape, np.float32)
        if len(program.incoming(name)) > 1:
            results.append(sent)
            state[f"{name}.s"] = np.zeros(shape, np.uint8)

    given = state | {"input": np.zeros((samples, program.input.size), np.uint8)}
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in given.items()
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, [*results, sent]))
    graph = helper.make_graph(nodes, "step", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )

    def step(frame: np.ndarray | None) -> Any:
        if frame is None:
            return given.update(state)
        given["input"] = frame
        *kept, spikes = session.run(None, given)
        given.update(zip(state, kept, strict=True))
        return spikes

    return step


def onnxruntime_int8(workload: Workload) -> Job:
    step: Any = onnx_stepper(workload.program, len(workload.inputs))
    inputs = _time_first(workload, torch.uint8).numpy()

    def run() -> np.ndarray:
        step(None)
        return np.stack([step(frame) for frame in inputs])

    return run

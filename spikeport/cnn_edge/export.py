"""ONNX files for edge devices. Every one is run and compared before it is written."""

import io
import json
import logging
import tempfile
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spikeport.cnn_edge.classifier import (
    FORMAT_VERSION,
    INPUT,
    METADATA_KEY,
    MOST_FIXED_BATCH,
    OUTPUT,
    Classifier,
    as_complex,
    as_records,
    finite,
)
from spikeport.cnn_edge.examples import Simulated
from spikeport.support.errors import (
    DataError,
    ModelError,
    SpikeportError,
    check_choice,
    require_extra,
)
from spikeport.support.files import PathLike, replacing

if TYPE_CHECKING:
    from spikeport.cnn_edge.training import Trained

PRECISIONS = ("float32", "float16", "int8", "int8-tensorrt")
OPSET = 17
# Those that our models use, from the support matrix of onnx-tensorrt for TensorRT 8.4.
TENSORRT_OPERATORS = frozenset(
    """Add BatchNormalization Cast Concat Constant Conv DequantizeLinear Div Flatten Gather Gemm
    GlobalAveragePool Identity MatMul MaxPool Mul Neg QuantizeLinear ReduceMax ReduceMean Relu
    Reshape Shape Slice Split Sqrt Sub Unsqueeze""".split()  # noqa: SIM905
)
_CHECKED_VALUES = 2**22
_MOST_CHECKED = 1024
_LEAST_AGREEMENT = 0.9


@dataclass(frozen=True)
class Exported:
    """`agreement` is the share of records on which it names the class that float32 does."""

    precision: str
    size_bytes: int
    records: int
    agreement: float
    largest_logit_error: float


def save_classifier(trained: "Trained", path: PathLike) -> None:
    """Write the float32 model with its classes and preprocessing, having checked it
    against torch.
    """
    require_extra("onnx", "onnx", "onnxruntime")
    import onnx
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    module, front = trained.module.eval(), trained.front
    records, _ = Simulated().draw(np.random.default_rng(0), 8 if front.image < 128 else 2)
    inputs = torch.from_numpy(
        front.features(front.band(np.resize(records, (len(records), front.record))))
    )
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        expected = module(inputs).numpy()
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter, since the newer one cannot write the opset that TensorRT 8 takes.
        batch = {name: {0: "batch"} for name in (INPUT, OUTPUT)}
        torch.onnx.export(
            module,
            (inputs[:1],),
            file,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes=batch,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    description = {
        "version": FORMAT_VERSION,
        "classes": trained.classes,
        "front": asdict(front),
        "precision": "float32",
        "parameters": sum(each.numel() for each in module.parameters()),
        "macs": counter.get_total_flops() // (2 * len(inputs)),
        "training": trained.description,
    }
    contents = _finished(model, description)
    error = np.abs(Classifier(contents, "cpu").logits(inputs.numpy()) - expected).max()
    if not error <= 1e-3 * max(np.abs(expected).max(), 1):
        raise ModelError(f"The exported logits differ from torch's by {error:g}.")
    with replacing(path) as draft:
        draft.write_bytes(contents)


def export_classifier(
    model: PathLike,
    path: PathLike,
    precision: str = "float32",
    batch: int | None = None,
    calibration: Any = None,
) -> Exported:
    """From a float32 model to another precision, and perhaps a fixed batch size, which a DLA needs.

    int8 is calibrated on half of `calibration`'s records and checked on the others. A model that
    was trained on a preset needs none.
    """
    check_choice("precision", precision, PRECISIONS)
    if batch is not None and not 1 <= batch <= MOST_FIXED_BATCH:
        raise SpikeportError(f"A fixed batch must be 1 to {MOST_FIXED_BATCH:,}, not {batch}.")
    source = Classifier(model, "cpu")
    if source.description.get("precision") != "float32":
        raise ModelError(f"{model} is converted already. Export from the float32 model.")
    import onnx

    fitted, judged = np.array_split(_examples(source, calibration, precision), 2)
    graph = onnx.load_from_string(source.contents)
    if precision == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        graph = convert_float_to_float16(graph, keep_io_types=True, op_block_list=[])
        OnnxModel.graph_topological_sort(graph.graph)
    elif precision != "float32":
        graph = _in_int8(graph, fitted, precision == "int8-tensorrt")
    if batch:
        del graph.graph.value_info[:]
        for port in (*graph.graph.input, *graph.graph.output):
            port.type.tensor_type.shape.dim[0].dim_value = batch
    contents = _finished(graph, source.description | {"precision": precision})

    expected, logits = (
        np.concatenate([each.logits(x) for x in _batches(judged)])
        for each in (source, Classifier(contents, "cpu"))
    )
    agreement = float(np.mean(expected.argmax(axis=1) == logits.argmax(axis=1)))
    if agreement < _LEAST_AGREEMENT or not np.isfinite(logits).all():
        raise ModelError(
            f"In {precision}, the model agrees with float32 on only {agreement:.0%} of records."
        )
    with replacing(path) as draft:
        draft.write_bytes(contents)
    return Exported(
        precision, len(contents), len(judged), agreement, float(np.abs(logits - expected).max())
    )


def _batches(inputs: np.ndarray) -> list[np.ndarray]:
    return np.array_split(inputs, -(-len(inputs) // 32))


def _examples(source: Classifier, calibration: Any, precision: str) -> np.ndarray:
    front, rng = source.front, np.random.default_rng(1)
    count = min(max(_CHECKED_VALUES // int(np.prod(front.shape)), 32), _MOST_CHECKED)
    preset = source.description.get("training", {}).get("preset")
    if calibration is not None:
        given = as_records(calibration)
        if len(given) < 2:
            raise DataError("Calibration needs two records or more.")
        records = finite(
            as_complex(given[rng.permutation(len(given))[:count]]), "The calibration records"
        )
    elif preset or not precision.startswith("int8"):
        records = np.resize(Simulated(preset or "field").draw(rng, count)[0], (count, front.record))
    else:
        raise DataError("This model learnt from recorded IQ, so int8 needs some: --calibrate FILE.")
    return np.concatenate(
        [front.features(front.band_of_records(each)) for each in _batches(records)]
    )


def _in_int8(graph: Any, inputs: np.ndarray, for_tensorrt: bool) -> Any:
    """TensorRT wants signed values around zero and float biases. CPUs are faster with unsigned."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter(_batches(inputs))

        def get_next(self) -> Any:
            return next(({INPUT: each} for each in self.batches), None)

    # Where a network multiplies signals with each other, it works on small differences of them.
    multiplies = any(node.op_type == "Mul" for node in graph.graph.node)
    layers = (
        ["Conv"] if multiplies or for_tensorrt else ["Conv", "Add", "Relu", "MaxPool", "Concat"]
    )
    first = [node.name for node in graph.graph.node if multiplies and INPUT in node.input]
    with tempfile.TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)
        try:
            quantization.quantize_static(
                graph,
                Path(folder, "int8.onnx"),
                Reader(),
                op_types_to_quantize=layers,
                nodes_to_exclude=first,
                per_channel=True,
                reduce_range=not for_tensorrt,  # without VNNI, sums of full 8-bit products saturate
                activation_type=quantization.QuantType.QInt8
                if for_tensorrt
                else quantization.QuantType.QUInt8,
                extra_options={"ActivationSymmetric": True, "QuantizeBias": False}
                if for_tensorrt
                else {},
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(Path(folder, "int8.onnx"))


def _finished(model: Any, description: dict[str, Any]) -> bytes:
    import onnx

    if unsupported := {node.op_type for node in model.graph.node} - TENSORRT_OPERATORS:
        raise ModelError(
            f"TensorRT is not known to run these operators: {', '.join(sorted(unsupported))}."
        )
    del model.metadata_props[:]
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(description)})
    onnx.checker.check_model(model)
    contents: bytes = model.SerializeToString()
    return contents

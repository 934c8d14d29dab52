"""Run an exported waveform classifier in onnxruntime. It needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.cnn_edge.front import Front
from spikeport.support.errors import (
    BackendError,
    DamageError,
    DataError,
    FileError,
    SpikeportError,
    check_choice,
    require_extra,
)
from spikeport.support.files import PathLike, parse_json, parsing, reading, shipped_or_file
from spikeport.support.metrics import UNKNOWN
from spikeport.support.schema import entry, from_fields

SHIPPED = ("default", "iifnet-slim")
METADATA_KEY = "spikeport"
FORMAT_VERSION = 1
INPUT, OUTPUT = "input", "logits"
PROVIDERS = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
SHORTEST_RECORD = 128
_VALUES_AT_ONCE = 2**17
MOST_FIXED_BATCH = 4096


@dataclass(frozen=True)
class Answer:
    """`confidence` is the model's own probability, which is no guarantee."""

    label: str
    confidence: float


def read_model(model: PathLike) -> bytes:
    """A shipped model by name, or an .onnx file."""
    require_extra("onnx", "onnx", "onnxruntime")
    import onnx

    path = shipped_or_file(model, SHIPPED, Path(__file__).parent / "models", ".onnx")
    with reading(path, "an ONNX model") as source:
        contents = source.read_bytes()
        with parsing():
            parsed = onnx.load_from_string(contents)
        _refuse_outside_data(parsed)
        return contents


def _refuse_outside_data(message: Any) -> None:
    for field, value in message.ListFields():
        if field.name == "external_data":
            raise FileError("it keeps weights in another file, which is not read.")
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                _refuse_outside_data(each)


class Classifier:
    """`model` is a shipped one's name, an .onnx file or its bytes.

    `provider` is "tensorrt", "cuda" or "cpu"; "auto" takes the first that this onnxruntime has.
    """

    def __init__(
        self,
        model: PathLike | bytes = "default",
        provider: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.contents = model if isinstance(model, bytes) else read_model(model)
        self._choices = provider, threads
        import onnxruntime

        check_choice("provider", provider, ("auto", *PROVIDERS))
        available = [
            each for each in PROVIDERS.values() if each in onnxruntime.get_available_providers()
        ]
        if provider != "auto" and PROVIDERS[provider] not in available:
            raise BackendError(
                f"This onnxruntime has no {provider} provider. Install "
                "onnxruntime-gpu in its place."
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
        wanted = available[available.index(PROVIDERS[provider]) if provider != "auto" else 0 :]
        self._name = "The model" if isinstance(model, bytes) else str(model)
        try:
            with parsing():
                self._session = onnxruntime.InferenceSession(
                    self.contents, options, wanted, enable_fallback=False
                )
                metadata = self._session.get_modelmeta().custom_metadata_map
                batch = self._session.get_inputs()[0].shape[0]
            self.description = parse_json(entry(metadata, METADATA_KEY, str))
            if (version := entry(self.description, "version", int)) != FORMAT_VERSION:
                raise FileError(f"its format is version {version}. Upgrade spikeport")
            self.front = from_fields(Front, entry(self.description, "front", dict))
            self.classes = [str(each) for each in entry(self.description, "classes", list)]
            self._batch = min(batch, MOST_FIXED_BATCH) if isinstance(batch, int) else None
        except SpikeportError as error:
            raise FileError(
                f"{self._name} is not a waveform model that this spikeport reads ({error})."
            ) from error
        self.provider = next(
            k for k, v in PROVIDERS.items() if v == self._session.get_providers()[0]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be copied, so a copy opens its own."""
        return type(self), (self.contents, *self._choices)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """For the network's own input, as `front.features` gives it."""
        size = self._batch or len(inputs)
        padded = np.resize(inputs, (-(-len(inputs) // size) * size, *inputs.shape[1:])).astype(
            np.float32
        )
        return np.concatenate(
            [self._run(padded[at : at + size]) for at in range(0, len(inputs), size)]
        )[: len(inputs)]

    def _run(self, batch: np.ndarray) -> np.ndarray:
        try:
            with parsing():
                logits = np.asarray(self._session.run([OUTPUT], {INPUT: batch})[0])
        except DamageError as error:
            raise FileError(f"{self._name} does not run: {error}") from error
        if not 0 < logits.size == len(batch) * len(self.classes):
            raise FileError(f"{self._name} does not run: it does not score each of its classes.")
        return logits.reshape(len(batch), -1)

    def classify(self, records: Any) -> list[Answer]:
        """Complex records shaped (records, samples), each holding one pulse from edge to edge."""
        records = as_records(records)
        at_once = max(_VALUES_AT_ONCE // max(records.shape[1], self.front.image**2), 1)
        answers = []
        for first in range(0, len(records), at_once):
            part = finite(as_complex(records[first : first + at_once]), f"Records from {first} on")
            answers += self.answers(self.front.band_of_records(part))
        return answers

    def answers(self, bands: np.ndarray) -> list[Answer]:
        logits = self.logits(self.front.features(bands)).astype(float)
        if not np.isfinite(logits).all():
            raise FileError(f"{self._name} gives NaN or infinity.")
        confidences = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        found = zip(logits.argmax(axis=1), confidences.tolist(), map(np.any, bands), strict=True)
        return [
            Answer(self.classes[best], round(x, 4)) if heard else Answer(UNKNOWN, 1.0)
            for best, x, heard in found
        ]


def as_records(records: Any) -> np.ndarray:
    """Checks the shape only, so that a mapped file stays on disk."""
    array = np.asarray(records)
    paired = array.dtype.kind in "if" and array.ndim == 3 and 2 in array.shape[1:]
    if paired and array.shape[1] == 2:
        array = array.swapaxes(1, 2)
    if not (paired or (array.dtype.kind == "c" and array.ndim == 2)):
        raise DataError(
            f"Records must be complex and shaped (records, samples), or have an axis of I and Q, "
            f"not {array.dtype} of shape {array.shape}."
        )
    if not SHORTEST_RECORD <= array.shape[1] <= 2**20:
        raise DataError(
            f"Records must have {SHORTEST_RECORD} to {2**20:,} samples, not {array.shape[1]:,}. "
            "Are the axes swapped?"
        )
    return array


def as_complex(records: np.ndarray) -> np.ndarray:
    return records if records.dtype.kind == "c" else records[..., 0] + 1j * records[..., 1]


def finite(samples: np.ndarray, where: str) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise DataError(f"{where} hold NaN or infinity.")
    return samples

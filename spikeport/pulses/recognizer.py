"""Name the emitter of a pulse train, with a compiled spiking network."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.graph import Program, check_program
from spikeport.graph.spk import read_graph
from spikeport.neuro_sim.run import run
from spikeport.neuro_sim.stream import Stream
from spikeport.pulses.columns import Choices
from spikeport.pulses.encoding import Encoder, encode_pulse
from spikeport.pulses.library import Library
from spikeport.pulses.reading import follow_text
from spikeport.pulses.recording import PulseRecording
from spikeport.support.errors import DamageError, DataError, ModelError, SpikeportError
from spikeport.support.files import PathLike, shipped_or_file
from spikeport.support.metrics import UNKNOWN
from spikeport.support.schema import entry, from_fields

SHIPPED = ("default", "paper", "tiny", "interleaved")
PRESENT_RATE = 0.25  # of steps, for an emitter in an interleaved stream
FEWEST_PULSES = 5  # fewer show no pattern
MAX_WINDOW = 10_000
_MODELS = Path(__file__).parent / "models"
_WINDOWS_OF_ONE_TRAIN = 5
_BYTES_AT_ONCE = 2**21


@dataclass(frozen=True)
class Recognition:
    """`label` joins `emitters` with "+", or is "unknown". `rates` are spikes a pulse, by class.

    `start_us` is the first pulse's time, to the microsecond below.
    """

    label: str
    emitters: tuple[str, ...]
    rates: dict[str, float]
    train: str | None
    pulses: int
    start_us: int
    duration_us: float

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


class Recognizer:
    """A Program with its encoder and class names.

    `model` is a shipped one's name, or a .spk file.
    """

    def __init__(self, model: Program | PathLike = "default") -> None:
        if not isinstance(model, Program):
            model = check_program(
                read_graph(shipped_or_file(model, SHIPPED, _MODELS, ".spk")), "Recognition"
            )
        self.program = model
        try:
            stored = entry(model.metadata, "pulses", dict)
            self.encoder = from_fields(Encoder, entry(stored, "encoder", dict))
            self.classes = [str(each) for each in entry(stored, "classes", list)]
            self.window: int = entry(stored, "window", int)
            self.interleaved: bool = entry(stored, "interleaved", bool)
            library = entry(stored, "library", dict | None)
            self.library = Library.from_dict(library) if library else None
        except DamageError as error:
            raise ModelError(
                f"This program is no pulse recognizer: {error}.\n"
                "Make one with: spikeport pulses train"
            ) from error
        output = model.population(model.output)
        if (model.input.shape, output.shape) != (
            (self.encoder.channels,),
            (len(self.classes),),
        ) or not output.binary:
            raise ModelError("This recognizer's encoder or classes do not fit its network.")
        _check_window(self.window)

    @classmethod
    def of(
        cls,
        program: Program,
        encoder: Encoder,
        classes: list[str],
        window: int,
        interleaved: bool = False,
        library: Library | None = None,
    ) -> "Recognizer":
        stored = {
            "encoder": asdict(encoder),
            "classes": classes,
            "window": window,
            "interleaved": bool(interleaved),
        }
        stored["library"] = library and library.to_dict()
        return cls(replace(program, metadata={**program.metadata, "pulses": stored}))

    def scores(self, arrivals: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Each class's spikes, for sorted (trains, pulses) arrays. NaN times pad a short train."""
        at_once = max(_BYTES_AT_ONCE // (arrivals.shape[1] * self.encoder.channels), 1)
        scores = np.zeros((len(arrivals), len(self.classes)), np.int64)
        for first in range(0, len(arrivals), at_once):
            part = slice(first, first + at_once)
            output = run(self.program, self.encoder(arrivals[part], widths[part]), threads=1).output
            output[np.isnan(arrivals[part])] = 0
            scores[part] = np.einsum("tpc->tc", output, dtype=np.int32)
        return scores

    def decide(self, scores: np.ndarray, pulses: Any) -> np.ndarray:
        """Which emitters are there, as booleans shaped like `scores`. A tie names none."""
        counts = np.reshape(pulses, (-1, 1))
        if self.interleaved:
            chosen = scores > PRESENT_RATE * counts
        else:
            chosen = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
            if UNKNOWN in self.classes:
                chosen &= (
                    np.sum(scores == scores.max(axis=1, keepdims=True), axis=1, keepdims=True) == 1
                )
        return np.asarray(
            chosen & (scores > 0) & (counts >= FEWEST_PULSES) & (np.array(self.classes) != UNKNOWN)
        )

    def recognize(self, recording: PulseRecording, window: int | None = None) -> list[Recognition]:
        """One answer for each named train, or for a short recording. A long one is answered window
        by window, and with `window` everything is. A train's last window also takes what is left.
        """
        size = self.window if window is None else _check_window(window)
        lengths = np.diff(recording.starts)
        windows = np.maximum(lengths // size, 1)
        train, ends = np.repeat(np.arange(len(lengths)), windows), np.cumsum(windows)
        firsts = recording.starts[train] + (np.arange(len(train)) - (ends - windows)[train]) * size
        counts = np.diff(firsts, append=len(recording.arrivals))
        scores = np.zeros((len(firsts), len(self.classes)), np.int64)
        for chosen in (counts <= size, counts > size):
            if chosen.any():
                scores[chosen] = self.scores(
                    *recording.padded(firsts[chosen], counts[chosen], counts[chosen].max())
                )
        whole = recording.names is not None or lengths.sum() <= _WINDOWS_OF_ONE_TRAIN * size
        if window is None and whole and len(firsts):
            scores, train = np.add.reduceat(scores, ends - windows), np.arange(len(lengths))
            firsts, counts = recording.starts[:-1], lengths
        names = [recording.names and recording.names[each] for each in train.tolist()]
        begins, lasts = recording.arrivals[firsts], recording.arrivals[firsts + counts - 1]
        return self.described(scores, counts, names, recording.origin_us, begins, lasts)

    def follow(
        self, lines: Iterable[str], choices: Choices, window: int | None = None
    ) -> Iterator[Recognition]:
        """Answer for each window of a text table, as soon as its lines have come."""
        for part in follow_text(lines, choices, self.window if window is None else window):
            yield from self.recognize(part, window)

    def described(
        self,
        scores: np.ndarray,
        counts: Any,
        names: list[Any],
        origin_us: int,
        begins: Any,
        ends: Any,
    ) -> list[Recognition]:
        found, rates = (
            self.decide(scores, counts).tolist(),
            (scores / np.reshape(counts, (-1, 1))).round(3).tolist(),
        )
        results = []
        for chosen, own, name, count, begin, end in zip(
            found, rates, names, counts, begins, ends, strict=True
        ):
            emitters = tuple(
                each for each, there in zip(self.classes, chosen, strict=True) if there
            )
            times = origin_us + math.floor(round(begin, 3)), round(float(end - begin), 3)
            by_class = dict(zip(self.classes, own, strict=True))
            results.append(
                Recognition(
                    "+".join(emitters) or UNKNOWN, emitters, by_class, name, int(count), *times
                )
            )
        return results


def _check_window(window: int) -> int:
    if not FEWEST_PULSES <= window <= MAX_WINDOW:
        raise SpikeportError(
            f"A window must be {FEWEST_PULSES} to {MAX_WINDOW:,} pulses, not {window}."
        )
    return window


class PulseStream:
    """Takes pulses one at a time, and answers after each window as `Recognizer.recognize` would."""

    def __init__(self, recognizer: Recognizer, window: int | None = None) -> None:
        self.recognizer = recognizer
        self._size = recognizer.window if window is None else _check_window(window)
        self._stream, self._settings = Stream(recognizer.program), recognizer.encoder.settings
        self._arrivals = np.zeros(self._size)
        self._frame = np.zeros(recognizer.encoder.channels, np.uint8)
        self._spikes: list[np.ndarray] = []
        self._origin_us, self._last = 0, -math.inf

    def push(self, arrival_us: float, width_us: float) -> Recognition | None:
        """Times must not go back. Give absolute ones as int, which keeps their precision."""
        if not (
            self._last <= arrival_us < math.inf
            and arrival_us > -math.inf
            and 0 <= width_us < math.inf
        ):
            raise DataError(
                f"A pulse at {arrival_us} us and {width_us} us wide is out of order or not finite."
            )
        self._last, pulse = arrival_us, len(self._spikes)
        if not pulse:
            self._origin_us = math.floor(arrival_us)
        self._arrivals[pulse] = arrival_us - self._origin_us
        encode_pulse(self._arrivals, pulse, float(width_us), self._settings, self._frame)
        self._spikes.append(self._stream.step(self._frame))
        return self._finish() if pulse + 1 == self._size else None

    @property
    def so_far(self) -> Recognition | None:
        """The answer for the pulses since the last full window, if there are any."""
        if not (count := len(self._spikes)):
            return None
        scores = np.add.reduce(np.array(self._spikes), dtype=np.int64)[None]
        begins, ends = self._arrivals[:1], self._arrivals[count - 1 : count]
        return self.recognizer.described(scores, [count], [None], self._origin_us, begins, ends)[0]

    def _finish(self) -> Recognition | None:
        answer = self.so_far
        self._spikes.clear()
        self._stream.reset()
        return answer

"""Radar pulse trains, without torch. Times are in microseconds."""

from spikeport.pulses.encoding import Encoder
from spikeport.pulses.evaluation import evaluate, evaluate_recording
from spikeport.pulses.library import PAPER_LIBRARY, Emitter, Library, load_library
from spikeport.pulses.reading import read_pulses
from spikeport.pulses.recognizer import PulseStream, Recognition, Recognizer
from spikeport.pulses.recording import PulseRecording
from spikeport.pulses.simulator import PulseTrains, simulate_interleaved, simulate_trains
from spikeport.pulses.writing import write_trains

__all__ = [
    "PAPER_LIBRARY",
    "Emitter",
    "Encoder",
    "Library",
    "PulseRecording",
    "PulseStream",
    "PulseTrains",
    "Recognition",
    "Recognizer",
    "evaluate",
    "evaluate_recording",
    "load_library",
    "read_pulses",
    "simulate_interleaved",
    "simulate_trains",
    "write_trains",
]

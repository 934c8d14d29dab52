"""Radar waveform recognition on IQ samples. Only `training` and the model modules need torch."""

from spikeport.cnn_edge.choi_williams import choi_williams
from spikeport.cnn_edge.classifier import Answer, Classifier
from spikeport.cnn_edge.detection import Pulse, find_pulses, recognize
from spikeport.cnn_edge.evaluation import evaluate
from spikeport.cnn_edge.export import export_classifier, save_classifier
from spikeport.cnn_edge.recordings import IqRecording, read_iq, write_annotations
from spikeport.cnn_edge.waveforms import CLASSES, simulate_records

__all__ = [
    "CLASSES",
    "Answer",
    "Classifier",
    "IqRecording",
    "Pulse",
    "choi_williams",
    "evaluate",
    "export_classifier",
    "find_pulses",
    "read_iq",
    "recognize",
    "save_classifier",
    "simulate_records",
    "write_annotations",
]

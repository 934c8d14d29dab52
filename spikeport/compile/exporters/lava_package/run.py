"""Run the network on Lava's CPU back end: python run.py inputs.npy outputs.npz"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source


def run_samples(
    model: Any, inputs: np.ndarray, period: int, on_start: Callable[[], None] = lambda: None
) -> None:
    """Feed integer inputs shaped (samples, steps, inputs), giving each sample `period` steps."""
    samples, steps, size = inputs.shape
    padded = np.pad(inputs, ((0, 0), (0, period - steps), (0, 0)))
    feeder = source.RingBuffer(data=padded.reshape(-1, size).T.astype(np.int32))
    feeder.s_out.connect(model.s_in)
    feeder.create_runtime(Loihi2SimCfg(select_tag="fixed_pt"))
    on_start()
    for sample in range(samples):
        if sample:
            model.reset()
        feeder.run(RunSteps(period))


def presented(inputs: np.ndarray, port: dict[str, Any]) -> np.ndarray:
    """Samples as the model receives them, shaped (samples, steps, *input shape)."""
    shape, steps = tuple(port["shape"]), port["steps"]
    if port["held"] and inputs.shape[1:] == shape:
        inputs = inputs[:, None]
    if inputs.ndim < 3 or inputs.shape[2:] not in (shape, (math.prod(shape),)) or not inputs.size:
        raise SystemExit(f"Inputs must be shaped (samples, steps, *{shape}), not {inputs.shape}.")
    given = inputs.shape[1]
    if port["held"] and given == 1:
        inputs = inputs.repeat(steps, axis=1)
    elif port["held"] and given != steps:
        raise SystemExit(f"This model holds one frame for {steps} steps. Give one, not {given}.")
    elif steps and given != steps:
        raise SystemExit(f"This model is defined for {steps} steps, and the inputs have {given}.")
    return inputs.reshape(*inputs.shape[:2], *shape)


def as_integers(inputs: np.ndarray, port: dict[str, Any]) -> np.ndarray:
    from encoding import encode

    inputs = inputs.reshape(*inputs.shape[:2], -1)
    integers = encode(SimpleNamespace(**port), inputs)
    if not np.all(np.abs(integers) < 2**15):
        raise SystemExit("Inputs hold NaN, or a value too large for a 16-bit message.")
    if not port["graded"] and np.any(integers != inputs):
        raise SystemExit("This model takes spikes: whole counts.")
    if not (port["graded"] or port["signed"]) and integers.min() < 0:
        raise SystemExit("This model takes spikes: whole counts, none negative.")
    return integers


def check_length(readout: SimpleNamespace, steps: int) -> None:
    if readout.weights is not None and len(readout.weights) != steps:
        raise SystemExit(f"The readout weighs {len(readout.weights)} steps, and there are {steps}.")
    if not range(steps)[readout.start : readout.stop]:
        raise SystemExit(f"The readout finds no step to read in a run of {steps}.")


def main() -> None:
    from model import Model
    from scoring import scores_of

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help=".npy, or .npz with `inputs`")
    parser.add_argument(
        "outputs", type=Path, help=".npz to write, with `output`, `scores` and `predictions`"
    )
    arguments = parser.parse_args()
    loaded = np.load(arguments.inputs)
    model = Model()
    given = loaded if isinstance(loaded, np.ndarray) else loaded["inputs"]
    port, readout = model.graph["input"], SimpleNamespace(**model.graph["readout"])
    inputs = as_integers(presented(given, port), port)
    samples, steps, _ = inputs.shape
    check_length(readout, steps)

    period = steps + model.latency
    collector = sink.RingBuffer(shape=model.s_out.shape, buffer=samples * period)
    model.s_out.connect(collector.a_in)
    try:
        run_samples(model, inputs, period)
        collected = collector.data.get()
    finally:
        collector.stop()

    last = model.specs[model.graph["output"]]
    output = collected.T.reshape(samples, period, *last["shape"])[:, model.latency :]
    graded = last["neuron"]["sends"] in ("events", "values")
    output = output / last["message_scale"] if graded else output.astype(np.int16)
    scores = scores_of(readout, output.reshape(samples, steps, -1))
    np.savez_compressed(
        arguments.outputs, output=output, scores=scores, predictions=scores.argmax(axis=1)
    )


if __name__ == "__main__":
    main()

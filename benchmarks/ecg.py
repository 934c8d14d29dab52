"""An adaptive recurrent network, written by hand in torch, and its LIF twin, on spike-coded ECG.

python -m benchmarks.ecg FOLDER trains both and rewrites the table in docs/neurons.md. FOLDER holds
QTDB_train.mat and QTDB_test.mat, which give one of six parts of the heartbeat for each step.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.io import loadmat
from torch import Tensor, nn

import spikeport as sp
from benchmarks.timing import markdown_table, write_section

HIDDEN, CLASSES = 64, 6
_UPDATES, _BATCH, _WINDOW, _SETTLING = 1200, 64, 200, 20
_CALIBRATION_SAMPLES = 48


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, excess: Tensor) -> Tensor:
        context.save_for_backward(excess)
        return (excess > 0).float()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient / (1 + 5 * context.saved_tensors[0].abs()) ** 2


class Recurrent(nn.Module):
    """Nothing in it is written for spikeport. Each neuron learns its own decays."""

    def __init__(self, adaptive: bool) -> None:
        super().__init__()
        self.adaptive = adaptive
        self.inward, self.loop = nn.Linear(4, HIDDEN), nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.outward = nn.Linear(HIDDEN, CLASSES)
        self.leak = nn.Parameter(torch.empty(HIDDEN).uniform_(1, 3.5))
        self.recovery = nn.Parameter(torch.empty(HIDDEN).uniform_(2.5, 5))
        self.smoothing = nn.Parameter(torch.full((CLASSES,), 1.5))

    def forward(self, inputs: Tensor) -> Tensor:
        keep, slow, smooth = self.leak.sigmoid(), self.recovery.sigmoid(), self.smoothing.sigmoid()
        voltage = spikes = adaptation = inputs.new_zeros(len(inputs), HIDDEN)
        output, outputs = inputs.new_zeros(len(inputs), CLASSES), []
        for drive in self.inward(inputs).unbind(1):
            voltage = keep * voltage * (1 - spikes.detach()) + drive + self.loop(spikes)
            if self.adaptive:
                adaptation = slow * adaptation + (1 - slow) * spikes
            spikes = Spike.apply(voltage - (1 + 8 * adaptation if self.adaptive else 1))
            output = smooth * output + (1 - smooth) * self.outward(spikes)
            outputs.append(output)
        return torch.stack(outputs, dim=1)


def read(path: Path) -> tuple[Tensor, Tensor]:
    """A step that has no label gets -1."""
    stored = loadmat(path)
    labels = np.where(stored["y"].any(axis=2), stored["y"].argmax(axis=2), -1)
    return torch.tensor(stored["x"], dtype=torch.float32), torch.tensor(labels)


def trained(adaptive: bool, inputs: Tensor, labels: Tensor) -> Recurrent:
    torch.manual_seed(0)
    module = Recurrent(adaptive)
    optimizer = torch.optim.Adam(module.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=_UPDATES)
    for _ in range(_UPDATES):
        samples = torch.randint(len(inputs), (_BATCH, 1))
        steps = torch.randint(inputs.shape[1] - _WINDOW, (_BATCH, 1)) + torch.arange(_WINDOW)
        scores, wanted = module(inputs[samples, steps]), labels[samples, steps]
        loss = nn.functional.cross_entropy(
            scores[:, _SETTLING:].flatten(0, 1), wanted[:, _SETTLING:].flatten(), ignore_index=-1
        )
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimizer.step()
        schedule.step()
    return module.eval()


def measured(module: Recurrent, calibration: Tensor, inputs: Tensor, labels: Tensor) -> list[str]:
    network = sp.from_torch(module, calibration[:, :_WINDOW])
    program = sp.quantize(network, calibration)
    if not sp.verify(program, inputs[:2, :_WINDOW]).ok:
        raise SystemExit("The back ends differ.")
    result = sp.simulate(program, inputs)
    with torch.no_grad():
        outputs = module(inputs).numpy(), result.output
    known = labels.numpy() >= 0
    accuracies = (np.mean(each.argmax(axis=2)[known] == labels.numpy()[known]) for each in outputs)
    report = sp.energy_report(result)
    return [
        *(f"{each:.2%}" for each in accuracies),
        f"{report.total.firing_rate:.1%}",
        f"{report.total.acs / result.steps:,.0f}",
        f"{report.synaptic_pj / result.steps:.1f}",
    ]


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    training, test = read(folder / "QTDB_train.mat"), read(folder / "QTDB_test.mat")
    every = len(training[0]) // _CALIBRATION_SAMPLES
    rows = [
        [name, *measured(trained(adaptive, *training), training[0][::every], *test)]
        for name, adaptive in (("Adaptive", True), ("LIF twin", False))
    ]
    headings = ["Neuron", "In torch", "In integers", "Firing", "ACs a step", "pJ a step"]
    print(table := markdown_table(headings, rows))
    write_section("neurons.md", "ecg", table)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

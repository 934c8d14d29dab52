"""Our quantizer against round-to-nearest. Calibration and test data are always apart.

python -m benchmarks.quantization SAMPLES, where SAMPLES holds nir/ and nmnist/.
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import spikeport as sp
from benchmarks.timing import machine, markdown_table, write_section

_CLEAR_LEAD = 1.1


def round_to_nearest(network: sp.Network, bits: int) -> sp.Network:
    """One scale a layer. The state stays in float, which flatters it."""
    projections = []
    for population in network.populations:
        incoming = network.incoming(population.name)
        step = max(np.abs(each.weights.values).max() for each in incoming) / (2 ** (bits - 1) - 1)
        for each in incoming:
            values = np.rint(each.weights.values / step) * step
            projections.append(replace(each, weights=replace(each.weights, values=values)))
    return replace(network, projections=tuple(projections))


def count_error(scores: np.ndarray, in_float: np.ndarray) -> float:
    return float(np.abs(scores - in_float).sum() / in_float.sum())


def clear_agreement(scores: np.ndarray, in_float: np.ndarray) -> float:
    """The share of equal predictions, where the float winner leads by 10%."""
    second, first = np.sort(in_float, axis=1)[:, -2:].T
    clear = (first > 0) & (first >= _CLEAR_LEAD * second)
    return float(np.mean(scores.argmax(axis=1)[clear] == in_float.argmax(axis=1)[clear]))


def random_spikes(seed: int, samples: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return rng.random((samples, 256, 12)) < rng.uniform(0, 0.15, (samples, 1, 1))


def digits(seed: int = 0, epochs: int = 30) -> tuple[sp.Network, Any, Any, np.ndarray]:
    """A model trained in snnTorch on rate-coded digits; calibration data, test data and labels."""
    import snntorch as snn
    import torch
    from sklearn.datasets import load_digits
    from snntorch import utils
    from torch import nn

    torch.manual_seed(seed)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    training, test = torch.randperm(len(images)).split(1200)

    def coded(chosen: Any) -> Any:
        return (torch.rand(len(chosen), 25, 64) < images[chosen, None] / 16).float()

    lif1, lif2 = (snn.Leaky(0.9, init_hidden=True) for _ in range(2))
    net = nn.Sequential(nn.Linear(64, 128), lif1, nn.Linear(128, 10), lif2)
    optimizer = torch.optim.Adam(net.parameters(), 3e-3)
    for _ in range(epochs):
        for batch in training[torch.randperm(len(training))].split(100):
            utils.reset(net)
            counts = sum(net(frame) for frame in coded(batch).unbind(1))
            optimizer.zero_grad()
            nn.functional.cross_entropy(counts / 2, labels[batch]).backward()
            optimizer.step()
    # Each test image is coded five times, so that one chance spike decides less.
    calibration, test = coded(training[:400]), test.repeat(5)
    return sp.from_torch(net, calibration), calibration, coded(test), labels[test].numpy()


def cases(samples: Path) -> Iterator[tuple[str, tuple[int, ...], sp.Network, Any, Any, Any]]:
    recordings = sp.load_data(samples / "nmnist", steps=300)
    cnn = sp.load(samples / "nir" / "cnn_sinabs.nir", reset="zero")
    inputs, labels = recordings.inputs, recordings.labels
    yield "N-MNIST CNN", (8, 4, 3), cnn, inputs[:40], inputs[40:], labels[40:]
    for file, reset in (("bias_zero", "zero"), ("noBias_subtract", "subtract")):
        network = sp.load(samples / "nir" / f"braille_noDelay_{file}.nir", reset=reset)
        yield (
            f"Braille, {reset}",
            (8,),
            network,
            random_spikes(0, 200),
            random_spikes(1, 2000),
            None,
        )
    yield "Digits", (8, 4, 3, 2), *digits()


def main(samples: Path) -> None:
    rows = []
    for name, widths, network, calibration, test, labels in cases(samples):
        in_float = sp.simulate(network, test).scores
        for bits in widths:
            start = time.perf_counter()
            program = sp.quantize(network, calibration, bits)
            seconds = time.perf_counter() - start
            if not sp.verify(program, test[:1]).ok:
                raise SystemExit(f"{name} at {bits} bits differs between back ends.")
            both = [
                sp.simulate(each, test).scores
                for each in (round_to_nearest(network, bits), program)
            ]
            right = (
                []
                if labels is None
                else [np.mean(x.argmax(1) == labels) for x in (in_float, *both)]
            )
            rows.append(
                [
                    name,
                    str(bits),
                    " / ".join(f"{count_error(each, in_float):.3f}" for each in both),
                    " / ".join(f"{clear_agreement(each, in_float):.1%}" for each in both),
                    " / ".join(f"{each:.1%}" for each in right),
                    f"{seconds:.1f}",
                ]
            )
            print(*rows[-1], sep=" | ", file=sys.stderr)
    headings = [
        "Count error: nearest / ours",
        "Same class: nearest / ours",
        "Accuracy: float / nearest / ours",
    ]
    text = f"{markdown_table(['Model', 'Bits', *headings, 'Seconds'], rows)}\n\n{machine()}."
    write_section("quantization.md", "results", text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

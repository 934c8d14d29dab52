"""Quantization-aware training. The forward pass is the compiled Program, run on the engine."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.compile.importers.module import from_torch
from spikeport.compile.quantize.layer import IntegerLayer, Rounded
from spikeport.compile.quantize.quantize import prepare
from spikeport.compile.quantize.quantizer import Quantizer
from spikeport.compile.quantize.search import LayerSearch
from spikeport.data.samples import checked_frames
from spikeport.graph import Network, Program, Target, encoding
from spikeport.simulation import simulate
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike
from spikeport.support.notes import announce
from spikeport.train.replay import replay
from spikeport.train.surrogates import FastSigmoid, Surrogate

_GAIN_LEEWAY = 1.5


class QuantizationAware(nn.Module):
    """A torch module or an imported Network, trainable on the chip's integers.

    It starts as `quantize` leaves it. It takes and gives (samples, steps, *shape), and learns
    weights, the biases that it has, and each layer's weight step. `model` is left as it was.
    """

    def __init__(
        self,
        model: nn.Module | Network,
        calibration: Any,
        weight_bits: int = 8,
        target: Target | PathLike = "loihi2",
        surrogate: Surrogate = FastSigmoid(),  # noqa: B008 (it is frozen)
    ) -> None:
        super().__init__()
        network = from_torch(model, calibration) if isinstance(model, nn.Module) else model
        self.network, chip, calibration = prepare(network, calibration, weight_bits, target)
        announce(self.network.notes[len(network.notes) :])
        self.surrogate = surrogate
        self._quantizer = Quantizer(self.network, chip, calibration)
        first, searches, _ = self._quantizer.solve(weight_bits, keep_searches=True)
        self.layers: Any = nn.ModuleList(
            _Layer(layer, searches[name]) for name, layer in first.items()
        )

    def program(self) -> Program:
        """The Program that `forward` runs now."""
        return self._quantizer.program(layer.integers() for layer in self.layers)

    def forward(self, inputs: Tensor) -> Tensor:
        integers = [layer.integers() for layer in self.layers]
        program = self._quantizer.program(integers)
        device = next(self.parameters()).device
        if not torch.is_grad_enabled():
            return torch.from_numpy(simulate(program, inputs).output).to(device, torch.float32)
        result = simulate(program, inputs, record="all", record_state=True)
        weights, biases = {}, {}
        for layer, rounded in zip(self.layers, integers, strict=True):
            weights[rounded.population.name] = layer.straight_through(rounded)
            biases[rounded.population.name] = layer.bias
        network = self._quantizer.network
        frames = encoding.decode(network.input, checked_frames(program, inputs))
        port = torch.from_numpy(frames).to(device, torch.float32)
        return replay(network, result, port, weights, biases, self.surrogate)


class _Layer(nn.Module):
    """Float weights behind one layer's integers, in the float model's units."""

    def __init__(self, first: IntegerLayer, search: LayerSearch) -> None:
        super().__init__()
        self.first, self.search = first, search
        self.scales = [search.scales[each.source] for each in search.incoming]
        self.weights = nn.ParameterList()
        for origin, (projection, rounded) in enumerate(
            zip(search.incoming, _values(first), strict=True)
        ):
            # As near to the trained weight as still rounds to the calibrated one.
            slack = 0.2 * min(part.grid.step for part in first.parts if part.origin == origin)
            start = np.clip(projection.weights.values, rounded - slack, rounded + slack)
            self.weights.append(torch.tensor(start * self.scales[origin], dtype=torch.float32))
        self.bias = (
            nn.Parameter(torch.zeros(first.population.size)) if search.rules.biased else None
        )
        # The readers of a voltage rely on its scale.
        fixed = first.population.graded and search.is_read
        self.log_step = nn.Parameter(torch.zeros(()), requires_grad=not fixed)

    def integers(self) -> IntegerLayer:
        if not all(each.isfinite().all() for each in self.parameters()):
            name = self.first.population.name
            raise ModelError(f"{name}: its weights hold NaN or infinity. Training has diverged.")
        ratio = self.log_step.exp().item()
        values = [
            w.numpy(force=True) / scale for w, scale in zip(self.weights, self.scales, strict=True)
        ]
        parts = [
            Rounded.of(part.projection, part.origin, values[part.origin], part.grid.times(ratio))
            for part in self.first.parts
        ]
        correction = self.first.correction
        if self.bias is not None:
            correction = correction + self.bias.numpy(force=True)
        # Coarser steps lower the gain. Finer ones must not raise it much: that would cost room.
        return self.search.build(parts, correction, max(ratio, 1), self.first.gain * _GAIN_LEEWAY)

    def straight_through(self, layer: IntegerLayer) -> list[Tensor]:
        """The rounded weights, with gradients for the float ones and the step (the LSQ method)."""
        change = (self.log_step - self.log_step.detach()).exp()
        results = []
        for origin, (weights, rounded) in enumerate(zip(self.weights, _values(layer), strict=True)):
            scale = self.scales[origin]
            grids = [part.grid for part in layer.parts if part.origin == origin]
            least = min((grid.least - 0.5) * grid.step for grid in grids) * scale
            most = max((grid.most + 0.5) * grid.step for grid in grids) * scale
            clipped = weights.clamp(least * change, most * change)
            results.append(
                clipped + (weights.new_tensor(rounded * scale) - clipped).detach() * change
            )
        return results


def _values(layer: IntegerLayer) -> list[np.ndarray]:
    """Each float projection's rounded weights, per integer sent."""
    totals: dict[int, Any] = {}
    for part in layer.parts:
        values = part.projection.weights.values * part.grid.step
        totals[part.origin] = totals.get(part.origin, 0) + values
    return list(totals.values())

"""One of SLAYER's blocks, once it has run, as neurons and weights in its own integers."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeport.compile.importers.netx.slayer_layers import Norm, SlayerLayer, relay
from spikeport.compile.importers.netx.synapses import group_sums, image_weights
from spikeport.compile.importers.slayer.wiring import Call, block_kind
from spikeport.graph import Dense, IntegerNeurons, Sparse, Weights
from spikeport.support.errors import ModelError
from spikeport.targets.native.lif import STATE_GAIN

_IMAGE_KINDS = {"Conv": "conv", "Pool": "pool", "ConvT": "convT", "Unpool": "unpool"}
_KINDS = ("Input", "Dense", "Recurrent", "Affine", "Output", "Average", *_IMAGE_KINDS)


@dataclass(frozen=True)
class Block:
    name: str
    call: Call

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ModelError(
                f"SLAYER's {self.kind} block is not supported. These are: {', '.join(_KINDS)}."
            )
        if getattr(getattr(self._neuron, "delta", None), "cum_error", False):
            raise ModelError("cum_error is not supported. Train with cum_error=False.")

    @property
    def kind(self) -> str | None:
        return block_kind(self.call.block)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.call.sent.shape[1:-1])

    @property
    def _neuron(self) -> Any:
        return getattr(self.call.block, "neuron", None)

    @property
    def _is_sigma_delta(self) -> bool:
        return hasattr(self._neuron, "sigma")

    @property
    def is_wire(self) -> bool:
        return self.kind == "Input" and self._neuron is None

    @property
    def input_scale(self) -> float | None:
        """That of the even eight-bit numbers to which an Input block rounds."""
        return self._neuron.w_scale / 2 if self.kind == "Input" and self._neuron else None

    def delays(self) -> np.ndarray:
        """By how many steps each neuron's message leaves the block late."""
        block = self.call.block
        ignores_shift = self.kind == "Input" and self._is_sigma_delta
        steps = np.full(self.shape[0], int(getattr(block, "delay_shift", 0) and not ignores_shift))
        if getattr(block, "delay", None) is not None and self.kind not in ("Input", "Affine"):
            steps += block.delay.delay.numpy(force=True).astype(int)
        return steps.repeat(math.prod(self.shape[1:]))

    def population(self, source_scale: float) -> IntegerNeurons:
        neuron, block = self._neuron, self.call.block
        if self.kind == "Average":
            group = math.prod(self.call.received.shape[1:-1]) // self.shape[0]
            return relay(self.name, self.shape, source_scale * group)
        if self.kind == "Affine" and not block.dynamics:
            return relay(self.name, self.shape, source_scale * neuron.w_scale)
        if self.kind == "Input":
            return self._input_population()
        layer = self._layer(source_scale, self._norms())
        return layer.population()

    def _layer(self, source_scale: float, norms: tuple[Norm, Norm]) -> SlayerLayer:
        scale, fires = float(self._neuron.w_scale), self.kind != "Affine"
        return SlayerLayer(self.name, self.shape, self._table(), source_scale, scale, norms, fires)

    def _input_population(self) -> IntegerNeurons:
        block, scale = self.call.block, self._input_sum_scale / self._neuron.w_scale
        bias = (
            0.0
            if block.bias is None
            else float(block.pre_hook_fx(block.bias)) * self._neuron.w_scale
        )
        if self._is_sigma_delta:
            return self._layer(scale, (Norm(bias), Norm())).delta()
        return replace(self._layer(scale, self._norms()), input_bias=bias).population()

    @property
    def _input_sum_scale(self) -> float:
        """An Input block's own weight needs sums as fine as the states, as does its Delta."""
        is_fine = self._is_sigma_delta or self.call.block.weight is not None
        return float(self._neuron.w_scale * (STATE_GAIN if is_fine else 1))

    def _table(self) -> dict[str, Any]:
        """SLAYER's `device_params`, without what it rounds only for the file."""
        neuron = self._neuron
        if self._is_sigma_delta:
            threshold = neuron.delta.threshold.double().numpy(force=True) * neuron.w_scale
            table = {"type": "SDNN", "vThMant": threshold, "activation": _activation(neuron)}
            return table | ({"sigma_output": True} if self.kind == "Output" else {})
        given = neuron.device_params
        table = {k: x if isinstance(x, str) else np.asarray(x, float) for k, x in given.items()}
        if "vThStep" in table:
            table["vThStep"] = int(neuron.threshold_step * neuron.s_scale) / STATE_GAIN
        return table

    def _norms(self) -> tuple[Norm, Norm]:
        neuron = self._neuron
        if neuron.complex:
            return self._norm(neuron.real_norm), self._norm(neuron.imag_norm)
        norm = self._norm(None if self.kind == "Output" else neuron.norm)
        if getattr(neuron, "bias_is_set", False):
            added = neuron.bias.double().numpy(force=True).ravel() * neuron.w_scale
            norm = norm._replace(bias=norm.bias + added * 2.0**norm.exponent)
        return norm, Norm()

    def _norm(self, norm: Any) -> Norm:
        """It is tried on zeros and ones."""
        if norm is None:
            return Norm()
        at_zero, at_one = (
            norm(torch.full((1, *self.shape, 1), value)).double().numpy().ravel()
            for value in (0.0, 1.0)
        )
        exponent = -math.log2(max(at_one[0] - at_zero[0], 1e-30))
        if exponent % 1 or np.ptp(at_one - at_zero):
            raise ModelError(
                "its norm does not scale by one power of two.\n"
                "Train with SLAYER's MeanOnlyBatchNorm or WgtScaleBatchNorm."
            )
        return Norm(at_zero * 2**exponent * self._neuron.w_scale, int(exponent))

    def weights(self) -> list[Weights]:
        """For each port."""
        block, size = self.call.block, math.prod(self.call.received.shape[1:-1])
        if self.kind == "Average":
            return [group_sums(size, self.shape[0])]
        if self.input_scale:
            gain = 1.0 if block.weight is None else float(block.pre_hook_fx(block.weight))
            return [Sparse.diagonal(np.full(size, gain * self._input_sum_scale / self.input_scale))]
        return self._by_port(block.input_synapse if self.kind == "Recurrent" else block.synapse)

    def feedback(self) -> list[Weights]:
        return self._by_port(self.call.block.recurrent_synapse) if self.kind == "Recurrent" else []

    def _by_port(self, synapse: Any) -> list[Weights]:
        return list(
            map(self._weights, (synapse.real, synapse.imag) if synapse.complex else [synapse])
        )

    def _weights(self, synapse: Any) -> Weights:
        rounded: Tensor = (synapse.pre_hook_fx or torch.clone)(synapse.weight)
        kernel = rounded.double().numpy(force=True) * self._neuron.w_scale
        if np.any(kernel % 1):
            raise ModelError(
                "its weights are not rounded to SLAYER's integers.\n"
                "Leave pre_hook_fx out, so that the block rounds them, and train on with that."
            )
        if self.kind not in _IMAGE_KINDS:
            return Dense(kernel.reshape(len(kernel), -1))
        table = {x: np.array(getattr(synapse, x)[:2]) for x in ("stride", "padding", "dilation")}
        table["groups"], source = np.array(synapse.groups), tuple(self.call.received.shape[1:-1])
        return image_weights(_IMAGE_KINDS[self.kind], kernel, table, source, self.shape)


def _activation(neuron: Any) -> str:
    values = torch.linspace(-99, 99, 397)
    known = {"relu": values.relu(), "identity": values}
    given = neuron.activation(values.clone())
    found = (name for name, expected in known.items() if torch.equal(given, expected))
    return next(found, getattr(neuron.activation, "__name__", type(neuron.activation).__name__))

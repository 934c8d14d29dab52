"""The layers that max pooling becomes."""

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import Circuit, Signal
from spikeport.compile.importers.max_pooling import max_pool
from spikeport.graph import Convolution, Population, linear
from spikeport.support.errors import ModelError


class Pools:
    """`sends` gives "spikes" or "counts" for a layer that sends those."""

    def __init__(self, circuit: Circuit, sends: Callable[[str], str | None]) -> None:
        self.circuit, self._sends = circuit, sends
        self.pools: dict[Hashable, Signal] = {}

    def largest_of(
        self, where: str, signal: Signal, windows: Convolution, shape: tuple[int, ...]
    ) -> Signal:
        """`where` names the pooling. The largest of spikes is whether any of them fired."""
        if not signal.terms:
            raise ModelError("nothing that it receives can be traced back to the input.")
        term, *others = signal.terms
        is_plain = not (others or signal.constant.any())
        gain = linear.channel_gain(term.weights, signal.shape) if term.weights else None
        if is_plain and gain is not None and np.all(gain > 0) and self._sends(term.source):
            unscaled = replace(signal, terms=(replace(term, weights=None),))
            heights = gain.reshape(-1, *(1,) * (len(shape) - 1))
            return self.largest_of(where, unscaled, windows, shape).scaled(heights)
        sends = self._sends(term.source) if is_plain and not term.weights else None
        if (
            others
            and not signal.constant.any()
            and all(self._sends(x.source) and not x.weights for x in signal.terms)
        ):
            sends = "counts"
        geometry = windows.values.shape, windows.stride, windows.padding, windows.dilation
        key = (signal.terms if sends else object()), *geometry
        if key not in self.pools:
            name = f"{term.source if sends and not others else where}.max_pool"
            while name in self.circuit.populations:
                name += "_"
            if sends == "spikes":
                population = Population(name, shape, threshold=0.5, voltage_keep=0)
                self.circuit.add(population, signal.through(windows, shape))
            else:
                self.circuit.add_to_ports(*max_pool(name, signal, windows, shape, bool(sends)))
            self.pools[key] = Signal.of(name, shape)
        return self.pools[key]

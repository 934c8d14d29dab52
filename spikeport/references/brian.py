"""The reference: a Program as Brian2 groups and synapses.

Samples run back to back. A large network runs a few neurons at a time, on what Brian2 found
their sources to send.
"""

import gc
import math
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from spikeport.graph import Dense, IntegerNeurons, Program, Projection, Sparse, Weights
from spikeport.neuro_sim.result import Trace
from spikeport.references.brian_statements import statements_of
from spikeport.support.errors import require_extra

_VALUES_A_RUN = 2**25
_SYNAPSES_A_RUN = 2**23


def run_brian2(program: Program, inputs: np.ndarray, traces: dict[str, Trace]) -> None:
    """Fill every layer's trace. `inputs` is (samples, steps, inputs), in integers."""
    neurons = sum(node.size for node in program.nodes.values())
    samples_a_run = max(1, _VALUES_A_RUN // (neurons * inputs.shape[1]))
    with _brian2() as brian:
        for first in range(0, len(inputs), samples_a_run):
            part = slice(first, first + samples_a_run)
            sent = {program.input.name: inputs[part]}
            for layers, own in _pieces(program):
                for name, recorded in _Builder(brian, program, sent, layers, own).run().items():
                    for quantity, array in traces[name].arrays().items():
                        array.reshape(*inputs.shape[:2], -1)[part, :, own] = recorded[quantity]
                    sent[name] = traces[name].output.reshape(*inputs.shape[:2], -1)[part]
                if own.stop:
                    gc.collect()  # Brian2's objects refer to each other


def _pieces(program: Program) -> Iterator[tuple[tuple[IntegerNeurons, ...], slice]]:
    """Layers to run together, and which of their neurons. A loop cannot be parted."""
    if sum(each.weights.synapses for each in program.projections) <= _SYNAPSES_A_RUN:
        yield program.populations, slice(None)
        return
    for stage in program.stages():
        incoming = program.incoming(stage[0].name)
        if len(stage) > 1 or any(each.source == each.target for each in incoming):
            yield stage, slice(None)
            continue
        synapses = sum(each.weights.synapses for each in incoming)
        count = max(stage[0].size * _SYNAPSES_A_RUN // max(synapses, 1), 1)
        for first in range(0, stage[0].size, count):
            yield stage, slice(first, first + count)


def _synapses(weights: Weights, own: slice, active: np.ndarray) -> tuple[np.ndarray, ...]:
    """The source, place among the targets `own`, and weight of each from an `active` source."""
    if isinstance(weights, Sparse):
        matrix = weights.to_matrix()[own].tocoo()
        sources, targets, values = matrix.col, matrix.row, matrix.data
    elif isinstance(weights, Dense):
        targets, sources = np.nonzero(weights.values[own])
        values = weights.values[own][targets, sources]
    else:
        channel, pixel = np.divmod(np.arange(weights.shape[0])[own], math.prod(weights.output_size))
        outputs, inputs = weights.values.shape[:2]
        pixels = math.prod(weights.input_shape[1:])
        read = weights.pixels_read().T[pixel][:, None].astype(np.int32)
        channels = (channel // (outputs // weights.groups) * inputs)[:, None] + np.arange(inputs)
        kernels = weights.values.reshape(outputs, inputs, -1)[channel]
        real = (read < pixels) & (kernels != 0)
        sources, values = (
            (channels.astype(np.int32)[:, :, None] * pixels + read)[real],
            kernels[real],
        )
        targets = np.repeat(np.arange(channel.size, dtype=np.int32), real.sum(axis=(1, 2)))
    kept = active[sources]
    return sources[kept], targets[kept], values[kept]


@contextmanager
def _brian2() -> Iterator[Any]:
    """Brian2 on its numpy target, which needs no compiler, leaving the user's settings alone."""
    require_extra("brian2", "brian2")
    on_main_thread = threading.current_thread() is threading.main_thread()
    hooks = sys.excepthook, signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        import brian2

        # The import takes over both, and its Ctrl-C would end a run early as if it were whole.
        sys.excepthook = hooks[0]
        if on_main_thread:
            signal.signal(signal.SIGINT, hooks[1])
        wanted = {
            "codegen.target": "numpy",
            "codegen.string_expression_target": "numpy",
            "codegen.loop_invariant_optimisations": False,
            "core.stop_on_keyboard_interrupt": False,
        }
        before = {name: brian2.prefs[name] for name in wanted}
        brian2.prefs.update(wanted)
        try:
            yield brian2
        finally:
            brian2.prefs.update(before)


class _Builder:
    """Within a step: delayed synapses, then for each layer its other synapses and its update.

    It runs the neurons `own` of `layers`. Their other sources replay what they have `sent`.
    """

    def __init__(
        self,
        brian: Any,
        program: Program,
        sent: Mapping[str, np.ndarray],
        layers: tuple[IntegerNeurons, ...],
        own: slice,
    ) -> None:
        self.brian, self.program, self.layers, self.own = brian, program, layers, own
        self.samples, self.steps, _ = sent[program.input.name].shape
        sources = {each.source for layer in layers for each in program.incoming(layer.name)}
        self.replayed = {name: sent[name] for name in sorted(sources - {x.name for x in layers})}
        # Silent steps after each sample let its delayed spikes drain.
        self.period = self.steps + max(projection.delay for projection in program.projections)
        self.clock = brian.Clock(brian.ms)
        self.objects: list[Any] = []
        self.namespace = {"period": self.period, "steps": self.steps}
        self.groups: dict[str, Any] = {}

    def run(self) -> dict[str, dict[str, np.ndarray]]:
        program = self.program
        for number, (name, sent) in enumerate(self.replayed.items()):
            padded = np.pad(sent, ((0, 0), (0, self.period - self.steps), (0, 0)))
            frames = padded.reshape(-1, sent.shape[2]).astype(float)
            self.namespace[f"stimulus_{number}"] = self.brian.TimedArray(frames, dt=self.brian.ms)
            self._add_group(name, sent.shape[2], [], f"message = int(stimulus_{number}(t, i))")
        monitors = {each.name: self._add_population(each) for each in self.layers}
        for population in self.layers:
            for index, projection in enumerate(program.incoming(population.name)):
                self._add_synapses(projection, f"sum_{index}")
        network = self.brian.Network(*self.objects)
        network.run(self.samples * self.period * self.brian.ms, namespace=self.namespace)

        def recorded(values: np.ndarray) -> np.ndarray:
            return values.T.reshape(self.samples, self.period, -1)[:, : self.steps]

        return {
            name: {quantity: recorded(getattr(*place)) for quantity, place in own.items()}
            for name, own in monitors.items()
        }

    def _order(self, name: str) -> int:
        return 10 * (1 + list(self.program.nodes).index(name))

    def _add_group(self, name: str, size: int, variables: list[str], statements: str) -> Any:
        # A synapse reads its source when the spike arrives, so old messages wait in a line.
        longest = max((p.delay for p in self.program.projections if p.source == name), default=0)
        line = ["message", *(f"message_{age}" for age in range(1, longest + 1))]
        group = self.brian.NeuronGroup(
            size,
            "\n".join(f"{variable} : integer" for variable in variables + line),
            dtype=dict.fromkeys(variables + line, np.int64),
            threshold="message != 0 and t_in_timesteps % period < steps",
            reset="",  # it is among the statements, since it may come a step after the spike
            clock=self.clock,
        )
        order = self._order(name)
        group.run_regularly(statements, when="groups", order=order)
        group.set_event_schedule("spike", when="groups", order=order + 1)
        if longest:
            shifts = [f"{line[age]} = {line[age - 1]}" for age in range(longest, 0, -1)]
            group.run_regularly("\n".join(shifts), when="start")
        self.groups[name] = group
        self.objects.append(group)
        return group

    def _add_population(self, population: IntegerNeurons) -> dict[str, tuple[Any, str]]:
        """Gives the monitor and the variable of its output, and of each state."""
        incoming = self.program.incoming(population.name)
        sums = [f"sum_{index}" for index in range(len(incoming))]
        terms: list[list[str]] = [[] for _ in population.neuron.ports]
        for total, each in zip(sums, incoming, strict=True):
            shift = "*" if each.exponent >= 0 else "//"
            terms[each.port].append(f"{total} {shift} {2 ** abs(each.exponent)}")
        code, variables, states = statements_of(population)
        statements = [
            *(f"drive_{port} = {' + '.join(own) or 0}" for port, own in enumerate(terms)),
            *(f"{total} = 0" for total in sums),
            "fresh = int(t_in_timesteps % period == 0)",
            code,
        ]
        variables = {k: x[self.own] if np.ndim(x) else x for k, x in variables.items()}
        size = len(range(population.size)[self.own])
        group = self._add_group(population.name, size, [*sums, *variables], "\n".join(statements))
        group.set_states(variables, units=False)
        watched = {"output": "message"} | states
        monitor = self.brian.StateMonitor(group, list(watched.values()), record=True, when="end")
        self.objects.append(monitor)
        return {quantity: (monitor, variable) for quantity, variable in watched.items()}

    def _add_synapses(self, projection: Projection, total: str) -> None:
        active: Any = np.ones(projection.weights.shape[1], bool)
        if projection.source in self.replayed:
            active = self.replayed[projection.source].any(axis=(0, 1))
        sources, targets, weights = _synapses(projection.weights, self.own, active)
        if not weights.size:
            return
        delay = projection.delay
        message = f"message_{delay}" if delay else "message"
        # Scheduled before its source fires, a pathway sees the spikes of the step before.
        synapses = self.brian.Synapses(
            self.groups[projection.source],
            self.groups[projection.target],
            "weight : integer (constant)",
            on_pre=f"{total}_post += weight * {message}_pre",
            delay=max(delay - 1, 0) * self.brian.ms,
            clock=self.clock,
        )
        synapses.connect(i=sources, j=targets)
        synapses.weight = weights
        synapses.pre.when = "groups"
        synapses.pre.order = 0 if delay else self._order(projection.target) - 1
        self.objects.append(synapses)

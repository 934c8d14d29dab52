"""The reference: a Program as Brian2 groups and synapses.

Samples run back to back.
"""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from spikeport.graph import IntegerNeurons, Program, Projection
from spikeport.neuro_sim.result import Trace
from spikeport.references.brian_statements import statements_of
from spikeport.support.errors import require_extra

_VALUES_A_RUN = 2**25


def run_brian2(program: Program, inputs: np.ndarray, traces: dict[str, Trace]) -> None:
    """Fill every layer's trace. `inputs` is (samples, steps, inputs), in integers."""
    neurons = sum(node.size for node in program.nodes.values())
    samples_a_run = max(1, _VALUES_A_RUN // (neurons * inputs.shape[1]))
    with _brian2() as brian:
        for first in range(0, len(inputs), samples_a_run):
            part = slice(first, first + samples_a_run)
            monitors = _Builder(brian, program, inputs[part]).run()
            for name, trace in traces.items():
                for quantity, array in trace.arrays().items():
                    array[part] = monitors[name][quantity].reshape(array[part].shape)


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
    """Within a step: delayed synapses, then for each layer its other synapses and its update."""

    def __init__(self, brian: Any, program: Program, inputs: np.ndarray) -> None:
        self.brian = brian
        self.program = program
        self.samples, self.steps, size = inputs.shape
        # Silent steps after each sample let its delayed spikes drain.
        self.period = self.steps + max(projection.delay for projection in program.projections)
        self.clock = brian.Clock(brian.ms)
        self.objects: list[Any] = []
        padded = np.pad(inputs, ((0, 0), (0, self.period - self.steps), (0, 0)))
        self.namespace = {
            "period": self.period,
            "steps": self.steps,
            "stimulus": brian.TimedArray(padded.reshape(-1, size).astype(float), dt=brian.ms),
        }
        self.groups: dict[str, Any] = {}

    def run(self) -> dict[str, dict[str, np.ndarray]]:
        program = self.program
        self._add_group(program.input.name, [], "message = int(stimulus(t, i))")
        monitors = {each.name: self._add_population(each) for each in program.populations}
        for population in program.populations:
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

    def _add_group(self, name: str, variables: list[str], statements: str) -> Any:
        # A synapse reads its source when the spike arrives, so old messages wait in a line.
        longest = max((p.delay for p in self.program.projections if p.source == name), default=0)
        line = ["message", *(f"message_{age}" for age in range(1, longest + 1))]
        group = self.brian.NeuronGroup(
            self.program.node(name).size,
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
        group = self._add_group(population.name, [*sums, *variables], "\n".join(statements))
        group.set_states(variables, units=False)
        watched = {"output": "message"} | states
        monitor = self.brian.StateMonitor(group, list(watched.values()), record=True, when="end")
        self.objects.append(monitor)
        return {quantity: (monitor, variable) for quantity, variable in watched.items()}

    def _add_synapses(self, projection: Projection, total: str) -> None:
        matrix = projection.weights.to_matrix().tocoo()
        if matrix.nnz == 0:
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
        synapses.connect(i=matrix.col, j=matrix.row)
        synapses.weight = matrix.data
        synapses.pre.when = "groups"
        synapses.pre.order = 0 if delay else self._order(projection.target) - 1
        self.objects.append(synapses)

"""Prove that the engine, Brian2 and Lava compute the same integers."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from spikeport.compile.exporters.lava import lava_problem
from spikeport.data.samples import Samples
from spikeport.graph import Convolution, Program, check_program
from spikeport.neuro_sim.result import Result, overflow_warnings
from spikeport.neuro_sim.run import run
from spikeport.references.run import REFERENCES, run_reference
from spikeport.support.errors import SpikeportError, SpikeportWarning, check_choice
from spikeport.support.notes import announce

# About ten seconds' worth of a small network on each.
_DEFAULT_STEPS = {"brian2": 16_000, "lava": 3_000}
_FEWEST_SAMPLES = 3
_DEFAULT_WORK = 2**32  # synapses times steps, which gives a large network fewer steps
_ONE_SAMPLE_FROM = 2**24  # synapses
_SYNAPSES_A_CHANNEL_PAIR = 2**11  # in time: Lava's Conv makes one call for each pair


@dataclass(frozen=True)
class Mismatch:
    """The earliest value on which a back end and the engine differ."""

    layer: str
    quantity: str
    sample: int
    step: int
    neuron: int
    engine_value: int
    other_value: int

    def __str__(self) -> str:
        return (
            f"layer {self.layer}, neuron {self.neuron}, step {self.step} of sample {self.sample}: "
            f"{self.quantity} {self.other_value}, but {self.engine_value} on the engine"
        )


@dataclass(frozen=True)
class Comparison:
    """One back end against the engine: every layer's messages and states."""

    backend: str
    samples: int
    values: int
    differing: int
    first_mismatch: Mismatch | None

    def __str__(self) -> str:
        summary = (
            f"{self.backend}: ran {self.samples:,} sample(s), {self.values:,} values, "
            f"{self.differing:,} differing"
        )
        return f"{summary}; first at {self.first_mismatch}" if self.differing else summary


@dataclass(frozen=True)
class Verification:
    """`spikes` is, for each spiking layer, how many spikes all back ends saw."""

    comparisons: tuple[Comparison, ...]
    samples_given: int
    spikes: dict[str, int]
    warnings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not any(comparison.differing for comparison in self.comparisons)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "equal" if self.ok else "NOT equal"
        title = f"Against the engine, with {self.samples_given:,} sample(s) given: {verdict}"
        return "\n".join([title, *(f"  {comparison}" for comparison in self.comparisons)])

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok} | asdict(self)


def verify(
    program: Program,
    inputs: Any,
    backends: Iterable[str] | None = None,
    *,
    samples: int | Literal["all"] | None = None,
    on_backend: Callable[[str], None] = lambda backend: None,
) -> Verification:
    """Compare each of `backends` with the engine, on the first `samples` of `inputs`.

    The default is Brian2 and Lava, or Brian2 alone for a program that is beyond Lava.
    The references are slow, so by default each takes some thousands of steps' worth of samples,
    and of a large network fewer, down to one.
    """
    check_program(program, "Verification")
    backends = _able_to_run(program) if backends is None else backends
    others = [backends] if isinstance(backends, str) else list(dict.fromkeys(backends))
    for backend in others or [""]:
        check_choice("back end to verify against", backend, REFERENCES)
    if samples not in (None, "all") and not (isinstance(samples, int) and samples > 0):
        raise SpikeportError(f"samples must be a positive number or 'all', not {samples!r}.")
    given = Samples(program, inputs)
    run(program, inputs)  # bad values are refused wherever they are

    comparisons = []
    for backend in others:
        on_backend(backend)
        wanted = samples or _default_samples(program, backend, given.steps)
        count = given.count if wanted == "all" else min(int(wanted), given.count)
        parts: list[Comparison] = []
        for part in given.parts(count):
            engine = run(program, part, record="all", record_state=True)
            other = run_reference(backend, program, part, record="all", record_state=True)
            parts.append(compare(engine, other, sum(each.samples for each in parts)))
        comparisons.append(_merge(parts))

    overall = run(program, given.part(0, min(each.samples for each in comparisons)))
    spikes = {p.name: overall.counts[p.name].spikes for p in program.populations if p.fires}
    messages = _silence_warnings(spikes) + overflow_warnings(overall.overflows, program)
    for message in messages:
        warnings.warn(message, SpikeportWarning, stacklevel=2)
    return Verification(tuple(comparisons), given.count, spikes, tuple(messages))


def _default_samples(program: Program, backend: str, steps: int) -> int:
    maps = [each.weights for each in program.projections]
    synapses = sum(each.synapses for each in maps)
    if backend == "lava":
        pairs = sum(each.values[..., 0, 0].size for each in maps if isinstance(each, Convolution))
        synapses += _SYNAPSES_A_CHANNEL_PAIR * pairs
    if synapses >= _ONE_SAMPLE_FROM:
        return 1
    all_steps = min(_DEFAULT_STEPS[backend], _DEFAULT_WORK // max(synapses, 1))
    return max(_FEWEST_SAMPLES, all_steps // steps)


def _able_to_run(program: Program) -> list[str]:
    if problem := lava_problem(program):
        announce([f"Only Brian2 checks this program, since Lava cannot hold it. {problem}"])
        return ["brian2"]
    return list(REFERENCES)


def compare(engine: Result, other: Result, first_sample: int = 0) -> Comparison:
    """Compare two results that recorded the same layers with their state."""
    values = differing = 0
    mismatches = []
    for layer, trace in engine.traces.items():
        # States first, as one step computes them, so that the first difference is the cause.
        for field in (*trace.states, "output"):
            quantity = "spikes" if field == "output" else field
            ours, theirs = (
                each.arrays()[field].reshape(engine.samples, engine.steps, -1)
                for each in (trace, other.traces[layer])
            )
            differs = ours != theirs
            values += differs.size
            differing += int(np.count_nonzero(differs))
            if differs.any():
                at = sample, step, neuron = tuple(
                    map(int, np.unravel_index(differs.argmax(), differs.shape))
                )
                place = layer, quantity, first_sample + sample, step, neuron
                mismatches.append(Mismatch(*place, int(ours[at]), int(theirs[at])))
    first = min(mismatches, key=lambda each: (each.sample, each.step), default=None)
    return Comparison(other.backend, other.samples, values, differing, first)


def _merge(parts: list[Comparison]) -> Comparison:
    return Comparison(
        backend=parts[0].backend,
        samples=sum(part.samples for part in parts),
        values=sum(part.values for part in parts),
        differing=sum(part.differing for part in parts),
        first_mismatch=next((part.first_mismatch for part in parts if part.differing), None),
    )


def _silence_warnings(spikes: dict[str, int]) -> list[str]:
    silent = [name for name, count in spikes.items() if count == 0]
    if not silent:
        return []
    return [
        f"{', '.join(silent)} stayed silent, so the comparison of spikes is empty there. "
        "Verify with input that makes every layer fire."
    ]

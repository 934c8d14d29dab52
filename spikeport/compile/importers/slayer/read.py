"""From a module of SLAYER's blocks to a Program that has been checked against it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from spikeport.compile.importers.circuit import blaming
from spikeport.compile.importers.netx.slayer_layers import relay
from spikeport.compile.importers.netx.synapses import in_eight_bits
from spikeport.compile.importers.pytorch.read import Options
from spikeport.compile.importers.slayer.blocks import Block
from spikeport.compile.importers.slayer.wiring import (
    LAYOUT_ADVICE,
    PORT,
    Run,
    Terms,
    answer_of,
    block_kind,
    by_step,
    noise,
    sources_of,
)
from spikeport.compile.ports import TRAINED_IN_INTEGERS, port_for
from spikeport.graph import (
    Dense,
    Input,
    IntegerNeurons,
    IntegerPopulation,
    Program,
    Projection,
    Readout,
    Sparse,
    Weights,
    linear,
)
from spikeport.neuro_sim.run import run
from spikeport.support.errors import DataError, ModelError

_SAMPLES_CHECKED = 4
_MORE_STEPS = 3
_INPUT_PEAK = 2**12  # of real values that no Input block rounds
_ROUNDING = 0.01  # SLAYER adds in float32, which may lose a large sum's last bits


def has_blocks(module: object) -> bool:
    return isinstance(module, nn.Module) and any(map(block_kind, module.modules()))


def read_slayer(module: nn.Module, example: np.ndarray, options: Options) -> Program:
    if example.ndim < 3 or not example.size:
        raise DataError(f"The example must be shaped (samples, steps, ...), not {example.shape}.")
    _check_ready(module)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        noisy, sources, time_last = _wiring(module, example.shape)
        output, readout = answer_of(noisy, options.output)
        blocks = {}
        for name, call in noisy.calls.items():
            with blaming(name):
                blocks[name] = Block(name, call)
        readers = [blocks[name] for name, terms in sources.items() if PORT in terms]
        port, notes = _port(readers, example, options.graded)
        if not _takes_any_length(
            module, example.shape, options, (sources, output, str(readout), readout.gain)
        ):
            port = replace(port, steps=example.shape[1])
            notes.append(
                f"The module depends on its number of steps, so the program takes {port.steps}."
            )
        builder = _Builder(port)
        for name in _leading_to(output, sources):
            with blaming(name):
                builder.add(blocks[name], sources[name])
        program = builder.finish(output, readout)
        inputs = example[np.arange(_SAMPLES_CHECKED) % len(example)]
        # The module keeps digits that the port drops, unless an Input block drops them too.
        if port.graded and not port.clips:
            inputs = np.rint(inputs * port.scale) / port.scale
        actual = Run.of(module, torch.tensor(inputs, dtype=torch.float32), time_last)
    return replace(program, notes=(*notes, *_check(program, blocks, inputs, actual)))


def _check_ready(module: nn.Module) -> None:
    for name, each in module.named_modules():
        if not getattr(each, "shared_param", True) and getattr(each, "shape", ()) is None:
            raise ModelError(
                f"{name}: SLAYER draws each neuron's parameters at its first call.\n"
                "Run the module once, then load its weights, and import it."
            )
        if any(values.isnan().any() for values in each.parameters(recurse=False)):
            raise ModelError(f"{name} holds NaN. Training may have diverged.")


def _wiring(module: nn.Module, shape: tuple[int, ...]) -> tuple[Run, dict[str, Terms], bool]:
    """Blocks take time last, but a module may move that axis there by itself."""
    inputs, failures = noise((2, *shape[1:])), []
    for time_last in (True, False):
        try:
            noisy = Run.of(module, inputs, time_last, noisy=True)
            return noisy, sources_of(noisy, inputs), time_last
        except Exception as error:
            failures.append(error)
    if found := [each for each in failures if isinstance(each, ModelError)]:
        raise found[0]
    raise DataError(
        f"The module does not run on an example of shape {shape}: {failures[0]}{LAYOUT_ADVICE}"
    )


def _takes_any_length(
    module: nn.Module, shape: tuple[int, ...], options: Options, found: tuple[object, ...]
) -> bool:
    """Whether a longer run shows the same wiring, output and readout."""
    try:
        noisy, sources, _ = _wiring(module, (2, shape[1] + _MORE_STEPS, *shape[2:]))
        output, readout = answer_of(noisy, options.output)
    except (ModelError, DataError):
        return False
    return found == (sources, output, str(readout), readout.gain)


def _leading_to(output: str, sources: dict[str, Terms]) -> list[str]:
    needed = {output}
    for name in reversed(sources):
        needed |= sources[name].keys() if name in needed else set()
    return [name for name in sources if name in needed]


def _port(
    readers: list[Block], example: np.ndarray, graded: bool | None
) -> tuple[Input, list[str]]:
    port = Input("input", example.shape[2:])
    if scales := {each.input_scale for each in readers} - {None}:
        scale = scales.pop() or 1
        if scales or not all(each.input_scale for each in readers):
            raise ModelError("The input must go to Input blocks of one scale alone, or to none.")
        ends = {"low": -128 / scale, "high": 127 / scale}
        return replace(port, graded=True, scale=scale, clips=True, **ends), []  # type: ignore[arg-type]
    port, notes = port_for(port, example, graded)
    if not port.graded:
        return port, notes
    peak = float(np.abs(example).max()) or 1
    scale = 2.0 ** math.floor(math.log2(_INPUT_PEAK / peak))
    notes.append(f"input: real values are rounded to multiples of {1 / scale:g}.")
    return replace(port, scale=scale, offset=0.0, low=-peak, high=peak), notes


class _Sent(NamedTuple):
    """What a block's output is: the messages of `source`, each so many steps late."""

    source: str
    scale: float
    delays: np.ndarray


class _Builder:
    def __init__(self, port: Input) -> None:
        self.port = port
        self.sent = {PORT: _Sent(port.name, port.scale, np.zeros(port.size, int))}
        self.populations: dict[str, IntegerNeurons] = {}
        self.projections: list[Projection] = []

    def add(self, block: Block, terms: Terms) -> None:
        first, name = self.sent[next(iter(terms))], block.name
        name += "_" * (name == self.port.name)
        if (block.is_wire or block.input_scale) and terms != {PORT: 1}:
            raise ModelError("an Input block must get the module's input as it is.")
        if block.is_wire:
            self.sent[block.name] = first._replace(delays=block.delays())
            return
        if any(self.sent[each].scale != first.scale for each in terms):
            raise ModelError("it adds outputs that have different scales, as spikes and values do.")
        neurons = self.populations[name] = replace(block.population(first.scale), name=name)
        for source, factor in terms.items():
            if factor % 1:
                raise ModelError(
                    f"its input is multiplied by {factor:g}, which SLAYER's integers cannot hold.\n"
                    "Move that step into the data's preparation."
                )
            for port, weights in enumerate(block.weights()):
                self._connect(
                    self.sent[source], name, replace(weights, values=weights.values * factor), port
                )
        for port, weights in enumerate(block.feedback()):
            if neurons.message_scale != first.scale:
                raise ModelError("its input and its own output have different scales.")
            self.projections += in_eight_bits(Projection(name, name, weights, 1, port=port))
        self.sent[block.name] = _Sent(name, neurons.message_scale, block.delays())

    def _connect(self, sent: _Sent, target: str, weights: Weights, port: int = 0) -> None:
        delays = np.unique(sent.delays).tolist()
        for delay in delays:
            part = linear.times_sources(weights, sent.delays == delay) if delays[1:] else weights
            if delays[2:] and isinstance(part, Dense):
                part = Sparse.from_matrix(part.values)
            self.projections += in_eight_bits(
                Projection(sent.source, target, part, delay, port=port)
            )

    def finish(self, output: str, readout: Readout) -> Program:
        sent = self.sent[output]
        if sent.source not in self.populations:
            raise ModelError("The module's result passes no neurons.")
        output = self._delayed(sent) if sent.delays.any() else sent.source
        layers, links = tuple(self.populations.values()), tuple(self.projections)
        record = {TRAINED_IN_INTEGERS: True}
        return Program(self.port, layers, links, output, metadata=record, readout=readout)

    def _delayed(self, sent: _Sent) -> str:
        """The output block's own delay needs a layer to end at."""
        name, neurons = f"{sent.source}.delay", self.populations[sent.source]
        if neurons.binary:
            self.populations[name] = IntegerPopulation(name, neurons.shape, threshold=0)
        else:
            self.populations[name] = relay(name, neurons.shape, sent.scale)
        self._connect(sent, name, Sparse.diagonal(np.ones(neurons.size)))
        return name


def _check(
    program: Program, blocks: dict[str, Block], inputs: np.ndarray, actual: Run
) -> list[str]:
    """Compare each block's output. It gives notes on what the comparison could not show."""
    traces, silent, rounded = run(program, inputs, record="all").traces, [], []
    for name, block in blocks.items():
        layer = name + "_" * (name == program.input.name)
        if layer not in traces:
            continue
        expected = by_step(actual.calls[name].sent)
        ours = (
            traces[layer].output.reshape(expected.shape) / program.population(layer).message_scale
        )
        earlier = np.arange(ours.shape[1])[:, None] - block.delays()
        ours = np.take_along_axis(ours, np.maximum(earlier, 0)[None], axis=1) * (earlier >= 0)
        apart, size = np.abs(ours - expected).sum(), np.abs(expected).sum()
        if apart > _ROUNDING * size:
            raise ModelError(
                f"{name}: on the example, its output is not that of SLAYER's {block.kind} block "
                "in 24 bits.\nA subclass, a hook or a bias set by hand may have changed it, "
                "or its states overflow."
            )
        silent += [] if size else [name]
        rounded += [name] if apart else []
    remarks = {
        "never fired, so the check against torch was empty there.": silent,
        f"differ from torch by under {_ROUNDING:.0%}, where float32 loses bits.": rounded,
    }
    return [f"{', '.join(names)} {remark}" for remark, names in remarks.items() if names]

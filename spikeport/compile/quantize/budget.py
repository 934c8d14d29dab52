"""Spend an allowed loss of accuracy on fewer bits and fewer synapses."""

from typing import Any

import numpy as np

from spikeport.compile.quantize.layer import IntegerLayer
from spikeport.compile.quantize.quantizer import Quantizer, Solution
from spikeport.neuro_sim.run import run
from spikeport.support.errors import ModelError
from spikeport.targets.fit import weight_bytes

_SPARSITIES = (0.0, 0.3, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)
_FEWEST_BITS = 2
_LEAST_SAVING = 1e-3


def shrink(
    quantizer: Quantizer, bits: int, judged: Any, labels: np.ndarray | None, points: float
) -> Solution:
    """Step by step, take from the costliest layer a bit or a share of its weights.

    `judged` are samples that the quantizer has not seen. Every one of them that the float model
    gets right and the program gets wrong counts as lost; lucky gains count for nothing.
    """
    if quantizer.source.score_count == 1:
        raise ModelError(
            "The model has one score, so it picks no class and has no accuracy to spend.\n"
            "Choose the weight bits yourself; `sweep` shows what each width costs."
        )
    expected = run(quantizer.source, judged).predictions
    right = expected == (expected if labels is None else labels)

    def measure(layers: dict[str, IntegerLayer]) -> tuple[float, np.ndarray]:
        """The points lost; and each layer's bytes and operations."""
        program = quantizer.program(layers.values())
        result = run(program, judged)
        costs = [
            (
                sum(weight_bytes(program, each) for each in program.incoming(name)),
                result.counts[name].acs + result.counts[name].macs,
            )
            for name in layers
        ]
        return 100 * float(np.mean(right & (result.predictions != expected))), np.array(costs)

    layers, searches, harmless = quantizer.solve(bits, keep_searches=True)
    lost, costs = measure(layers)
    if lost > points:
        raise ModelError(
            f"With {bits}-bit weights and no pruning, {lost:.2f} points are lost already.\n"
            "Allow a larger drop, or fine-tune with spikeport.train.QuantizationAware."
        )
    totals = np.maximum(costs.sum(axis=0), 1)
    names = list(layers)
    settings = dict.fromkeys(names, (bits, 0))
    # Another scale for a layer that sends its voltage would change what its readers get.
    free = [n for n, s in searches.items() if not (s.population.graded and s.is_read)]
    moves = [(name, change) for name in free for change in ((-1, 0), (0, 1))]

    def promise(move: tuple[str, tuple[int, int]]) -> float:
        name, (_, prunes) = move
        memory, operations = costs[names.index(name)] / totals
        return float(operations / 3 + memory / 20 if prunes else memory / settings[name][0])

    while moves:
        move = name, (fewer, prunes) = max(moves, key=promise)
        width, level = settings[name][0] + fewer, settings[name][1] + prunes
        if width < _FEWEST_BITS or level == len(_SPARSITIES) or promise(move) < _LEAST_SAVING:
            moves.remove(move)
            continue
        quantizer.on_layer(name)
        layer = searches[name].solve(width, _SPARSITIES[level], thorough=False)
        trial = layers | {name: layer}
        lost, trial_costs = measure(trial)
        if lost > points or (overflowing := quantizer.overflowing(trial)).harmful:
            moves.remove(move)
        else:
            layers, costs, settings[name] = trial, trial_costs, (width, level)
            harmless = overflowing.harmless
    return Solution(layers, searches, harmless)

"""Which Lava process runs a convolution. The export holds only its kernel, whichever it is."""

from typing import Any

import numpy as np

from spikeport.graph import MAX_COUNT, Convolution, Neurons, Program, Projection, linear

_MOST_IN_SPARSE = 2**22  # synapses
_CONV_SUM_LIMIT = 2**23
_CONV_GEOMETRY_LIMIT = 2**7
_MANY_SPIKES = 255


def kernel_entry(
    program: Program, projection: Projection, weights: Convolution, delay: int
) -> dict[str, Any]:
    """The process and the geometry, as graph.json has them. `delay` is that of the synapses."""
    if not delay and _conv_is_exact(program, projection, weights):
        process = "Conv"
    else:
        process = "Sparse" if weights.synapses <= _MOST_IN_SPARSE else "Kernel"
    geometry = "input_shape", "output_size", "stride", "padding", "dilation", "groups"
    return {"process": process} | {name: getattr(weights, name) for name in geometry}


def _conv_is_exact(program: Program, projection: Projection, weights: Convolution) -> bool:
    """Lava's Conv shifts no sums, pads evenly, keeps its geometry in bytes, and wraps its sums."""
    source, target = program.node(projection.source), program.population(projection.target)
    in_loop = any(source in stage and target in stage for stage in program.stages())
    if in_loop or projection.exponent < 0 or len(target.neuron.ports) > 1:
        return False
    sizes = *weights.values.shape[2:], *weights.stride, *weights.padding, *weights.dilation
    if max(*sizes, weights.groups) >= _CONV_GEOMETRY_LIMIT or not linear.pads_evenly(weights):
        return False
    if source.graded:
        peak = MAX_COUNT
    else:
        peak = 1 if isinstance(source, Neurons) and source.binary else _MANY_SPIKES
    largest = int(np.abs(weights.values).sum(axis=(1, 2, 3)).max()) << projection.exponent
    return largest * peak < _CONV_SUM_LIMIT

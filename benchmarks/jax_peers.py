"""The same networks as one jitted scan in JAX, with brainevent's kernels for sparse synapses."""

import os
from collections.abc import Callable
from typing import Any

os.environ["PJRT_NPROC"] = "1"  # read once, when JAX starts its threads

import brainevent
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers import KEEP, Job
from benchmarks.workloads import Workload
from spikeport.graph import Dense, Projection, Sparse

_CHANNELS_LAST = "NHWC", "HWIO", "NHWC"


def _synapses(projection: Projection, dtype: Any) -> tuple[Callable[[Any, Any], Any], Any]:
    """A function of the spikes and the weights; and the weights, kept out of the compiled code."""
    weights = projection.weights
    if isinstance(weights, Sparse):
        rows = weights.to_matrix().T.tocsr()
        contents = (
            jnp.asarray(rows.data, dtype),
            jnp.asarray(rows.indices),
            jnp.asarray(rows.indptr),
        )
        matrix = brainevent.CSR(contents, shape=rows.shape)
        return lambda sent, kept: (brainevent.BinaryArray(sent[0] > 0) @ kept)[None], matrix
    values = jnp.asarray(weights.values * 2.0**projection.exponent, dtype)
    if isinstance(weights, Dense):
        return lambda sent, kept: _flat(sent) @ kept, values.T
    if weights.groups > 1:  # a shortcut
        return jnp.multiply, values.ravel()[0]
    stride, padding = weights.stride, [(each, each) for each in weights.padding]

    def convolve(sent: Any, kept: Any) -> Any:
        return jax.lax.conv_general_dilated(sent, kept, stride, padding, None, None, _CHANNELS_LAST)

    return convolve, values.transpose(2, 3, 1, 0)


def _flat(sent: Any) -> Any:
    return (sent.transpose(0, 3, 1, 2) if sent.ndim == 4 else sent).reshape(len(sent), -1)


def scanned(workload: Workload, dtype: str = "float32") -> Job:
    """The job gives the output's spikes, or every layer's if the input is a held image."""
    program, held = workload.program, workload.program.input.held
    functions, weights = zip(*(_synapses(each, dtype) for each in program.projections), strict=True)
    inputs = jnp.asarray(workload.inputs * np.float32(program.input.scale), dtype)
    inputs = inputs[:, 0].transpose(0, 2, 3, 1) if held else inputs.swapaxes(0, 1)
    at_rest = {
        each.name: jnp.zeros((len(workload.inputs), *each.shape[1:], each.shape[0]), dtype)
        for each in program.populations
    }

    @jax.jit
    def run(weights: Any, inputs: Any) -> Any:
        first_drive = functions[0](inputs, weights[0]) if held else None

        def step(carried: Any, frame: Any) -> Any:
            voltages, sent = dict(carried[0]), {"input": frame, **carried[1]}
            for layer in program.populations:
                name, incoming = layer.name, program.incoming(layer.name)
                if name.startswith("pool"):
                    window = 1, 2, 2, 1
                    source = sent[incoming[0].source]
                    sent[name] = jax.lax.reduce_window(
                        source, -jnp.inf, jax.lax.max, window, window, "VALID"
                    )
                    continue
                voltage = voltages[name] * KEEP
                for each in incoming:
                    at = program.projections.index(each)
                    is_ready = held and at == 0
                    voltage += (
                        first_drive if is_ready else functions[at](sent[each.source], weights[at])
                    )
                fired = voltage > float(layer.threshold)
                voltages[name], sent[name] = jnp.where(fired, 0, voltage), fired.astype(dtype)
            fed_back = {name: sent[name] for name in carried[1]}
            return (voltages, fed_back), [sent[x] for x in at_rest] if held else sent[
                program.output
            ]

        looping = {each.source: at_rest[each.source] for each in program.projections if each.delay}
        frames = None if held else inputs
        return jax.lax.scan(step, (at_rest, looping), frames, program.input.steps)[1]

    return lambda: jax.block_until_ready(run(weights, inputs))

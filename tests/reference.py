"""Slow, obvious restatements that the fast code is tested against."""

import numpy as np
import torch

from spikeport.graph import Convolution, Dense


def matrix_of(weights):
    """Any weights as a dense (targets, sources) array. A convolution is torch's."""
    if isinstance(weights, Dense):
        return weights.values.astype(float)
    if isinstance(weights, Convolution):
        basis = torch.eye(weights.shape[1], dtype=torch.float64).reshape(-1, *weights.input_shape)
        top, left = weights.padding
        padded = torch.nn.functional.pad(basis, (left, 12, top, 12))
        kernel = torch.tensor(weights.values.astype(float))
        full = torch.conv2d(
            padded, kernel, None, weights.stride, 0, weights.dilation, weights.groups
        )
        height, width = weights.output_size
        return full[:, :, :height, :width].flatten(1).numpy().T
    matrix = np.zeros(weights.shape)
    for source in range(weights.shape[1]):
        for synapse in range(weights.starts[source], weights.starts[source + 1]):
            matrix[weights.targets[synapse], source] += weights.values[synapse]
    return matrix


def count_operations(graph, sent):
    """(ACs, MACs) by layer, one message at a time. `sent` is (samples, steps, neurons) by name."""
    counts = {}
    for population in graph.populations:
        acs = macs = 0
        for projection in graph.incoming(population.name):
            matrix, activity = matrix_of(projection.weights), sent[projection.source]
            for sample, step, source in np.argwhere(activity):
                if step + projection.delay < activity.shape[1]:
                    synapses = np.count_nonzero(matrix[:, source])
                    if graph.node(projection.source).graded:
                        macs += synapses
                    else:
                        acs += synapses * int(activity[sample, step, source])
        counts[population.name] = acs, macs
    return counts

"""LIF neurons whose threshold rises with each spike, as in Bellec et al. 2018."""

from spikeport.neurons.symbols import State, Value, decay, neuron, where


@neuron(
    states={"voltage": 0.0, "adaptation": 0.0},
    parameters={"keep": 0.9, "threshold": 1.0, "adaptation_keep": 0.98, "jump": 0.2},
)
def adaptive_threshold_lif(n: State, drive: Value) -> Value:
    voltage = decay(n.voltage, n.keep) + drive
    adaptation = decay(n.adaptation, n.adaptation_keep)
    spike = voltage > n.threshold + adaptation
    n.voltage = where(spike, 0, voltage)
    n.adaptation = adaptation + spike * n.jump
    return spike

"""LIF neurons with a second threshold below zero, at which they send a spike of -1."""

from spikeport.neurons.symbols import State, Value, decay, neuron, where


@neuron(
    states={"current": 0.0, "voltage": 0.0},
    parameters={
        "keep": 0.9,
        "current_keep": 0.0,
        "threshold": 1.0,
        "lower_threshold": -1.0,
        "bias": 0.0,
    },
    sends="signed spikes",
)
def ternary_lif(n: State, drive: Value) -> Value:
    n.current = decay(n.current, n.current_keep) + drive
    voltage = decay(n.voltage, n.keep) + n.current + n.bias
    spike = (voltage > n.threshold) - (voltage < n.lower_threshold)
    n.voltage = where(abs(spike), 0, voltage)
    return spike

"""LIF neurons with an adaptation current, fed by the voltage (`coupling`) and spikes (`jump`)."""

from spikeport.neurons.symbols import State, Value, decay, neuron, where


@neuron(
    states={"voltage": 0.0, "adaptation": 0.0},
    parameters={
        "keep": 0.9,
        "threshold": 1.0,
        "adaptation_keep": 0.95,
        "coupling": 0.01,
        "jump": 0.05,
    },
)
def adaptive_current_lif(n: State, drive: Value) -> Value:
    voltage = decay(n.voltage, n.keep) + drive - n.adaptation
    spike = voltage > n.threshold
    n.voltage = where(spike, 0, voltage)
    # From the new voltage: from the old one, a strong coupling would make the oscillation grow.
    n.adaptation = decay(n.adaptation, n.adaptation_keep) + n.coupling * n.voltage + spike * n.jump
    return spike

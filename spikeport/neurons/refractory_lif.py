"""LIF neurons that ignore their input for some steps after each spike."""

from spikeport.neurons.symbols import State, Value, decay, maximum, neuron, where


@neuron(
    states={"voltage": 0.0, "steps_left": 0},
    parameters={"keep": 0.9, "threshold": 1.0, "refractory_steps": 2},
)
def refractory_lif(n: State, drive: Value) -> Value:
    awake = n.steps_left <= 0
    voltage = where(awake, decay(n.voltage, n.keep) + drive, 0)
    spike = awake & (voltage > n.threshold)
    n.voltage = where(spike, 0, voltage)
    n.steps_left = where(spike, n.refractory_steps, maximum(n.steps_left - 1, 0))
    return spike

"""A ReLU that sends its value as an event, and nothing at or below its threshold."""

from spikeport.neurons.symbols import State, Value, neuron, where


@neuron(parameters={"threshold": 0.0}, sends="events")
def graded_relu(n: State, drive: Value) -> Value:
    return where(drive > n.threshold, drive, 0)

"""Izhikevich's 2003 model, by forward Euler, in millivolts and milliseconds.

`a` to `d` have the paper's meaning. The defaults are its regular spiking cell.
"""

from spikeport.neurons.symbols import State, Value, neuron, where


@neuron(
    states={"voltage": -65.0, "recovery": -13.0},
    parameters={"a": 0.02, "b": 0.2, "c": -65.0, "d": 8.0, "peak": 30.0, "dt": 1.0},
)
def izhikevich(n: State, drive: Value) -> Value:
    slope = (0.04 * n.voltage + 5) * n.voltage + 140 - n.recovery + drive
    voltage = n.voltage + n.dt * slope
    recovery = n.recovery + n.dt * n.a * (n.b * n.voltage - n.recovery)
    spike = voltage >= n.peak
    n.voltage = where(spike, n.c, voltage)
    n.recovery = where(spike, recovery + n.d, recovery)
    return spike

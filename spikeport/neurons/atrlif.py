"""LIF neurons with an adaptive threshold and a refractory term: Lava's ATRLIF, SLAYER's ALIF."""

from spikeport.neurons.symbols import State, Value, decay, neuron, where


@neuron(
    states={"current": 0.0, "voltage": 0.0, "adaptation": 0.0, "refractory": 0.0},
    parameters={
        "keep": 0.9,
        "current_keep": 0.0,
        "threshold": 1.0,
        "adaptation_keep": 0.98,
        "jump": 0.2,
        "refractory_keep": 0.9,
        "bias": 0.0,
    },
)
def atrlif(n: State, drive: Value) -> Value:
    """The voltage is never reset. A spike adds twice the threshold to what is held against it."""
    n.current = decay(n.current, n.current_keep) + drive
    n.voltage = decay(n.voltage, n.keep) + n.current + n.bias
    adaptation = decay(n.adaptation, n.adaptation_keep)
    refractory = decay(n.refractory, n.refractory_keep)
    threshold = n.threshold + adaptation
    spike = n.voltage - refractory >= threshold
    n.refractory = where(spike, refractory + 2 * threshold, refractory)
    n.adaptation = adaptation + spike * n.jump
    return spike

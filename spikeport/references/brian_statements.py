"""A layer's step as Brian2 statements, in 64 bits and with no arithmetic taken from the engine.

The native LIF is written out by hand from the chip's description, so that it also checks our
definition of that neuron. Any other neuron is translated operation by operation.
"""

from typing import Any, NamedTuple

from spikeport.graph import GeneralIntegerPopulation, IntegerNeurons, IntegerPopulation
from spikeport.graph.program import REGISTERS
from spikeport.neurons.definition import initial


class Statements(NamedTuple):
    """`code` reads `drive_0` and so on, and `fresh` at a sample's first step. It sets `message`.

    `variables` have their first values, and `states` gives the variable of each of the neuron's.
    """

    code: str
    variables: dict[str, Any]
    states: dict[str, str]


def statements_of(population: IntegerNeurons) -> Statements:
    if isinstance(population, IntegerPopulation):
        return _lif(population)
    return _translated(population)


# Lava's registers are 32 bits wide, which shows once the single fold no longer holds u.
_INTEGRATE = """
u = fresh * initial_current + (1 - fresh) * u
v = fresh * initial_voltage + (1 - fresh) * v
before = v
kept_u = (1 - 2 * int(u < 0)) * ((abs(u) * (4095 - current_decay)) // 4096)
raw_u = (kept_u + 64 * drive_0 + 2147483648) % 4294967296 - 2147483648
u = raw_u - 16777216 * int(raw_u > 8388608) + 16777216 * int(raw_u <= -8388608)
kept_v = (1 - 2 * int(v < 0)) * ((abs(v) * (4096 - voltage_decay)) // 4096)
raw_v = (kept_v + u + bias_mantissa * bias_factor + 2147483648) % 4294967296 - 2147483648
v = clip(raw_v, -8388607, 8388607)
"""

_AFTER_RESET = {
    "value": "(v + int({spikes} > 0) * (reset_level - v))",
    "subtract": "(v - {spikes} * reset_level)",
    "none": "v",
}


def _firing_statements(population: IntegerPopulation) -> str:
    firing = population.firing
    if firing is None:
        return f"v = clip(v, floor_level, 8388607)\nmessage = v // {2**population.message_shift}"
    past = ">= 64 * threshold" if firing.inclusive else "> 64 * threshold"
    reset = _AFTER_RESET[firing.reset]
    compared = "v" if firing.timing == "now" else reset.format(spikes=f"int(before {past})")
    spikes = f"int(compared {past})"
    if firing.max_spikes > 1:
        spikes = f"clip(compared // (64 * threshold), 0, {firing.max_spikes})"
    after = "compared" if firing.timing == "next" else reset.format(spikes="message")
    return f"compared = {compared}\nmessage = {spikes}\nv = clip({after}, floor_level, 8388607)"


def _lif(population: IntegerPopulation) -> Statements:
    variables = {register: getattr(population, register) for register in REGISTERS}
    variables["floor_level"] = variables.pop("floor")
    variables["bias_factor"] = 2 ** variables.pop("bias_exponent")
    return Statements(
        _INTEGRATE + _firing_statements(population),
        variables | dict.fromkeys(("u", "v", "before"), 0),
        {"current": "u", "voltage": "v"},
    )


def _wrapped(expression: str) -> str:
    return f"({expression} + 2147483648) % 4294967296 - 2147483648"


# Brian2's literals and comparisons have fewer bits, and `one` widens them.
_EXPRESSIONS = {
    "constant": "one * {argument}",
    "add": _wrapped("{0} + {1}"),
    "subtract": _wrapped("{0} - {1}"),
    "multiply": _wrapped("{0} * {1}"),
    "absolute": _wrapped("abs({0})"),
    "quotient": "{0} // ({1} + int({1} < 1) * (1 - {1}))",
    "minimum": "{0} + int({1} < {0}) * ({1} - {0})",
    "maximum": "{0} + int({1} > {0}) * ({1} - {0})",
    "greater": "one * int({0} > {1})",
    "at_least": "one * int({0} >= {1})",
    "where": "{2} + int({0} != 0) * ({1} - {2})",
    "product": "clip(({0} * {1} + 2**{argument} // 2) // 2**{argument}, -2147483648, 2147483647)",
    "decay": "clip((1 - 2 * int({0} * {1} < 0)) * (abs({0} * {1}) // 2**{argument}), "
    "-2147483648, 2147483647)",
    "shift_left": _wrapped("{0} * 2**clip({1}, 0, 31)"),
    "shift_right": "{0} // 2**clip({1}, 0, 31)",
    "low_bits": "{0} % 2**{argument}",
    "saturate": "clip({0}, -{argument}, {argument})",
    "fold": "{0} + one * 2**{argument} "
    "* (int(2 * {0} <= -2**{argument}) - int(2 * {0} > 2**{argument}))",
}


def _translated(population: GeneralIntegerPopulation) -> Statements:
    """Variables are numbered, so that no name from a file becomes code."""
    neuron = population.neuron
    groups = {"drive": neuron.ports, "state": neuron.states, "parameter": neuron.parameters}
    called = {name: f"{x}_{at}" for x, names in groups.items() for at, name in enumerate(names)}
    states = {name: called[name] for name in neuron.states}
    lines = [
        f"{own} = fresh * {called[initial(name)]} + (1 - fresh) * {own}"
        for name, own in states.items()
    ]
    for number, (kind, operands, argument) in enumerate(neuron.operations):
        values = (f"value_{each}" for each in operands)
        expression = (
            f"one * {called[argument]}"
            if kind == "read"
            else _EXPRESSIONS[kind].format(*values, argument=argument)
        )
        lines.append(f"value_{number} = {expression}")
    results = zip((*states.values(), "message"), (*neuron.updates, neuron.message), strict=True)
    lines += [f"{variable} = value_{number}" for variable, number in results]
    variables = {called[name]: values for name, values in population.parameters.items()}
    return Statements(
        "\n".join(lines), variables | dict.fromkeys(states.values(), 0) | {"one": 1}, states
    )

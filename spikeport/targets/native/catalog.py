"""Every native neuron, and which of them a population is."""

from spikeport.graph import FloatNeurons, IntegerNeurons, Program
from spikeport.targets.native.atrlif import ATRLIF
from spikeport.targets.native.base import LavaProcess, Native
from spikeport.targets.native.graded_relu import GRADED_RELU
from spikeport.targets.native.lif import LIF
from spikeport.targets.native.resonate_and_fire import RESONATE_AND_FIRE, RESONATE_AND_RESET
from spikeport.targets.native.sigma_delta import DELTA, LINEAR_SIGMA_DELTA, SIGMA, SIGMA_DELTA
from spikeport.targets.native.ternary_lif import TERNARY_LIF

NATIVES = (
    LIF,
    TERNARY_LIF,
    ATRLIF,
    RESONATE_AND_FIRE,
    RESONATE_AND_RESET,
    SIGMA,
    DELTA,
    SIGMA_DELTA,
    LINEAR_SIGMA_DELTA,
    GRADED_RELU,
)


def native_of(population: IntegerNeurons) -> Native | None:
    return next((each for each in NATIVES if each.matches(population)), None)


def native_for(population: FloatNeurons) -> Native | None:
    """The one that these float neurons convert to."""
    found = (each for each in NATIVES if each.conversion and each.conversion.matches(population))
    return next(found, None)


def accumulates(population: FloatNeurons) -> bool:
    native = native_for(population)
    return bool(native and native.conversion and native.conversion.accumulates)


def stock_process(population: IntegerNeurons) -> LavaProcess | None:
    """The process of Lava's own that expresses these neurons, if there is one."""
    native = native_of(population)
    if native is None or not native.holds(population.parameters):
        return None
    return native.process(population.parameters)


def caveats(program: Program) -> list[str]:
    """What the user should be told of the native layers, once for all that it applies to."""
    layers: dict[str, list[str]] = {}
    for each in program.populations:
        if (native := native_of(each)) and (caveat := native.caveat(each.parameters)):
            layers.setdefault(caveat, []).append(each.name)
    return [f"{', '.join(names)}: {caveat}" for caveat, names in layers.items()]

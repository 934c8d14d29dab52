"""All that is known of a chip, as data. `spikeport.targets` has the chips and their rules."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from spikeport.graph.arrays import set_fields
from spikeport.support.errors import SpikeportError, check_choice

Rounding = Literal["nearest", "toward zero"]

# The engine adds in 32 bits. A sum needs room for its exponent there, and a state for a few terms.
_WIDTHS = {
    "max_weight_bits": range(2, 17),
    "sum_bits": range(12, 25),
    "state_bits": range(16, 27),
    "constant_bits": range(8, 17),
}
_NATIVE_WIDTHS = 16, 24


@dataclass(frozen=True)
class Costs:
    """Prices in pJ. None means that the table does not price it, not that it is free.

    `memory_pj` is for fetching one weight, which every AC and MAC does.
    """

    name: str
    source: str
    ac_pj: float
    mac_pj: float | None = None
    update_pj: float | None = None
    spike_pj: float | None = None
    memory_pj: float | None = None

    def synaptic_pj(self, acs: Any, macs: Any) -> Any:
        if self.mac_pj is None and (macs.any() if hasattr(macs, "any") else macs):
            raise SpikeportError(
                f"This model multiplies graded values, and {self.name} has no price for a MAC.\n"
                "Use a TOML cost table that gives mac_pj."
            )
        return acs * float(self.ac_pj) + macs * float(self.mac_pj or 0)


@dataclass(frozen=True)
class Target:
    """A limit of None is unknown, and is not checked.

    Widths: a weight has `max_weight_bits`, and a port's sum `sum_bits`. `weight_exponents` also
    allows separate excitatory and inhibitory weights. Without it, a weight is a whole number from
    -256 to 254 and a bias a multiple of 64.

    Neurons: those among `native_neurons` get the chip's own integer rules. With `microcode`, any
    other gets fixed point with `state_bits`, `constant_bits` and the `rounding` of its products.

    Timing: where it is `pipelined`, a projection takes a step by itself, as in Lava. Its synapses
    add up to `max_delay` more.

    With `netx_file`, the program must be one that a .net file holds. Its output layer may then be
    stock neurons that never fire, whose voltage the host reads.
    """

    name: str
    source: str
    cores_per_chip: int | None = None
    neurons_per_chip: int | None = None
    synapses_per_chip: int | None = None
    neurons_per_core: int | None = None
    bytes_per_core: int | None = None
    axons_in_per_core: int | None = None
    axons_out_per_core: int | None = None
    max_weight_bits: int = 8
    max_delay: int = 62
    weight_exponents: bool = True
    graded_spikes: bool = True
    microcode: bool = True
    netx_file: bool = False
    pipelined: bool = True
    sum_bits: int = 16
    state_bits: int = 24
    constant_bits: int = 16
    rounding: Rounding = "nearest"
    native_neurons: tuple[str, ...] = ("lif",)
    prices: Costs | None = None

    def __post_init__(self) -> None:
        check_choice("rounding", self.rounding, get_args(Rounding))
        set_fields(self, native_neurons=tuple(map(str, self.native_neurons)))
        for name, allowed in _WIDTHS.items():
            if (value := getattr(self, name)) not in allowed:
                raise SpikeportError(
                    f"A target's {name} must be {allowed[0]} to {allowed[-1]}, not {value}."
                )

        if self.native_neurons and (self.sum_bits, self.state_bits) != _NATIVE_WIDTHS:
            raise SpikeportError(
                "The native neurons have 16-bit sums and 24-bit states.\n"
                "For other widths, set native_neurons = []."
            )

    @property
    def sum_limit(self) -> int:
        return (1 << self.sum_bits - 1) - 1

    @property
    def state_limit(self) -> int:
        return (1 << self.state_bits - 1) - 1


# What a Program has when it was built by hand, or read from a format that names no chip.
UNSPECIFIED = Target("unspecified", "no chip's limits")

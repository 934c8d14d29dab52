"""Which of a Program's layers cannot overflow, however long the run."""

from collections.abc import Mapping

from spikeport.compile.quantize.bounds import Sender, bound_drive
from spikeport.compile.quantize.neuron_rules import never_overflows
from spikeport.graph import Program


def provable_layers(program: Program, port: Sender) -> list[str]:
    """For input within the port's peak. What bursts and voltages reach is only estimated."""
    senders = {each.name: Sender.assumed(each) for each in program.populations if each.binary}
    senders[program.input.name] = port
    return [
        each.name
        for each in program.populations
        if all(projection.source in senders for projection in program.incoming(each.name))
        and never_overflows(each, bound_drive(program.incoming(each.name), senders), program.target)
    ]


def proved_layers(program: Program) -> list[str]:
    """Those of the layers that the program calls proved for which its integers bear that out."""
    record = program.metadata.get("quantization")
    claimed = record.get("overflow_proved", ()) if isinstance(record, Mapping) else ()
    provable = provable_layers(program, Sender.of_port(program.input))
    return [name for name in provable if name in claimed]

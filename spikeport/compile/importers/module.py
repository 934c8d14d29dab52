"""Import a torch module. Torch itself is loaded only when one is given."""

from typing import Any

from spikeport.data.events import Events
from spikeport.data.samples import as_array
from spikeport.graph import Network, Program
from spikeport.support.errors import require_extra
from spikeport.support.notes import announce


def from_torch(
    module: Any,
    example: Any,
    *,
    graded: bool | None = None,
    output: str | int | None = None,
    samples_first: bool = False,
) -> Network | Program:
    """Import a torch module with its readout, and check it. The module is left as it was.

    `example` is shaped (samples, steps, *shape). One that looks time first is refused, unless
    `samples_first` confirms it. It shows whether the input is spikes or real values, unless
    `graded` says so. `output` is a place or key in the module's result, or names a layer.

    SLAYER's blocks train on the chip's integers, so a module of those gives a Program at once.
    """
    require_extra("torch", "torch")
    from spikeport.compile.importers.pytorch.read import Options, read_module
    from spikeport.compile.importers.slayer.read import has_blocks, read_slayer

    example = example[:2] if isinstance(example, Events) else example
    read = read_slayer if has_blocks(module) else read_module
    network = read(module, as_array(example), Options(graded, output, samples_first))
    announce(network.notes)
    return network

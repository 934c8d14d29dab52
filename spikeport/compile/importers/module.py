"""Import a torch module. Torch itself is loaded only when one is given."""

from typing import Any

from spikeport.data.events import Events
from spikeport.data.samples import as_array
from spikeport.graph import Network
from spikeport.support.errors import require_extra
from spikeport.support.notes import announce


def from_torch(
    module: Any, example: Any, *, graded: bool | None = None, output: str | None = None
) -> Network:
    """Import a torch module, and check the import against it. The module is left as it was.

    `example` is shaped (samples, steps, *shape). Fractions or negative values in it make the input
    graded, unless `graded` says otherwise. `output` names a layer to use in place of the result.
    """
    require_extra("torch", "torch")
    from spikeport.compile.importers.pytorch.read import read_module

    example = example[:2] if isinstance(example, Events) else example
    network = read_module(module, as_array(example), graded, output)
    announce(network.notes)
    return network

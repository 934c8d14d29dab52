"""A quick run that notes which call feeds which, tensor by tensor. `loops` reads it."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from spikeport.compile.importers.pytorch.equations.formulas import STEPS
from spikeport.compile.importers.pytorch.names import (
    CASTS,
    IGNORING_VALUES,
    WRITES,
    TorchCall,
    tensors_in,
)
from spikeport.compile.importers.pytorch.sites import Site
from spikeport.compile.importers.pytorch.watcher import Watcher
from spikeport.graph.scoring import ACTIVATIONS

NEURONS = "neurons"  # the operation of a module whose equations are known


class Settings(NamedTuple):
    """What would tell a call from the same one in another layer."""

    numbers: tuple[float, ...] = ()
    parameters: tuple[int, ...] = ()  # by identity


class Event(NamedTuple):
    """A call that depends on the input. `inputs` are the numbers of earlier events.

    If it is `activated`, one of a readout's functions lies between it and any spikes.
    """

    site: Site
    inputs: tuple[int, ...]
    settings: Settings
    activated: bool


class Survey(Watcher):
    """`visited` has each site's events, with None for a visit that did not depend on the input.

    `values` keeps every result of the sites that are `tapped`.
    """

    def __init__(self, inputs: Tensor, tapped: Collection[Site] = ()) -> None:
        super().__init__()
        self.events = [Event(Site("input"), (), Settings(), False)]
        self.visited: dict[Site, list[int | None]] = defaultdict(list)
        self.values: dict[Site, list[Tensor]] = {site: [] for site in tapped}
        self._writers = WeakIdKeyDictionary({inputs: 0})

    def writer(self, tensor: Tensor) -> int | None:
        """The event that last wrote to it or to a view of it, if it depends on the input."""
        number: int | None = self._writers.get(_storage(tensor))
        return number

    def watch(self, call: TorchCall) -> Any:
        name = call.name
        reads = call.tensors
        if name in CASTS or name.endswith("_as"):
            reads = reads[:1]
        inputs = [] if name in IGNORING_VALUES else [self.writer(each) for each in reads]
        site, _ = self.visit(name)
        result = call.run()
        results = call.args[:1] if name in WRITES else tensors_in(result)
        if not results:
            return result
        if site in self.values:
            self.values[site].append(results[0].clone())
        is_view = results[0]._base is not None and results[0] is not next(iter(reads), None)
        if is_view and reads and results[0]._base is _storage(reads[0]):
            return result
        self.note(site, inputs, results, _settings(call, reads, inputs))
        return result

    def note(
        self,
        site: Site,
        inputs: list[int | None],
        results: Collection[Tensor],
        settings: Settings | None = None,
    ) -> None:
        known = tuple(each for each in inputs if each is not None)
        self.visited[site].append(len(self.events) if known else None)
        if not known:
            return
        activated = site.operation in ACTIVATIONS or any(self.events[x].activated for x in known)
        activated &= site.operation not in (*STEPS, NEURONS)
        for each in results:
            self._writers[_storage(each)] = len(self.events)
        self.events.append(Event(site, known, settings or Settings(), activated))


def _storage(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _settings(call: TorchCall, reads: list[Tensor], inputs: list[int | None]) -> Settings:
    fixed = [tensor for tensor, writer in zip(reads, inputs, strict=False) if writer is None]
    numbers = [each for each in call.args if isinstance(each, int | float)]
    numbers += [each.item() for each in fixed if each.numel() == 1]
    return Settings(tuple(numbers), tuple(id(x) for x in fixed if isinstance(x, nn.Parameter)))

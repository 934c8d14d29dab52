"""Put each torch call on the tape. One that is not understood spoils what it makes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from spikeport.compile.importers.circuit import LayerError
from spikeport.compile.importers.pytorch.elementwise import Elementwise, Turn, as_scaling
from spikeport.compile.importers.pytorch.equations.formulas import ELEMENTWISE
from spikeport.compile.importers.pytorch.escapes import ESCAPES, Escape, calling_line
from spikeport.compile.importers.pytorch.loops import Schedule
from spikeport.compile.importers.pytorch.names import (
    CASTS,
    IGNORING_VALUES,
    MOVES,
    WRITES,
    TorchCall,
    tensors_in,
)
from spikeport.compile.importers.pytorch.operations import Operations
from spikeport.compile.importers.pytorch.products import Obstacle
from spikeport.compile.importers.pytorch.sites import Site
from spikeport.compile.importers.pytorch.tape import Call, Tape, refusal
from spikeport.compile.importers.pytorch.watcher import Watcher
from spikeport.graph import MAX_COUNT
from spikeport.support.errors import ModelError

_COPIES = ("clone", "detach", "data", "contiguous")


class Recorder(Watcher):
    """Records the torch calls made inside it. `schedules` has the sites of loops: None for one
    that does not run once a step.

    `escapes` are where values leave torch for Python. `overshoots` says that a slice of time asked
    for more steps than there were, and so would cut a longer run.
    """

    def __init__(
        self,
        operations: Operations,
        elementwise: Elementwise,
        schedules: Mapping[Site, Schedule | None],
        graded_input: bool,
    ) -> None:
        super().__init__()
        self.tape: Tape = operations.tape
        self.operations, self.elementwise, self.schedules = operations, elementwise, schedules
        self.graded_input = graded_input
        self.escapes: set[Escape] = set()
        self.overshoots = False
        self.obstacle: LayerError | None = None
        self._site, self._visit = Site(""), 0

    def watch(self, given: TorchCall) -> Any:
        name, args, kwargs = given.name, given.args, given.kwargs
        bounds = _slice_bounds(args[1]) if name in ("getitem", "setitem") else []
        tracked = self.tape.follows(args, kwargs, bounds)
        if tracked and given.function.__name__ in ESCAPES:
            self.escapes.add(Escape(given.function.__name__, *calling_line()))
            return given.run()
        if name in IGNORING_VALUES:
            if name in ("zero", "fill") and args[0] in self.tape.shadows:
                self.tape.shadows[args[0]].zero_()
            return given.run()
        if tracked or self.schedules:
            self._site, self._visit = self.visit(name)
        turn = self._turn()
        if name in ELEMENTWISE and (tracked or turn) and not self._only_masks(given, turn):
            return self._compute(given, turn)
        if name == "batch_norm" and turn and turn.role and (scaling := as_scaling(given)):
            return self._compute(scaling, turn)
        if not tracked or (name.endswith("_as") and args[0] not in self.tape.shadows):
            return given.run()
        if name in ("getitem", "setitem", "index_select", "gather", "narrow") and (
            self.tape.follows(args[1:2] if name == "setitem" else args[1:], kwargs, bounds)
        ):
            result = given.run()
            chosen = args[0] if name == "setitem" else result
            self._spoil("it indexes by values that depend on the input.", tracked, chosen)
            return result
        if name in WRITES:
            return self._assign(given)

        call, problem = None, f"`{name}` is not something that a synapse or a neuron can do."
        is_move = name in MOVES or name in CASTS
        if not is_move and not any(map(self.tape.depends_on_input, tracked)):
            return given.run()
        try:
            call = None if is_move else self.operations.plan(name, given.function, args, kwargs)
        except ModelError as error:
            problem = str(error)
            if isinstance(error, Obstacle) and not self.obstacle:
                self.obstacle = LayerError(f"{self.place[-1]}: {self._site.citing(problem)}")
        result = given.run()
        if call is not None:
            self._record(call, problem, tracked, result)
        elif name in CASTS or "dropout" in name:
            self._cast(given, result)
        elif not self._move(name, given.function, args, kwargs, result):
            self._spoil(problem, tracked, result)
        return result

    def _turn(self) -> Turn | None:
        schedule = self.schedules.get(self._site)
        if schedule is None or self._visit >= schedule.visits:
            return None
        return Turn(*schedule.use_and_step(self._visit), schedule.role)

    def _only_masks(self, given: TorchCall, turn: Turn | None) -> bool:
        """A fixed mask outside any neuron only moves values, and may differ from step to step."""
        if given.name not in ("where", "masked_fill") or len(given.args) != 3:
            return given.name == "where" and len(given.args) == 1
        mask = given.args[given.name == "masked_fill"]
        return mask not in self.tape.shadows and not (turn and turn.role)

    def _compute(self, given: TorchCall, turn: Turn | None) -> Any:
        if given.name in ("eq", "ne") and given.args[-1] is None:
            return given.run()
        target = given.kwargs.get("out")
        kwargs = {key: value for key, value in given.kwargs.items() if key != "out"}
        try:
            call = self.elementwise.plan(given._replace(kwargs=kwargs), turn)
        except ModelError as error:
            result = given.run()
            self._spoil(str(error), self.tape.follows(given.args, kwargs), result)
            return result
        result = given.run()
        if call and torch.is_tensor(result):
            self._add(call, result)
        elif target is not None:
            self.tape.writable(target).zero_()
        return result

    def _add(self, call: Call, result: Tensor) -> None:
        site, turn = self._site, self._turn()
        call.where, call.site, call.visit = self.place[-1], site, self._visit
        if turn and not (call.rows and call.rows.time_axes):
            call.lane = site, turn.use
        call.is_out_of_step = site in self.schedules and not turn
        self.tape.add(call, result)

    def _record(self, call: Call, problem: str, tracked: list[Tensor], result: Any) -> None:
        if isinstance(result, tuple):  # `max` gives values and indices, and the call is one of them
            wanted = call.stage is not None and call.stage.kind == "argmax"
            self._spoil(problem, tracked, result[not wanted])
            result = result[wanted]
        self._add(call, result)

    def _spoil(self, problem: str, tracked: list[Tensor], result: Any) -> None:
        if tensors := tensors_in(result):
            operands = [self.tape.whole(each) for each in tracked if each.numel()]
            for tensor in tensors:
                self._add(Call(refusal(problem), operands, is_spoiled=True), tensor)

    def _assign(self, given: TorchCall) -> Any:
        target, *index, value = given.args
        shadow = self.tape.shadow(value) if torch.is_tensor(value) else 0
        if given.name == "set":
            self.tape.shadows[target] = shadow
        else:
            given.function(self.tape.writable(target), *index, shadow)
        return given.run()

    def _cast(self, call: TorchCall, result: Any) -> None:
        given = call.args[0]
        if given not in self.tape.shadows or result is given or not torch.is_tensor(result):
            return
        is_same = given.dtype == torch.bool or torch.equal(result.double(), given.double())
        if is_same and self._loses_nothing(given, result):
            self.tape.copy(given, result)
        elif result.is_floating_point():
            problem = f"its `{call.name}` changes values, which a synapse cannot do."
            self._spoil(problem, [given], result)
        else:
            name = "nonzero_values" if result.dtype == torch.bool else "trunc"
            rounding = call._replace(name=name, args=(given,), kwargs={})
            if planned := self.elementwise.plan(rounding, self._turn()):
                self._add(planned, result)

    def _loses_nothing(self, given: Tensor, result: Tensor) -> bool:
        """On any input: the example's values may be whole by chance."""
        if result.is_floating_point() or given.dtype == torch.bool:
            return True
        if not given.is_floating_point() and result.dtype != torch.bool:
            return True
        calls, port = self.tape.whole(given).calls, self.tape.calls[0]
        if port in calls and (self.graded_input or result.dtype == torch.bool):
            return False
        most = 1 if result.dtype == torch.bool else MAX_COUNT
        return all(call is port or 0 < call.most_spikes <= most for call in calls)

    def _move(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, result: Any
    ) -> bool:
        """Carry shadows through a call that only moves values."""
        if name in _COPIES:
            if result is not args[0]:
                self.tape.copy(args[0], result, is_view=name in ("detach", "data"))
            return True
        if name == "masked_fill" and len(args) == 3:
            moved = function(self.tape.shadow(args[0]), args[1], 0)
        elif name == "where" and len(args) == 3:
            choices = (self.tape.shadow(torch.as_tensor(each)) for each in args[1:])
            moved = torch.where(args[0], *choices)
        elif name in MOVES and args:
            data, *options = args
            if name == "pad":
                options, kwargs = options[:2], kwargs | {"value": None}
            if name == "getitem":
                self.overshoots |= self._overshoots(data, options[0])
            moved = function(tree_map(self.tape.shadow, data), *options, **kwargs)
        else:
            return False
        for tensor, shadow in zip(tensors_in(result), tensors_in(moved), strict=True):
            self.tape.shadows[tensor] = shadow
        return True

    def _overshoots(self, data: Tensor, index: object) -> bool:
        parts = [each for each in _parts(index) if each is not None]
        first_axis = 0
        for place, part in enumerate(parts):
            if part is Ellipsis:
                first_axis = data.ndim - len(parts)
            axis = first_axis + place
            if any(abs(bound) > data.shape[axis] for bound in _slice_bounds(part)) and (
                axis in self.tape.rows(self.tape.shadow(data)).time_axes
            ):
                return True
        return False


def _parts(index: object) -> tuple[object, ...]:
    return index if isinstance(index, tuple) else (index,)


def _slice_bounds(index: object) -> list[int]:
    slices = (each for each in _parts(index) if isinstance(each, slice))
    return [end for each in slices for end in (each.start, each.stop) if end is not None]

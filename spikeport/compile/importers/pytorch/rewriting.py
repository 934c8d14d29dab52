"""Make some torch calls out of plainer ones, which the watcher then sees in their place."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from spikeport.compile.importers.pytorch.equations.formulas import ELEMENTWISE
from spikeport.compile.importers.pytorch.names import TorchCall

_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


class _Selection(NamedTuple):
    """A tensor that is `whole[mask]`."""

    whole: Tensor
    mask: Tensor


class Rewriter:
    """`v[mask] -= 1` becomes `v = where(mask, v - 1, v)`, and a fused RNN becomes its loop."""

    def __init__(self, watcher: TorchFunctionMode) -> None:
        self.watcher = watcher
        self.selections = WeakIdKeyDictionary()
        self.masks = WeakIdKeyDictionary()  # by the first of the indices that `nonzero` gave

    def result_of(self, call: TorchCall) -> Any:
        """NotImplemented for a call that is to be watched as it is."""
        name, args = call.name, call.args
        if getattr(call.function, "namespace", "aten") != "aten":
            with self.watcher:
                return _opened(call)
        if name in ("getitem", "setitem") and (mask := self._mask(*args[:2])) is not None:
            return self._select(call, mask) if name == "getitem" else self._assign(call, mask)
        if name in ELEMENTWISE and self.selections and any(map(self._is_selection, call.args)):
            return self._on_selections(call)
        if name in ("where", "nonzero") and len(args) == 1:
            indices = call.run()
            if isinstance(indices, tuple):
                with self.watcher:
                    self.masks[indices[0]] = args[0] != 0
                return indices
        if name == "rnn_relu" and len(args) == 9 and args[4] == 1 and not args[7]:
            with self.watcher:
                return _relu_rnn(args[0], args[1], args[2], batch_first=args[8])
        if name == "addmm" and len(args) == 3 and not call.kwargs:
            with self.watcher:
                return args[0] + torch.matmul(args[1], args[2])
        return NotImplemented

    def _mask(self, tensor: Tensor, index: Any) -> Tensor | None:
        if isinstance(index, tuple) and len(index) == tensor.ndim and index:
            index = self.masks.get(index[0]) if isinstance(index[0], Tensor) else None
        fits = isinstance(index, Tensor) and index.shape == tensor.shape
        return index if fits and index.dtype == torch.bool and index.ndim > 1 else None

    def _select(self, call: TorchCall, mask: Tensor) -> Tensor:
        selected: Tensor = call.run()
        with self.watcher:
            self.selections[selected] = _Selection(call.args[0].clone(), mask)
        return selected

    def _on_selections(self, call: TorchCall) -> Any:
        chosen = [self.selections[each] for each in call.tensors if each in self.selections]
        others = [each for each in call.tensors if each not in self.selections]
        mask = chosen[0].mask
        if any(each.numel() > 1 for each in others) or not all(
            torch.equal(each.mask, mask) for each in chosen
        ):
            return NotImplemented
        wholes = [self._whole(each) for each in call.given]
        with self.watcher:
            whole = call.function(*wholes, **call.kwargs)
        result = call.run()
        self.selections[result] = _Selection(whole, mask)
        return result

    def _whole(self, value: Any) -> Any:
        return self.selections[value].whole if self._is_selection(value) else value

    def _is_selection(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self.selections

    def _assign(self, call: TorchCall, mask: Tensor) -> Any:
        target, _, value = call.args
        if self._is_selection(value):
            if not torch.equal(self.selections[value].mask, mask):
                return NotImplemented
        elif (
            isinstance(value, Tensor) and (value.ndim or value.numel() != 1) and value.shape != (1,)
        ):
            return NotImplemented
        value = torch.as_tensor(self._whole(value))
        with self.watcher:
            target.copy_(torch.where(mask, value.to(target.dtype), target))
        return None


def _opened(call: TorchCall) -> Any:
    """A library's own operator, as SpikingJelly has them. Its CPU kernel is as a rule Python."""
    operator = getattr(call.function, "default", call.function)
    return operator.redispatch(_ON_CPU, *call.given, **call.kwargs)


def _relu_rnn(
    inputs: Tensor, start: Tensor, parameters: list[Tensor], batch_first: bool
) -> tuple[Tensor, Tensor]:
    """Recurrent weights that are diagonal are decay factors, as in snnTorch's LeakyParallel."""
    weights, recurrent, *biases = parameters
    is_diagonal = torch.equal(recurrent, recurrent.diagonal().diag())
    drives = functional.linear(inputs, weights, biases[0] + biases[1] if biases else None)
    state, states = start[0], []
    for drive in drives.unbind(int(batch_first)):
        kept = state * recurrent.diagonal() if is_diagonal else functional.linear(state, recurrent)
        state = (kept + drive).clamp(min=0)
        states.append(state)
    return torch.stack(states, int(batch_first)), state[None]

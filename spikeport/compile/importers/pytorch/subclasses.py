"""A subclass of a known neuron is not its parent: what it adds must be followed too."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from spikeport.support.errors import ModelError

_NO_EQUATIONS = ("__init__", "__repr__", "extra_repr", "reset_parameters", "train")


def has_own_forward(module: nn.Module, known: type[Any]) -> bool:
    return type(module).forward is not known.forward


def refuse_other_equations(module: nn.Module, known: type) -> None:
    """Only `forward` may be overridden, since the tape can follow what that adds."""
    added = (kind for kind in type(module).__mro__ if kind not in known.__mro__)
    overridden = [
        name
        for kind in added
        for name, member in vars(kind).items()
        if inspect.isroutine(member)
        and name not in (*_NO_EQUATIONS, "forward")
        and (name == "__call__" or not name.startswith("__"))
        and getattr(type(module), name) != getattr(known, name, getattr(type(module), name))
    ]
    patched = [name for name in vars(module) if inspect.isroutine(getattr(known, name, None))]
    if overridden or patched:
        raise ModelError(
            f"{type(module).__name__} has its own {', '.join(overridden + patched)}, so it need "
            f"not follow the equations of {known.__name__}.\n"
            f"If it does, use {known.__name__} itself, and load the same weights."
        )


@contextmanager
def watching_parent(
    module: nn.Module,
    known: type,
    enter: Callable[..., None],
    leave: Callable[..., None],
    must_call: bool,
) -> Iterator[None]:
    """Call `enter` and `leave` around `super().forward`, as hooks would around `forward`."""
    own = type(module)
    calls = 0

    class Parent(known):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            calls += 1
            enter(self, args, kwargs)
            result = super().forward(*args, **kwargs)
            leave(self, args, kwargs, result)
            return result

    def insist(*_: object) -> None:
        if must_call and not calls:
            raise OwnForward(module, known)

    module.__class__ = type(own.__name__, (own, Parent), {})
    try:
        with module.register_forward_hook(insist):
            yield
    finally:
        module.__class__ = own


class OwnForward(ModelError):
    def __init__(self, module: nn.Module, known: type) -> None:
        self.module = module
        super().__init__(
            f"{type(module).__name__} has its own forward, which does not call "
            f"super().forward, so it need not follow the equations of {known.__name__}.\n"
            f"If it does, use {known.__name__} itself, and load the same weights."
        )

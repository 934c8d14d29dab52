"""Watch a module's torch calls, and know each by the place in the program that made it."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from spikeport.compile.importers.pytorch.names import TorchCall, named
from spikeport.compile.importers.pytorch.rewriting import Rewriter
from spikeport.compile.importers.pytorch.sites import Site

_HERE = Path(__file__).parent
_NOT_THE_USERS = (str(Path(torch.__file__).parent) + "/", str(_HERE))
_REWRITING, _CALLER = str(_HERE / "rewriting.py"), str(_HERE / "run.py")
_QUESTIONS = {"shape", "size", "dim", "ndim", "dtype", "device", "numel", "len", "is_cuda"}


class _IntoScripts(TorchDispatchMode):
    """TorchScript passes a watcher by. Making its operations again, from Python, shows them."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares the import of torch's compiler

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return function(*args, **(kwargs or {}))


class Watcher(TorchFunctionMode):
    """`place` names the modules that are running, the innermost last."""

    def __init__(self) -> None:
        super().__init__()
        self.place = ["the module"]
        self._pauses: list[ExitStack] = []
        self._sites: dict[object, Site] = {}
        self.visits: Counter[Site] = Counter()
        self._rewriter = Rewriter(self)

    @contextmanager
    def watching(self) -> Iterator[None]:
        # TorchScript would otherwise change its operations once it has run a few times.
        with self, _IntoScripts(), torch.jit.optimized_execution(False):
            try:
                yield
            finally:
                self.resume_all()

    @property
    def is_paused(self) -> bool:
        return bool(self._pauses)

    def pause(self) -> None:
        """Until `resume`, torch runs at its own speed."""
        self._pauses.append(pause := ExitStack())
        pause.enter_context(torch._C.DisableTorchFunction())
        pause.enter_context(torch._C._DisableTorchDispatch())

    def resume(self) -> None:
        self._pauses.pop().close()

    def resume_all(self) -> None:
        """An error may have cut pauses short."""
        while self._pauses:
            self.resume()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C._DisableTorchDispatch():
            return self._call(function, args, kwargs or {})

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        name, ordered = named(function, args, kwargs)
        if name in _QUESTIONS:
            return function(*args, **kwargs)
        call = TorchCall(name, ordered, kwargs, function, args)
        rewritten = self._rewriter.result_of(call)
        return self.watch(call) if rewritten is NotImplemented else rewritten

    def watch(self, call: TorchCall) -> Any:
        """Make the call, and give its result."""
        raise NotImplementedError

    def visit(self, operation: str) -> tuple[Site, int]:
        """The site of the call that is being made, and how often it was visited before."""
        frame: FrameType | None = sys._getframe(1)
        stack: list[object] = []
        source = None
        while frame and (file := frame.f_code.co_filename) != _CALLER:
            is_users = not file.startswith(_NOT_THE_USERS)
            if is_users or file == _REWRITING:
                stack += frame.f_code.co_name, frame.f_code.co_firstlineno, frame.f_lasti
            if is_users and not source:
                source = file, frame.f_lineno
            frame = frame.f_back
        key = operation, tuple(self.place), tuple(stack)
        site = self._sites.get(key) or self._sites.setdefault(key, Site(*key, *(source or ("", 0))))
        self.visits[site] += 1
        return site, self.visits[site] - 1

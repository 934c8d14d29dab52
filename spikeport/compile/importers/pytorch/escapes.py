"""Values that leave torch for Python, where the tape cannot follow: `.item()`, `if`, `.numpy()`.

An import would freeze them at what the example gave. That is harmless in a log or an assertion, so
each is put to the test: the module runs again, and is handed other values there.
"""

import inspect
import io
import linecache
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from spikeport.compile.importers.circuit import LayerError
from spikeport.compile.importers.pytorch.run import OtherLength, WrongConvention

ESCAPES = {
    "item": ".item()",
    "tolist": ".tolist()",
    "numpy": ".numpy()",
    "__array__": "numpy",
    "__float__": "float()",
    "__int__": "int()",
    "__index__": "an index",
    **dict.fromkeys(["__bool__", "__contains__", "equal", "allclose", "is_nonzero"], "a branch"),
}
_OTHER_VALUES: list[Callable[[Any], Any]] = [
    lambda value: value + 1,
    lambda value: value * 0,
    lambda value: abs(value) * 1000 + 100_000,
    lambda value: -abs(value) * 1000 - 100_000,
]
_NOT_THE_USERS = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


class Escape(NamedTuple):
    function: str
    file: str
    line: int


def calling_line() -> tuple[str, int]:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    assert frame is not None
    return frame.f_code.co_filename, frame.f_lineno


class _Altering(TorchFunctionMode):
    def __init__(self, escape: Escape, alter: Callable[[Any], Any]) -> None:
        super().__init__()
        self.escape, self.alter = escape, alter

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        value = function(*args, **(kwargs or {}))
        if function.__name__ != self.escape.function or calling_line() != self.escape[1:]:
            return value
        array = np.asarray(value)
        other = ~array if array.dtype == bool else self.alter(array * 1.0).astype(array.dtype)
        return np.asarray(other) if isinstance(value, np.ndarray) else other.tolist()


def refuse_frozen_values(escapes: Iterable[Escape], run: Callable[[], list[Tensor]]) -> None:
    """`run` calls the module, and gives its answer and what its neurons received."""
    # A module that rejects a value has no other answer for it. Its log would show false values.
    with redirect_stdout(io.StringIO()), suppress(WrongConvention):
        usual = run()
        for escape in sorted(escapes):
            is_branch = ESCAPES[escape.function] == "a branch"
            for alter in _OTHER_VALUES[: 1 if is_branch else None]:
                try:
                    with _Altering(escape, alter):
                        altered = run()
                except OtherLength:
                    raise _frozen(escape) from None
                except WrongConvention:
                    continue
                if len(altered) != len(usual) or not all(map(torch.equal, altered, usual)):
                    raise _frozen(escape)


def _frozen(escape: Escape) -> LayerError:
    source = linecache.getline(escape.file, escape.line).strip()
    return LayerError(
        f"{Path(escape.file).name}, line {escape.line}: the module's answer depends on a value "
        f"that it takes from the data through {ESCAPES[escape.function]}, and the import would "
        "freeze that at what the example gave.\n"
        + (f"    {source}\n" if source else "")
        + "Use a constant there, or do this step to the data before it reaches the module."
    )

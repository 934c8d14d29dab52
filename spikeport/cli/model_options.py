"""The options that say how to read a model file, which every command that loads one takes."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spikeport.support.errors import SpikeportError

if TYPE_CHECKING:
    from spikeport.graph import Network, Program

InputShape = Annotated[
    str | None, typer.Option(help="torch, netx: one step's shape, such as 2,34,34.")
]
ReadoutName = Annotated[
    str | None,
    typer.Option(help="sum, mean, max, min, last or softmax, perhaps with a window: mean[-10:]."),
]


@dataclass(frozen=True)
class ModelOptions:
    """The arguments of `spikeport.load`."""

    source: Annotated[
        str | None,
        typer.Option(help="NIR: snntorch, spikingjelly, norse, sinabs or rockpool wrote it."),
    ] = None
    dt: Annotated[float | None, typer.Option(help="NIR: the time step in seconds.")] = None
    reset: Annotated[str | None, typer.Option(help="NIR: zero, subtract or none.")] = None
    reset_delay: Annotated[
        bool | None,
        typer.Option("--reset-delay/--no-reset-delay", help="NIR: reset a step after the spike."),
    ] = None
    max_spikes: Annotated[int | None, typer.Option(help="NIR: the most spikes a step.")] = None
    floor: Annotated[float | None, typer.Option(help="NIR: the lowest voltage.")] = None
    graded: Annotated[
        bool | None,
        typer.Option("--graded/--spikes", help="The input is real values, or counts."),
    ] = None
    input_shape: InputShape = None
    readout: ReadoutName = None
    reset_interval: Annotated[
        int | None, typer.Option(help="netx: return to rest every so many steps.")
    ] = None
    reset_offset: Annotated[int | None, typer.Option(help="netx: the step of the first.")] = None

    def load(self, path: Path) -> "Network | Program":
        from spikeport.compile.importers.file import load

        arguments = asdict(self)
        arguments["input_shape"] = _sizes(self.input_shape)
        return load(path, **arguments)

    def without_nir(self) -> "ModelOptions":
        """Those that a torch module takes too."""
        return ModelOptions(graded=self.graded, input_shape=self.input_shape, readout=self.readout)

    def suited_to(self, path: Path) -> "ModelOptions":
        """Among several models, each takes the options of its own format."""
        if path.suffix.lower() == ".nir":
            return replace(self, input_shape=None, reset_interval=None, reset_offset=None)
        if path.suffix.lower() == ".net":
            resets = {"reset_interval": self.reset_interval, "reset_offset": self.reset_offset}
            return replace(self.without_nir(), **resets)  # type: ignore[arg-type]
        return ModelOptions(readout=self.readout)


def _sizes(text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.split(",")))
    except ValueError:
        raise SpikeportError(f"--input-shape takes sizes such as 2,34,34, not {text!r}.") from None


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show the command's `options` parameter to Typer as the fields of ModelOptions."""
    shared = inspect.signature(ModelOptions).parameters
    own = inspect.signature(command).parameters
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in (shared.values() if name == "options" else [own[name]])
    ]

    @functools.wraps(command)
    def expanded(**arguments: Any) -> None:
        options = ModelOptions(**{name: arguments.pop(name) for name in shared})
        command(**arguments, options=options)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded

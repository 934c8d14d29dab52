"""MODEL given as file.py:factory. This runs the user's own code, which a model file never does."""

import pickle
import re
import runpy
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spikeport.cli.model_options import ModelOptions
from spikeport.support.errors import DamageError, FileError, ModelError, require_extra
from spikeport.support.files import parsing, reading

if TYPE_CHECKING:
    from spikeport.graph import Network, Program

TimeFirst = Annotated[
    bool | None,
    typer.Option(
        "--time-first/--batch-first", help="torch: how the example and the data are laid out."
    ),
]
ResultPart = Annotated[
    str | None,
    typer.Option(help="torch: as output=. A layer, or a key or [place] in the module's result."),
]

_NEURON_STATE = ("v_mem", "i_syn", "mem", "syn", "spk")
_EXAMPLE_STEPS = 25


def is_factory(model: Path) -> bool:
    return model.suffix.lower() == ".py" or ".py:" in model.name.lower()


def build_module(
    model: Path, weights: Path | None, time_first: bool | None = None
) -> tuple[Any, Any]:
    """The module that the factory returns, and the example if it returns one as well."""
    require_extra("torch", "torch")
    file, _, name = model.name.partition(":")
    script = model.with_name(file)
    if not name:
        raise ModelError(f"Name the function or class that builds the model: {script}:NAME")
    if not script.is_file():
        raise FileError(f"{script}: no such file.")
    sys.path.insert(0, str(script.parent))
    try:
        with redirect_stdout(sys.stderr):
            names = runpy.run_path(str(script), run_name=script.stem)
            built = names[name]() if name in names else None
    except Exception as error:
        raise ModelError(f"{model} raised {type(error).__name__}: {error}") from error
    if built is None:
        raise ModelError(f"{script} has no `{name}` that returns a model.")
    module, example = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    import torch

    if not isinstance(module, torch.nn.Module):
        raise ModelError(f"{model} returns a {type(module).__name__}, not a torch module.")
    if weights:
        _load_weights(module, weights)
    if time_first and example is not None:
        example = example.swapaxes(0, 1)
    return module, example


def import_module(
    module: Any, example: Any, options: ModelOptions, time_first: bool | None, result: str | None
) -> "Network | Program":
    """`example` has its samples first, whatever `time_first` said of the user's files."""
    from spikeport.compile.importers.module import from_torch

    place = re.fullmatch(r"\[(\d+)\]", result or "")
    network = from_torch(
        module,
        example,
        graded=options.graded,
        output=int(place[1]) if place else result,
        samples_first=time_first is not None,
    )
    return replace(network, readout=options.readout) if options.readout else network  # type: ignore[arg-type]


def blank_example(module: Any, shape: str | None, steps: int | None) -> Any:
    """Zeros of the given shape, or else of the size that a leading Linear takes."""
    import torch

    weighted = (each for each in module.modules() if torch.is_tensor(getattr(each, "weight", None)))
    if shape:
        sizes = shape.lower().replace("x", " ").replace(",", " ").split()
        if not all(each.isdecimal() for each in sizes):
            raise ModelError(f"--input-shape takes sizes such as 2,34,34, not {shape!r}.")
    elif isinstance(first := next(weighted, None), torch.nn.Linear):
        sizes = [str(first.in_features)]
    else:
        raise ModelError("The input's shape is not known. Give --calibrate DATA or --input-shape.")
    return torch.zeros(2, steps or _EXAMPLE_STEPS, *map(int, sizes))


def _load_weights(module: Any, path: Path) -> None:
    import torch

    with reading(path, "a state dict of plain tensors") as source:
        if source.suffix.lower() == ".safetensors":
            require_extra("torch", "safetensors")
            from safetensors.torch import load_file

            with parsing():
                state = load_file(source)
        else:
            with parsing():
                try:
                    state = torch.load(source, map_location="cpu", weights_only=True)
                except pickle.UnpicklingError:
                    raise FileError(
                        "it holds more than tensors, and loading that could run code.\n"
                        "Save the weights alone: torch.save(model.state_dict(), path)."
                    ) from None
        if not isinstance(state, Mapping):
            raise DamageError(f"it holds a {type(state).__name__}")
        # A checkpoint keeps the weights beside the optimizer's state.
        own = module.state_dict()
        inner = (each for each in state.values() if isinstance(each, Mapping) and own.keys() & each)
        chosen: Any = next(inner, state)
        if not all(isinstance(name, str) for name in chosen):
            raise DamageError("its keys are not names")
        # Neurons may save their state, whose shape is that of the last batch.
        transient = {k: v for k, v in own.items() if k.rpartition(".")[2] in _NEURON_STATE}
        try:
            module.load_state_dict(dict(chosen) | transient)
        except RuntimeError as error:
            raise ModelError(" ".join(str(error).split())) from None

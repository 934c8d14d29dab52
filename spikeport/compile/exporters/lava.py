"""Write a Program as a Python package that needs only lava-nc."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from spikeport.compile.exporters.lava_kernels import kernel_entry
from spikeport.graph import (
    Convolution,
    Input,
    IntegerNeurons,
    Program,
    Projection,
    Sparse,
    Target,
    encoding,
    scoring,
)
from spikeport.graph.program import has_both_signs, sum_bits
from spikeport.neurons import arithmetic
from spikeport.support.errors import FileError, ModelError
from spikeport.support.files import PathLike, draft_beside
from spikeport.targets.native.catalog import stock_process
from spikeport.targets.retime import Schedule, retime
from spikeport.targets.rules import broken_rules

_SOURCE = Path(__file__).parent / "lava_package"
_COPIED = {
    **{name: _SOURCE / name for name in ("__init__.py", "model.py", "run.py", "README.md")},
    "convolutions.py": _SOURCE / "convolutions.py",
    "encoding.py": Path(encoding.__file__),
    "scoring.py": Path(scoring.__file__),
    "arithmetic.py": Path(arithmetic.__file__),
}
_GRAPH = "graph.json"
_PARAMETERS = re.compile(r"parameters-[0-9a-f]{12}\.npz")
_GENERATOR = "spikeport"
_LAVA = Target("Lava", "its CPU back end", max_weight_bits=8, max_delay=62, pipelined=True)


def export_lava(program: Program, path: PathLike) -> None:
    """Write the package into a new folder, an empty one, or over an earlier export.

    Other files in the folder are left alone.
    """
    folder = Path(path).resolve()
    _check_free(folder)
    if problem := lava_problem(program):
        raise ModelError(problem)
    schedule = retime(program)
    arrays: dict[str, Any] = {}
    graph = {
        "generator": _GENERATOR,
        "input": asdict(program.input),
        "output": program.output,
        "readout": asdict(program.readout),
        "dt": program.dt,
        "layers": [
            _layer(population, schedule, f"layer{index}", arrays)
            for index, population in enumerate(program.populations)
        ],
        "projections": [
            _projection(program, projection, schedule, f"projection{index}", arrays)
            for index, projection in enumerate(program.projections)
        ],
    }
    with draft_beside(folder) as draft:
        draft.mkdir()
        for name, source in _COPIED.items():
            shutil.copyfile(source, draft / name)
        with (draft / "README.md").open("a", encoding="utf-8") as readme:
            readme.write(_ends_in_words(program))
        # graph.json names its parameters and moves in last, so an export is always old or new.
        np.savez_compressed(draft / "arrays.npz", **arrays)
        with (draft / "arrays.npz").open("rb") as file:
            name = f"parameters-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}.npz"
        (draft / "arrays.npz").rename(draft / name)
        text = json.dumps(graph | {"parameters": name}, indent=2, default=np.ndarray.tolist)
        (draft / _GRAPH).write_text(text + "\n")
        if folder.exists():
            earlier = (
                _PARAMETERS.findall((folder / _GRAPH).read_text())
                if (folder / _GRAPH).exists()
                else []
            )
            for each in (name, *_COPIED, _GRAPH):
                (draft / each).replace(folder / each)
            for each in set(earlier[-1:]) - {name}:
                (folder / each).unlink(missing_ok=True)
        else:
            draft.rename(folder)


def _ends_in_words(program: Program) -> str:
    port = program.input
    scale, offset = (
        "by channel, in `graph.json`" if np.ndim(each) else repr(each)
        for each in (port.scale, port.offset)
    )
    units = f" Its scale is {scale}, and its offset {offset}." if port.graded else ""
    return (
        f"\n## This model\n\nInput, shaped {port.shape}: {port.presentation}.{units}\n\n"
        f"Readout of `{program.output}`: {program.readout}.\n"
    )


def _check_free(folder: Path) -> None:
    if folder.is_file():
        raise FileError(f"{folder} is a file. A Lava export is a folder; choose another path.")
    taken = [name for name in (*_COPIED, _GRAPH) if (folder / name).exists()]
    signature = f'"generator": "{_GENERATOR}"'.encode()
    if taken and not (_GRAPH in taken and signature in (folder / _GRAPH).read_bytes()):
        raise FileError(
            f"{folder} has a {taken[0]} that is not from an earlier export. Choose another folder."
        )


def lava_problem(program: Program) -> str | None:
    """Why Lava cannot hold the program, as may be so if it was compiled for another target."""
    return next(iter(broken_rules(program, _LAVA)), None)


def _layer(
    population: IntegerNeurons, schedule: Schedule, key: str, arrays: dict[str, Any]
) -> dict[str, Any]:
    def stored(group: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """An array goes to the file of parameters, and its name there takes its place."""
        names = {name: f"{key}.{group}.{name}" for name, values in given.items() if np.ndim(values)}
        arrays.update({names[name]: given[name] for name in names})
        return {name: names.get(name, values) for name, values in given.items()}

    process = None
    if stock := stock_process(population):
        process = asdict(stock) | {x: stored(x, getattr(stock, x)) for x in ("arguments", "biases")}
    neuron = asdict(population.neuron)
    del neuron["defaults"]
    return {
        "name": population.name,
        "shape": population.shape,
        "process": process,
        "start": schedule.starts[population.name],
        "message_scale": population.message_scale,
        "parameters": stored("parameters", population.parameters),
        "neuron": neuron,
    }


def _projection(
    program: Program, projection: Projection, schedule: Schedule, key: str, arrays: dict[str, Any]
) -> dict[str, Any]:
    weights = projection.weights
    # Lava drops the lowest bit of mixed-sign weights, so they go in doubled.
    doubled = int(has_both_signs(weights.values))
    delay, kernel = schedule.synaptic_delay(projection), None
    if isinstance(weights, Convolution):
        kernel = kernel_entry(program, projection, weights, delay)
        if kernel["process"] != "Sparse":
            doubled = 0
    if isinstance(weights, Sparse):
        rows = weights.to_matrix().tocsr()
        arrays[f"{key}.weights"] = rows.data << doubled
        arrays[f"{key}.indices"], arrays[f"{key}.indptr"] = rows.indices, rows.indptr
    else:
        arrays[f"{key}.weights"] = weights.values << doubled
    source = program.node(projection.source)
    if isinstance(source, Input):
        message_bits = _LAVA.sum_bits
    else:
        message_bits = 0 if source.binary else sum_bits(source, _LAVA)
    return {
        "source": projection.source,
        "target": projection.target,
        "port": projection.port,
        "arrays": key,
        "sparse": isinstance(weights, Sparse),
        "kernel": kernel,
        "weight_exp": projection.exponent - doubled,
        "delay": delay,
        "num_message_bits": message_bits,
    }

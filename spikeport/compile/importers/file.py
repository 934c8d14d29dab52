"""Read a model file by its suffix."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spikeport.compile.ports import KIND_IS_GIVEN
from spikeport.graph import Network, Program, Readout
from spikeport.support.errors import FileError, SpikeportError
from spikeport.support.files import PathLike
from spikeport.support.notes import announce


def load(
    path: PathLike,
    dt: float | None = None,
    reset: str | None = None,
    *,
    source: str | None = None,
    reset_delay: bool | None = None,
    max_spikes: int | None = None,
    floor: float | None = None,
    graded: bool | None = None,
    input_shape: Sequence[int] | None = None,
    readout: Readout | str | None = None,
    reset_interval: int | None = None,
    reset_offset: int | None = None,
) -> Network | Program:
    """Read a .nir file as a Network, a .net file as a Program, or a .spk file as either.

    For NIR, `source` names the exporter whose conventions and defaults apply: snntorch,
    spikingjelly, norse, sinabs or rockpool. These override it: `dt`, the time step in seconds;
    `reset`, which is "zero", "subtract" or "none"; `reset_delay`, to reset a step after the spike;
    `max_spikes` a step; and the voltage's `floor`. `graded` says whether the input is real-valued;
    without it, calibration data decides.

    For netx, `input_shape` is (channels, height, width), where the file does not give it.
    `graded` makes the input whole numbers of any sign. With `reset_interval`, CUBA neurons return
    to rest every so many steps, from `reset_offset` on, as in netx.

    `readout`, such as "last" or "mean[-10:]", replaces the file's, which is otherwise the sum.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".nir", ".spk", ".net"):
        raise FileError(
            f"{path}: a model file must end in .nir, .net or .spk.\n"
            "For torch weights, use from_torch or: spikeport compile FILE.py:NAME --weights PATH"
        )
    for_nir = (source, dt, reset, reset_delay, max_spikes, floor)
    if (suffix != ".nir" and any(each is not None for each in for_nir)) or (
        suffix == ".spk" and graded
    ):
        raise SpikeportError(
            f"{path} is no NIR file, so source, dt, reset and NIR's other options cannot change it."
        )
    if suffix != ".net" and input_shape is not None:
        raise SpikeportError(f"{path} gives the shape of its input. The option is for netx files.")
    if (reset_interval, reset_offset) != (None, None) and (
        suffix != ".net" or reset_interval is None
    ):
        raise SpikeportError("reset_interval is for netx files, and reset_offset goes with it.")
    chosen_readout = None if readout is None else Readout.of(readout)

    model: Network | Program
    if suffix == ".nir":
        from spikeport.compile.importers.nir.neurons import Choices
        from spikeport.compile.importers.nir.read import read_nir

        model = read_nir(path, Choices(*for_nir))
        if graded and not model.input.graded:
            model = replace(model, input=model.input.graded_up_to(1))
        elif graded is False:
            port = replace(model.input, graded=False, scale=1.0)
            model = replace(model, input=port, metadata={**model.metadata, KIND_IS_GIVEN: True})
    elif suffix == ".net":
        from spikeport.compile.importers.netx.periodic_reset import PeriodicReset
        from spikeport.compile.importers.netx.read import read_netx

        periodic = (
            None if reset_interval is None else PeriodicReset(reset_interval, reset_offset or 0)
        )
        model = read_netx(path, input_shape, bool(graded), periodic)
    else:
        from spikeport.graph.spk import read_graph

        model = read_graph(path)
    # A program's notes were shown when it was compiled.
    announce(model.notes if suffix != ".spk" else ())
    return replace(model, readout=chosen_readout) if chosen_readout else model

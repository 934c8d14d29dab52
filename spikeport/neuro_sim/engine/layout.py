"""The flat tables that Python and the kernels share."""

from typing import Any, NamedTuple

import numpy as np

LANES = 16  # 32-bit values in the widest register
WORD = 64  # neurons that are updated together, and make one word of spike bits
TILE_WIDTHS = (32, 64, 128)  # the widest keeps its sums in registers on AVX2 and Arm too

DENSE, SPARSE, PACKED, WIRES, SCATTERED, GATHERED = range(6)  # the last two are convolutions
RECIPROCAL_BITS = 39  # exact for 2^24 neurons in under 2^15 channels, and within 63 bits

# Columns of the counters, kept per sample and layer.
ACS, MACS, SPIKES, WIDE_SUMS, WRAPS, SATURATIONS = range(6)
COUNTERS = 6


def _record(*names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names], align=True)


# Row 0 is the input port.
LAYER = _record(
    "size",
    "first",  # this thread updates the neurons from here
    "end",
    "state",  # offset into Memory.state, where each state has `padded_size` values
    "states",
    "padded_size",
    "order",  # offset into Plan.tables of the user's number for each neuron
    "parameters",  # offset into Plan.parameters
    "parameter_stride",  # from one WORD of neurons to the next; 0 where all share their values
    "first_projection",
    "end_projection",
    "stage_end",  # the layer after the last one that advances together with this one
    "block_rows",  # how many rows its stage runs at a time
    "pitch",  # the length of a row in Memory.blocks
    "binary",
    "graded",
    "signed",
    "fires",
)

PROJECTION = _record(
    "kind",
    "source",
    "graded",
    "delay",
    "shift_up",
    "shift_down",
    "sums",  # the row of Memory.sums to add to: its port's, or SCRATCH
    "port_sums",
    "weights",  # offset into Plan.weights
    "weight_offset",  # added to each stored weight, so that 0..255 fits int8
    "fan_out",  # this and the next two are offsets into Plan.tables
    "sources",
    "targets",
    "first_target",  # where this thread's tiles begin
    "width",  # in tiles: padded outputs; scattered: stored weights per input channel
    "tile_rows",
    "pitch",  # its target's
    "held",  # offset into Memory.held
    # Gathering and products go by output pixel.
    "pixels",
    "channels",
    "stretches",  # of each pixel, in the table `sources`
    "source_pixels",
    "per_channels",  # the reciprocal of the source's channels
    # Products. `product_layout` says what these are.
    "group",
    "product_weights",
    "places",
    "positions",
    "runs",
    "run_count",
    "run_words",
    "image_words",
    "position_cycles",
    "spike_cycles",  # what products save for each event; 0 where there are none
    "value_cycles",
)


class Plan(NamedTuple):
    """A graph, read-only and shared by all threads."""

    layers: np.ndarray
    projections: np.ndarray
    weights: np.ndarray
    tables: np.ndarray
    parameters: np.ndarray
    product_weights: np.ndarray


class Frames(NamedTuple):
    """Input rows in one of three forms. The others are empty."""

    bytes: np.ndarray  # (rows, inputs)
    floats: np.ndarray
    bounds: np.ndarray  # as events: the place at which each row begins, and the last ends
    places: np.ndarray  # row * inputs + channel
    counts: np.ndarray


class SpikeLists(NamedTuple):
    """Who sent something, for each layer and row. A row is one step of one sample.

    Layer l's events of row r lie from starts[l, r] to starts[l, r + 1]. Where plain[l, r] is set,
    each is a single spike and `values` is not filled in.
    """

    starts: np.ndarray
    plain: np.ndarray
    neurons: np.ndarray
    values: np.ndarray
    rows: np.ndarray  # USED_ROWS, HISTORY_ROWS (the longest delay) and PASS_ROWS


class Sent(NamedTuple):
    """One row of a layer's SpikeLists."""

    neurons: Any
    values: Any
    events: int
    plain: bool


class Memory(NamedTuple):
    """One thread's state, and working space for one block of one layer.

    A team shares the last four.
    """

    state: np.ndarray
    sums: np.ndarray  # SCRATCH, then a row a port, each laid out as (row, neuron)
    image: np.ndarray  # for products, a block's messages as an array; zero between uses
    pixel_starts: np.ndarray  # for gathering, a row a step
    held: np.ndarray  # each projection's sums of a held frame
    held_operations: np.ndarray
    blocks: np.ndarray  # MESSAGES, then a row a state, likewise
    words: np.ndarray  # who sent something, laid out as (word, row)
    outputs: np.ndarray  # per layer: where to record the output and each state, or 0
    updates: np.ndarray  # per layer: the address of its compiled update


class Team(NamedTuple):
    member: int
    progress: np.ndarray  # a row for each member: how often it has arrived
    called_off: np.ndarray


class Job(NamedTuple):
    """All that one call works on. `counts` is laid out as (sample, layer, counter)."""

    plan: Plan
    events: SpikeLists
    memory: Memory
    team: Team
    frames: Frames
    place: np.ndarray  # CLOCK to HELD_ROWS
    counts: np.ndarray


USED_ROWS, HISTORY_ROWS, PASS_ROWS = range(3)
# CLOCK rows of samples of STEPS steps came before; the first frame's results go to OUTPUT_ROW.
# With HELD_ROWS, that many rows run, and Frames.floats has one frame for each sample that begins.
CLOCK, STEPS, OUTPUT_ROW, OVERFLOWS, HELD_ROWS = range(5)
SCRATCH, FIRST_PORT = range(2)  # all zero between uses
# A binary layer leaves out MESSAGES, and one whose state is not recorded leaves out the others.
MESSAGES, FIRST_STATE = range(2)

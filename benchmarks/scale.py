"""A million neurons with a hundred million synapses: peak memory, and time against work."""

import resource
from dataclasses import replace

import numpy as np

import spikeport as sp
from benchmarks.timing import duration, markdown_table, seconds, write_section
from benchmarks.workloads import sparse_program

program = sparse_program(1_000_000, 100)
program = replace(program, populations=(replace(program.populations[0], threshold=160),))
inputs = np.random.default_rng(0).random((10, 1000, 100)) < 0.05
rate = sp.simulate(program, inputs[:1, :100], threads=1, as_events=True).scores.mean() / 100
rows = []
for samples, steps in ((1, 100), (1, 1000), (10, 100)):
    part = inputs[:samples, :steps]
    taken = seconds(lambda part=part: sp.simulate(program, part, threads=1, as_events=True))
    rows.append([str(samples), f"{steps:,}", duration(taken)])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
text = (
    f"{markdown_table(['Samples', 'Steps', 'Time'], rows)}\n\n"
    f"The firing rate is {rate:.1%}. Peak memory, with building the network, is {peak:.2f} GiB."
)
print(text)
write_section("benchmarks.md", "scale", text)

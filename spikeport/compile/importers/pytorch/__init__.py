"""Import a torch module by watching it run.

`run` finds out how the module is called, and `cells` knows its neurons. `recorder` puts each torch
call on the `tape`, `trace` builds the layers from that, and `readout` the rest. `check` proves the
result on the inputs of `probes`, and `lengths` finds the numbers of steps for which it holds.
"""

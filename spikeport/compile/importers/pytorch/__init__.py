"""Import a torch module by watching it run.

`run` calls the module, and `cells` knows the frameworks' neurons. A `survey` shows its `loops` over
time. `recorder` puts each torch call on the `tape`. `trace` builds the layers from that, with
`equations` for neurons that only their arithmetic shows, and `readout` the rest. `check` proves the
result on the inputs of `probes`, and `lengths` finds the numbers of steps for which it holds.
"""

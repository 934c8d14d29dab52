"""Neurons that are known only by what they compute.

`rolling` turns the tape's elementwise calls into one step's `expressions`, by the `formulas` of
torch's functions. `layers` cuts those into populations, `first_step` finds where their states
begin, and `writing` makes a Neuron of each.
"""

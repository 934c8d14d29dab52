"""Import a torch module by watching it run.

`tape` follows each value through the forward pass, `operations` knows the linear functions, `cells`
knows the neuron modules, `run` finds out how the module is called, and `check` proves the result.
"""

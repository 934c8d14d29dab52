"""The event-driven engine. One set of kernels runs a Program in integers and a Network in float.

`packing` lays a graph out as flat tables, `kernel` advances them, and `batch` feeds it chunks.
"""

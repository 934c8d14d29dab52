"""Measurements for the docs. Run them with `python -m benchmarks.NAME`."""

"""From a float Network to a Program, one layer at a time. See docs/quantization.md."""

"""Independent simulators, and the comparison of the engine with them."""

"""Simulators, and what is measured with them."""

"""Samples, events and data-set files."""

"""Radar pulse trains, without torch."""

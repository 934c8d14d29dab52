"""Importers, the quantizer and exporters."""

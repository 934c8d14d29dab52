"""Front ends, passes, the quantizer and exporters."""

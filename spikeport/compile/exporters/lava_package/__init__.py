"""A spiking network as a Lava process. See README.md."""

from .model import Model

__all__ = ["Model"]

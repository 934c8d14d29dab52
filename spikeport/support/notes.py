"""Say what was chosen for the user."""

import logging
from collections.abc import Iterable

LOGGER = logging.getLogger("spikeport")


def announce(notes: Iterable[str]) -> None:
    """At the level that Python prints when nothing about logging has been set up."""
    for note in notes:
        LOGGER.warning("note: %s", note)

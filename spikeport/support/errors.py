"""Every error that a user can cause, and the checks that many modules share."""

import difflib
import importlib.util
from collections.abc import Iterable


class SpikeportError(Exception):
    """Base of every error that a user can cause."""


class ModelError(SpikeportError):
    """A model is malformed, or uses something that cannot be compiled."""


class DataError(SpikeportError):
    """Input data does not fit the model."""


class FileError(SpikeportError):
    """A file cannot be read or written."""


class DamageError(FileError):
    """A file is not what its format says. `files.reading` makes a sentence of the reason."""


class BackendError(SpikeportError):
    """A simulator is missing, or failed."""


class SpikeportWarning(UserWarning):
    """The result stands, but probably is not what the user wanted."""


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not among `choices`, and list those that are."""
    valid = list(choices)
    if value in valid:
        return
    shown = valid if len(valid) <= 20 else difflib.get_close_matches(str(value), valid, 5, 0)
    raise SpikeportError(f"Unknown {what} {value!r}. Choose from: {', '.join(shown)}.")


def require_extra(extra: str, *modules: str) -> None:
    """Refuse with the install command if a module of an optional extra is absent."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise BackendError(
                f"This needs {module}, which is not installed.\n"
                f"In spikeport's source folder, run: pip install '.[{extra}]'"
            )

"""Run a parser in a child process, where it cannot hang or crash us."""

import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from spikeport.support.errors import DamageError

Allow = Callable[[int], object]


def isolated(parse: Callable[[Allow], Any]) -> Any:
    """What `parse` returns or raises.

    It tells its argument how many seconds its next step may take.
    """
    if not hasattr(os, "fork"):
        return parse(lambda seconds: None)
    source, sink = os.pipe()
    # The warning is about other threads' locks. At worst, one would run the child out of time.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            os.close(source)
            _answer(parse, sink)
        finally:
            os._exit(0)
    os.close(sink)
    try:
        with os.fdopen(source, "rb") as answers:
            returned, value = pickle.load(answers)
    except (EOFError, pickle.UnpicklingError):
        raise DamageError("reading it hung or crashed") from None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if not returned:
        raise value
    return value


def _answer(parse: Callable[[Allow], Any], sink: int) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    try:
        answer = True, parse(signal.alarm)
    except Exception as error:
        error.add_note(traceback.format_exc())  # a pickle drops the traceback
        answer = False, error
    signal.alarm(0)
    with os.fdopen(sink, "wb") as answers:
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)

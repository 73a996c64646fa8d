"""Makes a call of `sys.exit` in users' code a failure like any other, and never a quiet success."""

from __future__ import annotations

import inspect
import signal
import sys
import traceback


def is_from_signal(stop: BaseException) -> bool:
    """Tells whether a signal's handler raised an error, and not the code that it interrupted."""
    installed = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
    interrupted = None
    for frame, _ in traceback.walk_tb(stop.__traceback__):
        # A handler may be wrapped, or uninstall itself, but it is given the frame that it stopped.
        names, rest, _, values = inspect.getargvalues(frame)
        given = [values.get(name) for name in names]
        given += more if isinstance(more := values.get(rest or ""), tuple) else ()
        if frame.f_code in installed or (interrupted and any(a is interrupted for a in given)):
            return True
        interrupted = frame
    return False


def get_user_errors() -> tuple[type[BaseException], ...]:
    """Returns what to catch around users' code, as in `except get_user_errors() as error:`.

    That is every error, and an exit too, unless a signal's handler asked for it: a program that
    answers SIGTERM with `sys.exit` must still end, with nobody blamed. Python evaluates an `except`
    clause only when an error reaches it, which is how this can look at the error.
    """
    error = sys.exception()
    exited = isinstance(error, SystemExit) and not is_from_signal(error)
    return (Exception, SystemExit) if exited else (Exception,)


def describe_error(error: BaseException) -> str:
    """Returns an error's kind and message, or for an exit the call and what to do about it."""
    if isinstance(error, SystemExit):
        status = "" if error.code is None else repr(error.code)
        return f"it called sys.exit({status}); it must return, or raise an error"
    return f"{type(error).__name__}: {error}"

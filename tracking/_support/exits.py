"""Tells how users' code ended. Its `sys.exit` must never pass for a quiet success."""

from __future__ import annotations

import inspect
import os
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


def judge_ending(error: BaseException | None) -> str:
    """Returns the status of a run whose code ended with an error, or with None."""
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return "finished"
    return "killed" if isinstance(error, KeyboardInterrupt) else "failed"


def run_if_exit_fails(command: str) -> None:
    """Has a shell command run as this process exits, if its exit status is not 0. It needs glibc.

    Python tells its exit handlers nothing of a `SystemExit`, and replacing `sys.exit` would miss
    both `sys.exit(main())` and `raise SystemExit(1)`. C's `on_exit` is given the status, but only
    once Python has gone. So C's own functions pipe it to a shell, and wait for that to end.
    """
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.popen.restype = ctypes.c_void_p
        script = f"case $(od -An -N1 -tu1) in *[1-9]*) {command};; esac"
        if pipe := ctypes.c_void_p(libc.popen(os.fsencode(script), b"we")):
            libc["__cxa_atexit"](libc.pclose, pipe, None)  # the last to be registered runs first
            libc.on_exit(libc.fputc, pipe)


def describe_error(error: BaseException) -> str:
    """Returns an error's kind and message, or for an exit the call and what to do about it."""
    if isinstance(error, SystemExit):
        status = "" if error.code is None else repr(error.code)
        return f"it called sys.exit({status}); it must return, or raise an error"
    return f"{type(error).__name__}: {error}"

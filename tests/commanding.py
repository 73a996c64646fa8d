"""Runs eelo's commands in this process, from `main` on, as the shell would."""

import contextlib
import functools
import importlib
import io
import signal
import subprocess
import sys
import warnings

import pytest
import typer.main

_get_command = functools.cache(typer.main.get_command)  # which takes longer than most commands


def run_command(*words, status=0):
    """Returns what a command such as `tracking ls` printed. A `status` of None allows any."""
    out, errors, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    with (
        pytest.MonkeyPatch.context() as patch,
        warnings.catch_warnings(action="always"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
        pytest.raises(SystemExit) as ended,
    ):
        patch.setattr(sys, "argv", list(map(str, words)))
        patch.setattr("gc.freeze", lambda: None)
        patch.setattr(typer.main, "get_command", _get_command)
        try:
            importlib.import_module(f"{words[0]}._cli").main()
        finally:
            signal.signal(signal.SIGTERM, handler)
    done = subprocess.CompletedProcess(words, ended.value.code, out.getvalue(), errors.getvalue())
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def read_refusal(*words, status=1):
    """Runs a command that must end in one line and a non-zero status, and returns the line."""
    error = run_command(*words, status=status).stderr
    assert error.startswith("Error: ") and error.count("\n") == 1, error
    return error

"""Loads the function of a migration from a user's file."""

from __future__ import annotations

import sys
import types
from pathlib import Path

from .._errors import TrackingError
from .._store import planning
from .._support import decoding
from .._support.exits import get_user_errors
from ._applying import Function, failure

_MODULE = "__migration__"


def load(file: Path) -> Function:
    """Runs a file, with its folder on the import path, and returns its `migrate` function."""
    source, module = decoding.read(file), types.ModuleType(_MODULE)
    module.__file__ = str(file)
    sys.modules[_MODULE] = module  # dataclasses look their module up
    sys.path.append(str(file.absolute().parent))
    try:
        with planning.collecting(Path()):  # so that a dry run cannot write from the top level
            exec(compile(source, str(file), "exec"), vars(module))
    except get_user_errors() as error:
        raise TrackingError(f"Cannot run {file}: {failure(error, str(file))}") from None
    if not callable(function := getattr(module, "migrate", None)):
        raise TrackingError(f"{file} must define a function migrate(run, info).")
    return function

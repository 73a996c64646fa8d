"""What can be told of a user's function that may make environments."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Hashable
from types import FunctionType
from typing import Any

from tracking._shared import get_user_errors


def _accepts(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def makes_environments(function: Any) -> bool:
    """Tells a function that makes an environment from a `factory(n_envs, boardsize, device)`."""
    if not _accepts(function, 0):
        return False
    if not _accepts(function, 3):
        return True
    try:  # either call would do, so only what it makes can tell
        kind = function if isinstance(function, type) else type(function())
    except get_user_errors():
        return False
    library = sys.modules.get("pettingzoo")
    return library is not None and issubclass(kind, (library.AECEnv, library.ParallelEnv))


def identify_function(function: Any) -> Hashable:
    """Returns a key that goes by a function's code and the values that it names.

    A lambda within a `worldfunc` is a new object on every call, and makes the same game. One
    function makes another game once a variable that it reads has changed.
    """
    if isinstance(function, functools.partial):
        code = identify_function(function.func)
        values = [*function.args, *function.keywords, *function.keywords.values()]
    elif isinstance(function, FunctionType):
        named, code = inspect.getclosurevars(function), function.__code__
        values = [*named.nonlocals.values(), *named.globals.values()]
        values += function.__defaults__, function.__kwdefaults__
    else:
        code, values = None, [function]
    return code, *(v if isinstance(v, type | FunctionType) else repr(v) for v in values)

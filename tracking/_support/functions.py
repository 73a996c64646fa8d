"""Describes a function among a run's params, in the same words in every process.

Lambdas and nested functions that differ share a name, so by that alone two schedules would pass
for seeds of one recipe.
"""

from __future__ import annotations

import inspect
import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from types import CodeType, FunctionType, MethodType
from typing import Any

_MAX_DEPTH = 4  # of functions and lists inside one another
_MAX_ITEMS = 32  # a longer list is data, and not a setting


def _digest_code(value: Any) -> str:
    """Returns text that changes with what code does, but not with where it is written."""
    if isinstance(value, CodeType):
        parts = value.co_code, value.co_names, [*map(_digest_code, value.co_consts)]
        return f"{zlib.crc32(repr(parts).encode()):08x}"
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _list_held_values(function: FunctionType, owner: Any) -> Iterator[tuple[str, Any]]:
    """Yields the variables and defaults that a function reads, and parts such as `args.lr`.

    `owner` is a method's object, or None.
    """
    code = function.__code__
    held = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not yet set
            held[name] = cell.cell_contents
    given = inspect.signature(function, follow_wrapped=False).parameters
    held |= {name: parameter.default for name, parameter in given.items()}
    if owner is not None and given:
        held[next(iter(given))] = owner
    keys = [key for key in (*code.co_names, *code.co_consts) if isinstance(key, str)]
    for name, value in sorted(held.items()):
        parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        read = [key for key in keys if key in parts and not inspect.ismodule(value)]
        yield from [(f"{name}.{key}", parts[key]) for key in read] or [(name, value)]


def _describe_held_value(value: Any, depth: int) -> str | None:
    """Returns a value that may be a setting as text, and None for any other."""
    if isinstance(value, Real):
        return str(value)
    if isinstance(value, str):  # which may be a secret, so its digest is too short to give it away
        return f"text-{zlib.crc32(ascii(value).encode()) % 2**16:04x}"
    shape = getattr(value, "shape", None) if hasattr(type(value), "tolist") else None
    if shape is not None and math.prod(shape) <= _MAX_ITEMS:
        return _describe_held_value(value.tolist(), depth)
    if depth >= _MAX_DEPTH:
        return None
    if isinstance(value, FunctionType | MethodType):
        text = describe_function(value, depth + 1)
        return f"({text})" if " with " in text else text
    value = list(value.items()) if isinstance(value, dict) else value
    if isinstance(value, list | tuple) and 0 < len(value) <= _MAX_ITEMS:
        items = [_describe_held_value(item, depth + 1) for item in value]
        return f"[{', '.join(filter(None, items))}]" if all(items) else None
    return None


def describe_function(function: Any, depth: int = 0) -> str:
    """Returns a function's name, and what it holds if it is a lambda, a method or nested."""
    name: str = function.__name__
    owner = function.__self__ if isinstance(function, MethodType) else None
    function = inspect.unwrap(function if owner is None else function.__func__)
    if type(function).__name__ == "vectorize":  # NumPy's, which keeps its function by another name
        function = function.pyfunc
    if not isinstance(function, FunctionType) or name != (code := function.__code__).co_name:
        return name
    given = []
    if name == "<lambda>":
        name = f"<lambda {_digest_code(code)}>"
        given = [repr(c) for c in code.co_consts if isinstance(c, int | float)]
    elif "<locals>" not in code.co_qualname and owner is None:
        return name
    held = _list_held_values(function, owner)
    for key, value in sorted(held, key=lambda pair: isinstance(pair[1], str)):  # numbers first
        text = _describe_held_value(value, depth)
        if text not in (None, key) and not key.lower().endswith("seed"):
            given.append(f"{key}={text}")
    return f"{name} with {', '.join(given)}" if given else name

"""Describes a function among a run's params, in the same words in every process.

Lambdas and nested functions that differ share a name, so by that alone two schedules would pass
for seeds of one recipe.
"""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from types import CodeType, FunctionType
from typing import Any

_MAX_DEPTH = 4  # of functions and lists inside one another
_MAX_ITEMS = 32  # a longer list is data, and not a setting


def _digest_code(value: Any) -> str:
    """Returns text that changes with what code does, but not with where it is written."""
    if isinstance(value, CodeType):
        parts = value.co_code, value.co_names, [*map(_digest_code, value.co_consts)]
        return f"{zlib.crc32(repr(parts).encode()):08x}"
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _list_held_values(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yields the variables and defaults that a function reads, and parts such as `args.lr`."""
    code = function.__code__
    held = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not yet set
            held[name] = cell.cell_contents
    given = inspect.signature(function, follow_wrapped=False).parameters
    held |= {name: parameter.default for name, parameter in given.items()}
    keys = [key for key in (*code.co_names, *code.co_consts) if isinstance(key, str)]
    for name, value in sorted(held.items()):
        yield name, value
        if not inspect.ismodule(value):
            parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            yield from ((f"{name}.{key}", parts[key]) for key in keys if key in parts)


def _describe_held_value(value: Any, depth: int) -> str | None:
    """Returns numbers and functions as text. Anything else, which may be a secret, gives None."""
    if isinstance(value, Real):
        return str(value)
    if depth >= _MAX_DEPTH:
        return None
    if isinstance(value, FunctionType):
        text = describe_function(value, depth + 1)
        return f"({text})" if " with " in text else text
    if isinstance(value, list | tuple) and 0 < len(value) <= _MAX_ITEMS:
        items = [_describe_held_value(item, depth + 1) for item in value]
        return f"[{', '.join(filter(None, items))}]" if all(items) else None
    return None


def describe_function(function: Any, depth: int = 0) -> str:
    """Returns a function's name, and if it is a lambda or is nested, what it holds."""
    name: str = function.__name__
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or name != (code := function.__code__).co_name:
        return name
    given = []
    if name == "<lambda>":
        name = f"<lambda {_digest_code(code)}>"
        given = [repr(c) for c in code.co_consts if isinstance(c, int | float)]
    elif "<locals>" not in code.co_qualname:
        return name
    for key, value in _list_held_values(function):
        text = _describe_held_value(value, depth)
        if text not in (None, key) and not key.lower().endswith("seed"):
            given.append(f"{key}={text}")
    return f"{name} with {', '.join(given)}" if given else name

"""Turns params as programs hold them into plain values, and names the nested ones."""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._errors import TrackingError
from .functions import describe_function

# A larger dict is data, such as a vocabulary, and would swamp a table.
MAX_COLUMNS = 1000


def is_instance(value: Any, module: str, name: str) -> bool:
    """Does `isinstance` with no import: a module that was never imported has made no values."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _describe_argument(value: Any) -> str:
    """Returns a `partial`'s argument as text that is the same in every process."""
    simple = simplify_value(value.tolist() if getattr(value, "shape", None) == () else value)
    if isinstance(simple, Mapping):
        pairs = (f"{_describe_argument(k)}: {_describe_argument(v)}" for k, v in simple.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(simple, list | tuple):
        return f"[{', '.join(map(_describe_argument, simple))}]"
    if isinstance(simple, str) and not isinstance(value, str):
        return simple
    return repr(simple) if isinstance(simple, str | int | float | None) else type(value).__name__


def simplify_value(value: Any) -> Any:
    """Returns a config object as a dict or a list, and what has a name as that name.

    Those are enums, devices, dtypes, classes and functions. A `partial` is written as a call. Any
    other value is returned as it is. The values inside a container are not simplified.
    """
    if isinstance(value, str | int | float | list | tuple | dict):  # IntEnum and StrEnum too
        return value
    if is_instance(value, "omegaconf", "Container"):
        omegaconf = sys.modules["omegaconf"]
        try:
            return omegaconf.OmegaConf.to_container(value, resolve=True)
        except (omegaconf.errors.OmegaConfBaseException, RecursionError) as error:
            where, cause = getattr(error, "full_key", None), str(error).partition("\n")[0]
            raise TrackingError(
                f"Cannot resolve {where or 'a value'} in the config ({cause:.200}); "
                "set it, or pass OmegaConf.to_container(config) to store it unresolved."
            ) from None
    if isinstance(value, enum.Enum):
        return value.name or str(value)  # an empty Flag has no name
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, Mapping) or hasattr(value, "tolist"):
        return value
    if isinstance(value, functools.partial):
        given = [f"{name}={_describe_argument(v)}" for name, v in sorted(value.keywords.items())]
        arguments = ", ".join([*map(_describe_argument, value.args), *given])
        return f"{_describe_argument(value.func)}({arguments})"
    if callable(value) and isinstance(getattr(value, "__name__", None), str):
        return describe_function(value)
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    if isinstance(value, types.SimpleNamespace) or is_instance(value, "argparse", "Namespace"):
        return dict(vars(value))
    named = (("torch", "device"), ("torch", "dtype"), ("numpy", "dtype"))
    if any(is_instance(value, *kind) for kind in named):
        return str(value)
    return set(value) if isinstance(value, frozenset) else value


def _list_leaves(name: str, group: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in group.items():
        if isinstance(value, dict) and value:
            yield from _list_leaves(f"{name}.{key}", value)
        else:
            yield f"{name}.{key}", value


def flatten_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values inside params that are dicts, by names such as `model.width`."""
    found: dict[str, Any] = {}
    for name, value in params.items():
        if isinstance(value, dict):
            leaves = list(itertools.islice(_list_leaves(name, value), MAX_COLUMNS + 1))
            found.update(leaves if len(leaves) <= MAX_COLUMNS else ())
    return found


def find_param_paths(name: str, names: Iterable[Any]) -> list[str]:
    """Returns the params that `name` may mean: itself, or else those such as `model.NAME`."""
    known = [other for other in names if isinstance(other, str)]
    return [name] if name in known else [other for other in known if other.endswith(f".{name}")]


def is_too_deep(value: Any, limit: int) -> bool:
    """Tells whether over `limit` containers lie one inside another, as in one that holds itself."""
    level = [value]
    for _ in range(limit + 1):
        found = {id(item): item for item in level if isinstance(item, dict | list | tuple | set)}
        if not found:
            return False
        level = [item for each in found.values() for item in each]
        level += [v for each in found.values() if isinstance(each, dict) for v in each.values()]
    return True

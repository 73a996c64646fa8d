"""Works out how to call a user's factory, from its signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._errors import ArenaError

SIZES = ("obs_shape", "n_actions")
USUAL = ("width", "depth")


def name_factory(factory: Any) -> str:
    return getattr(factory, "__name__", "factory")


def get_keyword(param: str) -> str:
    """Returns the keyword that a param is passed by: `channels` for `model.channels`."""
    return param.rpartition(".")[2]


def _get_signature(factory: Callable[..., Any]) -> inspect.Signature:
    found = inspect.signature(factory)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return inspect.Signature(bare)


def get_defaults(factory: Callable[..., Any]) -> dict[str, Any]:
    """Returns the default of each argument that has one."""
    return {
        k: p.default
        for k, p in _get_signature(factory).parameters.items()
        if p.default is not p.empty
    }


def list_own_arguments(factory: Callable[..., Any]) -> tuple[str, ...]:
    """Returns the arguments that are likely to be a run's params, for advice."""
    names = [k for k, p in _get_signature(factory).parameters.items() if p.kind.name[:3] != "VAR"]
    return tuple(name for name in names if name not in SIZES)


def build_call(
    factory: Callable[..., Any], sizes: Sequence[Any], values: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns the arguments that give a constructor `values`, and those of the SIZES that it takes.

    It gets both by position if it starts with two arguments of other names that would otherwise
    have no value. If not, it gets by name those that it has names for.
    """
    named = {get_keyword(name): value for name, value in values.items()}
    taken = _get_signature(factory).parameters
    places = [p for p in taken.values() if p.kind < p.KEYWORD_ONLY][:2]
    open_places = [p for p in places if p.name not in named and p.default is p.empty]
    spread = any(p.kind is p.VAR_POSITIONAL for p in open_places)
    by_name = {
        k: size for k, size in zip(SIZES, sizes, strict=True) if k in taken and k not in named
    }
    if len(by_name) < 2 and (len(open_places) == 2 or spread):
        return tuple(sizes), named
    return (), by_name | named


def _check_call(factory: Callable[..., Any], call: Any, expected: Sequence[str], fix: str) -> None:
    name, signature = name_factory(factory), _get_signature(factory)
    try:
        signature.bind(*call[0], **call[1])
    except TypeError as error:
        raise ArenaError(
            f"Expected {name}({', '.join(expected)}), but it is {name}{signature} ({error}); {fix}."
        ) from None


def check_positions(factory: Callable[..., Any], names: Sequence[str], fix: str = "") -> None:
    """Raises, with the signature that was expected, unless `factory` takes these by position."""
    _check_call(factory, (names, {}), names, fix or "register a function that takes those")


def check_constructor(factory: Callable[..., Any], params: Sequence[str] | None) -> None:
    """Raises, with the signature that was expected, if a network could not be built."""
    if params is None:
        fix = f"name the run's params that it takes, as in params={list_own_arguments(factory)}"
        return check_positions(factory, (*SIZES, *USUAL), fix)
    expected = [*SIZES, *(f"{get_keyword(param)}=…" for param in params)]
    fix = "change params, or register a function that takes those and builds it"
    _check_call(factory, build_call(factory, SIZES, dict.fromkeys(params)), expected, fix)

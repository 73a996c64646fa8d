"""What users have registered, and which of it a run's params mean."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import ArenaError
from .._params import DEFAULT_GAME, DEFAULT_NETWORK
from . import plugins

# The kinds of entry, which are also the params that name them.
GAME, NETWORK, AGENT = "game", "network", "agent"
_DEFAULTS = {GAME: DEFAULT_GAME, NETWORK: DEFAULT_NETWORK, AGENT: None}
# While a run's params are in memory, they hold its record of providers under this key.
PROVIDERS = "_providers"
CONFIGURED = "_configured"  # likewise, the params that an import took from a config file
USER = "user"


@dataclass(frozen=True)
class Entry:
    """A game, a network or an agent, as it was registered."""

    factory: Callable[..., Any]
    version: int = 1
    params: tuple[str, ...] | None = None
    """The params that a network takes by name. With None it takes width and depth by position."""
    outputs: str | None = None
    """`policy` or `q` for a network that plays with no search."""
    origin: plugins.Origin = plugins.Origin()


_entries: dict[tuple[str, str], Entry] = {}


def add(kind: str, name: str, factory: Any, *details: Any) -> None:
    """Registers a factory. A plug-in from the environment replaces nothing that is registered."""
    if not isinstance(name, str) or not name:
        raise ArenaError(f"Give the {kind}'s name first, as text, and not {name!r:.60}.")
    if not callable(factory):
        raise ArenaError(f"The {kind} {name!r} needs a class or a function, not {factory!r:.60}.")
    origin, old = plugins.get_origin(), _entries.get((kind, name))
    if not (origin.ambient and old and old.origin != origin):
        _entries[kind, name] = Entry(factory, *details, origin=origin)  # type: ignore[misc]


def list_names(kind: str) -> list[str]:
    plugins.load_ambient()
    return [name for its_kind, name in _entries if its_kind == kind]


def get_name(kind: str, params: Mapping[str, Any]) -> Any:
    return params.get(kind, _DEFAULTS[kind])


def get_provider(kind: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns who provided a run's game, network or agent. It is empty if that is not known."""
    providers = params.get(PROVIDERS)
    record = providers.get(kind) if isinstance(providers, Mapping) else None
    current = isinstance(record, Mapping) and record.get("name") == get_name(kind, params)
    return record if current else {}  # type: ignore[return-value]


def make_missing_error(kind: str, params: Mapping[str, Any], others: str = "") -> ArenaError:
    """Returns the error for a name that nothing has registered. `others` are those that work."""
    name, plugin = get_name(kind, params), get_provider(kind, params).get("plugin")
    call = f"arena.common.register_{kind}({name!r}, ...)"
    fix = f"pass --plugin FILE, where FILE calls {call}"
    if plugin:
        fix = f"pass --plugin {shlex.quote(str(plugin))}, which provided it, or call {call}"
    mine = " It is a user's own, and no built-in one will do." if get_provider(kind, params) else ""
    others = others and f", or use {others}"
    return ArenaError(f"No {kind} {name!r} is registered; {fix}{others}.{mine}")


def find(kind: str, params: Mapping[str, Any]) -> Entry | None:
    """Returns the user's entry that the params name, or None if they do not mean a user's.

    A run's recorded provider decides between a user's entry and a built-in one of the same name.
    """
    plugins.load_ambient()
    name, provider = get_name(kind, params), get_provider(kind, params).get("provider")
    if provider not in (None, USER) or not isinstance(name, str):
        return None
    if provider and (kind, name) not in _entries:
        raise make_missing_error(kind, params)
    return _entries.get((kind, name))


def collect_entries(*runs: Mapping[str, Any]) -> dict[tuple[str, str], Entry]:
    """Returns the entries that another process must `adopt` to load runs with these params."""
    found = ((kind, params, find(kind, params)) for params in runs for kind in _DEFAULTS)
    return {(kind, get_name(kind, params)): entry for kind, params, entry in found if entry}


def adopt(entries: Mapping[tuple[str, str], Entry]) -> None:
    """Registers the entries that `collect_entries` returned in another process."""
    _entries.update(entries)

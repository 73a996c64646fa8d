"""A run's record of who provided its game, network and agent: eelo, a library or a user."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from tracking import TrackingError, runs

from . import games, tables
from .tables import CONFIGURED, GAME, NETWORK, PROVIDERS, USER

_KEY = "providers"  # in a run's info


def add_providers(params: Mapping[str, Any], info: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a run's params with its record of providers, by which their names are looked up."""
    return {**params, PROVIDERS: info[_KEY]} if _KEY in info else dict(params)


def drop_providers(params: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if key not in (PROVIDERS, CONFIGURED)}


def _list_users_code(params: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Returns a record of each thing that the params name and a user has registered."""
    return {
        kind: {"name": name, "provider": USER, "plugin": entry.origin.name}
        for (kind, name), entry in tables.collect_entries(params).items()
    }


def build_run_keywords(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keywords of `runs.new_run` that record these params and their providers."""
    ours = {GAME: games.find_library(params).lower(), NETWORK: "eelo"}
    built_in = {k: {"name": tables.get_name(k, params), "provider": by} for k, by in ours.items()}
    return {"params": drop_providers(params), _KEY: built_in | _list_users_code(params)}


def record_users(run: str, params: Mapping[str, Any]) -> None:
    """Notes, in a run that another trainer made, what users' code it has been played with."""
    new = {k: v for k, v in _list_users_code(params).items() if not tables.get_provider(k, params)}
    if new and isinstance(params.get(PROVIDERS, {}), dict):  # else the key is the user's own
        with contextlib.suppress(TrackingError, OSError), runs.update(run) as about:
            about[_KEY] = about.get(_KEY, {}) | new

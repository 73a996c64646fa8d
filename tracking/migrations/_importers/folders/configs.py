"""Turns a run's config files, and the params that the user gave, into its params."""

from __future__ import annotations

import copy
import json
import re
from pathlib import Path
from typing import Any

from ...._store import codec
from ...._store.edits import secret_records
from ...._store.secrets import find_named, hide_in_value, redaction
from ...._support import decoding
from ..._reports import Problem
from . import names
from .finding import File, Group

_MAX_FILE_BYTES = 10_000_000
_MAX_BYTES = redaction.MAX_BYTES // 3  # of all the params, which are stored indented
_MAX_HOPS = 10  # from one interpolation to the next
# The params that the arena reads. A config may well use these names for something else.
_TYPES: dict[str, type | None] = {
    "game": str,
    "network": str,
    "agent": str,
    "nodes": None,  # in a config it most often counts machines, so only the user can give it
    "boardsize": int,
    "max_moves": int,
}
_REFERENCE = re.compile(r"(?<!\\)\$\{([\w.-]+)\}")
_MISSING: Any = object()


def _parse(path: Path) -> dict[Any, Any]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"it has over {_MAX_FILE_BYTES:,} bytes")
    text = decoding.read(path)
    if path.suffix.lower() == ".json":
        config = json.loads(text)
    else:
        from . import yaml_files

        config = yaml_files.parse(text)
    if not isinstance(config, dict | None):
        raise ValueError(f"it holds a {type(config).__name__}, and not names with values")
    config = config or {}
    if "wandb_version" in config or "_wandb" in config:
        entries = {k: v for k, v in config.items() if isinstance(v, dict) and k != "_wandb"}
        return {key: entry.get("value") for key, entry in entries.items()}
    return config


def _look_up(config: Any, path: str) -> Any:
    for key in path.split("."):
        if isinstance(config, list) and key.isdecimal() and int(key) < len(config):
            config = config[int(key)]
        else:
            config = config.get(key, _MISSING) if isinstance(config, dict) else _MISSING
    return config


def _resolve_references(value: Any, config: dict[str, Any], hops: int = 0) -> Any:
    """Fills in Hydra's `${model.width}`. A call, such as `${oc.env:HOME}`, stays as text.

    So does a reference to a whole group, whose values are params already.
    """
    if isinstance(value, dict):
        return {key: _resolve_references(item, config) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_references(item, config) for item in value]
    if not isinstance(value, str) or hops > _MAX_HOPS:
        return value

    def target(reference: re.Match[str]) -> Any:
        found = _look_up(config, reference[1])
        return reference[0] if found is _MISSING or isinstance(found, dict) else found

    whole = _REFERENCE.fullmatch(value)
    filled = target(whole) if whole else _REFERENCE.sub(lambda m: f"{target(m)!s:.1000}", value)
    again = isinstance(filled, str) and filled != value and len(filled) < 1000
    return _resolve_references(filled, config, hops + 1) if again else filled


def _merge_dicts(base: dict[Any, Any], over: dict[Any, Any]) -> dict[Any, Any]:
    both = (k for k in over if isinstance(over[k], dict) and isinstance(base.get(k), dict))
    return base | over | {key: _merge_dicts(base[key], over[key]) for key in both}


def _order_configs(group: Group) -> list[File]:
    """Returns the configs to read. A later one wins: a deeper one, or one that a logger saved."""
    own = sorted(
        group.list_files(names.CONFIG),
        key=lambda f: (len(f.path.parts), names.make_sort_key(f.path)),
    )
    saved = [file for file in own if file.step_folder]
    last = max((f.step_folder or f.path for f in saved), key=names.make_sort_key, default=None)
    return [
        *group.inherited,
        *(file for file in saved if file.step_folder == last),
        *(file for file in own if not file.step_folder),
    ]


def read(group: Group, problems: list[Problem]) -> tuple[dict[str, Any], list[Path]]:
    """Returns the params in a run's configs, and the files that gave them."""
    found: dict[str, Any] = {}
    used, room = [], _MAX_BYTES
    for path in (file.path for file in _order_configs(group)):
        try:
            config = _parse(path)
        except (ValueError, OSError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            problems.append(Problem(path, f"its params were left out: {cause}"))
            continue
        kept = {}
        for key, value in config.items():
            try:  # nested as it will be stored
                room -= len(codec.dumps({"params": {key: value}}, "it", max_bytes=room))
                kept[str(key)] = value
            except ValueError as error:
                problems.append(Problem(path, f"the param {key!r:.60} was left out: {error}"))
        if path.suffix != ".json":  # a reference to a secret must not copy it to another name
            kept = _resolve_references(kept, hide_in_value(kept, ()))
        found = _merge_dicts(found, kept)
        used += [path] * bool(kept)
    return found, used


def combine_params(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Returns a config with the `given` params laid over it. `model.width` reaches into `model`.

    A value that is displaced, or that the arena would misread, moves to `config_NAME`. A given
    None leaves its param out. That may be to get rid of a secret, so its text is not kept.
    """
    params, hidden = copy.deepcopy(config), hide_in_value(config, ())
    for name, kind in _TYPES.items():
        restated = name in given and given[name] == params.get(name)
        if name in params and type(value := params[name]) is not kind and not restated:
            del params[name]
            if kind is int and type(value) is float and value.is_integer():
                params[name] = int(value)
            else:
                params[f"config_{name}"] = value
    for name, value in sorted(given.items(), key=lambda item: item[1] is None):
        outer, _, key = name.rpartition(".")
        holder = _look_up(params, outer) if outer and name not in params else None
        holder, key = (holder, key) if isinstance(holder, dict) else (params, name)
        if key in holder and holder[key] != value:
            shown = hidden[name] if name in hidden else _look_up(hidden, name)
            secret = shown is not _MISSING and repr(shown) != repr(holder[key])
            unwanted = value is None and name not in _TYPES
            if not (
                secret
                or (
                    unwanted
                    and (name.startswith("config_") or any(secret_records.list_texts(holder[key])))
                )
            ):
                params[f"config_{name}"] = holder[key]
        holder[key] = copy.deepcopy(value)
        if value is None:
            del holder[key]
    # A YAML alias may have copied a secret whose own name has now gone.
    orphans = [secret for secret in find_named(config) if secret not in find_named(params)]
    return hide_in_value(params, orphans) if orphans else params

"""Brings a run's params up to date with its configs, and leaves alone those that the user edited.

A run's `_imported` has a digest of each param that an import has set, under `configured`.
"""

from __future__ import annotations

import copy
import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...._store import codec
from ...._store.changes import ABSENT, is_same
from ...._store.edits import secret_records
from ...._store.secrets import fill_hidden, find_known, find_named, hide_in_value, redaction
from ...._support import decoding
from ..._reports import Problem
from . import names, sb3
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
    "greedy": None,  # these two most often say how training explored or clipped
    "epsilon": None,
    "boardsize": int,
    "max_moves": int,
}
_OF_POLICIES = ("greedy", "epsilon")  # a run that took these from a config keeps their names
_REFERENCE = re.compile(r"(?<!\\)\$\{([\w.-]+)\}")
_MISSING: Any = object()
_RESUMING = re.compile(r"resume|restore|^(?:ckpt|load)_path$", re.IGNORECASE)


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
    own = sorted(group.list_files(names.CONFIG), key=lambda file: names.make_sort_key(file.path))
    own.sort(key=lambda file: len(file.path.parts))
    saved = [file for file in own if file.step_folder]
    last = max((f.step_folder or f.path for f in saved), key=names.make_sort_key, default=None)
    latest = [file for file in saved if file.step_folder == last]
    return [*group.inherited, *latest, *(file for file in own if not file.step_folder)]


def keep_storable(
    config: dict[Any, Any], path: Path, problems: list[Problem], room: int = _MAX_BYTES
) -> tuple[dict[str, Any], int]:
    """Returns the params that can be stored in `room` bytes, and the bytes that are left."""
    kept = {}
    for key, value in config.items():
        try:  # nested as it will be stored
            room -= len(codec.dumps({"params": {key: value}}, "it", max_bytes=room))
            kept[str(key)] = value
        except ValueError as error:
            problems.append(Problem(path, f"the param {key!r:.60} was left out: {error}"))
    return kept, room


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
        kept, room = keep_storable(config, path, problems, room)
        if path.suffix != ".json":  # a reference to a secret must not copy it to another name
            kept = _resolve_references(kept, hide_in_value(kept, ()))
        found = _merge_dicts(found, kept)
        used += [path] * bool(kept)
    return found, used


def combine_params(
    config: dict[str, Any], given: dict[str, Any], unmoved: Collection[str] = ()
) -> dict[str, Any]:
    """Returns a config with the `given` params laid over it. `model.width` reaches into `model`.

    A value that is displaced, or that the arena would misread, moves to `config_NAME`. A given
    None leaves its param out. That may be to get rid of a secret, so its text is not kept.
    The `unmoved` keep their names unless they are displaced.
    """
    params, hidden = copy.deepcopy(config), hide_in_value(config, ())
    for name, kind in _TYPES.items():
        restated = name in given and given[name] == params.get(name)
        stays = restated or name in unmoved
        if name in params and type(value := params[name]) is not kind and not stays:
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
            is_removed = value is None and name not in _TYPES
            has_text = name.startswith("config_") or any(secret_records.list_texts(holder[key]))
            if not (secret or (is_removed and has_text)):
                params[f"config_{name}"] = holder[key]
        holder[key] = copy.deepcopy(value)
        if value is None:
            del holder[key]
    # A YAML alias may have copied a secret whose own name has now gone.
    orphans = [secret for secret in find_named(config) if secret not in find_named(params)]
    return hide_in_value(params, orphans) if orphans else params


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:10]


def _drop_resuming(value: Any) -> Any:
    """Returns params without those that only say where to resume from."""
    if not isinstance(value, dict):
        return value
    return {k: _drop_resuming(v) for k, v in value.items() if not _RESUMING.search(str(k))}


class Params:
    """The params in a run's files, beside those that its `origin` says were imported before."""

    def __init__(
        self, in_files: dict[str, Any], origin: dict[str, Any], is_onnx: bool, is_sb3: bool
    ) -> None:
        self._in_files, self._forced = in_files, {"network": "onnx"} if is_onnx else {}
        self._is_sb3, self._implied = is_sb3, {"network": sb3.KEY} if is_sb3 else {}
        self._given: dict[str, Any] = origin.get("given", {})
        self._seen: dict[str, str] = origin.get("configured", {})
        self._secrets = find_known()

    def _fingerprint(self, name: str, value: Any) -> tuple[str, str]:
        """Returns digests of a param's name and of its value. No secret goes into either."""
        ((name, value),) = redaction.hide_foreign_secrets({name: value}, self._secrets).items()
        return digest(ascii(name)), digest(codec.dumps(value, name))

    def _combine(self, given: dict[str, Any]) -> dict[str, Any]:
        taken = [name for name in _OF_POLICIES if digest(ascii(name)) in self._seen]
        unmoved = () if self._is_sb3 else [name for name in taken if name not in given]
        return combine_params(self._in_files, self._implied | given | self._forced, unmoved)

    def mark_imported(self, params: dict[str, Any]) -> None:
        """Counts some params as set by an import that stored no digests."""
        self._seen = dict(self._fingerprint(*item) for item in combine_params(params, {}).items())

    def list_changed(self, stored: dict[str, Any]) -> list[str]:
        """Returns the params whose values in the files are not what they were, nor the run's.

        If there are any, those that the files have gained follow.
        """
        changed, added = list[str](), list[str]()
        ours = redaction.hide_foreign_secrets(stored, self._secrets)
        for name, value in self._combine(self._given).items() if self._seen else ():
            key, mark = self._fingerprint(name, value)
            if self._seen.get(key) == mark or name in self._implied:
                continue
            theirs = redaction.hide_foreign_secrets({name: value}, self._secrets)
            own = {name: ours.get(name)}  # an earlier import may have hidden more, or less
            both = fill_hidden(theirs, own), fill_hidden(own, theirs)
            if not is_same(*map(_drop_resuming, both)):
                (changed if key in self._seen else added).append(name)
        return changed and changed + added

    def merge_into(
        self, stored: dict[str, Any], asked: dict[str, Any], doubtful: Collection[str], is_new: bool
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns a run's new params, and what it is to remember. The `doubtful` stay as they are.

        `asked` are this call's. One that is only repeated undoes no edit of the user's.
        """
        given, before, seen = self._given | asked, {} if is_new else self._given, self._seen.items()
        told = {k: v for k, v in asked.items() if not is_same(before.get(k, ABSENT), v)}
        named, combined = {*told, *(name.partition(".")[0] for name in told)}, self._combine(given)
        params = {k: v for k, v in combined.items() if k not in doubtful or k in asked}
        marks = {name: self._fingerprint(name, value) for name, value in params.items()}
        fresh = {k: v for k, v in params.items() if marks[k] not in seen or k in named}
        stale = {f"config_{name}" for name in given}  # kept once, but it may be a secret
        moved = (
            "nodes",
            *(_OF_POLICIES if self._is_sb3 else ()),
        )  # a config's are now `config_NAME`
        stale |= {name for name in moved if self._fingerprint(name, stored.get(name)) in seen}
        removed = {name for name, value in told.items() if value is None} | stale - combined.keys()
        kept = {k: v for k, v in stored.items() if k not in removed}
        return kept | fresh, {"given": given, "configured": self._seen | dict(marks.values())}

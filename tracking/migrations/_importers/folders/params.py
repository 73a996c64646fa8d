"""Brings a run's params up to date with its files, and leaves alone those that the user has edited.

A run's `_imported` has a digest of each param that an import has set, under `configured`.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection
from typing import Any

from ...._store import codec
from ...._store.changes import ABSENT, is_same
from ...._store.secrets import fill_hidden, find_known, redaction
from . import configs

_RESUMING = re.compile(r"resume|restore|^(?:ckpt|load)_path$", re.IGNORECASE)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:10]


def _drop_resuming(value: Any) -> Any:
    """Returns params without those that only say where to resume from."""
    if not isinstance(value, dict):
        return value
    return {k: _drop_resuming(v) for k, v in value.items() if not _RESUMING.search(str(k))}


class Params:
    """The params in a run's files, beside those that its `origin` says were imported before."""

    def __init__(self, in_files: dict[str, Any], origin: dict[str, Any], is_onnx: bool) -> None:
        self._in_files, self._forced = in_files, {"network": "onnx"} if is_onnx else {}
        self._given: dict[str, Any] = origin.get("given", {})
        self._seen: dict[str, str] = origin.get("configured", {})
        self._secrets = find_known()

    def _fingerprint(self, name: str, value: Any) -> tuple[str, str]:
        """Returns digests of a param's name and of its value. No secret goes into either."""
        ((name, value),) = redaction.hide_foreign_secrets({name: value}, self._secrets).items()
        return digest(ascii(name)), digest(codec.dumps(value, name))

    def _combine(self, given: dict[str, Any]) -> dict[str, Any]:
        return configs.combine_params(self._in_files, given | self._forced)

    def mark_imported(self, params: dict[str, Any]) -> None:
        """Counts some params as set by an import that stored no digests."""
        self._seen = dict(
            self._fingerprint(*item) for item in configs.combine_params(params, {}).items()
        )

    def list_changed(self, stored: dict[str, Any]) -> list[str]:
        """Returns the params whose values in the files are not what they were, nor the run's.

        If there are any, those that the files have gained follow.
        """
        changed, added, ours = (
            list[str](),
            list[str](),
            redaction.hide_foreign_secrets(stored, self._secrets),
        )
        for name, value in self._combine(self._given).items() if self._seen else ():
            key, mark = self._fingerprint(name, value)
            if self._seen.get(key) == mark:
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
        if self._fingerprint("nodes", stored.get("nodes")) in seen:
            stale.add("nodes")  # a config's, which is now `config_nodes`
        removed = {name for name, value in told.items() if value is None} | stale - combined.keys()
        kept = {k: v for k, v in stored.items() if k not in removed}
        return kept | fresh, {"given": given, "configured": self._seen | dict(marks.values())}

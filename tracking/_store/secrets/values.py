"""Hides secrets in params and other plain values, and finds those that this process knows."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from . import names
from .digests import is_unguessable
from .names import HIDDEN, Kind, classify_key, is_secret_option
from .text import hide_in_text, may_hold_secret

if TYPE_CHECKING:
    import pandas as pd

_ASSIGNMENT = re.compile(r"([\w.-]{1,64})[\"']?(?:=|: ?)[\"']?(?=([^\s&\"',;}]+))")


def _is_secret_setting(name: str, value: str) -> bool:
    if classify_key(name) is Kind.HOOK:
        return names.is_secret(name, value)
    return is_secret_option(name) and not names.is_directory(name, value)


def _find_in_arguments(argv: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yields the position and value of each secret in `--token x`, `--token=x` or `token=x`."""
    for i, word in enumerate(argv):
        name, _, value = word.partition("=")
        flag = argv[i - 1] if i and not word.startswith("--") else ""
        if re.fullmatch(r"-[\w.-]+", flag) and _is_secret_setting(flag, word):
            yield i, word
        elif value and re.fullmatch(r"[\w.+-]+", name) and _is_secret_setting(name, value):
            yield i, value
        else:
            pairs = _ASSIGNMENT.findall(word)
            yield from ((i, value) for name, value in pairs if _is_secret_setting(name, value))


def hide_in_command(argv: Sequence[str]) -> list[str]:
    words = list(argv)
    for i, value in _find_in_arguments(argv):
        words[i] = words[i].replace(value, HIDDEN) if value else words[i]
    return words


def list_spellings(values: Iterable[str]) -> list[str]:
    """Returns secrets with the ways that Python and JSON escape them, longest first."""
    values = set(filter(names.may_be_secret, values))
    escaped = {spell(value)[1:-1] for value in values for spell in (repr, json.dumps)}
    escaped |= {repr(value.encode(errors="replace"))[2:-1] for value in values}
    return sorted(values | escaped, key=lambda value: (-len(value), value))


def find_known(environ: Mapping[str, str] | None = None) -> list[str]:
    """Returns the secrets in an environment and in this process's arguments, longest first."""
    environ = os.environ if environ is None else environ
    values = {value for name, value in environ.items() if _is_secret_setting(name, value)}
    for argv in (sys.orig_argv, sys.argv):
        values.update(value for _, value in _find_in_arguments(argv))
    return list_spellings(values)


def _as_text(value: Any) -> str:
    """Returns the text in a string, a path or bytes. Any other value has none."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(value) if isinstance(value, str | PurePath) else ""


class LabelledTuple(tuple[Any, ...]):
    """A named tuple on its way to the store, where it becomes a plain one."""

    names: list[str]

    @classmethod
    def decode(cls, encoded: list[list[Any]]) -> LabelledTuple:
        made = cls(encoded[0])
        made.names = encoded[1]
        return made


def _keep_secret_names(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(classify_key, labels))


class Cleaner:
    """Hides the secrets in plain values. If it is `strict`, it judges them as it would in code.

    Attributes:
        hidden: The keys that the secrets were under.
        found: The secrets that were known by their names, and that are surely no ordinary words.
        passwords: Those of them that a person may have chosen.
    """

    def __init__(self, secrets: Sequence[str], *, strict: bool = False) -> None:
        self.secrets, self._strict = secrets, strict
        self.hidden: list[str] = []
        self.found: set[str] = set()
        self.passwords: set[str] = set()

    def clean(
        self, value: Any, stored: Any = None, key: str = "", named: tuple[str, ...] = ()
    ) -> Any:
        """Returns `value` with secrets hidden, except in the parts that equal `stored`'s.

        `key` is the name that the value is under. `named` has that name and those further out, if
        they are like a secret's.
        """
        if stored is not None and value == stored:
            return value
        if isinstance(value, dict):
            return self._clean_dict(value, stored if isinstance(stored, dict) else {}, key, named)
        if key == "_command" and isinstance(value, list) and {*map(type, value)} == {str}:
            value = hide_in_command(value)
        if isinstance(value, list | tuple):
            old = dict(enumerate(stored)) if isinstance(stored, list | tuple) else {}
            return (list if isinstance(value, list) else tuple)(
                self.clean(item, old.get(i), key, named + self._find_labels(value, i))
                for i, item in enumerate(value)
            )
        if isinstance(value, set):
            kept = value & stored if isinstance(stored, set) else set()
            return kept | {self.clean(item, None, key, named) for item in value - kept}
        # YAML reads a password that is all digits as a number.
        digits = type(value) is int and value.bit_length() < 200
        is_password = digits and named and re.search(r"(?i)pass|pwd", key)
        digits = digits and (bool(is_password) or str(value) in self.secrets)
        if not (text := str(value) if digits else _as_text(value)):
            return value
        if (clean := self._clean_text(text, key, named)) == text:
            return value
        self.hidden.append(key)
        if isinstance(value, bytes):
            return clean.encode(errors="surrogateescape")
        return type(value)(clean) if isinstance(value, PurePath) else clean

    def _clean_text(self, text: str, key: str, named: tuple[str, ...]) -> str:
        is_secret = names.is_credential if self._strict else names.is_secret
        if not any(is_secret(name, text) for name in named):
            clean = hide_in_text(text, self.secrets, code=self._strict)
            if clean != text:  # such as the override `wandb.key=...`
                words = re.findall(r"[\w+-]{20,}", text)
                keys = {word for word in words if is_unguessable(word) and word not in clean}
                self.found |= keys
                self.passwords |= keys if re.search(r"(?i)pass|pwd|://.*@", text) else set()
            return clean
        # The `somebody` of `auth={"user": "somebody"}` is hidden there, and nowhere else.
        if names.is_credential(named[-1] if named[-1].endswith(key) else "token", text):
            self.found.add(text)
            if re.search(r"(?i)pass|pwd", " ".join([key, *named])):
                self.passwords.add(text)
        return HIDDEN

    @staticmethod
    def _find_labels(items: Sequence[Any], i: int) -> tuple[str, ...]:
        """Returns an item's name, or that before it in a pair or a command line, if a secret's."""
        own = _keep_secret_names(items.names[i : i + 1]) if isinstance(items, LabelledTuple) else ()
        before = _as_text(items[i - 1]) if i else ""
        follows = (len(items) == 2 or before.startswith("--")) and names.is_secret_label(before)
        if before == "token" and len(items) == 2:  # so what follows must look like one
            follows = names.is_credential(before, _as_text(items[1]))
        return own + (before,) * follows

    def _clean_dict(
        self, value: dict[Any, Any], stored: dict[Any, Any], key: str, named: tuple[str, ...]
    ) -> Any:
        cleaned: dict[Any, Any] = {}
        for name, item in value.items():
            safe = name if name in stored else self.clean(name, None, key)
            if safe != name and (safe in cleaned or safe in value):  # two secrets, now alike
                safe = f"{HIDDEN} {len(cleaned)}"
            # Kubernetes lists variables as {"name": ..., "value": ...}.
            label = _as_text(value.get("name") if name == "value" else name)
            *outer, last = label.split(".")  # a flattened config has `auth.ticket`
            around = () if last in names.DESCRIBING_KEYS else named + _keep_secret_names(outer)
            own = _keep_secret_names([f"{key}.{label}" if label.lower() == "key" else label])
            cleaned[safe] = self.clean(item, stored.get(name), _as_text(safe) or key, around + own)
        return cleaned


def find_named(value: Any, secrets: Sequence[str] = ()) -> list[str]:
    """Returns `secrets`, and with them those that a value holds under a secret's name."""
    cleaner = Cleaner(())
    if may_hold_secret(repr(value), ()):
        cleaner.clean(value)
    return list_spellings({*secrets, *cleaner.found}) if cleaner.found else list(secrets)


def hide_in_value(value: Any, secrets: Sequence[str] | None = None) -> Any:
    """Returns a value with its secrets hidden, and their copies under other names too.

    `secrets` are hidden as well. None means those that this process knows.
    """
    secrets = find_known() if secrets is None else secrets
    if not may_hold_secret(repr(value), secrets):
        return value
    return Cleaner(find_named(value, secrets)).clean(value)


def hide_in_table(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a table of runs with the secrets in each row hidden."""
    secrets = find_known()
    cells = {name: list(column) for name, column in table.items() if column.dtype.kind in "Oi"}
    changed = set()
    for i in range(len(table)):
        row = {name: column[i] for name, column in cells.items()}
        if (hidden := hide_in_value(row, secrets)) is not row:
            for name, value in zip(row, hidden.values(), strict=True):
                if repr(value) != repr(row[name]):
                    cells[name][i] = value
                    changed.add(name)
    table = table.copy() if changed else table
    for name in changed:
        table[name] = table[name].astype(object)
        for i, value in enumerate(cells[name]):
            table.iat[i, table.columns.get_loc(name)] = value
    return table


def _is_hidden_copy(copy: str, whole: str) -> bool:
    """Tells whether hiding some parts of the text `whole` would give `copy`."""
    first, *middle, last = copy.split(HIDDEN)
    position = len(first)
    for part in middle:
        if (position := whole.find(part, position)) < 0:
            return False
        position += len(part)
    return whole.startswith(first) and whole[position:].endswith(last)


def fill_hidden(value: Any, other: Any) -> Any:
    """Returns a value with each part that is hidden taken from `other`, if that has it whole."""
    if isinstance(value, dict) and isinstance(other, dict):
        spare = [key for key in other if key not in value]
        keys = [
            next((k for k in spare if fill_hidden(key, k) == k), key) if key not in other else key
            for key in value
        ]
        pairs = zip(keys if len(set(keys)) == len(keys) else value, value.values(), strict=True)
        return {key: fill_hidden(item, other.get(key)) for key, item in pairs}
    if isinstance(value, list | tuple) and type(other) is type(value) and len(other) == len(value):
        return type(value)(map(fill_hidden, value, other))
    if isinstance(value, set) and isinstance(other, set):
        return other if value != other and value == hide_in_value(other) else value
    copy, whole = _as_text(value), str(other) if type(other) is int else _as_text(other)
    fuller = HIDDEN in copy and whole and whole != HIDDEN and _is_hidden_copy(copy, whole)
    return other if fuller else value

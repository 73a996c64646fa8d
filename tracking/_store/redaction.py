"""Keeps tokens and passwords out of the store."""

from __future__ import annotations

import json
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from . import codec
from .secret_names import (
    DESCRIBING_KEYS,
    is_secret_key,
    is_secret_label,
    is_secret_option,
    may_be_secret,
    named_values,
)

MAX_BYTES = 1_000_000
HIDDEN = "[redacted]"

_ALLOWED = frozenset(
    """
    CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES CUBLAS_WORKSPACE_CONFIG
    PYTORCH_CUDA_ALLOC_CONF OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS NUMBA_NUM_THREADS
    PYTHONHASHSEED CONDA_DEFAULT_ENV VIRTUAL_ENV RANK LOCAL_RANK WORLD_SIZE
    SLURM_JOB_ID SLURM_JOB_NAME SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_JOB_PARTITION
    JITTENS_NAME JITTENS_GPU JITTENS_PARAMS TRACKING_JOB
    """.split()  # noqa: SIM905
)
_SECRET_SHAPE = re.compile(
    r"(?<=://)[^/:\s\"]{0,256}:(?!\d+/)[^\s\"]{1,256}?(?=@[^@/\s]*(?:[/\s\"']|$))"  # user:password@
    r"|(?:(?<=http://)|(?<=https://))[^/\s\"]{1,512}(?=@)"  # a token in the user's place
    r"|(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{16,}|sk-[\w-]{32,}|xox[abprs]-[\w-]{10,}|AKIA[A-Z0-9]{16}"
    r"|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,})"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
)
_ASSIGNMENT = re.compile(r"([\w.-]{1,64})[\"']?(?:=|: ?)[\"']?(?=([^\s&\"',;}]+))")
_QUERY = re.compile(r"([?&]([\w.-]{1,64})=)[^\s&\"'\\]+")


def _in_arguments(argv: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yields the position and value of each secret in `--token x`, `--token=x` or `token=x`."""
    for i, word in enumerate(argv):
        name, equals, value = word.partition("=")
        flag = argv[i - 1] if i else ""
        if re.fullmatch(r"-[\w.-]+", flag) and is_secret_option(flag) and not word.startswith("--"):
            yield i, word
        elif equals and value and re.fullmatch(r"[\w.+-]+", name) and is_secret_option(name):
            yield i, value
        else:
            yield from ((i, m[2]) for m in _ASSIGNMENT.finditer(word) if is_secret_option(m[1]))


def known(environ: Mapping[str, str] | None = None) -> list[str]:
    """Returns the secrets in an environment and in this process's arguments, longest first."""
    environ = os.environ if environ is None else environ
    values = {value for name, value in environ.items() if is_secret_option(name)}
    values.update(value for _, value in _in_arguments(sys.orig_argv))
    values.update(value for _, value in _in_arguments(sys.argv))
    values = set(filter(may_be_secret, values))
    escaped = {spell(value)[1:-1] for value in values for spell in (repr, json.dumps)}
    escaped |= {repr(value.encode(errors="replace"))[2:-1] for value in values}
    return sorted(values | escaped, key=len, reverse=True)


def scrub(text: str, secrets: Sequence[str]) -> str:
    """Hides the given secrets in `text`, and whatever is shaped or named like a secret."""
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    text = _QUERY.sub(lambda m: m[1] + HIDDEN if is_secret_option(m[2]) else m[0], text)
    text = _SECRET_SHAPE.sub(HIDDEN, text)
    edges = [0, *(edge for span in named_values(text) for edge in span), len(text)]
    return HIDDEN.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _as_text(value: Any) -> str:
    """Returns the text in a string, a path or bytes. Any other value has none."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(value) if isinstance(value, str | PurePath) else ""


class _NamedTuple(tuple[Any, ...]):
    """A named tuple on its way to the store, where it becomes a plain one."""

    names: list[str]

    @classmethod
    def decode(cls, encoded: list[list[Any]]) -> _NamedTuple:
        made = cls(encoded[0])
        made.names = encoded[1]
        return made


class _Cleaner:
    """Hides the secrets in plain values, and lists in `hidden` the keys that they were under."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self.secrets = secrets
        self.hidden: list[str] = []

    def clean(self, value: Any, stored: Any = None, key: str = "", named: bool = False) -> Any:
        """Returns `value` with secrets hidden, except in the parts that equal `stored`'s.

        `key` is the name that the value is under, and `named` tells whether that name or one
        further out is a secret's.
        """
        if value == stored:
            return value
        if isinstance(value, dict):
            return self._dict(value, stored if isinstance(stored, dict) else {}, key, named)
        if isinstance(value, list | tuple):
            old = dict(enumerate(stored)) if isinstance(stored, list | tuple) else {}
            return (list if isinstance(value, list) else tuple)(
                self.clean(item, old.get(i), key, named or self._labelled(value, i))
                for i, item in enumerate(value)
            )
        if isinstance(value, set):
            kept = value & stored if isinstance(stored, set) else set()
            return kept | {self.clean(item, None, key, named) for item in value - kept}
        # YAML reads a password that is all digits as a number.
        digits = named and type(value) is int and "passw" in key.lower()
        if not (text := str(value) if digits else _as_text(value)):
            return value
        clean = HIDDEN if named and may_be_secret(text) else scrub(text, self.secrets)
        if clean == text:
            return value
        self.hidden.append(key)
        if isinstance(value, bytes):
            return clean.encode(errors="surrogateescape")
        return type(value)(clean) if isinstance(value, PurePath) else clean

    @staticmethod
    def _labelled(items: Sequence[Any], i: int) -> bool:
        """Tells whether an item has a secret's name, or follows one in a pair or a command line."""
        if isinstance(items, _NamedTuple) and any(map(is_secret_key, items.names[i : i + 1])):
            return True
        before = _as_text(items[i - 1]) if i else ""
        return (len(items) == 2 or before.startswith("--")) and is_secret_label(before)

    def _dict(self, value: dict[Any, Any], stored: dict[Any, Any], key: str, named: bool) -> Any:
        cleaned: dict[Any, Any] = {}
        for name, item in value.items():
            safe = name if name in stored else self.clean(name, None, key)
            if safe != name and (safe in cleaned or safe in value):  # two secrets, now alike
                safe = f"{HIDDEN} {len(cleaned)}"
            # Kubernetes lists variables as {"name": ..., "value": ...}.
            label = value.get("name") if name == "value" else name
            secret = (named and name not in DESCRIBING_KEYS) or is_secret_key(_as_text(label))
            cleaned[safe] = self.clean(item, stored.get(name), _as_text(safe) or key, secret)
        return cleaned


def _plain(record: dict[str, Any], what: str) -> dict[str, Any]:
    """Returns a record as it would read back, so that it holds only the types that are stored."""
    text = codec.dumps(record, what, max_bytes=MAX_BYTES, fields=True)
    return codec.loads(text, {"$fields": _NamedTuple.decode})


def scrubbed(record: dict[str, Any], secrets: Sequence[str]) -> dict[str, Any]:
    """Returns a record without the secrets of another process, such as an imported run's."""
    return _Cleaner(secrets).clean(_plain(record, "info"))


def dumps(
    record: dict[str, Any], what: str, stored: dict[str, Any], secrets: Sequence[str] | None = None
) -> bytes:
    """Encodes a run's info or a snapshot's metadata, hiding secrets in what is not yet `stored`.

    A caller that encodes many records may find the `known` secrets once, and pass them.
    """
    new, secrets = _plain(record, what), known() if secrets is None else secrets
    for key in filter(lambda key: key.startswith("_"), new):
        # What eelo collects by itself is expected to hold secrets, and gets no warning.
        new[key] = _Cleaner(secrets).clean(new[key], stored.get(key), key)
        stored = stored | {key: new[key]}
    cleaner = _Cleaner(secrets)
    new = cleaner.clean(new, stored, what)
    if cleaner.hidden:
        names = ", ".join(map(repr, dict.fromkeys(cleaner.hidden)))
        warnings.warn(f"Stored {HIDDEN} for what looks like a secret in {names}.", stacklevel=4)
    return codec.dumps(new, what, indent=1).encode() + b"\n"


def command(argv: Sequence[str]) -> list[str]:
    """Returns a command line with the values of secret options hidden."""
    words = list(argv)
    for i, value in _in_arguments(argv):
        words[i] = words[i].replace(value, HIDDEN) if value else words[i]
    return words


def allowed(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables that may be recorded, with any secrets in them hidden."""
    secrets = known(environ)
    return {name: scrub(environ[name], secrets) for name in sorted(_ALLOWED & set(environ))}

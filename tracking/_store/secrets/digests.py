"""Recognises a key that is stored nowhere, by a salted digest of it.

A digest stands in any list of secrets for the key that it was made from.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence

_LETTER = r"[A-Za-z0-9_+/=.~-]"
_DIGEST = re.compile(r"sha256:([1-9]\d{1,3}):([0-9a-f]{16}):[0-9a-f]{16}")
_SWITCH = re.compile(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z])")
_WORD_END = re.compile(r"[^A-Za-z0-9]|\Z")


def is_unguessable(value: str) -> bool:
    """Tells whether text is long, and mixes digits and cases as often as a generated key does."""
    long = re.fullmatch(rf"{_LETTER}{{20,9999}}", value)
    return bool(long) and len(set(value)) >= 10 and len(_SWITCH.findall(value)) >= 6


def is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(_DIGEST.fullmatch(value))


def make_digest(key: str, salt: str = "") -> str:
    salt = salt or os.urandom(8).hex()
    return f"sha256:{len(key)}:{salt}:{hashlib.sha256((salt + key).encode()).hexdigest()[:16]}"


def _list_candidates(text: str, length: int) -> Iterator[str]:
    """Yields each stretch of a key's letters that has this length, and ends where a word does."""
    for stretch in set(re.findall(rf"{_LETTER}{{{length},}}", text)):
        for end in _WORD_END.finditer(stretch, length):
            yield stretch[end.start() - length : end.start()]


def resolve_digests(text: str, secrets: Sequence[str]) -> list[str]:
    """Returns `secrets` with each digest replaced by its key if that is in `text`, or left out."""
    keys, plain = [], []
    for secret in secrets:
        if digest := _DIGEST.fullmatch(secret):
            candidates = _list_candidates(text, int(digest[1]))
            keys += [key for key in candidates if make_digest(key, digest[2]) == secret]
        else:
            plain.append(secret)
    return sorted({*keys, *plain}, key=lambda secret: (-len(secret), secret)) if keys else plain

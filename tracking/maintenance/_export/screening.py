"""Gives an export a run's added files, with their secrets hidden."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._store.files import added_files, file_kinds
from ..._store.files.secret_files import Finding, hide_in_file, search_file
from ..._store.secrets import hide_in_text


def list_files(run: Path, secrets: Sequence[str]) -> Iterator[tuple[added_files.File, bool]]:
    """Yields a run's added files that may be exported, and whether each has a secret to hide."""
    for file in added_files.list_files(run):
        with open(file.path, "rb") as stream:
            found = search_file(file.name, stream, secrets, file_kinds.guess_syntax(file.path.name))
        if found:
            which = f"{hide_in_text(file.name, secrets)!r} of run {run.name}"
            done = f"Hid a secret in {which}"
            done = done if found is Finding.TEXT else f"Left out {which}, which {found.value}"
            warnings.warn(f"{done}.", stacklevel=2)
        if found in (None, Finding.TEXT):
            yield file, bool(found)


def read_hidden(file: added_files.File, secrets: Sequence[str]) -> Iterator[bytes]:
    """Yields the bytes of a text file, with its secrets hidden."""
    with open(file.path, "rb") as stream:
        yield from hide_in_file(file.name, stream, secrets, file_kinds.guess_syntax(file.path.name))

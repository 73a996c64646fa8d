"""Fills a card's template, and keeps a saved card from going stale or being written over."""

from __future__ import annotations

import hashlib
import json
import numbers
import os
import re
import warnings
from pathlib import Path
from typing import Any

from .. import files, runs
from .._errors import TrackingError
from .._support import console, decoding, disk
from .._support.extras import need
from . import _facts

FILE = "card.md"
MISSING = "not recorded"
_DEFAULT = Path(__file__).with_name("template.md")
_SEAL = "\n<!-- Made by `tracking card`: {} -->\n"
PathLike = str | os.PathLike[str]


class _Raw(str):
    """Text that is not to be escaped."""


def _markdown(text: str) -> str:
    """Escapes all that could be markup, in a paragraph or in a table's cell."""
    text = console.printable(" ".join(text.split()))
    text = re.sub(
        r"([\\`*\[\]<>|~$&#!{}]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\.)", r"\\\1", text
    )
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?![\d.])))", r"\1\\", text)


def _environment(missing: list[str]) -> Any:
    jinja2 = need("jinja2", "cards", "A model card")
    sandbox = need("jinja2.sandbox", "cards", "A model card")

    class Absent(jinja2.ChainableUndefined):  # type: ignore[name-defined]
        def __str__(self) -> str:
            missing.append(str(self._undefined_name))
            return MISSING

        def __round__(self, _: int = 0) -> Any:
            return self

    def finalize(value: Any) -> str:
        return value if isinstance(value, _Raw) else _markdown(str(value))

    def figure(value: Any, spec: str = "") -> Any:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return value
        return format(value, spec or ("," if isinstance(value, int) else ".4g"))

    def yaml(value: Any) -> _Raw:
        return _Raw(json.dumps(value, default=str))  # JSON is YAML

    environment = sandbox.ImmutableSandboxedEnvironment(
        undefined=Absent,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"figure": figure, "yaml": yaml, "safe": _Raw}
    return environment


def _sealed(body: str) -> str:
    return body + _SEAL.format(hashlib.sha256(body.encode()).hexdigest()[:16])


def render(run: str | int, snapshot: int = -1, *, template: PathLike | None = None) -> str:
    """Returns a snapshot's card. `template` is a Jinja2 file; docs/cards.md lists its variables."""
    missing: list[str] = []
    environment, source = _environment(missing), decoding.read(template or _DEFAULT)
    facts = _facts.gather(runs.resolve(run), snapshot)
    try:
        body = environment.from_string(source).render(facts)
    except Exception as error:  # a template can fail in any way that Python can
        line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        cause = str(error).rstrip(".")
        raise TrackingError(f"Cannot fill in {template or _DEFAULT}{line}: {cause}.") from None
    if missing:
        names = ", ".join(dict.fromkeys(missing))
        warnings.warn(f"The store lacks {names}; the card says {MISSING!r}.", _facts.CardWarning, 2)
    return _sealed(body)


def _place(run: str | int, path: PathLike | None) -> Path:
    return files.path(run, FILE) if path is None else Path(path)


def save(
    run: str | int,
    snapshot: int = -1,
    *,
    template: PathLike | None = None,
    output: PathLike | None = None,
    force: bool = False,
) -> Path:
    """Writes the card, by default to the run's `card.md`. Only `force` replaces an edited file."""
    card, path = render(run, snapshot, template=template), _place(run, output)
    held = decoding.read(path) if path.exists() and not force else ""
    if held.strip() and held != _sealed(held.rpartition(_SEAL.partition("{")[0])[0]):
        raise TrackingError(
            f"{path} was written or edited by hand; move the edits to a --template, "
            "or replace it with --force."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    disk.write(path, card.encode())
    return path


def stale(
    run: str | int,
    snapshot: int = -1,
    *,
    template: PathLike | None = None,
    output: PathLike | None = None,
) -> bool:
    """Tells whether the saved card is missing, or differs from what `save` would write now."""
    path = _place(run, output)
    return not path.exists() or decoding.read(path) != render(run, snapshot, template=template)

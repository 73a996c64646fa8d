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
from .._support import decoding, disk, escapes
from .._support.extras import import_extra
from . import _facts

FILE = "card.md"
MISSING = "not recorded"
_DEFAULT = Path(__file__).with_name("template.md")
_SEAL = "\n<!-- Made by `tracking card`: {} -->\n"
PathLike = str | os.PathLike[str]


class _Raw(str):
    """Text that is not to be escaped."""


def _escape_markdown(text: str) -> str:
    """Escapes all that could be markup, in a paragraph or in a table's cell."""
    text = escapes.make_printable(" ".join(text.split()))
    text = re.sub(
        r"([\\`*\[\]<>|~$&#!{}]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\.)", r"\\\1", text
    )
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?![\d.])))", r"\1\\", text)


def _make_environment(missing: list[str]) -> Any:
    """Returns a Jinja2 sandbox that escapes values, and adds undefined names to `missing`."""
    jinja2 = import_extra("jinja2", "cards", "A model card")
    sandbox = import_extra("jinja2.sandbox", "cards", "A model card")

    class Absent(jinja2.ChainableUndefined):  # type: ignore[name-defined]
        def __str__(self) -> str:
            missing.append(str(self._undefined_name))
            return MISSING

        def __round__(self, _: int = 0) -> Any:
            return self

    def finalize(value: Any) -> str:
        return value if isinstance(value, _Raw) else _escape_markdown(str(value))

    def format_figure(value: Any, spec: str = "") -> Any:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return value
        return format(value, spec or ("," if isinstance(value, int) else ".4g"))

    def dump_yaml(value: Any) -> _Raw:
        return _Raw(json.dumps(value, default=str))  # JSON is YAML

    environment = sandbox.ImmutableSandboxedEnvironment(
        undefined=Absent,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"figure": format_figure, "yaml": dump_yaml, "safe": _Raw}
    return environment


def _add_seal(body: str) -> str:
    """Appends a comment with the body's checksum, by which `save` detects a card edited by hand."""
    return body + _SEAL.format(hashlib.sha256(body.encode()).hexdigest()[:16])


def render(run: str | int, snapshot: int = -1, *, template: PathLike | None = None) -> str:
    """Returns a snapshot's model card, without saving it.

    Every figure comes from the store. One that is missing reads `not recorded`, and brings a
    `CardWarning`, as does a snapshot with no rating.

    A metric is the last one logged at or before the snapshot's `step` or `n_samples`, or with
    neither, its time.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        snapshot: The snapshot's number. -1 is the newest.
        template: The path of a Jinja2 template; docs/sharing.md lists its variables. None uses the
            default card.

    Returns:
        The card as Markdown. Its last line is a comment with a checksum, by which `save` tells
        whether a saved card has been edited.

    Raises:
        NotFoundError: The run has no such snapshot.
        TrackingError: The template cannot be filled in.
    """
    missing: list[str] = []
    environment, source = _make_environment(missing), decoding.read(template or _DEFAULT)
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
    return _add_seal(body)


def _locate_card(run: str | int, path: PathLike | None) -> Path:
    """Returns where a card is saved: `path`, or by default the run's `card.md`."""
    return files.path(run, FILE) if path is None else Path(path)


def save(
    run: str | int,
    snapshot: int = -1,
    *,
    template: PathLike | None = None,
    output: PathLike | None = None,
    force: bool = False,
) -> Path:
    """Writes a snapshot's model card to a file.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        snapshot: The snapshot's number. -1 is the newest.
        template: The path of a Jinja2 template, as for `render`. None uses the default card.
        output: The file to write. None means `card.md` in the run's folder.
        force: Whether to replace a file that was written or edited by hand.

    Returns:
        The file's path.

    Raises:
        NotFoundError: The run has no such snapshot.
        TrackingError: The file was written or edited by hand and `force` is false, or the template
            cannot be filled in.
    """
    card, path = render(run, snapshot, template=template), _locate_card(run, output)
    saved = decoding.read(path) if path.exists() and not force else ""
    if saved.strip() and saved != _add_seal(saved.rpartition(_SEAL.partition("{")[0])[0]):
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
    """Tells whether a saved model card is out of date.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        snapshot: The snapshot's number. -1 is the newest.
        template: The path of a Jinja2 template, as for `render`. None uses the default card.
        output: The saved card. None means `card.md` in the run's folder.

    Returns:
        True if the file is missing, or differs from what `save` would write now.
    """
    path = _locate_card(run, output)
    return not path.exists() or decoding.read(path) != render(run, snapshot, template=template)

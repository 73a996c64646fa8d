"""Reads options such as `-p width=64` on a command line."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from typer import Option

from .._errors import TrackingError


def make_param_option(about: str) -> Any:
    return Option("--param", "-p", help=f"{about}; repeatable.")


def parse_value(text: str) -> Any:
    """Reads JSON, with Python's spellings of numbers and truth too. Anything else is text."""
    text = text.strip()
    if re.fullmatch(r"[+-]?(\.\d+|\d+\.)(e[+-]?\d+)?", text, re.IGNORECASE):
        return float(text)
    if re.fullmatch(r"\d+e\+?\d\d?", text):
        return int(float(text))
    try:
        found = json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
    except RecursionError:
        raise TrackingError("A value is nested over 100 deep; flatten it.") from None
    return text if isinstance(found, float) and not math.isfinite(found) else found


def list_readings(text: str) -> list[Any]:
    """Returns what a filter's value may mean: itself, what it spells, or a list of bare words."""
    bare = text[:1] + text[-1:] == "[]" and parse_value(text) == text
    words = [word.strip() for word in text[1:-1].split(",")] if bare else []
    return [each for part in (text, *words) for each in (part, parse_value(part))]


def parse_assignments(
    texts: Iterable[str] | None, read: Callable[[str], Any] = parse_value
) -> dict[str, Any]:
    """Reads `NAME=VALUE` options into a dict, parsing each value with `read`."""
    found = {}
    for text in texts or ():
        name, equals, rest = text.partition("=")
        if not (name := name.strip()) or not equals or name in found:
            raise TrackingError(f"Write each name once, as NAME=VALUE, and not as {text!r}.")
        found[name] = read(rest)
    return found

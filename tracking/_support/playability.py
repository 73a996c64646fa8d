"""Asks the store's extension whether a change to a run's info would stop it from playing."""

from __future__ import annotations

from . import extensions


def harm_of(run: str, before: extensions.Record, after: extensions.Record) -> str | None:
    extension = extensions.find()
    return extension.why_unplayable(run, before, after) if extension else None

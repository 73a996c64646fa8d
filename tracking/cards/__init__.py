"""Hugging Face model cards for snapshots. They need `pip install 'eelo[cards]'`."""

from ._facts import CardWarning
from ._publishing import push
from ._rendering import render, save, stale

__all__ = ["CardWarning", "push", "render", "save", "stale"]

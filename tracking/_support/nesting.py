"""Forwards to `params`."""

from .params import is_too_deep as too_deep

__all__ = ["too_deep"]

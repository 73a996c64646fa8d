"""Finds and hides tokens and passwords, in values and in text. docs/sharing.md has the rules."""

from .names import HIDDEN
from .text import hide_in_log, hide_in_text
from .values import (
    fill_hidden,
    find_known,
    find_named,
    hide_in_command,
    hide_in_table,
    hide_in_value,
)

__all__ = [
    "HIDDEN",
    "fill_hidden",
    "find_known",
    "find_named",
    "hide_in_command",
    "hide_in_log",
    "hide_in_table",
    "hide_in_text",
    "hide_in_value",
]

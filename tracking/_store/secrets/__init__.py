"""Finds and hides tokens and passwords, in values and in text. docs/sharing.md has the rules."""

from .names import HIDDEN as HIDDEN
from .text import hide_in_log as hide_in_log
from .text import hide_in_text as hide_in_text
from .values import fill_hidden as fill_hidden
from .values import find_known as find_known
from .values import find_named as find_named
from .values import hide_in_command as hide_in_command
from .values import hide_in_table as hide_in_table
from .values import hide_in_value as hide_in_value

"""All of `tracking`'s private code that `arena` may use, but for the commands' `_console`.

Nothing here imports Typer, NumPy or pandas. Add a name only if both packages must agree on it.
"""

from ._store.secrets import find_known, hide_in_table, hide_in_text
from ._support import sqlite
from ._support.arguments import (
    TAGS,
    Selection,
    check_int,
    find_near_name,
    flatten_selection,
    list_patterns,
    passes,
)
from ._support.csv_rows import find_header, split_rows
from ._support.decoding import NUL_CAUSES, read_blocks
from ._support.disk import hold_lock, make_slug
from ._support.escapes import make_printable
from ._support.exits import describe_error, get_user_errors, is_from_signal
from ._support.extras import import_extra
from ._support.outputs import Output
from ._support.params import find_param_paths, flatten_params
from ._support.progress import Cell, Meter, clock, get_current_cell, in_notebook

__all__ = [
    # Arguments, selections, filters and the names of params
    "TAGS",
    "Selection",
    "check_int",
    "find_near_name",
    "flatten_selection",
    "flatten_params",
    "passes",
    "find_param_paths",
    "list_patterns",
    # Users' files
    "NUL_CAUSES",
    "Output",
    "read_blocks",
    "find_header",
    "hold_lock",
    "make_slug",
    "split_rows",
    # The way that all of a store's SQLite files are opened
    "sqlite",
    # Text that is safe to show
    "find_known",
    "hide_in_table",
    "hide_in_text",
    "make_printable",
    # Users' code, and optional packages
    "describe_error",
    "get_user_errors",
    "is_from_signal",
    "import_extra",
    # Progress and notebooks
    "Cell",
    "Meter",
    "clock",
    "get_current_cell",
    "in_notebook",
]

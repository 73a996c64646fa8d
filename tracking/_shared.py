"""All of `tracking`'s private code that `arena` may use, but for the commands' `_console`.

Nothing here imports Typer, NumPy or pandas. Add a name only if both packages must agree on it.
"""

from ._store.secrets import find_known, hide_in_table, hide_in_text
from ._support.arguments import (
    TAGS,
    Selection,
    checked_int,
    find_near_name,
    flattened,
    passes,
    patterns,
)
from ._support.csv_rows import find_header, split_rows
from ._support.decoding import NUL_CAUSES, blocks
from ._support.disk import locked, slug
from ._support.escapes import printable
from ._support.exits import describe_error, get_user_errors, is_from_signal
from ._support.extras import need
from ._support.outputs import Output
from ._support.params import nested, paths_to
from ._support.progress import Cell, Meter, clock, current_cell, in_notebook

__all__ = [
    # Arguments, selections, filters and the names of params
    "TAGS",
    "Selection",
    "checked_int",
    "find_near_name",
    "flattened",
    "nested",
    "passes",
    "paths_to",
    "patterns",
    # Users' files
    "NUL_CAUSES",
    "Output",
    "blocks",
    "find_header",
    "locked",
    "slug",
    "split_rows",
    # Text that is safe to show
    "find_known",
    "hide_in_table",
    "hide_in_text",
    "printable",
    # Users' code, and optional packages
    "describe_error",
    "get_user_errors",
    "is_from_signal",
    "need",
    # Progress and notebooks
    "Cell",
    "Meter",
    "clock",
    "current_cell",
    "in_notebook",
]

"""All of `tracking`'s private code that `arena` may use, but for the commands' `_console`.

Nothing here imports Typer, NumPy or pandas. Add a name only if both packages must agree on it.
"""

from ._store.runs.catalog import was_edited as was_edited
from ._store.runs.watching import Watch as Watch
from ._store.secrets import find_known as find_known
from ._store.secrets import hide_in_table as hide_in_table
from ._store.secrets import hide_in_text as hide_in_text
from ._support import sqlite as sqlite
from ._support.arguments import TAGS as TAGS
from ._support.arguments import Selection as Selection
from ._support.arguments import check_int as check_int
from ._support.arguments import find_near_name as find_near_name
from ._support.arguments import flatten_selection as flatten_selection
from ._support.arguments import list_patterns as list_patterns
from ._support.arguments import passes as passes
from ._support.csv_rows import find_header as find_header
from ._support.csv_rows import split_rows as split_rows
from ._support.decoding import NUL_CAUSES as NUL_CAUSES
from ._support.decoding import read_blocks as read_blocks
from ._support.disk import hold_lock as hold_lock
from ._support.disk import make_slug as make_slug
from ._support.escapes import make_printable as make_printable
from ._support.exits import describe_error as describe_error
from ._support.exits import get_user_errors as get_user_errors
from ._support.exits import is_from_signal as is_from_signal
from ._support.extras import import_extra as import_extra
from ._support.outputs import Output as Output
from ._support.params import find_param_paths as find_param_paths
from ._support.params import flatten_params as flatten_params
from ._support.progress import Cell as Cell
from ._support.progress import Meter as Meter
from ._support.progress import clock as clock
from ._support.progress import get_current_cell as get_current_cell
from ._support.progress import in_notebook as in_notebook
from .stats._basis import pick_params as pick_params
from .stats._basis import read_basis as read_basis
from .stats._basis import write_basis as write_basis
from .stats._ratings import claim_rating_channel as claim_rating_channel
from .stats._ratings import list_rating_channels as list_rating_channels
from .stats._reading import find_last_point as find_last_point
from .stats._reading import follow_points as follow_points

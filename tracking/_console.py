"""All that the `arena` command may use of the `tracking` command's code. It imports Typer."""

from ._support.assignments import make_param_option as make_param_option
from ._support.assignments import parse_assignments as parse_assignments
from ._support.console import TAKES_RUNS as TAKES_RUNS
from ._support.console import Format as Format
from ._support.console import FormatOption as FormatOption
from ._support.console import main as main
from ._support.console import make_app as make_app
from ._support.console import parse_run as parse_run
from ._support.console import render as render
from ._support.console import say as say
from ._support.console import show as show
from ._support.console import size as size

"""All that the `arena` command may use of the `tracking` command's code. It imports Typer."""

from ._support.assignments import make_param_option, parse_assignments
from ._support.console import (
    TAKES_RUNS,
    Format,
    FormatOption,
    main,
    make_app,
    parse_run,
    render,
    say,
    show,
    size,
)

__all__ = [
    "TAKES_RUNS",
    "Format",
    "FormatOption",
    "make_app",
    "main",
    "make_param_option",
    "parse_assignments",
    "render",
    "parse_run",
    "say",
    "show",
    "size",
]

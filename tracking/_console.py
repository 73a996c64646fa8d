"""All that the `arena` command may use of the `tracking` command's code. It imports Typer."""

from ._support.assignments import option, parsed
from ._support.console import (
    TAKES_RUNS,
    Format,
    FormatOption,
    application,
    main,
    render,
    run_named,
    say,
    show,
    size,
)

__all__ = [
    "TAKES_RUNS",
    "Format",
    "FormatOption",
    "application",
    "main",
    "option",
    "parsed",
    "render",
    "run_named",
    "say",
    "show",
    "size",
]

"""What the `tracking` and `arena` commands share: how they print tables, warnings and errors."""

from __future__ import annotations

import csv
import enum
import io
import json
import math
import os
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._errors import TrackingError
from . import disk
from .escapes import make_printable
from .exits import describe_error, is_from_signal

if TYPE_CHECKING:
    import pandas as pd


class Format(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the table.")]


def make_app(about: str) -> typer.Typer:
    """Returns a Typer app that prints its help, headed by `about`, if it is given no command."""
    app = typer.Typer(
        help=about,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback(invoke_without_command=True)
    def _show_help(context: typer.Context) -> None:
        if context.invoked_subcommand is None:
            print(context.get_help())

    return app


@contextmanager
def allow_any_text() -> Iterator[None]:
    """Opens a block in which pandas takes text with lone surrogates, as in undecodable file names.

    Where pyarrow is installed, pandas otherwise keeps text as UTF-8, which cannot hold those.
    """
    import pandas as pd

    with pd.option_context("mode.string_storage", "python"):
        yield


def to_json_value(value: Any) -> Any:
    """Returns a table's cell as a value that JSON can hold. A missing value becomes None."""
    import pandas as pd

    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [to_json_value(item) for item in value]
    if pd.isna(value):
        return None
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, str | int | float) else str(value)


def to_csv_cell(value: Any) -> Any:
    """Returns what to write in a CSV file for a value that `to_json_value` has returned."""
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula.
    risky = isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) and value != "-inf"
    return f"'{value}" if risky else value


def size(count: int) -> str:
    """Returns a number of bytes for people, such as `1.5 MB`."""
    import humanize

    return humanize.naturalsize(count)


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:z.3f}" if abs(value) < 1e-12 or 0.1 <= abs(value) < 1e6 else f"{value:.3g}"
    return "" if value is None else make_printable(str(value))


def render(frame: pd.DataFrame, style: Format) -> str:
    """Returns a table as text. A named index is its first column."""
    if any(frame.index.names):
        with allow_any_text():
            frame = frame.reset_index()
    header = [str(column) for column in frame.columns]
    rows = [list(map(to_json_value, row)) for row in frame.itertuples(index=False, name=None)]
    if style is Format.json:
        return json.dumps([dict(zip(header, row, strict=True)) for row in rows], indent=1) + "\n"
    if style is Format.csv:
        text = io.StringIO()
        lines = ([to_csv_cell(cell) for cell in row] for row in (header, *rows))
        csv.writer(text, lineterminator="\n").writerows(lines)
        return text.getvalue()
    from tabulate import tabulate

    numeric = ({int, float} & set(map(type, column)) for column in zip(header, *rows, strict=True))
    sides = ["right" if numbers else "left" for numbers in numeric]
    # The header goes in as a row, since tabulate would pad it. Text such as 007 must stay text.
    texts = [[format_cell(cell) for cell in row] for row in (header, *rows)]
    return tabulate(texts, tablefmt="plain", disable_numparse=True, colalign=sides) + "\n"


def show(frame: pd.DataFrame, style: Format) -> None:
    sys.stdout.write(render(frame, style))


def say(text: object) -> None:
    print(make_printable(str(text)), file=sys.stderr)


def main(app: typer.Typer, name: str, *mistakes: type[Exception]) -> None:
    """Runs a command, and exits. A user's mistake ends in one line and a non-zero status.

    `mistakes` are the kinds of error to treat in that way, besides TrackingError and OSError.
    """
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # in an ASCII locale
    # A scheduler's SIGTERM gets the same orderly end as Ctrl-C, which keeps what is finished.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    expected = (TrackingError, OSError) + mistakes
    try:
        status = app(prog_name=name, standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except expected as error:
        message = str(error)
        if isinstance(error, OSError) and error.errno in disk.NO_ROOM:
            message = disk.describe_full(error.filename2 or error.filename, error.strerror)
        say(f"Error: {message}")
        status = 1
    except typer.Abort:
        status = 130
    except SystemExit as stop:  # our own commands raise typer.Exit
        status = 1
        if is_from_signal(stop):
            status = stop.code or 130
        elif not (stop.code and isinstance(stop.__context__, BrokenPipeError)):  # as Typer exits
            *_, last = (f for f in traceback.extract_tb(stop.__traceback__) if f.filename[0] != "<")
            say(f"Error: {last.filename} failed at line {last.lineno}: {describe_error(stop)}.")
    except Exception as error:
        if not hasattr(error, "format_message"):  # the parser's errors have no public base class
            raise
        say(f"Error: {error.format_message()} See `{name} --help`.")
        status = 2
    sys.exit(status or 0)


# For a command that takes runs, where `-1` is a position rather than an option.
TAKES_RUNS: dict[str, Any] = {"context_settings": {"ignore_unknown_options": True}}


def parse_run(text: str) -> str | int:
    """Reads `-1` and the like on a command line as a position, as `runs.resolve` takes it."""
    if re.fullmatch(r"-[0-9]+", text):
        return int(text)
    if text.startswith("--"):
        raise typer.BadParameter(f"there is no option {text}.")
    return text

"""`tracking export`."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Annotated

from typer import Option

from .._support.escapes import make_printable
from .options import Selection, select_runs


class ExportFormat(enum.StrEnum):
    parquet = "parquet"
    csv = "csv"
    tensorboard = "tensorboard"


def export(
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FOLDER", help="An earlier export there is replaced."),
    ],
    selection: Selection = None,
    style: Annotated[
        ExportFormat, Option("--format", help="Tables, or TensorBoard's event files.")
    ] = ExportFormat.parquet,
) -> None:
    """Writes runs, stats, ratings and results in other tools' formats."""
    from .. import maintenance

    chosen = select_runs(selection)
    paths = maintenance.export(chosen, output, style.value)
    print(make_printable(f"Exported {len(chosen)} runs to {output}, in {len(paths)} files"))

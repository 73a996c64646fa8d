"""The commands that draw: `arena plot` and `arena report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from tracking._support import console

from . import options
from .options import SELECTION, Plugins, optional

Selection = Annotated[list[str] | None, Argument(help=f"{SELECTION}  [default: all]")]
X = Annotated[
    str,
    Option(
        help="flops, samples, time, step, or another number in the snapshots' metadata.  "
        "[default: the first that the runs have]",
        show_default=False,
    ),
]
Boardsize = Annotated[int | None, Option(help="Only this board size.")]
Channel = Annotated[
    str | None, optional("The eElo channel, or to plot a probe's.", "the one most runs hold")
]
Panel = Annotated[str, Option(help="The param that makes the panels.")]
Color = Annotated[str, Option(help="The param that picks the colour.")]
Style = Annotated[str, Option(help="The param that picks the dashes.")]
Band = Annotated[str, Option(help="error, seeds, none or auto.")]


def _arguments(context: Context) -> dict[str, Any]:
    """Returns the arguments that say what to draw. With no selection, that is every run."""
    given = options.given(context)
    given.pop("output", None)
    return given | {"selection": list(map(console.run_named, given.get("selection") or ["*"]))}


def plot(
    context: Context,
    selection: Selection = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .png, .svg or .pdf.  [default: STORE/eelo.png]"),
    ] = None,
    x: X = "flops",
    boardsize: Boardsize = None,
    channel: Channel = None,
    panel: Panel = "boardsize",
    color: Color = "width",
    style: Style = "depth",
    band: Band = "auto",
    plugins: Plugins = None,
) -> None:
    """Draws rated snapshots: a panel per board size, colour by width, line style by depth."""
    from tracking import files

    from ..analysis import curves
    from ..analysis.style import blank_figure, save

    curves.grouped_curves(figure=(figure := blank_figure()), **_arguments(context))
    print(save(figure, output or files.root() / "eelo.png"))


def report(
    context: Context,
    selection: Selection = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .html file.  [default: STORE/report.html]")
    ] = None,
    title: Annotated[str, Option(help="The page's.")] = "eElo report",
    x: X = "flops",
    boardsize: Boardsize = None,
    channel: Channel = None,
    panel: Panel = "boardsize",
    color: Color = "width",
    style: Style = "depth",
    band: Band = "auto",
    plugins: Plugins = None,
) -> None:
    """Writes one self-contained page: curves, leaderboards, crosstables and a few games."""
    from .. import analysis

    print(analysis.report(output=output, **_arguments(context)))

"""The commands that draw: `arena plot` and `arena report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from tracking import _console as console
from tracking._shared import list_rating_channels, make_slug

from .._errors import ArenaError
from . import options
from .options import SELECTION, Plugins, make_option

Selection = Annotated[list[str] | None, Argument(help=f"{SELECTION}  [default: all]")]
_X = "flops, samples, time, step, or another number in the snapshots' metadata.  "
_USUAL_X = "[default: the first that the runs have; for a channel, step]"
X = Annotated[str, Option(help=_X + _USUAL_X, show_default=False)]
_PICTURES = "STORE/eelo.png, or CHANNEL.png"
Boardsize = Annotated[int | None, Option(help="Only this board size.")]
Channel = Annotated[
    str | None, make_option("Any channel, such as loss.value.", "the ratings that most runs hold")
]
Smooth = Annotated[
    float, Option(help="How much to smooth the curves: from 0 to below 1, as in 0.9.")
]
Panel = Annotated[str, Option(help="The param that makes the panels.")]
Color = Annotated[str, Option(help="The param that picks the colour.")]
Style = Annotated[str, Option(help="The param that picks the dashes.")]
_BANDS = "relative (the error against the other snapshots), error (against the zero point)"
Band = Annotated[str, Option(help=f"{_BANDS}, seeds, none or auto.")]
Nodes = Annotated[
    list[int] | None, make_option("Ratings at these nodes; repeatable.", "each run's")
]
Greedy = Annotated[
    bool | None, Option("--greedy/--no-greedy", help="Ratings of greedy play.", show_default=False)
]
Openings = Annotated[str | None, make_option("Ratings from this book of openings.")]
Precision = Annotated[str | None, make_option("Ratings in fp32 or bf16.")]


def _arguments(context: Context) -> dict[str, Any]:
    """Returns the arguments that say what to draw. With no selection, that is every run."""
    given = options.collect_options(context)
    for option in ("output", "serve", "port"):
        given.pop(option, None)
    given |= {"nodes": list(given["nodes"])} if "nodes" in given else {}
    return given | {"selection": list(map(console.parse_run, given.get("selection") or ["*"]))}


def _is_logged(channel: str | None, selection: list[Any]) -> bool:
    """Tells whether `--channel` means a logged channel, and not ratings or a probe's results."""
    from tracking import runs
    from tracking._extension import stored_ratings

    from ..analysis.data import rating_channels, snapshot_tables

    if not channel or stored_ratings.is_channel(channel) or snapshot_tables.is_probe(channel):
        return False
    rated = (name for run in runs.select(selection) for name in list_rating_channels(run))
    return set(rating_channels.list_meanings(channel)).isdisjoint(rated)


def plot(
    context: Context,
    selection: Selection = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help=f"A .png, .svg or .pdf.  [default: {_PICTURES}]")
    ] = None,
    x: X = "flops",
    boardsize: Boardsize = None,
    channel: Channel = None,
    panel: Panel = "boardsize",
    color: Color = "width",
    style: Style = "depth",
    band: Band = "auto",
    plugins: Plugins = None,
    smooth: Smooth = 0,
    field: Annotated[str | None, Option(help="The field of a channel that has several.")] = None,
    logy: Annotated[bool, Option("--logy", help="Give a channel a log scale.")] = False,
    nodes: Nodes = None,
    greedy: Greedy = None,
    openings: Openings = None,
    precision: Precision = None,
) -> None:
    """Draws ratings or any channel: a panel per board size, colours and dashes by what differs."""
    from .. import analysis
    from ..analysis.plots.drawing import style as figures

    arguments, figure = _arguments(context), figures.make_blank_figure()
    if (of_channel := arguments.keys() & {"field", "logy"}) and not channel:
        raise ArenaError("--field and --logy are for a channel; add --channel NAME.")
    logged = of_channel or _is_logged(channel, arguments["selection"])
    name = (make_slug(str(channel), 100) or "channel") if logged else "eelo"
    picture = figures.prepare_picture(output) if output else figures.prepare_stored_picture(name)
    draw = analysis.channel_curves if logged else analysis.grouped_curves
    draw(figure=figure, **arguments)
    print(figures.save_figure(figure, picture))


def report(
    context: Context,
    selection: Selection = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .html file.  [default: STORE/report.html]")
    ] = None,
    serve: Annotated[
        bool, Option("--serve", help="Serve the page on 127.0.0.1, and keep it up to date.")
    ] = False,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="The port to serve on.  [default: a free one]")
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
    smooth: Smooth = 0,
    nodes: Nodes = None,
    greedy: Greedy = None,
    openings: Openings = None,
    precision: Precision = None,
) -> None:
    """Writes or serves the run browser: runs, curves, leaderboards, crosstables and games."""
    from .. import analysis

    if serve and output:
        raise ArenaError("--serve writes no file; leave out --output, or --serve.")
    if port and not serve:
        raise ArenaError("--port is for a served page; add --serve.")
    if serve:
        from ..analysis.browser.server import serve_report

        serve_report(port=port or 0, **_arguments(context))
    else:
        print(analysis.report(output=output, **_arguments(context)))

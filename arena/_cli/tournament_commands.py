"""The commands that play: `arena play`, `match`, `watch` and `probe`.

Each hands its options, by name, to the function of the same name in `tournament`.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from tracking import _console as console
from tracking._console import Format, FormatOption

from .._errors import TournamentError
from . import options
from .options import SELECTION, Anchor, Device, Ladder, MaxMoves, Plugins, Quiet, make_option

Nodes = Annotated[int | None, make_option("Snapshots' search nodes.", "each run's")]
Precision = Annotated[str, Option(help="The networks': fp32 or bf16.")]
Greedy = Annotated[bool, Option("--greedy", help="Snapshots play their search's likeliest move.")]
Openings = Annotated[Path | None, make_option("PGN, EPD, or an opening on each line.")]
Game = Annotated[str | None, make_option("What they play, if none of them is a snapshot.")]
Boardsize = Annotated[int | None, make_option("That game's.")]
Scheduler = Annotated[str | None, make_option("A Dask scheduler: tcp://HOST:8786.")]
Seed = Annotated[int, Option(help="The same seed gives the same moves.")]
SkipTrial = Annotated[
    bool, Option("--skip-trial", help="Go on even if a network seems to have a usual mistake.")
]
Players = Annotated[
    list[str] | None,
    Option("--player", help="Enters too: a plug-in's agent, RUN:3 or lm:MODEL; repeatable."),
]


def _call(function: str, context: Context) -> Any:
    """Calls one of `tournament`'s functions with the options that were on the command line."""
    gc.disable()  # or it would search the million objects that importing torch makes
    try:
        from .. import tournament
    finally:
        gc.freeze()
        gc.enable()
    collected = options.collect_options(context)
    given = {key: value for key, value in collected.items() if key not in ("style", "once")}
    if given.pop("quiet", False):
        given["progress"] = False
    for key in given.keys() & {"a", "b", "run"}:
        given[key] = console.parse_run(given[key])
    for key in given.keys() & {"selection", "against"}:
        given[key] = list(map(console.parse_run, given[key])) or None
    return getattr(tournament, function)(**given)


def _show_table(function: str, context: Context, show_table: Callable[[Any], None]) -> None:
    """Shows a call's table. If players fail, it is the others', with each run's reasons once."""
    try:
        show_table(_call(function, context))
    except TournamentError as error:
        from .._ledger import names

        show_table(error.table)
        firsts: dict[tuple[str, str], str] = {}
        for name, reason in error.failures.items():
            firsts.setdefault(((names.split_name(name) or [name])[0], reason), name)
        for (_, reason), name in list(firsts.items())[1:]:  # the error itself tells the first
            console.say(f"Error: {name} failed: {reason}")
        raise


def _show_ratings(table: Any, style: Format) -> None:
    if style is Format.table:
        idle = ["run", "snapshot", "nodes", *["forfeits"] * (not table["forfeits"].any())]
        idle += ["rules"] * (table["rules"].nunique() == 1)
        idle += ["bound"] * ("eelo" not in table)
        table = table.drop(columns=idle).set_index("label").rename_axis("player")
    console.show(table, style)


def play(
    context: Context,
    selection: Annotated[list[str] | None, Argument(help=SELECTION)] = None,
    games: Annotated[
        int,
        Option(
            help="Games for each ordered pair. Unless given, short games with scores play "
            "more, and over 50 snapshots fewer."
        ),
    ] = 64,
    snapshots: Annotated[
        int | None, make_option("At most so many of each run, evenly spread.")
    ] = None,
    nodes: Annotated[
        list[int] | None, make_option("Search nodes; repeat to enter at several.", "each run's")
    ] = None,
    precision: Precision = "fp32",
    greedy: Greedy = False,
    schedule: Annotated[
        str | None, make_option("round-robin, gauntlet or adaptive.", "what the options imply")
    ] = None,
    against: Annotated[list[str] | None, make_option("A gauntlet's opponents; repeatable.")] = None,
    target_error: Annotated[
        float | None, make_option("Adapt until no error is above this, in eElo or score.")
    ] = None,
    budget: Annotated[
        int | None, make_option("Adapt until this many games in all.", "a round robin's")
    ] = None,
    ladder: Ladder = "near",
    openings: Openings = None,
    anchor: Anchor = None,
    engines: Annotated[
        list[str] | None, Option("--engine", help="Enters too: stockfish:nodes=100; repeatable.")
    ] = None,
    players: Players = None,
    game: Game = None,
    boardsize: Boardsize = None,
    max_moves: MaxMoves = None,
    export: Annotated[Path | None, make_option("Keep every game, in a .pgn or .sgf file.")] = None,
    keep: Annotated[int, Option(help="Games of each ordered pair whose moves are kept.")] = 1,
    scheduler: Scheduler = None,
    chunksize: Annotated[
        int | None, Option(help="Load two chunks of this many players, not as many as fit.")
    ] = None,
    seed: Seed = 0,
    skip_trial: SkipTrial = False,
    plugins: Plugins = None,
    device: Device = "auto",
    quiet: Quiet = False,
    style: FormatOption = Format.table,
) -> None:
    """Plays the games that the selected runs' snapshots lack, and publishes their ratings."""
    _show_table("play", context, functools.partial(_show_ratings, style=style))


def match(
    context: Context,
    a: Annotated[str, Argument(help="RUN:3, RUN:3@16, a run's newest, a rung or an engine.")],
    b: Annotated[str, Argument(help="The player that A is measured against.")],
    games: Annotated[int | None, make_option("Games from each seat, with no test.", 128)] = None,
    sprt: options.Sprt = None,
    alpha: options.Alpha = 0.05,
    beta: options.Beta = 0.05,
    budget: Annotated[
        int | None, make_option("The test's most games in all.", "five fixed tests'")
    ] = None,
    nodes: Nodes = None,
    precision: Precision = "fp32",
    greedy: Greedy = False,
    openings: Openings = None,
    game: Game = None,
    boardsize: Boardsize = None,
    max_moves: MaxMoves = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    skip_trial: SkipTrial = False,
    plugins: Plugins = None,
    device: Device = "auto",
    quiet: Quiet = False,
    style: FormatOption = Format.table,
) -> None:
    """Plays A against B from both seats, and tells whether A is better, in eElo."""
    found = _call("match", context)
    from .rate_tables import show_match

    show_match(found, style)


def watch(
    context: Context,
    run: Annotated[str, Argument(help="A run's name, or -1 for the newest.")],
    games: Annotated[
        int, Option(help="From each seat against each near opponent; more with scores.")
    ] = 32,
    every: Annotated[float, Option(help="The fewest seconds between ratings.")] = 5.0,
    once: Annotated[bool, Option("--once", help="Rate the newest weights, and stop.")] = False,
    anchor: Anchor = None,
    ladder: Ladder = "near",
    players: Players = None,
    skip_trial: SkipTrial = False,
    plugins: Plugins = None,
    device: Device = "cpu",
) -> None:
    """Rates a run's newest weights against the ladder, until it ends."""
    watcher = _call("watch", context)
    from ..ratings.fitting import count_decimals
    from ..tournament.standings import describe_scores

    if note := describe_scores(watcher._league.rules):
        console.say(note)
    for rating, error in [watcher.once()] if once else watcher:
        digits = count_decimals(error) if watcher.unit == "score" else 2
        print(f"{rating:.{digits}f} ± {error:.{digits}f}", flush=True)


def probe(
    context: Context,
    selection: Annotated[
        list[str],
        Argument(
            metavar="SELECTION... [FILE]",
            help=f"{SELECTION} FILE has solved positions: JSON lines, or EPD with bm.",
        ),
    ],
    exploitability: Annotated[
        bool, Option("--exploitability", help="With no FILE: what a best reply wins, NashConv / 2.")
    ] = False,
    nodes: Nodes = None,
    seed: Seed = 0,
    plugins: Plugins = None,
    device: Device = "auto",
    quiet: Quiet = False,
    style: FormatOption = Format.table,
) -> None:
    """Gives each snapshot's share of won positions in which it finds a winning move."""
    if len(selection) > 1 and (not exploitability or Path(selection[-1]).is_file()):
        context.params |= {"selection": selection[:-1], "file": selection[-1]}
        context.set_parameter_source("file", context.get_parameter_source("selection"))  # type: ignore[arg-type]
    _show_table("probe", context, functools.partial(console.show, style=style))

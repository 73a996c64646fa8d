"""The `arena` command. Each command imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import contextlib
import gc
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from tracking._support import console
from tracking._support.console import Format, FormatOption

from .._errors import ArenaError
from . import figure_commands, match_command, training_commands
from .match_command import Alpha, Beta, Sprt
from .options import (
    SELECTION,
    Anchor,
    Device,
    Greedy,
    Ladder,
    MaxMoves,
    Plugins,
    Quiet,
    SkipTrial,
    load,
    optional,
)

app = console.application("Trains agents, plays them against each other, and draws eElo curves.")

Players = Annotated[
    list[str] | None,
    Option("--player", help="Enters too: a plug-in's agent, RUN:3 or lm:MODEL; repeatable."),
]


@contextlib.contextmanager
def _without_gc() -> Iterator[None]:
    """Keeps the garbage collector from searching the million objects that importing torch makes."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command()
def demo(
    quick: Annotated[bool, Option("--quick", help="Tiny boards: checks an install.")] = False,
    device: Device = "auto",
) -> None:
    """Trains eight small Hex agents, rates their snapshots and draws the curves."""
    from . import demo_run

    demo_run.run(quick, device)


app.command()(training_commands.train)
app.command()(training_commands.ppo)


def _other_failures(failures: dict[str, str]) -> Iterator[str]:
    """Yields a line for each failure after the first, but one for a run's snapshots that agree."""
    seen: set[tuple[str, str]] = set()
    for name, reason in failures.items():
        kind = re.sub(r":\d+@\d+$", "", name), re.sub(r"^Snapshot \d+", "", reason)
        if seen and kind not in seen:
            yield f"Error: {name} failed: {reason}"
        seen.add(kind)


@app.command(**console.TAKES_RUNS)
def play(
    context: Context,
    selection: Annotated[list[str] | None, Argument(help=SELECTION)] = None,
    games: Annotated[
        int, Option(help="Games for each ordered pair. Over 50 snapshots adapt, unless given.")
    ] = 64,
    snapshots: Annotated[
        int | None, optional("At most so many of each run, evenly spread.")
    ] = None,
    nodes: Annotated[
        list[int] | None, optional("Search nodes; repeat to enter at several.", "each run's")
    ] = None,
    precision: Annotated[str, Option(help="The networks': fp32 or bf16.")] = "fp32",
    greedy: Greedy = False,
    schedule: Annotated[
        str | None, optional("round-robin, gauntlet or adaptive.", "what the options imply")
    ] = None,
    against: Annotated[list[str] | None, optional("A gauntlet's opponents; repeatable.")] = None,
    target_error: Annotated[float | None, optional("Adapt until no error is above this.")] = None,
    budget: Annotated[
        int | None, optional("Adapt until this many games in all.", "a round robin's")
    ] = None,
    ladder: Ladder = "near",
    openings: Annotated[Path | None, optional("PGN, EPD, or an opening on each line.")] = None,
    anchor: Anchor = None,
    engines: Annotated[
        list[str] | None, Option("--engine", help="Enters too: stockfish:nodes=100; repeatable.")
    ] = None,
    players: Players = None,
    game: Annotated[str | None, optional("What they play, with no selection.")] = None,
    boardsize: Annotated[int | None, optional("That game's.")] = None,
    max_moves: MaxMoves = None,
    export: Annotated[Path | None, optional("Keep every game, in a .pgn or .sgf file.")] = None,
    keep: Annotated[int, Option(help="Games of each ordered pair whose moves are kept.")] = 1,
    scheduler: Annotated[str | None, optional("A Dask scheduler: tcp://HOST:8786.")] = None,
    chunksize: Annotated[
        int | None, Option(help="Load two chunks of this many players, not as many as fit.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed plays the same games.")] = 0,
    skip_trial: SkipTrial = False,
    plugins: Plugins = None,
    device: Device = "auto",
    quiet: Quiet = False,
    style: FormatOption = Format.table,
) -> None:
    """Plays the games that the selected runs' snapshots lack, and publishes their ratings."""
    options = dict(locals())
    with _without_gc():
        from .. import tournament

    load(options.pop("plugins"))
    del options["style"], options["context"]
    if (source := context.get_parameter_source("games")) and source.name == "DEFAULT":
        del options["games"]
    options["selection"] = [console.run_named(text) for text in selection or ()] or None
    options["against"] = [console.run_named(text) for text in against or ()]

    def show(table: Any) -> None:
        if style is Format.table:
            idle = ["run", "snapshot", "nodes", *["forfeits"] * (not table["forfeits"].any())]
            idle += ["rules"] * (table["rules"].nunique() == 1)
            table = table.drop(columns=idle).set_index("label").rename_axis("player")
        console.show(table, style)

    try:
        show(tournament.play(progress=not options.pop("quiet"), **options))
    except tournament.TournamentError as error:
        show(error.table)
        for line in _other_failures(error.failures):
            console.say(line)
        raise


app.command(**console.TAKES_RUNS)(match_command.match)


@app.command(**console.TAKES_RUNS)
def watch(
    run: Annotated[str, Argument(help="A run's name, or -1 for the newest.")],
    games: Annotated[int, Option(help="Games from each seat against the nearest rungs.")] = 32,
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
    from .. import tournament

    load(plugins)
    zero: dict[str, Any] = {"anchor": anchor, "ladder": ladder, "players": players}
    watcher = tournament.watch(
        console.run_named(run),
        games=games,
        every=every,
        device=device,
        skip_trial=skip_trial,
        **zero,
    )
    for eelo, error in [watcher.once()] if once else watcher:
        print(f"{eelo:.2f} ± {error:.2f}", flush=True)


@app.command(**console.TAKES_RUNS)
def probe(
    selection: Annotated[list[str], Argument(help=SELECTION)],
    file: Annotated[str, Argument(help="Solved positions: JSON lines, or EPD with bm.")],
    nodes: Annotated[int | None, optional("Search nodes.", "each run's")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same searches.")] = 0,
    plugins: Plugins = None,
    device: Device = "auto",
    quiet: Quiet = False,
    style: FormatOption = Format.table,
) -> None:
    """Gives each snapshot's share of won positions in which it finds a winning move."""
    with _without_gc():
        from .. import tournament

    load(plugins)
    options: dict[str, Any] = {"nodes": nodes, "seed": seed, "device": device}
    runs = list(map(console.run_named, selection))
    try:
        console.show(tournament.probe(runs, file, progress=not quiet, **options), style)
    except tournament.TournamentError as error:
        console.show(error.table, style)
        for line in _other_failures(error.failures):
            console.say(line)
        raise


def _column(holds: str) -> Any:
    """Returns an option of `arena rate` that names a file's column."""
    return Option(help=f"The column of {holds}.", metavar="COLUMN")


@app.command()
def rate(
    files: Annotated[
        list[str] | None,
        Argument(help="PGN, SGF, CSV, JSON or twogtp's; - is stdin.  [default: the ledger]"),
    ] = None,
    anchor: Annotated[str | None, optional("The player at 0.", "the mean, or reference")] = None,
    first_move: Annotated[bool, Option("--first-move", help="Fit its advantage too.")] = False,
    elo: Annotated[bool, Option("--elo", help="Conventional Elo: 173.7 to the eElo.")] = False,
    nash: Annotated[bool, Option("--nash", help="Add Nash averages, for cycles.")] = False,
    sprt: Sprt = None,
    alpha: Alpha = 0.05,
    beta: Beta = 0.05,
    header: Annotated[str | None, optional("For a file with none: 'white,black,result'.")] = None,
    player1: Annotated[str | None, _column("the player who moves first")] = None,
    player2: Annotated[str | None, _column("the other player")] = None,
    result: Annotated[str | None, _column("results such as 1-0, or the first's score")] = None,
    winner: Annotated[str | None, _column("the winner's name or seat")] = None,
    wins1: Annotated[str | None, _column("the first player's wins")] = None,
    wins2: Annotated[str | None, _column("the second player's wins")] = None,
    draws: Annotated[str | None, _column("draws")] = None,
    games: Annotated[str | None, _column("games played")] = None,
    opening: Annotated[str | None, _column("openings, which pair games up")] = None,
    outcomes: Annotated[
        str | None, optional("What results mean for the first player: '0=draw,crash=loss'.")
    ] = None,
    rows_per_game: Annotated[
        int | None, optional("2 if each game is listed from both sides, or 1.", "by its game_id")
    ] = None,
    style: FormatOption = Format.table,
) -> None:
    """Rates the results in other tools' files, or in the store's ledger."""
    options = dict(locals())
    from . import rate_tables

    view = rate_tables.View(first_move, elo, nash)
    for key in ("files", "anchor", "first_move", "elo", "nash", "sprt", "alpha", "beta", "style"):
        del options[key]
    if sprt is not None:
        found = rate_tables.tested(files, anchor, view, (sprt, alpha, beta), **options)
        return match_command.finish(found, style, view.unit)
    if (alpha, beta) != (0.05, 0.05):
        raise ArenaError("--alpha and --beta are a sequential test's; give --sprt too.")
    if files:
        table = rate_tables.of_files(files, anchor, view, **options)
    elif given := [key for key, value in options.items() if value is not None]:
        raise ArenaError(f"--{given[0].replace('_', '-')} describes a file; give the FILE to rate.")
    else:
        table = rate_tables.of_ledger(anchor, view)
    console.show(rate_tables.brief(table) if style is Format.table else table, style)


app.command(**console.TAKES_RUNS)(figure_commands.plot)
app.command(**console.TAKES_RUNS)(figure_commands.report)


def main() -> None:
    console.main(app, "arena", ArenaError)

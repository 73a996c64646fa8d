"""The `arena` command. Each command imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tracking._support import console
from tracking._support.console import Format, FormatOption

from .._errors import ArenaError

app = console.application("Trains agents, plays them against each other, and draws eElo curves.")

Device = Annotated[str, Option(help="cpu, cuda, cuda:N, or auto for the GPU if there is one.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
_SELECTION = "Run names or descriptions, with * for anything: 'main/*'."


@contextlib.contextmanager
def _without_gc() -> Iterator[None]:
    """Keeps the garbage collector from searching the million objects that importing torch makes."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _optional(about: str, default: object = None) -> Any:
    """Returns an option whose help shows the default that None stands for."""
    return Option(help=about + ("" if default is None else f"  [default: {default}]"))


Game = Annotated[
    str | None,
    _optional("hex, connect_four, othello, tic_tac_toe, gomoku, or OpenSpiel's: chess, go…", "hex"),
]
MaxMoves = Annotated[int | None, _optional("An OpenSpiel game is drawn at this length.", 400)]


@app.command()
def demo(
    quick: Annotated[bool, Option("--quick", help="Tiny boards: checks an install.")] = False,
    device: Device = "auto",
) -> None:
    """Trains eight small Hex agents, rates their snapshots and draws the curves."""
    from . import demo_run

    demo_run.run(quick, device)


@app.command()
def train(
    boardsize: Annotated[int | None, _optional("The side of the board.", "7 in Hex")] = None,
    game: Game = None,
    max_moves: MaxMoves = None,
    width: Annotated[int | None, _optional("The network's width.", 64)] = None,
    depth: Annotated[int | None, _optional("The network's residual blocks.", 2)] = None,
    nodes: Annotated[int | None, _optional("Search nodes for each move.", 64)] = None,
    samples: Annotated[int | None, _optional("Self-play moves to train for.", 1_000_000)] = None,
    seconds: Annotated[float | None, _optional("Stop after this long.")] = None,
    c: Annotated[float | None, _optional("How closely the search follows the prior.")] = None,
    lr: Annotated[float | None, _optional("Adam's learning rate.", 0.005)] = None,
    final_lr: Annotated[float | None, _optional("It falls to this.", "0.001, or --lr")] = None,
    n_envs: Annotated[int | None, _optional("Games at once.", "256; more on a GPU")] = None,
    snapshot_ratio: Annotated[float | None, _optional("Compute between snapshots.", 2)] = None,
    seed: Annotated[int | None, _optional("Makes the run repeatable.", "random")] = None,
    description: Annotated[str | None, _optional("To select it by.", "main/BOARDSIZE")] = None,
    resume: Annotated[str | None, _optional("Go on with this run.")] = None,
    parent: Annotated[str | None, _optional("Fork a new run from this one.")] = None,
    snapshot: Annotated[int | None, _optional("The parent's snapshot.", "newest")] = None,
    watch: Annotated[bool, Option("--watch", help="Rate the newest weights meanwhile.")] = False,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Trains an agent by self-play, and prints the name of its run."""
    options = dict(locals())
    from .. import training

    for key in ("resume", "parent"):
        options[key] = options[key] and console.run_named(options[key])
    print(training.train(progress=not options.pop("quiet"), **options))


@app.command()
def ppo(
    game: Game = None,
    opponent: Annotated[str, Option(help="random, reference-16, or an engine.")] = "random",
    model: Annotated[
        str | None, _optional("A language model's name on the hub, or folder.")
    ] = None,
    free_text: Annotated[bool, Option("--free-text", help="It writes, and may forfeit.")] = False,
    prompt: Annotated[str | None, _optional("With {game}, {seat}, {moves} and {legal}.")] = None,
    width: Annotated[int | None, _optional("The network's width, with no model.", 64)] = None,
    depth: Annotated[int | None, _optional("The network's residual blocks.", 2)] = None,
    boardsize: Annotated[int | None, _optional("The side of the board.")] = None,
    max_moves: MaxMoves = None,
    samples: Annotated[
        int | None, _optional("The learner's moves.", "500000; a model's 1024")
    ] = None,
    seconds: Annotated[float | None, _optional("Stop after this long.")] = None,
    lr: Annotated[float | None, _optional("Adam's learning rate.", "1e-3; a model's 1e-5")] = None,
    n_envs: Annotated[int | None, _optional("Games at once.", "128; a model's 4")] = None,
    horizon: Annotated[int | None, _optional("Moves in each game between updates.", 16)] = None,
    epochs: Annotated[int | None, _optional("Passes over those.", "4; a model's 2")] = None,
    minibatch: Annotated[int | None, _optional("Moves in a step.", "512; a model's 16")] = None,
    gamma: Annotated[float, Option(help="The discount.")] = 0.99,
    lam: Annotated[float, Option(help="The advantages' lambda.")] = 0.95,
    entropy: Annotated[float, Option(help="The weight of the entropy bonus.")] = 0.01,
    seed: Annotated[int | None, _optional("Makes the run repeatable.", "random")] = None,
    description: Annotated[str | None, _optional("To select it by.", "ppo/GAME")] = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Trains a network or a language model against a fixed opponent, and prints its run."""
    options = {key: value for key, value in locals().items() if value is not None}
    from .. import training

    print(training.ppo(progress=not options.pop("quiet"), **options))


@app.command(**console.TAKES_RUNS)
def play(
    selection: Annotated[list[str] | None, Argument(help=_SELECTION)] = None,
    games: Annotated[int, Option(help="Games for each ordered pair.")] = 64,
    nodes: Annotated[
        list[int] | None, _optional("Search nodes; repeat to enter at several.", "each run's")
    ] = None,
    precision: Annotated[str, Option(help="The networks': fp32 or bf16.")] = "fp32",
    schedule: Annotated[
        str | None, _optional("round-robin, gauntlet or adaptive.", "what the options imply")
    ] = None,
    against: Annotated[list[str] | None, _optional("A gauntlet's opponents; repeatable.")] = None,
    target_error: Annotated[float | None, _optional("Adapt until no error is above this.")] = None,
    budget: Annotated[
        int | None, _optional("Adapt until this many games in all.", "a round robin's")
    ] = None,
    ladder: Annotated[
        str, Option(help="near plays the rungs that the errors need; full plays them all.")
    ] = "near",
    openings: Annotated[Path | None, _optional("PGN, EPD, or an opening on each line.")] = None,
    anchor: Annotated[str | None, _optional("The zero point: an engine, say.", "reference")] = None,
    engines: Annotated[
        list[str] | None, Option("--engine", help="Enters too: stockfish:nodes=100; repeatable.")
    ] = None,
    game: Annotated[str | None, _optional("What engines play, with no selection.")] = None,
    boardsize: Annotated[int | None, _optional("That game's.")] = None,
    max_moves: MaxMoves = None,
    export: Annotated[Path | None, _optional("Keep every game, in a .pgn or .sgf file.")] = None,
    keep: Annotated[int, Option(help="Games of each ordered pair whose moves are kept.")] = 1,
    scheduler: Annotated[str | None, _optional("A Dask scheduler: tcp://HOST:8786.")] = None,
    chunksize: Annotated[int, Option(help="Agents in a chunk; two are loaded at once.")] = 64,
    seed: Annotated[int, Option(help="The same seed plays the same games.")] = 0,
    device: Device = "auto",
    quiet: Quiet = False,
    style: FormatOption = Format.table,
) -> None:
    """Plays the games that the selected runs' snapshots lack, and publishes their ratings."""
    options = dict(locals())
    with _without_gc():
        from .. import tournament

    del options["style"]
    options["selection"] = [console.run_named(text) for text in selection or ()] or None
    options["against"] = [console.run_named(text) for text in against or ()]

    def show(table: Any) -> None:
        idle = ["run", "snapshot", "nodes", *["forfeits"] * (not table["forfeits"].any())]
        idle += ["rules"] * (table["rules"].nunique() == 1)
        console.show(table.drop(columns=idle if style is Format.table else []), style)

    try:
        show(tournament.play(progress=not options.pop("quiet"), **options))
    except tournament.TournamentError as error:
        show(error.table)
        for name, reason in list(error.failures.items())[1:]:
            console.say(f"Error: {name} failed: {reason}")
        raise


@app.command(**console.TAKES_RUNS)
def watch(
    run: Annotated[str, Argument(help="A run's name, or -1 for the newest.")],
    games: Annotated[int, Option(help="Games from each seat against the nearest rungs.")] = 32,
    every: Annotated[float, Option(help="The fewest seconds between ratings.")] = 5.0,
    once: Annotated[bool, Option("--once", help="Rate the newest weights, and stop.")] = False,
    device: Device = "cpu",
) -> None:
    """Rates a run's newest weights against the ladder, until it ends."""
    from .. import tournament

    watcher = tournament.watch(console.run_named(run), games=games, every=every, device=device)
    for eelo, error in [watcher.once()] if once else watcher:
        print(f"{eelo:.2f} ± {error:.2f}", flush=True)


def _column(holds: str) -> Any:
    """Returns an option of `arena rate` that names a file's column."""
    return Option(help=f"The column of {holds}.", metavar="COLUMN")


@app.command()
def rate(
    files: Annotated[
        list[str] | None,
        Argument(help="PGN, SGF, CSV, JSON or twogtp's; - is stdin.  [default: the ledger]"),
    ] = None,
    anchor: Annotated[str | None, _optional("The player at 0.", "the mean, or reference")] = None,
    first_move: Annotated[bool, Option("--first-move", help="Fit its advantage too.")] = False,
    elo: Annotated[bool, Option("--elo", help="Conventional Elo: 173.7 to the eElo.")] = False,
    header: Annotated[str | None, _optional("For a file with none: 'white,black,result'.")] = None,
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
        str | None, _optional("What results mean for the first player: '0=draw,crash=loss'.")
    ] = None,
    style: FormatOption = Format.table,
) -> None:
    """Rates the results in other tools' files, or in the store's ledger."""
    options = dict(locals())
    from . import rate_tables

    for key in ("files", "anchor", "first_move", "elo", "style"):
        del options[key]
    if files:
        table = rate_tables.of_files(files, anchor, first_move, elo, **options)
    elif given := [key for key, value in options.items() if value is not None]:
        raise ArenaError(f"--{given[0]} describes a file; give the FILE to rate.")
    else:
        table = rate_tables.of_ledger(anchor, first_move, elo)
    console.show(rate_tables.brief(table) if style is Format.table else table, style)


Selection = Annotated[list[str] | None, Argument(help=f"{_SELECTION}  [default: all]")]
X = Annotated[str, Option(help="flops, samples or time.")]
Boardsize = Annotated[int | None, Option(help="Only this board size.")]
Channel = Annotated[str | None, _optional("The eElo channel.", "the one most runs hold")]


def _selected(selection: list[str] | None) -> list[str | int]:
    """Returns the command line's selection, which is every run if none is given."""
    return [console.run_named(text) for text in selection or ["*"]]


@app.command(**console.TAKES_RUNS)
def plot(
    selection: Selection = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .png, .svg or .pdf.  [default: STORE/eelo.png]"),
    ] = None,
    x: X = "flops",
    boardsize: Boardsize = None,
    channel: Channel = None,
    panel: Annotated[str, Option(help="The param that makes the panels.")] = "boardsize",
    color: Annotated[str, Option(help="The param that picks the colour.")] = "width",
    line: Annotated[str, Option("--style", help="The param that picks the dashes.")] = "depth",
    band: Annotated[str, Option(help="error, seeds, none or auto.")] = "auto",
) -> None:
    """Draws rated snapshots: a panel per board size, colour by width, line style by depth."""
    from tracking import files

    from ..analysis import curves, style

    figure = style.blank_figure()
    only: dict[str, Any] = {} if boardsize is None else {"boardsize": boardsize}
    only |= {"panel": panel, "color": color, "style": line, "band": band, "channel": channel}
    curves.grouped_curves(_selected(selection), x=x, figure=figure, **only)
    print(style.save(figure, output or files.root() / "eelo.png"))


@app.command(**console.TAKES_RUNS)
def report(
    selection: Selection = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .html file.  [default: STORE/report.html]")
    ] = None,
    title: Annotated[str, Option(help="The page's.")] = "eElo report",
    x: X = "flops",
    boardsize: Boardsize = None,
    channel: Channel = None,
) -> None:
    """Writes one self-contained page: curves, leaderboards, crosstables and a few games."""
    from .. import analysis

    only: dict[str, Any] = {} if boardsize is None else {"boardsize": boardsize}
    print(analysis.report(_selected(selection), output, title=title, x=x, channel=channel, **only))


def main() -> None:
    console.main(app, "arena", ArenaError)

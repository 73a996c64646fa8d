"""The options that several of the commands take."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Context, Option

SELECTION = "Run names or descriptions, with * for anything: 'main/*'."


def make_option(about: str, default: object = None) -> Any:
    """Returns an option whose help shows the default that None stands for."""
    return Option(help=about + ("" if default is None else f"  [default: {default}]"))


Game = Annotated[
    str | None,
    make_option(
        "hex, connect_four, othello, tic_tac_toe, gomoku, kuhn_poker, leduc_poker, pig, "
        "OpenSpiel's or PettingZoo's.",
        "hex",
    ),
]
MaxMoves = Annotated[
    int | None, make_option("An OpenSpiel game is drawn at this length.", "its own")
]
Device = Annotated[str, Option(help="cpu, cuda, cuda:N, or auto for the GPU if there is one.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="FILE",
        help="A .py file or a module that registers games, networks or agents; repeatable. "
        "ARENA_PLUGINS may list more.",
    ),
]
Anchor = Annotated[
    str | None,
    make_option("The zero point: a rung, nash, an engine, or a snapshot as RUN:3.", "reference"),
]
Ladder = Annotated[
    str, Option(help="near plays the rungs that the errors need, full plays all, and off none.")
]


Sprt = Annotated[
    str | None,
    Option(
        metavar="LOW,HIGH",
        help="Test whether the gap is LOW or HIGH: 0,0.2 in eElo, 0,5elo, or 0,2nelo in normalised "
        "Elo; with scores, in the game's units. Exits with 0 if HIGH is accepted, 3 if it is "
        "rejected, and 4 if undecided.",
    ),
]
Alpha = Annotated[float, Option(help="The test's chance of accepting when the gap is LOW.")]
Beta = Annotated[float, Option(help="Its chance of rejecting when the gap is HIGH.")]


def load_plugins(plugins: list[str] | None) -> None:
    if plugins:
        from .. import _registry

        _registry.plugins.load(plugins)


def collect_options(context: Context) -> dict[str, Any]:
    """Returns the options that were on the command line, after loading any plug-ins."""
    sources = {key: context.get_parameter_source(key) for key in context.params}
    options = {k: context.params[k] for k, s in sources.items() if s and s.name != "DEFAULT"}
    load_plugins(options.pop("plugins", None))
    return options

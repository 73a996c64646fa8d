"""The commands that train: `arena train` and `arena ppo`."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Context, Option

from tracking import _console as console

from . import options
from .options import Anchor, Device, Game, Ladder, MaxMoves, Plugins, Quiet, make_option

Network = Annotated[str | None, make_option("fc, resnet, or one that a plug-in registers.", "fc")]
Params = Annotated[list[str] | None, console.make_param_option("The network's own, as NAME=VALUE")]
Boardsize = Annotated[int | None, make_option("The side of the board.", "7 in Hex")]
Width = Annotated[int | None, make_option("The network's width, or channels.", 64)]
Depth = Annotated[int | None, make_option("The network's residual blocks.", 2)]
Seconds = Annotated[float | None, make_option("Stop after this long.")]
Seed = Annotated[int | None, make_option("Makes the run repeatable.", "random")]
Resume = Annotated[str | None, make_option("Go on with this run.")]


def _read_arguments(context: Context) -> dict[str, Any]:
    """Returns a trainer's arguments, from the options that were given."""
    given = options.collect_options(context)
    runs = {key: console.parse_run(given[key]) for key in ("resume", "parent") if given.get(key)}
    params, quiet = console.parse_assignments(given.pop("params", None)), given.pop("quiet", False)
    return given | runs | {"params": params, "progress": not quiet}


def train(
    context: Context,
    boardsize: Boardsize = None,
    game: Game = None,
    max_moves: MaxMoves = None,
    network: Network = None,
    params: Params = None,
    width: Width = None,
    depth: Depth = None,
    nodes: Annotated[int | None, make_option("Search nodes for each move.", 64)] = None,
    samples: Annotated[int | None, make_option("Self-play moves to train for.", 1_000_000)] = None,
    seconds: Seconds = None,
    c: Annotated[float | None, make_option("How closely the search follows the prior.")] = None,
    lr: Annotated[float | None, make_option("Adam's learning rate.", 0.005)] = None,
    final_lr: Annotated[float | None, make_option("It falls to this.", "0.001, or --lr")] = None,
    n_envs: Annotated[int | None, make_option("Games at once.", "256; more on a GPU")] = None,
    snapshot_ratio: Annotated[float | None, make_option("Compute between snapshots.", 2)] = None,
    seed: Seed = None,
    description: Annotated[str | None, make_option("To select it by.", "main/BOARDSIZE")] = None,
    resume: Resume = None,
    parent: Annotated[str | None, make_option("Fork a new run from this one.")] = None,
    snapshot: Annotated[int | None, make_option("The parent's snapshot.", "newest")] = None,
    watch: Annotated[bool, Option("--watch", help="Rate the newest weights meanwhile.")] = False,
    anchor: Anchor = None,
    ladder: Ladder = "near",
    plugins: Plugins = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Trains an agent by self-play, and prints the name of its run."""
    from .. import training

    print(training.train(**_read_arguments(context)))


def ppo(
    context: Context,
    game: Game = None,
    opponent: Annotated[str, Option(help="random, reference-16, or an engine.")] = "random",
    model: Annotated[str | None, make_option("A language model's hub name, or folder.")] = None,
    free_text: Annotated[bool, Option("--free-text", help="It writes, and may forfeit.")] = False,
    prompt: Annotated[str | None, make_option("With {game}, {seat}, {moves} and {legal}.")] = None,
    network: Network = None,
    params: Params = None,
    width: Width = None,
    depth: Depth = None,
    boardsize: Boardsize = None,
    max_moves: MaxMoves = None,
    samples: Annotated[int | None, make_option("Its own moves.", "500000; a model's 1024")] = None,
    seconds: Seconds = None,
    lr: Annotated[float | None, make_option("The learning rate.", "1e-3; a model's 1e-5")] = None,
    n_envs: Annotated[int | None, make_option("Games at once.", "128; a model's 4")] = None,
    horizon: Annotated[int | None, make_option("Moves in each game between updates.", 16)] = None,
    epochs: Annotated[int | None, make_option("Passes over those.", "4; a model's 2")] = None,
    minibatch: Annotated[int | None, make_option("Moves in a step.", "512; a model's 16")] = None,
    gamma: Annotated[float, Option(help="The discount.")] = 0.99,
    lam: Annotated[float, Option(help="The advantages' lambda.")] = 0.95,
    entropy: Annotated[float, Option(help="The weight of the entropy bonus.")] = 0.01,
    seed: Seed = None,
    description: Annotated[str | None, make_option("To select it by.", "ppo/GAME")] = None,
    resume: Resume = None,
    plugins: Plugins = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Trains a network or a language model against a fixed opponent, and prints its run."""
    from .. import training

    print(training.ppo(**_read_arguments(context)))

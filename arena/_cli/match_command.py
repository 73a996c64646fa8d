"""The command `arena match`, and how it and `arena rate` show a match and its verdict."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from tracking._support import console, escapes
from tracking._support.console import Format, FormatOption

from . import options
from .options import Device, Greedy, MaxMoves, Plugins, Quiet, SkipTrial, optional

# 1 is an error, and 2 a mistake in the command line.
_STATUSES = {"H1": 0, "H0": 3, None: 4}
_VERDICTS = {"H1": "Accepted (H1)", "H0": "Rejected (H0)", None: "Undecided"}
Sprt = Annotated[
    str | None,
    Option(
        metavar="LOW,HIGH",
        help="Test whether the gap is LOW or HIGH: 0,0.2 in eElo, 0,5elo, or 0,2nelo in normalised "
        "Elo. Exits with 0 if HIGH is accepted, 3 if it is rejected, and 4 if undecided.",
    ),
]
Alpha = Annotated[float, Option(help="The test's chance of accepting when the gap is LOW.")]
Beta = Annotated[float, Option(help="Its chance of rejecting when the gap is HIGH.")]


def finish(found: Any, style: Format, unit: float = 1.0) -> None:
    """Prints a `Match`, with `unit` to the eElo, and exits with the status of any test."""
    from ..ratings.fitting import ELO_PER_EELO

    table = found._table().assign(eelo=found.eelo * unit, stderr=found.stderr * unit)
    name = "eelo" if unit == 1 else "elo"
    if style is Format.table:
        sign = {"lower": "at least ", "upper": "at most ", "": ""}[found.bound]
        gap = f"{found.eelo * unit:+.3f} ± {found.stderr * unit:.3f} {name.replace('elo', 'Elo')}"
        if unit == 1 and found.sprt_unit in ("Elo", "nElo"):
            gap += f" ({found.eelo * ELO_PER_EELO:+.1f} ± {found.stderr * ELO_PER_EELO:.1f} Elo)"
        print(escapes.printable(f"{found.a} against {found.b}: {sign}{gap}"))
        tally = f"{found.wins:,} won, {found.draws:,} drawn, {found.losses:,} lost"
        print(f"{found.games:,} games: {tally}")
        print(f"Likelihood of superiority: {found.superiority:.1%}")
        if found.llr is not None:
            test = f"{found.sprt[0]:g} against {found.sprt[1]:g} {found.sprt_unit}"
            print(
                f"{_VERDICTS[found.verdict]}: {test} has a log-likelihood ratio of {found.llr:.3f}"
            )
    else:
        console.show(table.rename(columns={"eelo": name}), style)
    if found.llr is not None:
        raise Exit(_STATUSES[found.verdict])


def match(
    context: Context,
    a: Annotated[str, Argument(help="RUN:3, RUN:3@16, a run's newest, a rung or an engine.")],
    b: Annotated[str, Argument(help="The player that A is measured against.")],
    games: Annotated[int | None, optional("Games from each seat, with no test.", 128)] = None,
    sprt: Sprt = None,
    alpha: Alpha = 0.05,
    beta: Beta = 0.05,
    budget: Annotated[
        int | None, optional("The test's most games in all.", "five fixed tests'")
    ] = None,
    nodes: Annotated[int | None, optional("Snapshots' search nodes.", "each run's")] = None,
    precision: Annotated[str, Option(help="The networks': fp32 or bf16.")] = "fp32",
    greedy: Greedy = False,
    openings: Annotated[Path | None, optional("PGN, EPD, or an opening on each line.")] = None,
    game: Annotated[str | None, optional("What they play, if neither is a snapshot.")] = None,
    boardsize: Annotated[int | None, optional("That game's.")] = None,
    max_moves: MaxMoves = None,
    scheduler: Annotated[str | None, optional("A Dask scheduler: tcp://HOST:8786.")] = None,
    seed: Annotated[int, Option(help="The same seed plays the same games.")] = 0,
    skip_trial: SkipTrial = False,
    plugins: Plugins = None,
    device: Device = "auto",
    quiet: Quiet = False,
    style: FormatOption = Format.table,
) -> None:
    """Plays A against B from both seats, and tells whether A is better, in eElo."""
    from .. import tournament

    given = {k: v for k, v in options.given(context).items() if k not in ("quiet", "style")}
    given |= {"a": console.run_named(a), "b": console.run_named(b)}
    finish(tournament.match(progress=not quiet, **given), style)

"""How `arena match` and `arena rate` take a sequential test, and show its verdict."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Exit, Option

from tracking import _console as console
from tracking._console import Format
from tracking._shared import make_printable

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


def show_match(found: Any, style: Format, unit: float = 1.0) -> None:
    """Prints a `Match`, with `unit` to the eElo, and exits with the status of any test."""
    from ..ratings.fitting import ELO_PER_EELO

    table = found._table().assign(eelo=found.eelo * unit, stderr=found.stderr * unit)
    name = "eelo" if unit == 1 else "elo"
    if style is Format.table:
        sign = {"lower": "at least ", "upper": "at most ", "": ""}[found.bound]
        gap = f"{found.eelo * unit:+.3f} ± {found.stderr * unit:.3f} {name.replace('elo', 'Elo')}"
        if unit == 1 and found.sprt_unit in ("Elo", "nElo"):
            gap += f" ({found.eelo * ELO_PER_EELO:+.1f} ± {found.stderr * ELO_PER_EELO:.1f} Elo)"
        print(make_printable(f"{found.a} against {found.b}: {sign}{gap}"))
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

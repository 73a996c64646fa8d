"""The `arena` command. Each command imports what it needs, so that `--help` is quick."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from tracking import _console as console

from .._errors import ArenaError
from . import figure_commands, rate_command, tournament_commands, training_commands
from .options import Device

app = console.make_app("Trains agents, plays them against each other, and draws eElo curves.")


@app.command()
def demo(
    quick: Annotated[bool, Option("--quick", help="Tiny boards: checks an install.")] = False,
    device: Device = "auto",
) -> None:
    """Trains eight small Hex agents, rates their snapshots and draws the curves."""
    from . import demo_run

    demo_run.run_demo(quick, device)


app.command()(training_commands.train)
app.command()(training_commands.ppo)
app.command(**console.TAKES_RUNS)(tournament_commands.play)
app.command(**console.TAKES_RUNS)(tournament_commands.match)
app.command(**console.TAKES_RUNS)(tournament_commands.watch)
app.command(**console.TAKES_RUNS)(tournament_commands.probe)
app.command()(rate_command.rate)
app.command(**console.TAKES_RUNS)(figure_commands.plot)
app.command(**console.TAKES_RUNS)(figure_commands.report)


def main() -> None:
    console.main(app, "arena", ArenaError)

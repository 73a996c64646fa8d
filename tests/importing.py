"""Imports folders of made-up checkpoints, and reads back what came of them."""

from typer.testing import CliRunner

from tracking import migrations, storage
from tracking._cli import commands


def migrate(source, **options):
    return migrations.folders(source, progress=False, **options)


def run_command(*args, status=0):
    """Runs a `tracking` command in this process, and returns what it printed."""
    done = CliRunner().invoke(commands.app, list(map(str, args)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def held(run):
    """Returns each snapshot's step, and the number that its weights were made from."""
    return [
        (about.get("step"), storage.load_snapshot(run, idx)["agent"]["fc.weight"][0, 0].item())
        for idx, about in storage.snapshots(run).items()
    ]

"""Imports folders of made-up checkpoints, and reads back what came of them."""

from tracking import migrations, storage


def migrate(source, **options):
    return migrations.folders(source, progress=False, **options)


def held(run):
    """Returns each snapshot's step, and the number that its weights were made from."""
    return [
        (about.get("step"), storage.load_snapshot(run, idx)["agent"]["fc.weight"][0, 0].item())
        for idx, about in storage.snapshots(run).items()
    ]

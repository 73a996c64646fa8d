"""Whatever file of a store is damaged, every command ends cleanly, and `check` names the file.

DAMAGE_SEEDS=100 tries that many kinds of damage on each file, rather than one.
"""

import faulthandler
import os
import random
import shutil
import sys
import warnings

import pytest
from commanding import run_command
from damaging import damage, edit_cell
from queueing import script
from repos import commit, put
from stocking import FULL, make_run

import arena
import tracking
from tracking import archive, cards, jobs, logs, maintenance, runs, stats, storage

FILES = [
    "eelo-store.json",
    "ledger.sqlite",
    *(f"ledger.sqlite:{table}" for table in ("players", "names", "results", "games", "books")),
    "jobs/queue.sqlite",
    "jobs/queue.sqlite:jobs",
    "jobs/queue.sqlite:events",
    *(f"jobs/*/1.{suffix}" for suffix in ("json", "started", "exit", "log")),
    "trash/*/run.json",
    "runs/.index",
    "runs/*/.writers-cache.lock",
    "runs/*/run.json",
    "runs/*/writers/*.finished",
    "runs/*/writers/*.resume",
    "runs/*/stats/*/channel.json",
    "runs/*/stats/loss*/*.bin",
    "runs/*/stats/*/published-*.bin",
    "runs/*/snapshots/*.json",
    "runs/*/snapshots/*.removed",
    "runs/*/snapshots/*.safetensors",
    "runs/*/latest.safetensors",
    "runs/*/logs/*.log",
    "runs/*/archive.tar.gz",
    "runs/*/archive.json",
    "runs/*/card.md",
]
# The arena's commands meet the damage of all these at once, since they have no use for any.
NOT_THE_ARENAS = [kind for kind in FILES if kind.startswith(("jobs/", "trash/")) or "card" in kind]
COMMANDS = [
    "tracking ls",
    "tracking ls --trash --format json",
    "tracking show RUN",
    "tracking card RUN --force",
    "tracking prune --shorter-than 1s",
    "tracking jobs ls",
    "tracking jobs log -1",
    "tracking jobs events",
    "tracking jobs results",
    "tracking jobs work",
    "tracking jobs cancel -1",
    "arena rate",
    "arena report",
    "arena plot --x time",
    "arena watch RUN --once --games 1",
    "arena play main/* --games 3 --ladder full --quiet",
    "arena train --resume RUN --samples 16 --quiet",
    "tracking merge SOUND",
    "tracking rm RUN",
    "tracking restore -1",
]
SEEDS = range(int(os.environ.get("DAMAGE_SEEDS", 1)))
SECONDS = 300
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_ladder")]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A store that has every kind of file, and the name of its trained run."""
    folder = tmp_path_factory.mktemp("sound")
    put(folder / "code", {"train.py": "pass"})
    commit(folder / "code")
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("TRACKING_ROOT", str(folder / "store"))
        patch.setattr("arena.agents.baselines.RUNGS", (0, 16, 4096))
        patch.chdir(folder / "code")
        runs.delete(make_run(snapshots=0))
        run = arena.train(3, 8, 1, 2, n_envs=16, samples=32, seed=0, progress=False, device="cpu")
        arena.train(resume=run, samples=16, progress=False, device="cpu")
        storage.thin(run, [1, 2])
        arena.play(run, openings=["a1", "b2"], **FULL)
        arena.play(run, **FULL)
        cards.save(run)
        jobs.submit(script("print(1)"), {"lr": 1})
        jobs.Supervisor().work()
        assert archive.ls(run) and logs.read(run) and stats.exists(run, "elo-reference")
        patch.setattr("tracking._store.runs.listing_cache.MIN_RUNS", 1)
        patch.setattr("tracking._store.runs.listing_cache._SETTLE_NS", 0)
        runs.pandas()
    return folder / "store", run


def damage_one(root, kind, seed):
    rng, (pattern, _, table) = random.Random(f"{kind} {seed}"), kind.partition(":")
    path = rng.choice(sorted(root.glob(pattern)))
    print(path, edit_cell(path, table, rng) if table else damage(path, rng))
    return path


def complaints(command):
    """Runs a command in this process, and returns the errors and warnings that it printed."""
    faulthandler.dump_traceback_later(SECONDS, exit=True, file=sys.__stderr__)
    try:
        errors = run_command(*command, status=None).stderr
    finally:
        faulthandler.cancel_dump_traceback_later()
    return [line for line in errors.splitlines() if line.startswith(("Error", "Warn"))]


def run_everything(sound, root, tmp_path, only=""):
    """Returns the complaints of merging `root` into a new store, and of the commands.

    Those are the ones that start with `only`.
    """
    names = {"SOUND": str(sound[0]), "RUN": sound[1]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACKING_ROOT", str(tmp_path / "merged"))
        found = complaints(["tracking", "merge", str(root)])
    for command in (command for command in COMMANDS if command.startswith(only)):
        found += complaints([names.get(word, word) for word in command.split()])
    return found


def test_the_sound_store_works(sound, root, tmp_path):
    shutil.copytree(sound[0], root)
    assert maintenance.check() == []
    errors = [line for line in run_everything(sound, root, tmp_path) if line.startswith("Error")]
    assert len(errors) == 1 and "fresh or active" in errors[0], errors


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", FILES)
def test_damage_gives_no_traceback_and_check_names_it(
    kind, seed, sound, root, tmp_path, monkeypatch
):
    monkeypatch.setattr("tracking._store.runs.listing_cache.MIN_RUNS", 1)
    monkeypatch.setattr("os.fsync", lambda _: None)  # which matters only in a power cut
    shutil.copytree(sound[0], root)
    path = damage_one(root, kind, seed)
    try:
        named = [damaged.path for damaged in maintenance.check()]
    except tracking.TrackingError as error:  # a store of an unknown format is refused whole
        named = [path] * (str(path) in str(error) or "newer" in str(error))
    complaints(["tracking", "check"])
    found = run_everything(sound, root, tmp_path, "tracking" if kind in NOT_THE_ARENAS else "")
    found = [line for line in found if "/conflicts/" not in line]  # a merge can read both versions
    # Metadata may hold any value, so such a counter is no damage. The next test covers it.
    found = [line for line in found if "which is not a number" not in line]
    if unreadable := [line for line in found if str(path) in line or "damaged" in line]:
        assert path in named or path.name == ".index", unreadable  # which is just made again


@pytest.mark.parametrize("seed", SEEDS)
def test_the_arena_is_untouched_by_damage_to_what_it_has_no_use_for(seed, sound, root, tmp_path):
    shutil.copytree(sound[0], root)
    for kind in reversed(NOT_THE_ARENAS):  # a database's cells come before the whole file
        damage_one(root, kind, seed)
    found = run_everything(sound, root, tmp_path, "arena")
    assert [line for line in found if line.startswith("Error") or "damaged" in line] == []


@pytest.mark.parametrize(("key", "value"), [("n_samples", "many"), ("network", {"width": 8})])
def test_a_users_own_meaning_for_one_of_our_keys_is_named(key, value, sound, root, tmp_path):
    shutil.copytree(sound[0], root)
    if key == "n_samples":
        storage.annotate(sound[1], {2: {key: value}})
    else:
        with runs.update(sound[1]) as about:
            about["params"][key] = value
    assert any(f"{key} " in line for line in run_everything(sound, root, tmp_path))

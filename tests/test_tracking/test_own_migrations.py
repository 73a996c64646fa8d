import shutil
from pathlib import Path

import numpy as np
import pytest
from importing import run_command
from packing import store
from repos import contents

from tracking import NotFoundError, TrackingError, maintenance, migrations, runs, stats, storage

SCRIPT = '''\
from tracking import stats, storage


def migrate(run, info):
    """Renames lr, é."""
    info["params"]["rate"] = info["params"].pop("lr")
    stats.rename(run, "loss", "swap")
    stats.rename(run, "value", "loss")
    stats.rename(run, "swap", "value")
    stats.delete(run, "junk")
    storage.annotate(run, 0, epoch=1)
'''
exec(SCRIPT, script := {})
migrate = script["migrate"]


def make(**params):
    run = runs.new_run(description="main", params=params)
    with stats.to_run(run):
        for i, name in enumerate(("loss", "value", "junk")):
            stats.mean(name, i, step=i)
    storage.save_snapshot(run, np.zeros(2))
    return run


def seen():
    """Returns what the public calls say of every run."""
    return {
        run: (
            repr(runs.info(run)),
            runs.status(run),
            {name: stats.records(run, name).to_csv() for name in stats.channels(run)},
            repr(storage.snapshots(run)),
        )
        for run in runs.select("*")
    }


def apply(name="m", function=migrate, *args, **options):
    return migrations.apply(name, function, *args, progress=False, **options)


def test_a_dry_run_shows_the_diff_and_writes_nothing(root):
    run = make(lr=0.1, seed=1)
    before = contents(root)
    assert apply(dry_run=True).diffs[run].splitlines() == [
        "- params.lr: 0.1",
        "+ params.rate: 0.1",
        "+ snapshot 0 epoch: 1",
        "- channel 'loss'",
        "+ channel 'value'",
        "- channel 'value'",
        "+ channel 'loss'",
        "- channel 'junk'",
    ]
    assert contents(root) == before


def test_a_migration_applies_once_goes_past_a_failure_and_is_undone():
    broken, run = make(seed=0), make(lr=0.1, seed=1)
    before = seen()
    report = apply()
    assert report.changed == [run] and report.failed[broken].startswith("KeyError: 'lr' (line 6")
    assert runs.info(run)["params"] == {"seed": 1, "rate": 0.1}
    assert {name: stats.pandas(run, name).item() for name in stats.channels(run)} == {
        "loss": 1,
        "value": 0,
    }
    assert storage.snapshots(run)[0]["epoch"] == 1
    after = seen()
    assert after[broken] == before[broken]
    assert apply().unchanged == [run] and seen() == after and not maintenance.check()
    assert migrations.undo("m", progress=False).changed == [run]
    assert seen() == before
    assert apply().changed == [run] and seen() == after


def test_undoing_keeps_later_changes_and_refuses_to_spoil_them():
    kept, clashing = make(lr=0.1), make(lr=0.2)
    apply()
    runs.tag(kept, add="paper")
    with runs.update(clashing) as info:
        info["params"]["rate"] = 5
    report = migrations.undo("m", progress=False)
    assert "params.rate has changed since" in report.failed[clashing]
    assert runs.info(clashing)["params"] == {"rate": 5}
    assert (runs.info(kept)["params"], runs.info(kept)["tags"]) == ({"lr": 0.1}, ["paper"])
    with pytest.raises(NotFoundError, match="they have had 'm'"):
        migrations.undo("n", progress=False)


def test_a_running_run_is_not_migrated():
    run = make(lr=0.1)
    with stats.to_run(run):
        assert apply().skipped == {run: "it is running"}
        with pytest.raises(TrackingError, match="is running"):
            stats.rename(run, "loss", "other")
    assert apply().changed == [run]


@pytest.mark.parametrize(
    "write",
    [lambda run: runs.tag(run, "x"), runs.delete, lambda run: storage.save_snapshot(run, 1)],
)
def test_a_write_that_could_not_be_undone_fails_the_run(write):
    run = make()
    before = seen()
    assert "only its own run" in apply("m", lambda run, info: write(run)).failed[run]
    assert seen() == before


def test_channels_are_renamed_deleted_and_restored_alone():
    run = make()
    before = seen()
    stats.rename(run, "loss", "loss/train")
    stats.delete(run, "junk")
    assert list(stats.channels(run)) == ["loss/train", "value"]
    with pytest.raises(TrackingError, match="has a channel 'value'"):
        stats.rename(run, "loss/train", "value")
    with pytest.raises(NotFoundError, match="it has 'junk'"):
        stats.restore(run, "loss")
    stats.restore(run, "junk")
    stats.rename(run, "loss/train", "loss")
    assert seen() == before


def test_a_merge_follows_a_renamed_channel(root, tmp_path):
    run = make()
    with store(shutil.copytree(root, tmp_path / "other")), stats.to_run(run):
        stats.mean("loss", 7, step=9)
    stats.rename(run, "loss", "loss/train")
    stats.delete(run, "junk")
    assert not maintenance.merge(tmp_path / "other").problems
    assert list(stats.channels(run)) == ["loss/train", "value"]
    assert list(stats.records(run, "loss/train")["total"]) == [0, 7]


def test_a_merge_does_not_half_undo_a_migration(root, tmp_path):
    make(lr=0.1)
    before = seen()
    shutil.copytree(root, tmp_path / "other")
    apply()
    after = seen()
    assert "the migration 'm'" in maintenance.merge(tmp_path / "other").problems[0]
    assert seen() == after
    maintenance.pack("*", tmp_path / "p.tar.gz", remove=True)
    maintenance.merge(tmp_path / "p.tar.gz")
    migrations.undo("m", progress=False)
    assert seen() == before


def test_check_names_a_damaged_record(root):
    run = make(lr=0.1)
    apply()
    (record := root / "runs" / run / "edits" / "0001.done").write_text("{")
    assert [damage.path for damage in maintenance.check()] == [record]


@pytest.mark.slow
def test_a_script_runs_from_the_shell(tmp_path, refused):
    run = make(lr=0.1)
    before = seen()
    (file := tmp_path / "lr-to-rate.py").write_text(SCRIPT, "utf-16", newline="\r\n")
    assert "  + params.rate: 0.1\n" in run_command("migrate", "script", file, "--dry-run").stdout
    run_command("migrate", "script", file, "main")
    assert runs.info(run)["params"] == {"rate": 0.1}
    assert "['lr-to-rate']" in run_command("show", run).stdout
    run_command("migrate", "undo", "lr-to-rate")
    assert seen() == before
    for text, cause in (("x = 1", "must define"), ("\n1 / 0", "(line 2"), ("def (", "SyntaxError")):
        file.write_text(text)
        assert cause in refused("tracking", "migrate", "script", file)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["apply", "undo", "rename", "tag", "empty"])
def test_killed_and_run_again_ends_as_an_unbroken_one_does(kind, root, tmp_path, python):
    for lr in range(3):
        make(lr=lr)
        runs.delete(make())
    (file := tmp_path / "m.py").write_text(SCRIPT)
    if kind == "undo":
        apply()
    before = seen(), len(list(root.glob("trash/*")))
    # A process with no torch in it forks more quickly.
    killer = Path(__file__).with_name("killed_migration.py")
    python(killer, kind, file, root, tmp_path / "ends", fresh=kind != "empty")
    ends = []
    for end in sorted((tmp_path / "ends").iterdir()):
        with store(end):
            ends.append((seen(), len(list(end.glob("trash/*")))))
            assert not maintenance.check()
    assert ends[0] != before and ends == ends[:1] * 9


def totals(run):
    return {name: list(stats.records(run, name)["total"]) for name in stats.channels(run)}


def swap(run):
    for old, new in (("loss", "spare"), ("value", "loss"), ("spare", "value")):
        stats.rename(run, old, new)


def reuse(run):
    stats.delete(run, "loss")
    with stats.to_run(run, helper=True):
        stats.mean("loss", 9, step=0)


@pytest.mark.parametrize("edit", [swap, reuse])
@pytest.mark.parametrize("edited", ["here", "there"])
def test_a_merge_never_mixes_two_channels_that_have_had_one_name(root, tmp_path, edit, edited):
    run = make()
    other = shutil.copytree(root, tmp_path / "other")
    with store(root if edited == "here" else other):
        edit(run)
    before, report = totals(run), maintenance.merge(other)
    assert totals(run) == before and not report.problems
    assert bool(report.conflicts) == (edit is reuse and edited == "there")


def test_a_second_try_says_that_the_runs_have_had_the_migration():
    make(lr=0.1)
    assert "already" not in str(apply(function=lambda run, info: None))
    assert "1 had it already" in str(apply())


def test_a_migration_cannot_pack_or_export(tmp_path):
    run = make()
    for call in (maintenance.pack, maintenance.export):
        report = apply(function=lambda run, _, call=call: call(run, tmp_path / "out"), dry_run=True)
        assert "may change only" in report.failed[run] and not (tmp_path / "out").exists()


def test_a_pack_says_that_it_holds_deleted_channels(tmp_path):
    stats.delete(run := make(), "junk")
    (note,) = maintenance.pack(run, tmp_path / "p.tar.gz").notes
    assert "deleted channel 'junk'" in note

import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
from packing import fill, kept, members, store
from typer.testing import CliRunner

from tracking import (
    DamagedError,
    NotFoundError,
    TrackingError,
    archive,
    files,
    maintenance,
    runs,
    stats,
    storage,
)
from tracking._cli.commands import app
from tracking.maintenance._packs import container


@pytest.fixture
def file(tmp_path):
    return tmp_path / "paper.tar.gz"


def put(run, name, data):
    (path := files.root() / "runs" / run / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def test_pack_remove_and_merge_give_back_every_file(root, file, tmp_path):
    first, second, other = fill(), fill(weights=(3, 4, 5)), fill("other")
    storage.thin(second, [2])
    put(first, "notes/é <b>\n" + "x" * 150, b"odd")
    stats.delete(first, next(iter(stats.channels(first))))
    before, saved = kept(root / "runs"), storage.latest_saved(first)
    report = maintenance.pack("main/7", file, remove=True)
    assert report.runs == report.removed == [first, second]
    assert ["deleted channel" in note for note in report.notes] == [True]
    assert runs.select("*") == [other] and report.size == file.stat().st_size
    assert maintenance.merge(file) == maintenance.Merged(added=[first, second])
    assert kept(root / "runs") == before and storage.latest_saved(first) == saved
    assert maintenance.merge(file) == maintenance.Merged()
    with store(tmp_path / "empty") as empty:
        maintenance.merge(file, max_bytes=report.unpacked_size)
        assert kept(empty / "runs") == {p: d for p, d in before.items() if p.parts[0] != other}
        assert maintenance.check() == []


def test_tar_unpacks_a_pack_to_a_store(root, file, tmp_path):
    put(fill(), "files/noise", os.urandom(300_000))
    maintenance.pack("*", file)
    (folder := tmp_path / "untarred").mkdir()
    assert not subprocess.run(["tar", "xzf", file, "-C", folder], capture_output=True).stderr
    assert kept(folder / "runs") == kept(root / "runs")
    checksum = hashlib.sha256(file.read_bytes()[:-2071]).hexdigest()
    assert (folder / "sha256.txt").read_text() == f"{checksum}\n"


@pytest.mark.slow
def test_files_are_streamed_and_only_those_that_shrink_are_compressed(file, tmp_path):
    run, weights = fill(), np.random.default_rng(0).normal(size=2_500_000).astype(np.float32)
    storage.save_snapshot(run, weights)
    put(run, "files/zeros", bytes(10_000_000))
    tracemalloc.start()
    maintenance.pack(run, file)
    with store(tmp_path / "empty"):
        maintenance.merge(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000 and weights.nbytes < file.stat().st_size < weights.nbytes + 100_000


def test_a_pack_without_weights_merges_and_a_full_one_fills_them_in(root, file, tmp_path):
    run, light = fill(), tmp_path / "light.tar.gz"
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text("print(1)")
    archive.archive(run, code)
    put(run, "conflicts/0123456789ab/latest.safetensors", b"weights")
    saved = storage.snapshots(run)
    maintenance.pack(run, file)
    maintenance.pack(run, light, snapshots=False, source=False)
    assert [name for name in members(light) if "safetensors" in name or "archive" in name] == []
    with store(tmp_path / "empty") as empty:
        assert maintenance.merge(light).problems == [] and maintenance.check() == []
        assert storage.snapshots(run) == saved
        with pytest.raises(NotFoundError, match="without its weights"):
            storage.load_snapshot(run)
        assert maintenance.pack(run, again := tmp_path / "again").notes == []
        assert {**members(again), "sha256.txt": 0} == {**members(light), "sha256.txt": 0}
        assert maintenance.merge(file) == maintenance.Merged(updated=[run])
        assert maintenance.merge(light) == maintenance.Merged()
        assert kept(empty / "runs") == kept(root / "runs")


@pytest.mark.parametrize("less", ["snapshots", "source"])
def test_runs_are_not_removed_for_a_partial_pack(file, less):
    run = fill()
    with pytest.raises(TrackingError, match="cannot bring its runs back whole"):
        maintenance.pack(run, file, remove=True, **{less: False})
    assert runs.select("*") == [run] and not file.exists()


def test_a_running_or_damaged_run_is_refused(root, file, tmp_path):
    sound, run = fill(), fill()
    with stats.to_run(run), pytest.raises(TrackingError, match=f"{run} is running"):
        maintenance.pack("main/7", file, remove=True)
    put(run, "snapshots/000001.safetensors", b"rot")
    with pytest.raises(DamagedError, match=r"000001\.safetensors .* wrong checksum"):
        maintenance.pack("main/7", file, remove=True)
    assert runs.select("*") == [sound, run] and list(tmp_path.iterdir()) == [root]


def test_only_what_reads_back_and_has_not_changed_is_removed(file, monkeypatch):
    changed, same, write = fill(), fill(), container.write

    def then_rot(path, *args):
        write(path, *args)
        os.truncate(path, path.stat().st_size - 1)

    def then_change(*args):
        write(*args)
        storage.annotate(changed, 0, keep=True)

    monkeypatch.setattr(container, "write", then_rot)
    with pytest.raises(DamagedError, match=r"paper\.tar\.gz is damaged"):
        maintenance.pack("main/7", file, remove=True)
    assert runs.select("*") == [changed, same] and not file.exists()
    monkeypatch.setattr(container, "write", then_change)
    report = maintenance.pack("main/7", file, remove=True)
    assert report.removed == [same] and f"{changed} was not removed" in report.problems[0]


@pytest.mark.parametrize("data", [b"o", b"longer"])
def test_a_file_that_changes_after_it_was_listed_is_refused(file, monkeypatch, data):
    path, write = put(fill(), "files/a", b"old"), container.write
    monkeypatch.setattr(container, "write", lambda *args: (path.write_bytes(data), write(*args)))
    with pytest.raises(TrackingError, match="files/a changed while it was being packed"):
        maintenance.pack("*", file)
    assert not file.exists()


def test_an_existing_file_is_replaced_only_if_nothing_is_lost(root, file):
    first, second = fill(), fill()
    file.write_text("my thesis")
    with pytest.raises(TrackingError, match="is no pack"):
        maintenance.pack(first, file)
    assert file.read_text() == "my thesis"
    file.unlink()
    maintenance.pack(first, file, snapshots=False)
    maintenance.pack("main/7", file)
    full = file.read_bytes()
    for selection, options in [(first, {}), ("main/7", {"snapshots": False})]:
        with pytest.raises(TrackingError, match="the new pack would not"):
            maintenance.pack(selection, file, **options)
    runs.delete(first), (third := fill())
    with pytest.raises(TrackingError, match="the new pack would not"):
        maintenance.pack("main/7", file, remove=True)
    assert file.read_bytes() == full and runs.select("*") == [second, third]
    with pytest.raises(TrackingError, match="among the store's runs"):
        maintenance.pack(second, root / "runs" / second / "pack.tar.gz", remove=True)


def test_a_position_means_the_same_run_when_the_call_is_repeated(file):
    older, newer = fill(), fill()
    assert maintenance.pack(-1, file, remove=True).removed == [newer]
    assert maintenance.pack(-1, file, remove=True).removed == [] and runs.select("*") == [older]


def test_links_bring_nothing_from_outside_and_lead_nothing_out(root, file, tmp_path):
    run, outside = fill(), tmp_path / "outside"
    outside.mkdir(), (outside / "key").write_text("private")
    folder = put(run, "files/real", b"public").parent
    (folder / "inner").symlink_to("real")
    (folder / "file").symlink_to(outside / "key"), (folder / "folder").symlink_to(outside)
    report = maintenance.pack(run, file)
    packed = {n.rpartition("/")[2]: data for n, data in members(file).items() if "/files/" in n}
    assert packed == {"inner": b"public", "real": b"public"} and len(report.notes) == 2
    shutil.rmtree(folder), folder.symlink_to(outside)
    assert "leads out of the run" in maintenance.merge(file).problems[0]
    assert os.listdir(outside) == ["key"]


@pytest.mark.parametrize("packed", [True, False])
def test_a_removed_tag_stays_so_and_only_stats_and_logs_are_appended(root, file, tmp_path, packed):
    run = fill(tags=["both", "theirs"])
    os.utime(put(run, "files/a.log", b"one two"), (1, 1)), put(run, "logs/a.log", b"one two")
    maintenance.pack(run, file)
    with store(shutil.copytree(root, tmp_path / "ours")) as ours:
        with runs.update(run) as info:
            info["tags"] = ["both", "ours"]
        mine, log = put(run, "files/a.log", b"one"), put(run, "logs/a.log", b"one")
        (conflict,) = maintenance.merge(file if packed else root).conflicts
        assert runs.info(run)["tags"] == ["both", "ours"] and "files/a.log" in conflict
        assert (mine.read_bytes(), log.read_bytes()) == (b"one", b"one two")
        assert kept(ours / "runs" / run / "conflicts").popitem()[1] == b"one two"
        assert maintenance.merge(file if packed else root) == maintenance.Merged()


def killed(call, at):
    """Forks, and SIGKILLs the child at its `at`-th change to the disk. Tells whether it came."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        left = [at]

        def count(event, args):
            writes = event == "open" and args[2] & os.O_ACCMODE and ".lock" not in str(args[0])
            if writes or event in ("os.rename", "os.remove", "os.utime", "os.rmdir"):
                left[0] -= 1
                if left[0] == 0:
                    os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(count)
            call()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.mark.slow
def test_killed_at_every_point_packing_away_ends_as_an_unbroken_call_does(root, tmp_path):
    for description in ("main/7", "main/7", "main/7", "other"):
        fill(description, weights=[1])
    ends, halfway = [], 0
    for at in range(1, 100):
        (cold := tmp_path / f"cold{at}").mkdir()
        with store(shutil.copytree(root, tmp_path / f"copy{at}")) as copy:

            def call(cold=cold):
                assert maintenance.pack("main/7", cold / "p.tar.gz", remove=True).problems == []

            if came := killed(call, at):
                halfway += 1 < len(runs.select("*")) < 4
                call()
            ends.append((kept(cold), kept(copy / "runs"), sorted(os.listdir(copy / "trash"))))
        if not came:
            break
    assert halfway >= 2 and not came and all(end == ends[-1] for end in ends)


@pytest.mark.slow
def test_killed_at_random_points_a_merge_ends_as_an_unbroken_one_does(root, file, tmp_path):
    first, _ = fill(), fill()
    maintenance.pack("*", file), maintenance.pack(first, tmp_path / "light", snapshots=False)
    with store(tmp_path / "start") as start:
        maintenance.merge(tmp_path / "light")
    kills = 0
    for at in random.Random(0).sample(range(1, 130), 10):
        with store(shutil.copytree(start, tmp_path / f"copy{at}")) as copy:
            kills += killed(lambda: maintenance.merge(file), at)
            assert maintenance.check() == []
            report = maintenance.merge(file)
            maintenance.clean()
            assert report.problems == report.conflicts == []
            assert kept(copy / "runs") == kept(root / "runs")
    assert kills >= 6


def test_the_commands(file):
    def tracking(*words):
        return CliRunner().invoke(app, list(map(str, words)))

    parent = fill("other")
    run = fill(parent=parent)
    printed = tracking("pack", "-1", file, "--remove").output
    assert "holds 1 run (" in printed and f"Moved {run}" in printed
    assert f"names its parent {parent}" in printed
    assert "limit of 1,536;" in str(tracking("merge", file, "--max-size", "1.5KiB").exception)
    assert "such as 500MB" in str(tracking("merge", file, "--max-size", "lots").exception)
    assert tracking("merge", file, "--max-size", "1MB").output.startswith("1 new")
    assert "no option --remov" in tracking("pack", run, file, "--remov").output
    tracking("pack", run, light := file.with_name("light"), "--no-snapshots", "--no-source")
    assert f"runs/{run}/snapshots/000000.absent" in members(light)

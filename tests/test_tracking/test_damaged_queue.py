"""One damaged job never stops the queue, and `check` names it."""

import json
import os
import shutil

import pytest
from queueing import GATED, edit_queue, script, wait_for, wait_until_up

from tracking import DamagedError, DamageWarning, TrackingError, jobs, maintenance
from tracking.jobs import _mcp

DEEP = "[" * 100_000


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr("tracking.jobs._backends.Local.pause", 0.01)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def ended_unseen(root):
    """Runs a job that exits with 3, and returns its name before the queue has heard."""
    name = jobs.submit("sh -c 'exit 3'")
    jobs.Supervisor().tick()
    wait_for((root / "jobs" / name / "1.exit").exists)
    return name


@pytest.mark.parametrize(
    ("suffix", "data", "status"),
    [
        ("exit", b"", "lost"),
        ("exit", b'{"code": 3, "en', "lost"),
        ("exit", b'{"code": -999, "ended": "2026-01-01T00:00:00+00:00"}', "lost"),
        ("exit", b'{"code": 0, "ended": "soon"}', "lost"),
        pytest.param("exit", DEEP.encode(), "lost", id="deep"),
        ("started", b"\xff\0\0", "failed"),
        ("started", b"[]", "failed"),
        ("started", b'{"started": "2026-01-01"}', "failed"),
    ],
)
def test_a_torn_file_affects_only_its_own_job(root, suffix, data, status):
    name = ended_unseen(root)
    (path := root / "jobs" / name / f"1.{suffix}").write_bytes(data)
    assert [damage.path for damage in maintenance.check()] == [path]
    other = jobs.submit("true")
    with pytest.warns(DamageWarning, match=f"1.{suffix} is damaged"):
        assert jobs.cancel("*") == [other]
    assert jobs.job(name).status == status and (jobs.job(name).seconds or 0) >= 0
    jobs.retry(name)
    jobs.Supervisor().work()
    assert jobs.job(name).exit_code == 3 and maintenance.check() == []


@pytest.mark.filterwarnings("ignore::tracking.DamageWarning")
def test_a_running_job_with_torn_files_keeps_its_slot_and_can_be_cancelled(root):
    name, supervisor = jobs.submit(script(GATED)), jobs.Supervisor()
    wait_until_up(name, supervisor)
    wait_for(lambda: "group" in (root / "jobs" / name / "1.started").read_text())
    for suffix in ("started", "json"):
        (root / "jobs" / name / f"1.{suffix}").write_text("{")
    assert supervisor.tick() == 1 and jobs.cancel(name) == [name]
    supervisor.work()
    assert jobs.job(name).status == "cancelled"


def test_a_job_whose_folder_was_deleted_is_lost(root):
    shutil.rmtree(root / "jobs" / (name := ended_unseen(root)))
    jobs.Supervisor().work()
    assert jobs.job(name).status == "lost"


@pytest.mark.parametrize(
    "change",
    [
        "about = substr(about, 1, 30)",
        "about = CAST(x'ff' AS TEXT)",
        "about = json_set(about, '$.cpus', 'two')",
        "about = json_set(about, '$.started', 'never')",
        "about = json_remove(about, '$.command')",
        "about = replace(hex(zeroblob(50000)), '0', '[')",
        "status = 'frosh'",
        "status = 'active'",
        "name = name || '/..'",
    ],
)
@pytest.mark.filterwarnings("ignore::tracking.DamageWarning")
def test_a_damaged_row_is_left_out_and_named(root, change):
    bad, good = jobs.submit("true"), jobs.submit("true")
    edit_queue(root, f"UPDATE jobs SET {change} WHERE name = ?", bad)
    jobs.Supervisor().work()
    with pytest.warns(DamageWarning, match=bad):
        assert [(job.name, job.status) for job in jobs.jobs().values()] == [(good, "succeeded")]
    (damage,) = maintenance.check()
    assert damage.path.name == "queue.sqlite" and bad in damage.problem


def test_a_damaged_job_is_refused_by_name_and_a_damaged_event_still_prints(root):
    name = jobs.submit("true")
    edit_queue(root, "UPDATE events SET text = x'6f6bff', at = x'35'")
    assert json.dumps(vars(jobs.events()[0])) and jobs.events()[0].text == "ok\ufffd"
    assert "Event 1" in maintenance.check()[0].problem
    edit_queue(root, "UPDATE jobs SET about = '7'")
    with pytest.raises(DamagedError, match="mend or delete its row"):
        jobs.cancel(name)


def test_a_damaged_index_is_one_line(root):
    name = jobs.submit("true")
    before, _, after = (path := root / "jobs/queue.sqlite").read_bytes().partition(name.encode())
    path.write_bytes(before + b"9" + name[1:].encode() + after)
    with pytest.raises(TrackingError, match="its index has lost"):
        jobs.cancel("*")
    assert [damage.path for damage in maintenance.check()] == [path]


def test_a_queue_that_lost_its_version_does_not_read_as_empty(root):
    jobs.submit("true")
    edit_queue(root, "PRAGMA user_version = 0")
    with pytest.raises(TrackingError, match="format version is damaged"):
        jobs.jobs()


def test_check_reads_the_source_of_a_job_that_waits(root):
    with open("t.sh", "w") as file:
        file.write("exit 0")
    jobs.submit("sh t.sh", archive=True)
    os.truncate(path := next((root / "jobs/sources").glob("*.gz")), 30)
    assert [damage.path for damage in maintenance.check()] == [path]


@pytest.mark.parametrize("depth", [150, 5000])
def test_deep_nesting_is_refused(tmp_path, depth):
    from tracking._cli import job_commands

    value, text = 1, "[" * depth + "]" * depth
    for _ in range(depth):
        value = [value]
    (lists := tmp_path / "a.toml").write_text(f"[a]\ncommand = 'true'\nspace.x = {text}")
    (tables := tmp_path / "b.toml").write_text(f"[a]\ncommand{'.x' * min(depth, 1200)} = 1")
    for call in (
        lambda: jobs.submit("true", {"x": value}),
        lambda: jobs.sweep("true", {"x": value}),
        lambda: jobs.suggest({"x": {"low": value}}),
        lambda: job_commands.submit("true", [f"x={text}"]),
        lambda: _mcp._parse_params(f'{{"x": {text}}}'),
        lambda: _mcp.load_templates(lists),
        lambda: _mcp.load_templates(tables),
    ):
        with pytest.raises(TrackingError, match="nested over 100 deep"):
            call()

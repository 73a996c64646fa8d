import json
import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from queueing import GATED, gone, kinds, release, script, wait_for, wait_until_up
from typer.testing import CliRunner

from arena import analysis
from tracking import TrackingError, files, jobs, runs
from tracking._cli import job_commands

WORK = ["-m", "tracking", "jobs", "work"]


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr("tracking.jobs._backends.Local.pause", 0.01)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def test_exit_codes_are_true_and_a_command_that_cannot_start_leaks_nothing():
    three = jobs.submit(f"{sys.executable} -c 'import sys; print(\"two words\"); sys.exit(3)'")
    absent, killed = jobs.submit("no-such-program x"), jobs.submit("sh -c 'kill -9 $$'")
    fine, descriptors = jobs.submit("true"), os.listdir("/proc/self/fd")
    jobs.Supervisor(cpus=1).work()
    ended = {name: (job.status, job.exit_code) for name, job in jobs.jobs().items()}
    assert ended == {
        three: ("failed", 3),
        absent: ("failed", None),
        killed: ("failed", -9),
        fine: ("succeeded", 0),
    }
    assert jobs.log(three) == "two words\n" and "no-such-program" in jobs.job(absent).reason
    assert os.listdir("/proc/self/fd") == descriptors
    assert sorted(jobs.retry("*")) == sorted([three, absent, killed])
    jobs.Supervisor().work()
    assert kinds(three) == ["submitted", "started", "failed", "retried", "started", "failed"]


def test_params_arrive_as_they_are_and_runs_carry_the_jobs_name():
    params = {"text": "$(touch pwned); `x` 'a b' {n}", "n": 2, "deep": {"a": [True, None]}}
    code = (
        "import json, os, sys; from tracking import runs; runs.new_run(); "
        "print(json.dumps([sys.argv[1:], json.loads(os.environ['TRACKING_PARAMS'])]))"
    )
    name = jobs.submit(
        script(code, "{text}", "--n={n}", "{{n}}", "${n}", "{description}"), params, "d/{n}"
    )
    jobs.Supervisor().work()
    assert json.loads(jobs.log(name)) == [[params["text"], "--n=2", "{n}", "${n}", "d/2"], params]
    assert runs.pandas().job.tolist() == [name] and not os.listdir()


@pytest.mark.parametrize(
    ("command", "params", "complaint"),
    [
        ("env bash -ec 'echo {x}'", {"x": 1}, "A shell would read"),
        ("bash -c -o pipefail 'echo {x}'", {"x": 1}, "A shell would read"),
        ("echo hi 2>&1", {}, "No shell runs"),
        ("echo {y}", {"x": 1}, "No param 'y'"),
        ("make && make test", {}, "No shell runs"),
        ("echo 'x", {}, "Cannot split"),
        ("", {}, "A command is"),
        ("echo", {"x": float("nan")}, "finite JSON"),
        ("train --api-key not-for-others", {}, "looks like a secret"),
    ],
)
def test_a_bad_job_is_refused(command, params, complaint):
    with pytest.raises(TrackingError, match=complaint):
        jobs.submit(command, params)
    assert not jobs.jobs()


def test_a_cancelled_group_is_killed_and_keeps_its_slot_until_then():
    child = "import signal, os; signal.signal(15, signal.SIG_IGN)\n" + GATED
    stubborn = jobs.submit(
        script("import subprocess, sys; subprocess.run(sys.argv[1:])", *script(child))
    )
    waiting, never = jobs.submit("true"), jobs.submit("true")
    (pid,) = wait_until_up(stubborn, supervisor := jobs.Supervisor(cpus=1, grace=0.3))
    asked = time.monotonic()
    assert jobs.cancel(stubborn) + jobs.cancel(never) == [stubborn, never]
    wait_for(lambda: jobs.job(waiting).status != "fresh", supervisor)
    assert gone(pid) and min(time.monotonic() - asked, jobs.job(stubborn).seconds) > 0.3
    supervisor.work()
    assert [job.status for job in jobs.jobs().values()] == ["cancelled", "succeeded", "cancelled"]


@pytest.mark.parametrize("number", [9, 15, 2])
def test_jobs_outlive_their_supervisor(start, root, number):
    name = jobs.submit(script(GATED))
    supervisor = start(*WORK, start_new_session=True)
    (pid,) = wait_until_up(name)
    os.killpg(supervisor.pid, number)
    supervisor.wait()
    assert jobs.Supervisor().tick() == 1 and not gone(pid)
    release(root, name, 7)
    wait_for(lambda: (root / "jobs" / name / "1.exit").exists())
    assert [jobs.Supervisor().tick() for _ in range(2)] == [0, 0]
    assert jobs.job(name).exit_code == 7 and kinds(name) == ["submitted", "started", "failed"]


@pytest.mark.slow
def test_two_supervisors_launch_each_job_once(start):
    jobs.sweep("""sh -c 'echo "$1" >> ran' sh {i}""", {"i": range(20)})
    code = "from tracking import jobs; jobs._backends.Local.pause = 0.01; "
    both = [start("-c", code + "jobs.Supervisor(cpus=6).work()") for _ in range(2)]
    assert [supervisor.wait(60) for supervisor in both] == [0, 0]
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(20))
    assert [event.kind for event in jobs.events()].count("succeeded") == 20


def test_a_supervisor_that_dies_while_launching_loses_nothing(python):
    name = jobs.submit("true")
    dies = "import os; from tracking.jobs import Supervisor, _backends"
    dies += "; _backends.Local.launch = lambda *_: os._exit(9); Supervisor().tick()"
    python("-c", dies, status=9, fresh=True)
    assert jobs.job(name).status == "active"
    jobs.Supervisor().work()
    assert jobs.job(name).status == "succeeded"


def test_a_job_whose_wrapper_is_killed_keeps_its_slot_and_is_then_lost(root):
    names, supervisor = [jobs.submit(script(GATED)) for _ in range(2)], jobs.Supervisor(cpus=2)
    for name in names:
        wait_until_up(name, supervisor)
        path = root / "jobs" / name / "1.started"
        wait_for(lambda path=path: "group" in path.read_text())
        os.kill(json.loads(path.read_text())["wrapper"], 9)
    assert supervisor.tick() == 2
    release(root, names[0]), jobs.cancel(names[1])
    os.utime(root / "jobs" / names[1] / "1.cancel", (0, 0))  # its grace is long over
    supervisor.work()
    assert [job.status for job in jobs.jobs().values()] == ["lost", "cancelled"]


def test_gpus_are_not_shared_and_a_job_too_big_blocks_nothing(root):
    big, first, second, third, plain = (jobs.submit(script(GATED), gpus=n) for n in (3, 1, 1, 2, 0))
    supervisor = jobs.Supervisor(cpus=4, gpus=[4, 6])
    assert [wait_until_up(name, supervisor)[1:] for name in (first, second, plain)] == [
        ["4"],
        ["6"],
        [],
    ]
    assert jobs.job(third).status == "fresh"
    for name in (first, second, third, plain):
        release(root, name)
    supervisor.work()
    assert sorted(wait_until_up(third)[1].split(",")) == ["4", "6"]
    assert (
        kinds(big) == ["submitted", "warning"] and "asks for 3 GPUs" in jobs.events(0, big)[1].text
    )


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"])
def test_gpus_are_found_without_importing_torch(python, variable):
    Path("torch.py").write_text("class cuda: device_count = lambda: 2")
    name = jobs.submit(["printenv", variable], gpus=2)
    code = (
        "import sys; from tracking import jobs; jobs._backends.Local.pause = 0.01; "
        "jobs.Supervisor().work(); assert 'torch' not in sys.modules"
    )
    python("-c", code, env=os.environ | {variable: "5,7"}, fresh=True)
    assert jobs.log(name) == "5,7\n"


def test_a_sweep_submits_only_what_is_missing():
    runs.new_run(description="main/5", params={"size": 5, "lr": 1.0, "seed": 9})
    runs.new_run(description="main/5", params={"size": 5})
    grid = {"size": [5, 7], "lr": [1, True]}
    assert len(jobs.sweep("false", grid, "main/{size}", dry_run=True)) == 3 and not jobs.jobs()
    first = jobs.sweep("false", grid, "main/{size}")
    assert [json.dumps(p["lr"]) for p in first.values()] == ["true", "1", "true"]
    assert not jobs.sweep("false", grid, "main/{size}") and len(jobs.acknowledged("main/7")) == 2
    jobs.cancel(-1)
    jobs.Supervisor().work()
    assert list(jobs.sweep("false", grid, "main/{size}").values()) == [{"size": 7, "lr": True}]
    assert len(jobs.sweep("true", grid, "main/{size}")) == 2
    with pytest.raises(TrackingError, match="over 10,000 points"):
        jobs.sweep("true", {"a": range(10**30), "b": range(10**6)})


def test_an_archived_job_runs_the_source_as_it_was_submitted():
    Path("train.py").write_text("import helper")
    Path("helper.py").write_text("print('then')")
    name = jobs.submit([sys.executable, "train.py"], archive=True)
    Path("helper.py").write_text("print('now')")
    jobs.Supervisor().work()
    assert jobs.log(name) == "then\n"


def test_a_mended_source_or_another_command_is_swept_again():
    Path("t.sh").write_text("exit 3")
    (broken,) = jobs.sweep("sh t.sh -c {x}", {"x": 1}, archive=True)
    jobs.Supervisor().work()
    assert not jobs.sweep("sh t.sh -c {x}", {"x": 1}, archive=True)
    Path("t.sh").write_text("exit 0")
    assert jobs.sweep("sh t.sh -c {x}", {"x": 1}, archive=True) and jobs.sweep("true", {"x": 1})
    with pytest.raises(TrackingError, match="the same description and params"):
        jobs.retry(broken)


@pytest.mark.slow
def test_a_nan_loss_and_silence_each_bring_one_warning(root, monkeypatch):
    monkeypatch.setattr("tracking.jobs._supervisor._HEALTH_SECONDS", 0)
    train = (
        "from tracking import runs, stats\n"
        "with stats.to_run(runs.new_run(params={'width': 8}, target_samples=198)):\n"
        "    for i in range(100): stats.mean('val/Loss', float('nan' if i == 41 else i), step=i)\n"
    )
    brief, quiet = jobs.submit(script(train)), jobs.submit(script(train + GATED))
    wait_until_up(quiet, supervisor := jobs.Supervisor(cpus=2, silence=600))
    attempt, (run,) = root / "jobs" / quiet, jobs.job(quiet).runs
    wait_for(lambda: "group" in (attempt / "1.started").read_text())
    wait_for(lambda: jobs.job(brief).status != "active")
    for seconds, warned in [(300, ["diverged"]), (900, ["diverged", "silent"])]:
        for path in [*attempt.iterdir(), *files.path(run).rglob("*")]:
            os.utime(path, (time.time() - seconds,) * 2)
        assert supervisor.tick() == 1 and jobs.job(quiet).warnings == warned
    (row,) = analysis.progress("width").itertuples()
    assert (row.Index, row.job, row.step, row.fraction) == ((8,), quiet, 99, 0.5)
    release(root, quiet)
    supervisor.work()
    assert sum("val/Loss is nan at step 41" in event.text for event in jobs.events()) == 2
    assert kinds(brief)[-2:] == ["warning", "succeeded"] and analysis.progress().empty
    assert jobs.events(jobs.events()[-2].id) == jobs.events()[-1:]


def test_fields_from_a_later_release_load_and_stay(root):
    name = jobs.submit("true")
    with closing(sqlite3.connect(root / "jobs/queue.sqlite", isolation_level=None)) as db:
        db.execute("UPDATE jobs SET about = json_set(about, '$.priority', 5)")
        db.execute("ALTER TABLE jobs ADD COLUMN owner TEXT")
        jobs.Supervisor().work()
        assert db.execute("SELECT json_extract(about, '$.priority') FROM jobs").fetchone() == (5,)
    assert jobs.job(name).status == "succeeded"


@pytest.mark.slow
def test_the_commands_work_together(refused):
    def run(*args):
        done = CliRunner().invoke(job_commands.app, args, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    run("sweep", "echo {a} {b}", "-p", "a=007,1e-3", "-p", 'b=["x,y"]', "--description", "=e")
    assert run("work", "--cpus", "1").count("succeeded") == 2 and run("log", "-1") == "0.001 x,y\n"
    assert json.loads(run("ls", "--format", "json"))[0]["params"] == {"a": "007", "b": "x,y"}
    assert "'=e" in run("results", "--format", "csv")
    assert len(json.loads(run("events", "--after", "4", "--format", "json"))) == 2
    assert "is failed or lost" in refused("tracking", "jobs", "retry", "=e")
    assert "No job matches" in refused("tracking", "jobs", "cancel", "nope")

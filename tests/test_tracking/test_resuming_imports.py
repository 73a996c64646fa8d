"""An imported run's records are those of its first attempt."""

import json

import pytest
from following import Reader
from importing import migrate, run_command
from repos import put

from tracking import runs, stats


def import_steps(tmp_path, steps):
    lines = (json.dumps({"step": step, "x": step}) + "\n" for step in steps)
    put(tmp_path / "old", {"metrics.jsonl": "".join(lines)})
    (run,) = migrate(tmp_path / "old").changed
    return run


def read_curve(run):
    points = stats.points(run, "x", by="step")
    return dict(zip(points["step"], points["value"], strict=True))


@pytest.mark.parametrize(
    ("options", "step", "right"),
    [
        ({}, 2, {0: 0, 1: 1, 2: 100, 3: 3}),
        ({}, None, {0: 0, 1: 1, 2: 2, 3: 3, 4: 100}),
        ({"resume_step": 1}, None, {0: 0, 1: 1, 2: 100}),
        ({"helper": True}, 2, {0: 0, 1: 1, 2: 51, 3: 3}),
    ],
)
@pytest.mark.parametrize("steps", [range(4), [*range(6), 2, 3]])
def test_an_import_resumes_as_a_logged_run_does(tmp_path, steps, options, step, right):
    reader = Reader(run := import_steps(tmp_path, steps))
    reader.check()
    with stats.to_run(run, **options):
        reader.check()
        stats.log({"x": 100}, step=step)
        reader.check()
        assert read_curve(run) == right
        stats.log({"x": 7}, step=3)
        reader.check()
    assert len(stats.records(run, "x", superseded=True)) == len(steps) + 2


def test_a_resumed_import_grows_and_travels(tmp_path, monkeypatch):
    reader = Reader(run := import_steps(tmp_path, range(3)))
    with stats.to_run(run):
        stats.log({"x": 102}, step=2), stats.log({"x": 103})
    reader.check()
    assert import_steps(tmp_path, range(5)) == run
    reader.check()
    assert read_curve(run) == (right := {0: 0, 1: 1, 2: 102, 3: 103, 4: 4})
    run_command("pack", run, str(tmp_path / "run.tgz"))
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "other"))
    run_command("merge", str(tmp_path / "run.tgz"))
    assert read_curve(run) == right


def test_other_sources_are_no_attempt(tmp_path):
    for run, source in [(import_steps(tmp_path, range(2)), "mine"), (runs.new_run(), "jsonl")]:
        stats.replace(run, "x", "mean", [(None, 9, (9, 1))], source=source)
        for options in ({}, {"resume_step": 0}, {}):
            with stats.to_run(run, **options):
                stats.log({"x": 5})
        assert {step: x for step, x in read_curve(run).items() if step} == {1: 5, 2: 5, 9: 9}

"""A bad run can be deleted for good, and its point of a sweep run again."""

import pytest
from importing import run_command
from queueing import script

from tracking import NotFoundError, TrackingError, jobs, maintenance, runs

TRAIN = script(
    "import sys; from tracking import runs\n"
    "for _ in range(int(sys.argv[1])): runs.new_run(description='sweep')",
    "{n}",
)


def sweep(**options):
    return [
        point["n"] for point in jobs.sweep(TRAIN, {"n": [0, 1, 2]}, "sweep", **options).values()
    ]


@pytest.fixture
def swept():
    """Jobs that have made no run, one and two."""
    assert sweep() == [0, 1, 2]
    jobs.Supervisor().work()
    return list(jobs.jobs().values())


def test_a_point_is_free_while_all_its_jobs_runs_are_deleted(swept, root):
    (only,), (first, second) = swept[1].runs, swept[2].runs
    runs.delete(only), runs.delete(first)
    assert sweep(dry_run=True) == [1] and {"n": 1} not in jobs.acknowledged()
    runs.restore(only), runs.delete(second)
    assert sweep(dry_run=True) == [2]
    (root / "runs" / only).rename(root / "runs" / "best")
    maintenance.empty_trash(0)
    assert sweep() == [2] and sweep() == []
    with pytest.raises(TrackingError, match="same description and params"):
        jobs.retry(swept[2].name)
    jobs.Supervisor().work()
    assert sweep() == [] and len(runs.pandas()) == 3


def test_a_packed_run_still_counts_and_its_job_can_be_retried(swept, tmp_path):
    assert jobs.retry(swept[1].name) == jobs.retry(swept[0].name) == []
    maintenance.pack(swept[1].runs, tmp_path / "cold.tgz", remove=True)
    maintenance.empty_trash(0)
    assert sweep() == [] and jobs.retry("sweep") == [] and not maintenance.check()
    assert jobs.retry(swept[1].name) == [swept[1].name]
    jobs.Supervisor().work()
    assert len(swept[1].runs) == 0 and len(jobs.job(swept[1].name).runs) == 1


def test_only_the_selected_runs_leave_the_trash(root, refused):
    live, *deleted = (runs.new_run(description=d) for d in ("bad/0", "bad/1", "bad/2", "keep", "x"))
    for run in deleted:
        runs.delete(run)
    for selection in ([], ["bad/*", "no such run"], live):
        with pytest.raises(NotFoundError):
            maintenance.empty_trash(selection=selection)
    with pytest.raises(TrackingError, match="Say what to remove"):
        maintenance.empty_trash()
    assert "--older-than" in refused("tracking", "empty-trash")
    assert "-1 is the newest" in refused("tracking", "empty-trash", "1")
    assert maintenance.empty_trash("1h", selection="bad/*") == {}
    assert list(maintenance.empty_trash(selection="bad/*", dry_run=True)) == deleted[:2]
    assert "\n3 runs" in run_command("empty-trash", "bad/*", "-1").stdout
    assert [path.name for path in (root / "trash").iterdir()] == [deleted[2]]
    assert runs.select("*") == [live]

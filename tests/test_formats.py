"""What a release stored must open in every later one. Never change a folder in tests/stores."""

import re
import shutil
from pathlib import Path

import pytest

import arena
from arena import ArenaError, analysis
from arena._ledger import Ledger
from tracking import TrackingError, archive, files, jobs, logs, maintenance, runs, stats, storage

pytestmark = pytest.mark.filterwarnings("ignore:.* repeat another move for move")
TESTS = Path(__file__).parent


@pytest.fixture
def run(root):
    shutil.copytree(TESTS / "stores/1", root)
    return runs.resolve("frozen")


def test_format_1_opens_whole(run):
    assert maintenance.check() == [] and runs.pandas().status.tolist() == ["finished"]
    assert runs.info(run)["params"]["odd"] == (1, float("inf"), {2: b"x"})
    assert stats.pandas(run, "a/μ", by="step").tolist() == [0, 0.5, 9]
    assert len(stats.records(run, "a/μ", superseded=True)) == 5
    assert stats.pandas(run, "q").values.tolist() == [[1, 2, 3]]
    assert stats.pandas(run, "l").to_dict() == {1: 3, 2: 4}
    assert logs.read(run).endswith("INFO root: two\n\tlines\n")
    assert storage.load_snapshot(run, 1)["array"].tolist() == [0, 1, 2]
    assert storage.load_latest(run)[7].tolist() == [1]
    assert archive.show(run, "train.py") == "print(1)\n"
    assert runs.lineage(runs.restore("deleted"))[0] == run
    assert list(storage.snapshots(run)) == [1] and storage.save_snapshot(run, None) == 2


def test_format_1_keeps_its_players_and_their_games(run):
    rated, games = analysis.snapshot_data().eelo.item(), Ledger().results("hex-2/v1")
    assert games.games.tolist() == [2] * 13 * 12
    table = arena.play(run, games=2, progress=False, device="cpu")
    assert Ledger().results("hex-2/v1").equals(games)
    assert table.eelo[f"{run}:1@2"] == pytest.approx(rated)
    assert len(Ledger().rules()) == 2 and Ledger().details(Ledger().rules()[1]).opening.max() == 1
    decision = arena.common.agent(run, nodes=1)(arena.common.worlds(run, 1))
    assert decision.value.item() == pytest.approx(-0.1891, abs=1e-4)


def test_a_newer_run_or_ledger_is_refused(run):
    with Ledger()._open(write=True) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(ArenaError, match="format 99"):
        Ledger().results("hex-2/v1")
    path = files.path(run, "run.json")
    path.write_text(path.read_text().replace('"_format": 1', '"_format": 99'))
    for call in (
        lambda: runs.info(run),
        lambda: storage.save_snapshot(run, 0),
        stats.to_run(run).__enter__,
    ):
        with pytest.raises(TrackingError, match="format 99"):
            call()


def test_the_documented_reader_needs_no_eelo(run, python, root):
    page = (TESTS.parent / "docs/format.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    printed = python("-I", "-c", code, cwd=root).stdout
    assert "a/μ [(0, 0.0, 2.0), (1, 1.0, 2.0), (2, 2.0, 2.0), (3, 3.0, 2.0)]" in printed


def test_format_1_keeps_its_queue(run):
    failed, fresh = jobs.jobs().values()
    assert (failed.exit_code, jobs.log(failed.name), jobs.events()[-1].text) == (3, "out\n", "kept")
    jobs.Supervisor().work()
    assert jobs.log(fresh.name) == "2\n" and jobs.acknowledged("frozen")[:2] == [{"n": 1}, {"n": 2}]

"""What a release stored must open in every later one. Never change a folder in tests/stores."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import arena
from arena import ArenaError, analysis, common
from arena._ledger import Ledger
from tracking import (
    TrackingError,
    archive,
    files,
    jobs,
    logs,
    maintenance,
    migrations,
    runs,
    stats,
    storage,
)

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


PLAYED = {"games": 4, "progress": False, "anchor": "reference-2", "ladder": "full", "device": "cpu"}


@pytest.fixture(params=["store", "pack"])
def plugin(request, root, monkeypatch):
    """Opens what release 2652a13 wrote, and returns the names in its plug-in."""
    if request.param == "store":
        shutil.copytree(TESTS / "stores/2652a13", root)
    else:
        assert not maintenance.merge(TESTS / "stores/2652a13.tgz").problems
    monkeypatch.setattr("arena._registry.tables._entries", {})
    return runpy.run_path(str(TESTS / "stores/plugin.py"))


def count_games():
    return {rules: Ledger().results(rules).games.sum() for rules in Ledger().rules()}


def test_2652a13_opens_whole(plugin):
    run = runs.resolve("plain")
    assert maintenance.check() == [] and runs.info(run)["tags"] == ["paper"]
    assert files.get(run, "notes.txt").path.read_text() == "kept\n"
    assert stats.pandas(run, "weights", by="step")[["count", "max"]].values.tolist() == [[4, 4]]
    assert stats.pandas(run, "loss/train", by="step").tolist() == [1, 0.5]
    migrations.undo("tidy", progress=False)
    assert stats.pandas(run, "spare", by="step").tolist() == [7]


def test_2652a13_gets_back_the_ratings_that_side_experiments_replaced(plugin):
    data, asked = analysis.snapshot_data(), {"greedy": True, "precision": "bf16"}
    assert len(data) == 8 and set(data.conditions) == {"own"}
    assert set(data.rules) == {"hex-3/v1", "user/nim"}
    # These are the ratings that the release showed.
    for selection, conditions, eelo in (
        ("plain", asked, [0.839332, 0.089394]),
        ("plain", {"nodes": 16}, [0.455775, -0.578629]),
        ("net", {"openings": True}, [-0.346287, -0.992416]),
        ("searcher", {}, [-0.472815, -0.673111]),
    ):
        found = analysis.snapshot_data(selection, **conditions).eelo.tolist()
        assert found == pytest.approx(eelo, abs=1e-5)


def test_a_read_only_store_of_2652a13_has_the_same_views(root, monkeypatch):
    def refuse(*_):
        raise PermissionError

    shutil.copytree(TESTS / "stores/2652a13", root)
    before = {path: path.read_bytes() for path in root.rglob("[!.]*") if path.is_file()}
    with monkeypatch.context() as patch:
        patch.setattr("arena._ledger.ratings._lock_ratings", refuse)
        found = analysis.load_field("elo-reference-2", selection="plain", by="step").iloc[:, 0]
    assert before == {path: path.read_bytes() for path in before}
    assert found.tolist() == pytest.approx(analysis.snapshot_data("plain").eelo.tolist())


def test_2652a13_replays_only_what_it_misread_or_was_edited_since(plugin):
    games = count_games()
    arena.play("plain", **PLAYED)
    arena.play("plain", greedy=True, precision="bf16", **PLAYED)
    arena.play("searcher", players="first", **PLAYED)
    assert count_games() == games

    class Negated(plugin["Linear"]):
        def forward(self, obs):
            return tuple(map(torch.neg, super().forward(obs)))

    # This run was not selected, but shares a game with one that was.
    common.register_network("linear", Negated, params=())
    with pytest.warns(UserWarning, match="behaviour of the network linear has changed"):
        arena.play("net", **PLAYED)
    assert count_games()["user/nim"] > games["user/nim"]
    with pytest.warns(UserWarning, match="behaviour of the network softmax has changed"):
        arena.play("softmax", **PLAYED)

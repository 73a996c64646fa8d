"""Every view of a snapshot's rating gives the ledger's current fit, whatever has happened."""

import functools
import json
import os
import random
import re
import shutil
import warnings

import pandas as pd
import pytest
from queueing import script
from stocking import FULL, QUICK, add_snapshot, make_run

import arena
from arena import analysis, ratings
from arena._cli import rate_tables
from arena._ledger import Ledger
from arena._ledger import ratings as stored_ratings
from tracking import cards, files, jobs, maintenance, runs, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder")
CHANNEL, RULES = "elo-reference", "hex-3/v1"
TOUCH = "import sys; from tracking import stats\nwith stats.to_run(sys.argv[1]): pass"


@functools.lru_cache(1)
def fit_by_checksum(_ledgers_bytes):
    with Ledger()._open() as db:
        specs = {i: json.loads(spec) for i, spec in db.execute("SELECT id, spec FROM players")}
    (anchor,) = (i for i, spec in specs.items() if spec.get("playouts") == 4096)
    with warnings.catch_warnings(action="ignore", category=ratings.RatingWarning):
        table = ratings.fit(Ledger().details(RULES), anchor).table
    return {specs[i].get("sha256"): eelo for i, eelo in table.eelo.items()}


def truth():
    """Fits the ledger's totals afresh, and finds each snapshot in it by its checksum."""
    by_content = fit_by_checksum(Ledger().path.read_bytes())
    return {
        (run, idx): by_content[metadata["_sha256"]]
        for run in runs.select("*")
        for idx, metadata in storage.snapshots(run).items()
        if metadata.get("rated")
    }


def from_channels():
    found = {}
    for run, idx in truth():
        records, metadata = stats.records(run, CHANNEL), storage.snapshots(run)[idx]
        at = records["at"] == pd.Timestamp(metadata["_created"])
        (found[run, idx],) = records["μ"][at | (records.step == metadata["n_samples"])]
    return found


def from_metadata():
    return {(r, i): storage.snapshots(r)[i]["rated"][CHANNEL][0]["eelo"] for r, i in truth()}


def from_snapshot_data():
    return analysis.snapshot_data().set_index(["run", "snapshot"]).eelo.to_dict()


def from_arena_rate():
    with warnings.catch_warnings(action="ignore", category=ratings.RatingWarning):
        table = rate_tables.rate_ledger(None, rate_tables.RateOptions())
    return {(run, idx): table.eelo[f"{run}:{idx}@4"] for run, idx in truth()}


def from_cards():
    (template := files.root() / "template").write_text("{{ ratings[0].eelo | safe }}")
    return {key: float(cards.render(*key, template=template).split()[0]) for key in truth()}


def check_the_report_and_jobs():
    expected = truth()
    page = analysis.report().read_text()
    rows = re.findall(r"#(\d+)</td><td>[≤≥ ]*(-?[\d.]+)</td>.*?\"text\">([^<]*)</td></tr>", page)
    shown = {(run, int(idx)): float(eelo) for idx, eelo, run in rows}
    assert shown == pytest.approx(expected, abs=0.00501) and 'class="cross"' in page
    for job in jobs.results().itertuples():
        if (key := (job.run, max(storage.snapshots(job.run)) if job.run else 0)) in expected:
            assert job.eelo == pytest.approx(expected[key])


class Lab:
    """A store of two runs, and the things that its users do to it."""

    def __init__(self, root, monkeypatch, seed):
        self.root, self.monkeypatch, self.rng = root, monkeypatch, random.Random(seed)
        self.games = 2
        for width in (8, 16):
            jobs.submit(script(TOUCH, make_run(width=width)))
        jobs.Supervisor().work()
        arena.play(0, **QUICK)

    def _run(self):
        return self.rng.choice(runs.select("*"))

    def _more(self):
        self.games += 2
        return QUICK | {"games": self.games, "seed": self.rng.randrange(1000)}

    def play(self):
        arena.play(self.rng.choice(["*", self._run(), self._run()]), **self._more())

    def watch(self):
        add_snapshot(run := self._run())
        arena.watch(run, games=self.games).once()

    def merge(self):
        shutil.copytree(self.root, other := self.root.with_name(f"other-{self.games}"))
        with self.monkeypatch.context() as patch:
            patch.setenv("TRACKING_ROOT", str(other))
            add_snapshot(self._run())
            arena.play("*", **self._more())
        self.play()
        report = maintenance.merge(other)
        assert report.results and not report.problems and not report.conflicts

    def restore(self):
        runs.delete(run := self._run())
        self.play()
        runs.restore(run)

    def rename(self):
        folder = files.path(self._run())
        folder.rename(folder.with_name(f"renamed-{self.rng.randrange(10**6)}"))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_every_view_gives_one_rating_after_any_order_of_events(root, monkeypatch, seed):
    lab = Lab(root, monkeypatch, seed)
    events = [lab.play, lab.play, lab.watch, lab.merge, lab.restore, lab.rename]
    lab.rng.shuffle(events)
    for event in events:
        event()
        # The stored copies come first, since the other views would mend them.
        for view in (from_channels, from_metadata, from_snapshot_data, from_arena_rate):
            assert view() == pytest.approx(truth()), (event.__name__, view.__name__)
    assert len(truth()) >= 4 and from_cards() == pytest.approx(truth())
    check_the_report_and_jobs()


@pytest.fixture(scope="module")
def outdated_store(tmp_path_factory):
    """Leaves a run rated by an old fit, as a tournament that is killed before its end does."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* repeat another move for move")
        patch.setenv("TRACKING_ROOT", str(folder := tmp_path_factory.mktemp("outdated") / "store"))
        patch.setattr("arena.agents.baselines.RUNGS", (0, 16, 4096))
        run = make_run()
        jobs.submit(script(TOUCH, run))
        jobs.Supervisor().work()
        arena.play(run, **FULL)
        patch.setattr(stored_ratings, "publish", lambda *_: None)
        arena.play(run, **FULL | {"games": 8})
        assert from_metadata() != pytest.approx(truth(), abs=0.01)
    return folder, run


@pytest.fixture
def outdated(outdated_store, root):
    shutil.copytree(outdated_store[0], root)
    return outdated_store[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "view",
    [
        from_snapshot_data,
        from_cards,
        lambda: {max(truth()): jobs.results().eelo.item()},
        lambda: {max(truth()): analysis.board_runs(3).iloc[-1].item()},
        lambda: {max(truth()): analysis.load_field(CHANNEL, "μ", rule=None).iloc[-1].item()},
        lambda: {max(truth()): arena.watch(-1).once()[0]},
    ],
    ids=["snapshot_data", "card", "jobs", "board_runs", "load_field", "watcher"],
)
def test_a_view_refits_an_old_rating_and_mends_the_stored_copies(outdated, view):
    found = view()
    assert found == pytest.approx({key: truth()[key] for key in found})
    assert from_channels() == from_metadata() == pytest.approx(truth())


def test_ratings_that_were_stored_without_their_source_are_refitted(outdated):
    for idx, metadata in storage.snapshots(outdated).items():
        del metadata["rated"][CHANNEL][0]["source"]
        storage.annotate(outdated, idx, rated=metadata["rated"])
    files.path(outdated).rename(files.root() / "runs/renamed")
    assert from_arena_rate() == pytest.approx(truth()) == from_snapshot_data()
    assert "source" not in analysis.snapshot_data()


def test_a_store_that_cannot_be_written_to_is_refitted_in_memory(outdated, monkeypatch):
    def read_only(path, flags, *rest, real=os.open, **options):
        if flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(30, "Read-only file system")
        return real(path, flags, *rest, **options)

    before = from_metadata()
    monkeypatch.setattr(os, "open", read_only)
    assert from_snapshot_data() == pytest.approx(truth()) and from_metadata() == before


def test_a_run_keeps_its_ratings_where_the_ledger_lacks_its_games(outdated, root):
    before = from_snapshot_data()
    (root / "ledger.sqlite").unlink()
    assert from_snapshot_data() == before
    arena.play(make_run(width=4), **QUICK)
    assert before.items() < from_snapshot_data().items()
    (root / "ledger.sqlite").write_bytes(b"junk" * 1000)
    with pytest.warns(UserWarning, match="may be out of date"):
        assert before.items() < from_snapshot_data().items()


def test_a_tournament_hides_the_watchers_rating_of_the_same_weights_and_erases_nothing():
    run = make_run(snapshots=1)
    of_snapshot = arena.watch(run, games=2).once()
    state = storage.load_snapshot(run)
    storage.save_latest(run, state | {"n_samples": 1})
    of_latest = arena.watch(run, games=2).once()
    storage.save_latest(run, state | {"n_samples": 2})
    later = arena.watch(run, games=2).once()
    rated = arena.play(run, **QUICK).eelo[f"{run}:0@4"]
    assert stats.records(run, CHANNEL)["μ"].tolist() == [rated, later[0]]
    everything = stats.records(run, CHANNEL, superseded=True)["μ"]
    assert sorted(everything) == sorted([rated, of_snapshot[0], of_latest[0], later[0]])


def test_a_current_store_is_read_with_no_fit_and_no_write(root, monkeypatch):
    arena.play(make_run(), **QUICK)
    stamps = {path: path.stat().st_mtime_ns for path in root.rglob("*.*")}
    monkeypatch.delattr("arena.ratings.fitting.fit_without_warnings")
    assert len(analysis.snapshot_data()) == 2
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*.*")} == stamps

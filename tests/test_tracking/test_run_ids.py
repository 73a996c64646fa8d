"""Runs are matched by id, and a merge undoes no edit."""

import contextlib
import json
import random
import shutil
import threading

import pytest
from trainings import Training, expect_values, read_store, read_values

from tracking import TrackingError, files, maintenance, migrations, runs, stats, storage
from tracking.migrations._importers.folders import snapshots


@pytest.fixture
def use(tmp_path, monkeypatch):
    """Makes a store the current one, and returns its folder."""
    monkeypatch.setattr("os.fsync", lambda _: None)  # which matters only in a power cut

    def switch(name):
        monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / name))
        return tmp_path / name

    return switch


def forget_id(run):
    """Leaves a run's info as it was before runs had ids."""
    info = json.loads((path := files.path(run) / "run.json").read_text())
    path.write_text(json.dumps({k: v for k, v in info.items() if k != "_id"}))


def edit(run, **keys):
    with runs.update(run) as info:
        for key, value in keys.items():
            info.pop(key) if value is None else info.update({key: value})


def test_an_id_is_kept_through_any_edit():
    run_id = runs.info(run := runs.new_run())["_id"]
    edit(run, _id=None)
    with pytest.raises(TrackingError, match="never changes"):
        edit(run, _id="0" * 20)
    assert runs.info(run)["_id"] == run_id != runs.info(runs.new_run())["_id"]


@pytest.mark.parametrize("has_id", [True, False])
def test_a_renamed_run_merges_as_one_and_its_forks_follow_it(use, has_id):
    theirs, run = use("theirs"), runs.new_run(params={"lr": 1})
    has_id or forget_id(run)
    ours = use("ours")
    maintenance.merge(theirs)
    files.path(run).rename(ours / "runs" / "best")
    use("theirs")
    storage.save_snapshot(run, {"x": 1})
    fork = runs.new_run(parent=run, parent_snapshot=0)
    use("ours")
    report = maintenance.merge(theirs)
    assert (report.added, report.updated, report.conflicts) == ([fork], ["best"], [])
    assert runs.lineage(fork) == ["best", fork] and storage.load_snapshot("best") == {"x": 1}


@pytest.mark.parametrize("has_id", [True, False])
def test_two_runs_of_one_name_stay_two(use, has_id):
    for lr, store in enumerate(["theirs", "ours"]):
        root = use(store)
        run = runs.new_run(params={"lr": lr})
        has_id or forget_id(run)
        files.path(run).rename(root / "runs" / "best")
    (added,) = maintenance.merge(root.with_name("theirs")).added
    assert runs.pandas().lr.to_dict() == {added: 0, "best": 1}
    assert maintenance.merge(root.with_name("theirs")) == maintenance.Merged()


def test_a_copied_folder_that_went_its_own_way_is_another_run(use):
    theirs, run = use("theirs"), runs.new_run()
    shutil.copytree(files.path(run), theirs / "runs" / "copy")
    for value, name in enumerate([run, "copy"]):
        with stats.to_run(name):
            stats.mean("loss", value)
    maintenance.pack("copy", pack := theirs.parent / "copy.tgz", remove=True)
    assert maintenance.merge(pack).added == ["copy"]
    use("ours")
    assert len(maintenance.merge(theirs).added) == 2
    assert [read_values(name)[2] for name in (run, "copy")] == [[0], [1]]


@pytest.mark.parametrize("has_id", [True, False])
def test_a_merge_brings_edits_and_undoes_none(use, has_id):
    theirs = use("theirs")
    run = runs.new_run(tags=["draft", "x"], note="todo", params={"model": {"a": 1, "b": 2}})
    has_id or forget_id(run)
    ours = use("ours")
    maintenance.merge(theirs)
    runs.tag(run, "paper", "draft")
    edit(run, note=None, params={"model": {"a": 1}})
    use("theirs")
    runs.tag(run, "seen", "x")
    edit(run, description="new", params={"model": {"a": 3, "b": 2}})
    for into, other in (("ours", theirs), ("theirs", ours), ("ours", theirs)):
        use(into)
        assert not maintenance.merge(other).conflicts
        info = runs.info(run)
        assert set(info["tags"]) == {"paper", "seen"} and "note" not in info
        assert (info["description"], info["params"]) == ("new", {"model": {"a": 3}})
    assert "draft" not in (files.path(run) / "run.json").read_text()


def test_of_two_edits_of_one_key_the_later_wins_and_the_other_is_kept(use):
    theirs, run = use("theirs"), runs.new_run()
    use("ours")
    maintenance.merge(theirs)
    edit(run, note="first")
    use("theirs")
    edit(run, note="second")
    use("ours")
    assert len(maintenance.merge(theirs).conflicts) == 1 and runs.info(run)["note"] == "second"
    (kept,) = files.path(run).glob("conflicts/*/run.json")
    assert json.loads(kept.read_text())["note"] == "first"
    assert maintenance.merge(theirs) == maintenance.Merged()


def test_a_merge_waits_for_an_import_that_has_planned_its_snapshots(use, tmp_path, monkeypatch):
    training = Training(tmp_path / "exp", 1).train(1)
    for store in ("ours", "theirs"):
        theirs = use(store)
        migrations.folders(training.folder)
    migrations.folders(training.train(2).folder)
    use("ours")
    merging, carry_out = (
        threading.Thread(target=maintenance.merge, args=[theirs]),
        snapshots.Plan.carry_out,
    )

    def dawdle(*args):
        merging.start()
        merging.join(0.5)
        carry_out(*args)

    monkeypatch.setattr(snapshots.Plan, "carry_out", dawdle)
    migrations.folders(training.folder)
    merging.join()
    assert read_store() == [expect_values(1, 3)]


def rename_loss(run, info):
    stats.rename(run, "loss", "cost")
    info["params"]["tidy"] = True


class Lab:
    """Two stores. Each machine has a folder of its own at one path, and they share another."""

    def __init__(self, rng, use, tmp_path):
        self.rng, self.use, self.top, self.count = rng, use, tmp_path, 0
        self.trainings, self.imported, self.edits, self.packs = {}, {}, {}, set()

    @contextlib.contextmanager
    def mounted(self, store):
        """Yields one of a machine's folders, and the key of the training there."""
        if self.rng.random() < 0.4:
            yield self.top / "shared", "shared"
            return
        (kept := self.top / f"disk-{store}").mkdir(exist_ok=True)
        yield kept.rename(self.top / "work"), store
        (self.top / "work").rename(kept)

    def train(self, store):
        with self.mounted(store) as (folder, key):
            if key not in self.trainings or self.rng.random() < 0.3:
                self.count += 1
                self.trainings[key] = Training(folder, self.count, log=self.rng.choice("wa"))
            self.trainings[key].train(self.rng.randint(2, 4))

    def follow(self, store):
        with self.mounted(store) as (folder, key):
            if training := self.trainings.get(key):
                report = migrations.folders(folder, progress=False)
                assert not report.failed and not report.skipped
                self.imported[training.number] = training.step

    def edit(self, run):
        info, key = runs.info(run), self.rng.choice(["draft", "paper", "note"])
        if key == "note":
            edit(run, note=(value := None if "note" in info else str(self.rng.random())))
        else:
            value = key not in info.get("tags", ())
            runs.tag(run, **{"add" if value else "remove": key})
        self.edits[info["params"]["lr"], key] = value

    def rename(self, run):
        if not (target := files.path(run).with_name(self.rng.choice(["best", "base"]))).exists():
            files.path(run).rename(target)

    def migrate(self, run):
        assert not migrations.apply("tidy", rename_loss, run).failed

    def pack(self, run):
        with contextlib.suppress(TrackingError):  # the file may hold something else
            packed = maintenance.pack(run, self.top / f"{self.rng.randrange(3)}.tgz", remove=True)
            self.packs.add(packed.path)
            maintenance.empty_trash("0")

    def merge(self, store):
        others = [self.top / "ab".replace(store, ""), *sorted(self.packs)]
        problems = maintenance.merge(self.rng.choice(others)).problems
        assert all("has had the migration" in problem for problem in problems)

    def step(self):
        self.use(store := self.rng.choice("ab"))
        act = self.rng.choice([self.train, self.follow, self.merge, None, None])
        if act:
            act(store)
        elif names := list(runs.pandas().index):
            acts = [self.edit, self.rename, self.migrate, self.pack]
            self.rng.choices(acts, [5, 1, 1, 2])[0](self.rng.choice(names))

    def settle(self):
        """Gives every copy the migration, and merges them all."""
        stores = ["a", "b", *(f"from-{pack.stem}" for pack in sorted(self.packs))]
        for store in stores:
            self.use(store)
            if store.startswith("from-"):
                maintenance.merge(self.top / f"{store[5:]}.tgz")
            if len(runs.pandas()):
                assert not migrations.apply("tidy", rename_loss).failed
        for into, other in [*(("a", other) for other in stores[1:]), ("b", "a")]:
            self.use(into)
            assert not maintenance.merge(self.top / other).problems


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_any_history_of_two_stores_loses_fuses_and_undoes_nothing(use, tmp_path, seed):
    lab = Lab(random.Random(seed), use, tmp_path)
    for store in "ab":
        (use(store) / "runs").mkdir(parents=True)
    for _ in range(90):
        lab.step()
    lab.settle()
    ends = []
    for store in "ab":
        use(store)
        found = {runs.info(run)["params"]["lr"]: run for run in runs.select("*")}
        assert len(found) == len(runs.select("*")) and found.keys() == lab.imported.keys()
        ends.append({})
        for number, run in found.items():
            assert read_values(run, "cost") == expect_values(number, lab.imported[number])
            info = runs.info(run)
            assert list(stats.channels(run)) == ["cost"] and info["params"]["tidy"]
            assert info.get("note") == lab.edits.get((number, "note"))
            tags = {tag for tag in ("draft", "paper") if lab.edits.get((number, tag))}
            assert set(info.get("tags", ())) == tags
            ends[-1][number] = info["_id"]
        assert not maintenance.check()
    assert ends[0] == ends[1]


@pytest.mark.parametrize("gained", ["id", "edit", "record", "snapshot"])
def test_a_pack_is_not_replaced_by_a_copy_that_lacks_what_it_has(use, tmp_path, gained):
    theirs, run = use("theirs"), runs.new_run()
    with stats.to_run(run):
        stats.mean("loss", 1)
        shutil.copytree(theirs, tmp_path / "ours")
        if gained == "record":
            stats.mean("loss", 2)
    for store in ("ours", "theirs"):
        use(store)
        shutil.rmtree(files.path(run, "writers"))
        storage.save_snapshot(run, store if gained == "snapshot" else "alike")
    if gained == "edit":
        edit(run, note="only here")
    if gained == "id":
        path = files.path(run, "run.json")
        path.write_text(path.read_text().replace(runs.info(run)["_id"], "0" * 20))
    before = maintenance.pack(run, tmp_path / "cold.tgz").path.read_bytes()
    use("ours")
    with pytest.raises(TrackingError, match="would lose"):
        maintenance.pack(run, tmp_path / "cold.tgz")
    assert (tmp_path / "cold.tgz").read_bytes() == before

import numpy as np
import pytest
import torch

from tracking import DamagedError, DamageWarning, NotFoundError, TrackingError, files, runs, storage


@pytest.fixture
def run():
    return runs.new_run()


def test_state_comes_back_as_it_went_in(run):
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    tensors = {
        "tied": [model.weight.data, model.weight.data, model.weight.data.T],
        "kinds": (torch.ones(2, dtype=torch.bfloat16), torch.tensor(True), torch.empty(0, 3)),
    }
    plain = {"opt": optimizer.state_dict(), 7: (None, "α", float("inf")), "$tensor": "0"}
    array = np.arange(6, dtype=">i4").reshape(2, 3).T
    assert storage.save_snapshot(run, [tensors, plain, array], n_samples=np.int64(1000)) == 0
    loaded = storage.load_snapshot(run, 0)
    torch.testing.assert_close(loaded[0], tensors, rtol=0, atol=0)
    assert repr(loaded[1]) == repr(plain)
    assert isinstance(loaded[2], np.ndarray) and (loaded[2] == array).all()
    assert storage.snapshots(run)[0]["n_samples"] == 1000


def test_what_needs_pickle_is_refused_at_the_save(run):
    storage.save_latest(run, {"x": 1})
    for save in (storage.save_snapshot, storage.save_latest):
        with pytest.raises(TrackingError, match=r"state\['agent'\], a Linear.*state_dict"):
            save(run, {"agent": torch.nn.Linear(1, 1)})
    assert storage.load_latest(run) == {"x": 1} and storage.snapshots(run) == {}


def test_missing_and_damaged_snapshots_are_named(run):
    with pytest.raises(NotFoundError, match="no latest state"):
        storage.load_latest(run)
    for i in range(3):
        storage.save_snapshot(run, torch.full((4,), i))
    with pytest.raises(NotFoundError, match=r"no snapshot 5; it has \[0, 1, 2\]"):
        storage.load_snapshot(run, 5)
    path = files.path(run, "snapshots/000000.safetensors")
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(DamagedError, match="Snapshot 0 .* checksum"):
        storage.load_snapshot(run, 0)
    files.path(run, "snapshots/000001.json").write_text("{")
    with pytest.warns(DamageWarning, match="000001.json"):
        assert list(storage.snapshots(run)) == [0, 2]
    assert storage.load_snapshot(run).tolist() == [2] * 4


def test_thinning_spares_rated_snapshots_and_parents_and_reuses_no_number(run):
    for i in range(10):
        storage.save_snapshot(run, i)
    storage.annotate(run, 1, rated=True)
    runs.new_run(parent=run, parent_snapshot=-7)
    assert storage.thin(run, 2, dry_run=True) == [2, 4, 5, 6, 7, 8]
    assert len(storage.snapshots(run)) == 10
    assert storage.thin(run, [5]) == [0, 2, 4, 6, 7, 8, 9]
    assert [storage.load_snapshot(run, idx) for idx in storage.snapshots(run)] == [1, 3, 5]
    assert len(list(files.path(run, "snapshots").glob("*.safetensors"))) == 3
    assert storage.save_snapshot(run, None) == 10
    runs.new_run(parent=run)
    assert storage.thin(run, []) == []

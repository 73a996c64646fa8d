import json
import random

import numpy as np
import pytest
import safetensors.torch
import torch

from tracking import DamagedError, DamageWarning, NotFoundError, TrackingError, files, runs, storage

pytestmark = pytest.mark.usefixtures("quick_runs")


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


def test_a_file_is_byte_for_byte_what_safetensors_writes(run):
    dtypes = [dtype for dtype in safetensors.torch._TYPES.values() if dtype is not None]
    generator = torch.Generator().manual_seed(0)
    state = [(9 * torch.rand(3, 4, generator=generator)).to(dtype) for dtype in dtypes * 2]
    block = torch.rand(2, 3, 4, 5, generator=generator)
    state += [block.transpose(0, 2), block[1, 1:], block[0, 0, :1, 1], block[0, 0, 0, 0], block[:0]]
    state += [block.to(memory_format=torch.channels_last), torch.ones(1).expand(3, 2)]
    state += [torch.nn.Parameter(block), *(v.conj() for v in state if v.is_complex())]
    arrays = [np.arange(6, dtype=">u2").reshape(2, 3).T, np.array(1.5), np.ones((0, 2), bool)]
    path = files.path(run, "latest.safetensors")
    storage.save_latest(run, [state, arrays, 'é"\\\x7f'])
    copies = [v.detach().clone(memory_format=torch.contiguous_format) for v in state]
    copies += [torch.from_numpy(a.astype(a.dtype.newbyteorder("="), order="C")) for a in arrays]
    tags = [{"$tensor" if i < len(state) else "$array": str(i)} for i in range(len(copies))]
    structure = json.dumps([tags[: len(state)], tags[len(state) :], 'é"\\\x7f'])
    named = {str(i): tensor for i, tensor in enumerate(copies)}
    assert path.read_bytes() == safetensors.torch.save(named, {"eelo": structure})
    tensors, loaded, _ = storage.load_latest(run)
    for ours, theirs in zip([*tensors, *map(torch.from_numpy, loaded)], copies, strict=True):
        assert (ours.dtype, ours.shape, ours.tolist()) == (
            theirs.dtype,
            theirs.shape,
            theirs.tolist(),
        )


def test_tensors_that_the_format_lacks_are_refused(run):
    odd = [torch.eye(2).to_sparse(), torch.ones(1, device="meta"), np.ones(1, np.complex128)]
    for value in odd:
        with pytest.raises(TrackingError, match="^Cannot store one of these tensors .*dtype.$"):
            storage.save_snapshot(run, value)
    assert not list(files.path(run, "snapshots").iterdir())


def test_a_damaged_latest_state_is_named(run):
    storage.save_latest(run, {"a": torch.ones(2, 3), "b": np.arange(3)})
    path, rng = files.path(run, "latest.safetensors"), random.Random(0)
    data = path.read_bytes()
    header = data[8 : 8 + int.from_bytes(data[:8], "little")]
    headers = [b"[]", b"[" * 10**5, header.replace(b"[2,3]", b"[2,3000000000000]")]
    headers += [header.replace(b"[2,3]", shape) for shape in (b"[-2,-3]", b"null", b"[2.0,3]")]
    broken = [len(h).to_bytes(8, "little") + h + data[8 + len(header) :] for h in headers]
    broken += [data[:length] for length in range(len(data))] + [data + b"\0", rng.randbytes(99)]
    for content in broken:
        path.write_bytes(content)
        with pytest.raises(DamagedError, match="latest.safetensors is damaged"):
            storage.load_latest(run)


def test_a_state_of_arrays_is_saved_without_torch(run, python):
    code = """
import sys, numpy
from tracking import storage
storage.save_snapshot(-1, {"w": numpy.arange(3)})
print(*(name in sys.modules for name in ("torch", "tracking.maintenance", "tracking.migrations")))
"""
    assert python("-c", code, fresh=True).stdout == "False False False\n"
    assert storage.load_snapshot(run)["w"].tolist() == [0, 1, 2]

import json
import logging
import zlib

import pytest

from tracking import DamagedError, DamageWarning, TrackingError, archive, files, logs, runs, storage
from tracking._store.runs import listing_cache

pytestmark = pytest.mark.usefixtures("quick_runs")

DEEP = b"[" * 100_000 + b"]" * 100_000
TIMES = [None, 5, "soon", "2020-01-01T00:00", "0001-01-01T00:00+01:00", "2020-01-01x00:00Z"]
FOLDER = object()
FOR_ANY_RECORD = [
    *(b"", b"\xff\x00\x01", b"null", b"[]", b'{"$dict": [[1, 2]]}', DEEP, FOLDER),
    *({"_created": time} for time in TIMES),
    {"x": json.loads("[" * 200 + "]" * 200)},
    {"x": {"$float": 10**400}},
    {"x": {"$set": [[]]}},
]
RATING = {"eelo": 0.5, "stderr": 0.1, "nodes": 4, "rules": "hex-3/v1"}


def damage(path, how):
    if how is FOLDER:
        path.unlink()
        path.mkdir()
    elif isinstance(how, dict):
        path.write_text(json.dumps(json.loads(path.read_text()) | how))
    else:
        path.write_bytes(how)


def short(how):
    return "folder" if how is FOLDER else repr(how)[:50]


@pytest.mark.parametrize(
    "how", [*FOR_ANY_RECORD, {"params": []}, {"parent": 1}, {"_imported": 1}], ids=short
)
def test_damaged_info_is_named(how):
    good, bad = runs.new_run(), runs.new_run()
    damage(files.path(bad, "run.json"), how)
    with pytest.raises(DamagedError, match=f"{bad}/run.json"):
        runs.info(bad)
    with pytest.warns(DamageWarning, match=f"{bad}/run.json"):
        assert runs.pandas().index.tolist() == runs.select("*") == [good]


@pytest.mark.parametrize(
    "how",
    [
        *FOR_ANY_RECORD,
        {"_sha256": []},
        {"_bytes": "1"},
        {"rated": {"elo-a": 1}},
        {"rated": {"elo-a": [None]}},
        {"rated": {"elo-a": [RATING | {"eelo": "high"}]}},
        {"rated": {"elo-a": [RATING | {"source": {"ledger": ""}}]}},
        {"rated": {"elo-a": [{"eelo": 0.5, "rules": "hex-3/v1"}]}},
    ],
    ids=short,
)
def test_damaged_metadata_is_named(how):
    run = runs.new_run()
    for state in range(2):
        storage.save_snapshot(run, state, rated={"elo-a": [RATING]})
    damage(files.path(run, "snapshots/000000.json"), how)
    for call in (storage.load_snapshot, storage.annotate):
        with pytest.raises(DamagedError, match="000000.json"):
            call(run, 0)
    with pytest.warns(DamageWarning, match="000000.json"):
        assert list(storage.snapshots(run)) == [1]


def test_metadata_that_would_not_read_back_is_refused():
    storage.save_snapshot(run := runs.new_run(), None)
    with pytest.raises(TrackingError, match="must be a list of ratings"):
        storage.annotate(run, 0, rated={"elo-a": 1})
    assert "rated" not in storage.snapshots(run)[0]


@pytest.mark.parametrize("body", [None, b"5", b"[1]", b"[[], 1, 2, 3]", b"\xff", DEEP], ids=short)
def test_a_damaged_cache_is_named_once_and_made_again(root, monkeypatch, body):
    monkeypatch.setattr(listing_cache, "MIN_RUNS", 1)
    run, version = runs.new_run(), listing_cache._VERSION
    body = body and b"\n".join([body, body])  # a block takes two lines
    data = b"garbage" if body is None else b"%b %d\n%b" % (version, zlib.crc32(body), body)
    (root / "runs/.index").write_bytes(data)
    with pytest.warns(DamageWarning, match=r"runs/\.index"):
        assert runs.select("*") == [run]
    assert runs.select("*") == [run]


@pytest.mark.parametrize("how", [b"garbage", b"garbage\n", b"\0" * 99, FOLDER, None], ids=short)
def test_a_damaged_log_is_named_and_hides_no_other(how):
    with logs.to_run(run := runs.new_run()):
        logging.info("sound")
    (path := files.path(run, "logs/other.log")).touch()
    damage(path, how or logs.read(run).encode().replace(b"sound", b"s\xffund"))
    with pytest.warns(DamageWarning, match="other.log"):
        assert "sound" in logs.read(run)


def test_a_log_that_is_cut_short_is_not_damaged():
    with logs.to_run(run := runs.new_run()):
        logging.info("μ\nσ")
    (path,) = files.path(run, "logs").iterdir()
    data = path.read_bytes()
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        assert data.decode().startswith(logs.read(run))


@pytest.mark.parametrize("how", [b"[]", b'{"left_out": 1}', DEEP, FOLDER], ids=short)
def test_damaged_notes_and_markers_are_named(root, how):
    run = runs.new_run()
    for path in (files.path(run, "archive.json"), root / "eelo-store.json"):
        path.touch()
        damage(path, how)
        with pytest.raises(DamagedError, match=path.name):
            archive.left_out(run)

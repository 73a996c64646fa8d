"""A listing is never stale, and `tracking ls` never prints two different runs alike."""

import itertools
import json
import math
import os
import random
import shutil
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pandas as pd
import pytest
from commanding import run_command

from tracking import files, maintenance, runs, stats
from tracking._store.runs import catalog, listing_cache

pytestmark = pytest.mark.usefixtures("quick_runs")

TICK = 0.02  # longer than the file system's clock takes to move
WRITER = """
import sys
from tracking import stats
with stats.to_run(sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def check(root, monkeypatch):
    """Returns what checks the listing, fresh and then cached, against each run's own files."""
    monkeypatch.setattr(listing_cache, "MIN_RUNS", 1)
    monkeypatch.setattr(listing_cache, "_BLOCK_RUNS", 4)
    monkeypatch.setattr(listing_cache, "_SETTLE_NS", int(TICK * 1e9))

    def compare():
        names = [path.name for path in root.glob("runs/[!.]*")]
        infos = {name: runs.info(name) | {"status": runs.status(name)} for name in names}
        expected = sorted(infos.items(), key=lambda item: item[1]["_created"])
        assert repr(list(catalog.scan(root / "runs").items())) == repr(expected)
        with monkeypatch.context() as patch:
            patch.setattr(listing_cache, "MIN_RUNS", math.inf)
            table = runs.pandas()
        pd.testing.assert_frame_equal(runs.pandas(), table, check_exact=True)
        time.sleep(2 * TICK)
        runs.pandas()
        with monkeypatch.context() as patch:
            patch.setattr(catalog, "read", pytest.fail)
            assert repr(list(catalog.scan(root / "runs").items())) == repr(expected)
            pd.testing.assert_frame_equal(runs.pandas(), table, check_exact=True)
        return table

    return compare


def test_the_listing_follows_every_change(root, tmp_path, monkeypatch, check):
    made = [runs.new_run(params={"lr": i / 8, "net": {"width": i % 3}}) for i in range(16)]
    check()
    runs.tag(made[3], add="paper")
    assert check().tags.dropna().to_dict() == {made[3]: ["paper"]}
    path = files.path(made[4], "run.json")
    path.write_text(path.read_text().replace('"lr": 0.5', '"lr": 0.7'))  # in place, of one size
    assert check().lr[made[4]] == 0.7
    with runs.update(made[5]) as info:
        info["_created"] = "2001-01-01T00:00:00.000000+00:00"
    assert check().index[0] == made[5]

    command = [sys.executable, "-c", WRITER, made[6]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert check().status[made[6]] == "running"
        writer.kill()
    assert check().status[made[6]] == "killed"
    with stats.to_run(made[6]):
        assert check().status[made[6]] == "running"
    assert check().status[made[6]] == "finished"

    runs.delete(made[7])
    assert made[7] not in check().index
    runs.restore(made[7])
    assert check().index[7] == made[7]

    shutil.copytree(root, other := tmp_path / "other")
    with monkeypatch.context() as patch:
        patch.setenv("TRACKING_ROOT", str(other))
        runs.tag(made[8], add="theirs")
        with stats.to_run(made[9]):
            new = runs.new_run(params={"depth": 2})
    maintenance.merge(other)
    table = check()
    assert (table.tags[made[8]], table.status[made[9]]) == (["theirs"], "finished")
    assert table.depth.dropna().to_dict() == {new: 2}
    for run in made:
        runs.delete(run)
    assert check().index.tolist() == [new]


def test_a_silent_writer_on_another_machine_may_go_on(check):
    run = runs.new_run()
    (writer := files.path(run, "writers/0001-main-0123456789ab.running")).parent.mkdir()
    writer.write_text(json.dumps({"host": "another machine", "pid": 1}))
    for beat, status in [(0, "killed"), (time.time(), "running"), (0, "killed")]:
        os.utime(writer, (beat, beat))
        assert check().status[run] == status


def test_cached_values_keep_their_types_and_share_nothing(monkeypatch, check):
    monkeypatch.setattr(listing_cache, "_BLOCK_RUNS", 2**32)
    for one, zero, keys in [(1, 0.0, "ab"), (1.0, -0.0, "ba"), (True, 0.0, "ab")]:
        same = {"flat": [1], "deep": [[1]], "set": {1}, "odd": (math.inf, Path("a"), b"b")}
        equal = {"one": one, "zero": zero, "order": dict.fromkeys(keys)}
        runs.new_run(params={"status": 1}, **same, **equal, **{"params.status": 2})
    check()
    first, second, _ = runs.pandas().to_dict("records")
    assert (first["params.status"], first["params.params.status"]) == (2, 1)
    for cell in (first["flat"], first["deep"][0], first["set"], first["params"]):
        cell.clear()
    assert [second[key] for key in ("flat", "deep", "set")] == [[1], [[1]], {1}]
    assert second["params"] == {"status": 1}


def test_another_releases_cache_is_replaced_in_silence(root, check):
    run = runs.new_run()
    body = json.dumps([run, [0, 0, 0, 0], "new", runs.info(run)]).encode()
    (root / "runs/.index").write_bytes(b"1 %d\n%b" % (zlib.crc32(body), body))
    assert check().index.tolist() == [run]


def list_params(given, *options):
    """Returns the params' headings that `tracking ls` prints for new runs, and each run's text."""
    made = [runs.new_run(params=params) for params in given]
    header, *lines = run_command("tracking", "ls", *made, *options).stdout.splitlines()
    start = header.index("description") + len("description")
    return header[start:].split(), [line[start:].rstrip() for line in lines]


def test_ls_shows_the_seed_only_where_nothing_else_tells_runs_apart():
    twins = [{"lr": 1, "seed": 0}, {"lr": 1, "seed": 1}, {"lr": 2, "seed": 2}]
    names, lines = list_params(twins)
    assert names == ["lr", "seed"]
    assert [line.split() for line in lines] == [["1", "0"], ["1", "1"], ["2", "2"]]
    assert list_params(twins[1:])[0] == ["lr"]
    assert list_params(twins[1:], "--sort", "seed")[0] == ["lr", "seed"]


def test_ls_goes_past_eight_params_only_to_tell_runs_apart():
    base, far = (dict.fromkeys("abcdefghijk", value) for value in (0, 1))
    given = [{"seed": i} | params for i, params in enumerate([base, far, base | {"j": 1}])]
    assert list_params(given)[0] == [*"abcdefgh", "j"]


def test_ls_never_prints_different_params_alike():
    large = dict.fromkeys(map(str, range(1001)), 0)
    alike = [
        [0.99991, 0.99992, 1, 1.0, "1", " 1", "1.000"],
        [3.0001e-4, 3.0002e-4],
        [2**60, 2**60 + 1, 0.5],
        [None, math.nan, "", " ", "None", {}],
        [True, "True"],
        [[1], (1,), {1}, "[1]", [math.nan], [None]],
        ["\n", "\\n"],
        ["a b", "a\xa0b", "a \u200bb"],
        ["a", Path("a")],
        [{1: 0}, {"1": 0}, {"a.b": 0}, {"a": {"b": 0}}],
        [large, large | {"1000": 1}],
    ]
    cases = [[{}, *({"x": value} for value in values)] for values in alike]
    taken = ["run", "status", "description", "tags", "params", "job", "_created", "_x"]
    cases += [[{name: 0}, {name: 1}] for name in taken]
    grid = [
        dict(zip("abcdefghijkl", bits, strict=True)) for bits in itertools.product("01", repeat=12)
    ]
    cases.append(random.Random(0).sample(grid, 60))
    for given in cases:
        assert len(set(list_params(given)[1])) == len(given), given


def test_ls_ignores_the_order_of_params():
    assert list_params([{"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}])[0] == []

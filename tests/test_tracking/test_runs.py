import datetime
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracking import DamageWarning, NotFoundError, TrackingError, files, runs, stats
from tracking._store.runs import catalog, listing_cache
from tracking._store.secrets.names import classify_key

pytestmark = pytest.mark.usefixtures("quick_runs")

STANDARD = ["_created", "_env", "description", "parent", "params", "status", "job"]


def test_the_table_has_typed_columns():
    first = runs.new_run("a", description="main/7", params={"width": 64, "lr": 0.1, "amp": True})
    second = runs.new_run(description="main/9", params={"width": 32, "seed": 2**60}, parent=first)
    runs.new_run(description="other", tag="x")
    table = runs.pandas(description="main/*")
    assert table.index.name == "run" and table.index.tolist() == [first, second]
    assert table.parent.tolist() == ["", first] and table.seed[second] == 2**60
    assert [str(table[c].dtype) for c in ("width", "lr", "amp")] == ["int64", "float64", "boolean"]
    assert abs(table._created[first] - pd.Timestamp.now("UTC")) < pd.Timedelta("1min")
    query = '_created > "2020-12-23 09:52Z" & width == 64 & parent == ""'
    assert runs.pandas().query(query).index.tolist() == [first]
    assert len(runs.pandas().query("tag.notnull()")) == 1


def test_an_empty_table_has_the_standard_columns_and_makes_no_store(root):
    table = runs.pandas()
    assert list(table) == STANDARD and table.index.name == "run" and not root.exists()
    assert table.query('_created > "2020-12-23 09:52Z" & parent == ""').empty


def test_a_param_does_not_hide_a_standard_column():
    runs.new_run(description="real", params={"description": 1, "status": 2, "run": 3, "job": 4})
    row = runs.pandas().reset_index().iloc[0]
    assert (row["description"], row["status"], row["job"]) == ("real", "new", "")
    assert row[["params.description", "params.status", "params.run"]].tolist() == [1, 2, 3]


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
names = st.text().filter(lambda name: not classify_key(name))  # whose values are hidden
keys = names | st.integers() | st.sampled_from(["$float", "$dict", (1, 2)])
values = st.recursive(
    leaves | st.dates() | st.just(Path("a/b")),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@pytest.mark.slow
@given(st.dictionaries(names, values, max_size=4))
def test_params_keep_their_types(params):
    assert repr(runs.info(runs.new_run(params=params))["params"]) == repr(params)


def test_numpy_params_become_plain_and_the_file_is_strict_json():
    run = runs.new_run(
        params={"a": np.int32(3), "b": np.float32(0.5), "c": np.arange(2), "d": math.inf}
    )
    assert repr(runs.info(run)["params"]) == "{'a': 3, 'b': 0.5, 'c': [0, 1], 'd': inf}"
    json.loads(files.path(run, "run.json").read_text(), parse_constant=pytest.fail)


def test_params_past_the_limits_are_refused(root):
    loop, bomb = [], ["x" * 50]
    loop.append(loop)
    for _ in range(25):
        bomb = [bomb] * 10
    for value, complaint in [
        (loop, "nested over 32 deep"),
        (bomb, "over 1,000,000 bytes"),
        ("x" * 2_000_000, "over 1,000,000 bytes"),
        (np.broadcast_to(0.0, 10**12), "over 1,000,000 bytes"),
        (object(), r"\['params'\]\['x'\], a object"),
    ]:
        with pytest.raises(TrackingError, match=complaint):
            runs.new_run(params={"x": value})
    assert not root.exists()


def test_runs_are_found_by_position_part_or_glob():
    first, second = runs.new_run("alpha"), runs.new_run("beta")
    assert [runs.resolve(r) for r in (0, -1, "alph", "*beta")] == [first, second, first, second]
    for run in ("gamma", 2, "../runs", ""):
        with pytest.raises(NotFoundError):
            runs.resolve(run)
    with pytest.raises(TrackingError, match="selection is empty"):
        runs.select("")
    with pytest.raises(TrackingError, match="matches 2 runs"):
        runs.resolve("*")


def test_users_text_stays_inside_the_run(root):
    run = runs.new_run("../../x; rm $HOME")
    assert files.path(run).parent == root / "runs"
    assert runs.info(run)["_suffix"] == "../../x; rm $HOME"
    for name in ("../x", "/etc/passwd"):
        with pytest.raises(TrackingError, match="not inside the run"):
            files.path(run, name)


def test_an_update_is_all_or_nothing():
    run = runs.new_run(tag="old")
    with pytest.raises(ZeroDivisionError), runs.update(run) as info:
        info["note"] = "lost"
        raise ZeroDivisionError
    with pytest.raises(TrackingError, match="'params' must be a dict"), runs.update(run) as info:
        del info["params"]
    with runs.update(run) as info:
        del info["tag"]
        info["when"] = datetime.date(2020, 1, 2)
        with pytest.raises(TrackingError, match="Already inside"), runs.update(run):
            pass
    assert {"tag", "note"}.isdisjoint(runs.info(run)) and runs.info(run)["when"].day == 2


def test_deleting_goes_to_the_trash_and_is_refused_while_running():
    run = runs.new_run()
    with stats.to_run(run):
        stats.last("x", 1)
        with pytest.raises(TrackingError, match="is running"):
            runs.delete(run)
    runs.delete(run)
    assert runs.pandas().empty
    assert runs.restore(run) == run and stats.pandas(run, "x").tolist() == [1]


def test_lineage_names_every_ancestor():
    line = [runs.new_run()]
    for _ in range(3):
        line.append(runs.new_run(parent=line[-1]))
    assert runs.lineage(-1) == line
    runs.delete(line[1])
    assert runs.lineage(-1) == line[1:]


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"_format": 1}', b"\xff\x00", None])
def test_a_damaged_run_is_named_and_hides_no_other(root, content):
    good, bad = runs.new_run(), runs.new_run()
    (root / "runs" / "notes.txt").write_text("stray")
    (root / "runs" / "empty").mkdir()
    files.path(bad, "stats").mkdir()
    path = files.path(bad, "run.json")
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.warns(DamageWarning, match=bad) as caught:
        assert runs.pandas().index.tolist() == [good]
    assert len(caught) == 1


def test_a_newer_store_is_refused_untouched(root):
    run = runs.new_run()
    (root / "eelo-store.json").write_text('{"format": 99}')
    before = sorted(root.rglob("*"))
    for call in (runs.new_run, runs.pandas, lambda: runs.delete(run)):
        with pytest.raises(TrackingError, match="format 99.*upgrade eelo"):
            call()
    assert sorted(root.rglob("*")) == before


def test_the_nearest_store_is_found(tmp_path, monkeypatch):
    monkeypatch.delenv("TRACKING_ROOT")
    monkeypatch.chdir(tmp_path)
    run = runs.new_run()
    (tmp_path / "notebooks" / "deep").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "notebooks" / "deep")
    assert files.path(run) == tmp_path / "output" / "runs" / run


def test_copying_a_run_moves_it(tmp_path, monkeypatch):
    with stats.to_run(run := runs.new_run()):
        stats.last("x", 5)
    shutil.copytree(files.path(run), tmp_path / "other" / "runs" / run)
    shutil.rmtree(files.root())
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "other"))
    assert runs.status(run) == "finished" and stats.pandas(run, "x").tolist() == [5]


def test_the_index_is_only_a_cache(root, monkeypatch):
    made = [runs.new_run(params={"shape": (i, math.inf)}) for i in range(5)]
    expected = runs.pandas()
    monkeypatch.setattr(listing_cache, "MIN_RUNS", 1)
    monkeypatch.setattr(listing_cache, "_SETTLE_NS", 0)
    runs.pandas()
    with monkeypatch.context() as patch:
        patch.setattr(catalog, "read", pytest.fail)
        pd.testing.assert_frame_equal(runs.pandas(), expected)

    with runs.update(made[0]) as info:
        info["description"] = "updated"
    runs.delete(made[1])
    path = files.path(made[2], "run.json")
    path.write_text(path.read_text().replace('"description": ""', '"description": "edited"'))
    with stats.to_run(made[3]):
        assert runs.pandas().status[made[3]] == "running"
    index = root / "runs/.index"
    table = runs.pandas()
    assert table.description.tolist() == ["updated", "edited", "", ""]
    assert table.status.tolist() == ["new", "new", "finished", "new"]
    index.write_bytes(index.read_bytes().replace(b"edited", b"broken"))
    with pytest.warns(DamageWarning, match="only a cache"):
        pd.testing.assert_frame_equal(runs.pandas(), table)


def test_a_description_is_not_taken_for_a_part_of_another_runs_date_or_id():
    other = runs.new_run()
    for text in ("0", other[-10:-7]):
        assert runs.new_run(description=text) == runs.resolve(text)

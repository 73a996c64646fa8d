"""A selection means the same to every call that takes one, in both packages."""

import shutil

import numpy as np
import pandas as pd
import pytest
from stocking import QUICK, make_run

import arena
from arena import analysis
from tracking import NotFoundError, TrackingError, files, maintenance, migrations, runs, stats

pytestmark = pytest.mark.usefixtures("short_ladder")


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACKING_ROOT", str(store := tmp_path_factory.mktemp("stocked")))
        shapes = [("a", 8), ("a", 16), ("b", 16), ("b", 64)]
        found = [make_run(width=width, snapshots=1, group=group) for group, width in shapes]
        for run in found:
            with stats.to_run(run):
                stats.last("x", 1)
    return store, found


@pytest.fixture
def names(stocked, root):
    shutil.copytree(stocked[0], root)
    return stocked[1]


def damaged(selection):
    for run in runs.select("*"):
        files.path(run, "latest.safetensors").write_text("junk")
    return [damage.path.parent.name for damage in maintenance.check(selection)]


CALLS = {
    "select": runs.select,
    "pandas": lambda s: runs.pandas(s).index,
    "compare": lambda s: stats.compare(s, "x").columns,
    "prune": lambda s: migrations.prune(s, fewer_snapshots_than=9, progress=False).changed,
    "check": damaged,
    "run_data": lambda s: analysis.run_data(s).run,
    "play": lambda s: set(arena.play(s, **QUICK).run) - {""},
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_form_of_selection_picks_the_same_runs(names, call):
    table = runs.pandas()
    forms = [
        (names[1], [1]),
        (names[2][-8:], [2]),
        ("b/*", [2, 3]),
        (-1, [3]),
        (np.int64(0), [0]),
        (["a/*", "b/*"], [0, 1, 2, 3]),
        ([-1, ("a/3", [names[0]])], [0, 1, 3]),
        (table[table.width == 16], [1, 2]),
        (table.index[2:], [2, 3]),
        (table.iloc[1], [1]),
        (analysis.run_data(width=[8, 64]), [0, 3]),
        (analysis.run_data().run[:2], [0, 1]),
        (analysis.run_data().iloc[3], [3]),
    ]
    for selection, places in forms:
        assert sorted(call(selection)) == sorted(names[i] for i in places), selection
    for selection, words in [(["a/*", "c/*"], "matches 'c/\\*'"), (table.width > 8, "the rows")]:
        with pytest.raises(TrackingError, match=words):
            call(selection)


@pytest.mark.parametrize(
    ("filters", "places"),
    [
        ({"width": [16, 64]}, [1, 2, 3]),
        ({"width": np.array([8, 9])}, [0]),
        ({"width": range(10, 20), "description": "b/*"}, [2]),
        ({"description": ["a/*", "c"]}, [0, 1]),
        ({"width": {64}}, [3]),
    ],
)
def test_a_filter_is_a_value_a_glob_or_a_list_of_those(names, filters, places):
    expected = [names[i] for i in places]
    assert list(runs.pandas(**filters).index) == expected == list(analysis.run_data(**filters).run)


def test_a_param_that_is_a_list_is_found_by_that_list():
    first, second, _ = (runs.new_run(params={"sizes": s}) for s in ([8, 8], [8, 16], "8"))
    assert list(runs.pandas(sizes=[8, 8]).index) == [first]
    assert list(runs.pandas(sizes=[[8, 8], [8, 16]]).index) == [first, second]


def test_a_full_name_is_one_run_and_compare_keeps_the_order_given(names):
    runs.new_run(description=names[0])
    assert runs.select(names[0]) == [names[0]]
    assert list(stats.compare([-2, "a/*"], "x")) == [names[3], *names[:2]]


def test_the_table_of_runs_is_a_plain_one_and_takes_a_lone_glob_as_select_does():
    assert runs.pandas().empty and runs.pandas("*").empty
    both = [runs.new_run("trial"), runs.new_run(description="trial")]
    assert list((table := runs.pandas("*trial")).index) == both == runs.select("*trial")
    assert type(table) is pd.DataFrame and runs.pandas(description="none").empty
    with pytest.raises(NotFoundError, match="matches 'none'"):
        runs.pandas("none")


def test_numbers_in_a_table_are_never_taken_for_positions(names):
    table = runs.pandas()
    for selection in (table[2:].reset_index(drop=True), table[2:].reset_index(drop=True).iloc[0]):
        with pytest.raises(TrackingError, match="does not name its runs"):
            runs.select(selection)
    with pytest.raises(TrackingError, match="column depth holds no runs"):
        runs.select(table.depth)

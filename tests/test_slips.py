"""Easy slips in a call give an error with the fix, and not a wrong or empty answer."""

import inspect

import pytest
from stocking import make_run

from arena import ArenaError, analysis
from tracking import TrackingError, runs, stats


@pytest.mark.parametrize("kind", ["mean", "mean_percent", "maxrate"])
def test_a_step_is_not_taken_for_a_count(kind):
    with stats.to_run(run := runs.new_run()):
        with pytest.raises(TrackingError, match=rf"stats.{kind}\(name, value, step=step\)"):
            getattr(stats, kind)("x", 0.5, 10)
        assert stats.channels(run) == {}
        getattr(stats, kind)("x", 2.0, count=8, step=10)
    assert stats.pandas(run, "x", by="step").to_dict() == {10: 4 if kind == "maxrate" else 0.25}


@pytest.mark.parametrize(
    ("filters", "fix"),
    [
        ({"widht": 8}, "did you mean width?"),
        ({"Width": None}, "did you mean width?"),
        ({"description": "a", "tag": "paper"}, "did you mean tags?"),
        ({"layers": 2}, "did you mean model.layers?"),
        ({"colour": "red"}, "the columns are description, .*width"),
    ],
)
def test_a_filter_on_a_column_that_no_run_has_is_refused(filters, fix):
    assert runs.pandas(**filters).empty
    runs.new_run(description="a", params={"width": 8, "model": {"layers": 2}})
    with pytest.raises(TrackingError, match=fix):
        runs.pandas(**filters)


def test_a_filter_on_a_column_that_only_some_runs_have_works():
    wide = runs.new_run(description="a", params={"width": 8})
    plain = runs.new_run(description="b")
    assert list(runs.pandas(width=8).index) == [wide]
    assert list(runs.pandas(width=None).index) == [plain]
    assert runs.pandas("b", width=8).empty and runs.pandas(tags="paper").empty
    assert len(runs.pandas(excluded=None)) == 2
    assert runs.pandas(description="not yet run", depth=2).empty


def takes_filters(name):
    value = getattr(analysis, name)
    return inspect.isfunction(value) and "filters" in inspect.signature(value).parameters


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_view_suggests_the_near_name(short_ladder):
    import arena

    made = [make_run(), make_run()]
    with stats.to_run(made[0], helper=True):
        stats.mean("loss", 1.0, step=0)
    arena.play(made, games=2, device="cpu", progress=False)
    given = {"selection": "*", "channel": "loss", "boardsize": 3, "a": made[0], "b": made[1]}
    assert len(views := list(filter(takes_filters, analysis.__all__))) > 15
    for view in (getattr(analysis, name) for name in views):
        needed = inspect.signature(view).parameters.values()
        needed = [p.name for p in needed if p.default is p.empty or p.name == "boardsize"]
        needed.remove("filters")
        with pytest.raises(ArenaError, match="'widht'; did you mean width"):
            view(**{name: given[name] for name in needed}, widht=8)

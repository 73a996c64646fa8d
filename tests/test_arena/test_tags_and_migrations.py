import pytest
from matplotlib.figure import Figure
from stocking import QUICK, make_run

import arena
from arena import analysis
from tracking import TrackingError, maintenance, migrations, runs

pytestmark = pytest.mark.slow


def renaming(old, new):
    return lambda run, info: info["params"].update({new: info["params"].pop(old)})


def test_a_param_that_the_arena_needs_cannot_be_renamed():
    run = make_run()
    for needed in ("width", "boardsize", "nodes"):
        report = migrations.apply(needed, renaming(needed, "other"), dry_run=True, progress=False)
        assert f"needs the param {needed}" in report.failed[run]
    wrong = migrations.apply("m", lambda _, info: info["params"].update(width=9), progress=False)
    assert "could no longer play" in wrong.failed[run]
    assert migrations.apply("m", renaming("width", "w"), force=True, progress=False).changed == [
        run
    ]


def test_tables_and_plots_filter_and_group_by_tags_and_keys(short_ladder):
    first, second, third = (make_run(snapshots=1) for _ in range(3))
    runs.tag(first, add=["paper", "best"])
    runs.tag(second, add=["best", "paper"])
    with runs.update(third) as info:
        info["owner"] = "lab"
    arena.play("main/3", **QUICK)
    assert list(analysis.snapshot_data(tags="paper")["run"]) == [first, second]
    assert list(analysis.run_data(tags="paper")["run"]) == [first, second]
    assert list(analysis.snapshot_data(owner="lab")["run"]) == [third]
    analysis.grouped_curves(color="tags", style=None, band=None, figure=(figure := Figure()))
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "tags best, paper",
        "tags none",
    ]
    means = analysis.load_field("elo-reference", key="tags", selection="tags=paper", by="step")
    assert len(means.columns) == 1


def test_a_run_whose_rate_was_renamed_is_not_resumed_at_another():
    options = {"samples": 256, "progress": False, "device": "cpu"}
    run = arena.train(boardsize=3, nodes=2, width=4, n_envs=8, lr=5e-4, **options)
    assert migrations.apply("m", renaming("lr", "rate"), progress=False).changed == [run]
    with pytest.raises(arena.ArenaError, match="no longer has the param lr"):
        arena.train(resume=run, **options)


def test_a_pack_with_games_is_not_replaced_by_one_without(root, tmp_path, short_ladder):
    make_run(snapshots=1)
    arena.play("main/3", **QUICK)
    maintenance.pack("*", tmp_path / "p.tar.gz")
    for path in root.glob("ledger.sqlite*"):
        path.unlink()
    with pytest.raises(TrackingError, match="holds games"):
        maintenance.pack("*", tmp_path / "p.tar.gz")

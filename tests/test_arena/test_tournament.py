import csv
import io
import json
import re
import shutil

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch
from stocking import FULL, QUICK, add_snapshot, make_run

import arena
from arena import ArenaError, Result, _registry, analysis, common, ratings
from arena._cli import app
from arena._ledger import Ledger
from arena.agents import RandomAgent
from arena.tournament import TournamentError
from arena.worlds import Hex
from tracking import NotFoundError, files, runs, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder")


def test_each_board_is_its_own_tournament_and_ratings_land_at_snapshot_times():
    small, large, other = make_run(3), make_run(4), make_run(3, group="other")
    table = arena.play("main/*", **QUICK)
    assert Ledger().rules() == ["hex-3/v1", "hex-4/v1"] and not stats.exists(other, "elo-reference")
    assert table.loc["reference", "eelo"].tolist() == [0, 0]
    for run in (small, large):
        published, held = stats.records(run, "elo-reference"), storage.snapshots(run)
        assert published["at"].tolist() == [pd.Timestamp(a["_created"]) for a in held.values()]
        rows = table[table.run == run].sort_values("snapshot")
        assert (
            published[["μ", "σ"]].to_numpy().tolist()
            == rows[["eelo", "stderr"]].to_numpy().tolist()
        )
        assert storage.thin(run, []) == []


def test_playing_again_adds_only_what_is_missing_and_replaces_the_ratings():
    run = make_run()
    first = arena.play(run, **FULL)
    before = Ledger().path.read_bytes()
    assert arena.play(run, **FULL).equals(first) and Ledger().path.read_bytes() == before
    add_snapshot(run)
    table = arena.play(run, **FULL | {"games": 5})
    assert Ledger().results("hex-3/v1").games.tolist() == [5] * 30
    expected = table[table.run == run].sort_values("snapshot").eelo.tolist()
    assert stats.pandas(run, "elo-reference", "mu", rule=None).tolist() == expected


def test_a_player_is_its_content_and_its_search():
    run = make_run(snapshots=1)
    shutil.copytree(files.path(run), files.path(run).with_name("copy"))
    table = arena.play("main/3", nodes=[8, 2], **FULL)
    assert len(Ledger().results("hex-3/v1")) == 5 * 4 and len(table) == 7
    assert stats.pandas("copy", "elo-reference", "μ", None).tolist() == [table.eelo[f"{run}:0@8"]]


def test_a_result_counts_once(root):
    files.root(create=True)
    result = Result(("a", "b"), (3, 1), 0, 20)
    assert [Ledger().record("r", seed, [result]) for seed in (0, 0, 1)] == [0, 1, 1]
    assert Ledger().record("r", 0, [Result(("a", "b"), (0, 1), 1, 9, start=4)]) == 0
    assert Ledger().results("r").values.tolist() == [["a", "b", 6, 3, 2, 1, 29]]


@pytest.mark.parametrize("fault", ["missing", "damaged", "NaN"])
def test_a_bad_snapshot_is_named_and_the_rest_are_rated(fault):
    run = make_run()
    add_snapshot(run, poison=fault == "NaN")
    path = files.path(run, "snapshots/000002.safetensors")
    if fault == "missing":
        path.unlink()
    elif fault == "damaged":
        path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(TournamentError, match=f"{run}:2@4 failed: .*{fault}"):
        arena.play(run, **FULL)
    assert len(stats.records(run, "elo-reference")) == 2
    assert Ledger().results("hex-3/v1").games.tolist() == [2] * 20


def test_bad_selections_are_named():
    make_run(snapshots=0)
    with pytest.raises(NotFoundError, match="'mian/\\*'.*'main/3'"):
        arena.play("mian/*", **QUICK)
    with pytest.raises(ArenaError, match="selection is empty"):
        arena.play([], **QUICK)
    with pytest.raises(ArenaError, match="none has a snapshot"):
        arena.play("main/*", **QUICK)


@pytest.mark.slow
def test_plots_show_the_published_ratings():
    made = [make_run(size, width) for size in (3, 4) for width in (8, 16)]
    with pytest.raises(ArenaError, match="no ratings; `arena play"):
        analysis.board_runs(3)
    table = arena.play("main/*", **QUICK)

    curves = analysis.board_runs(boardsize=3)
    assert list(curves) == made[:2] and plt.gca().get_title() == "3x3 Hex"
    assert curves[made[0]].dropna().iloc[-1] == table.eelo[f"{made[0]}:1@4"]

    data = analysis.grouped_curves()
    assert [ax.get_title() for ax in plt.gcf().axes] == ["3x3 Hex", "4x4 Hex"] and len(data) == 8
    line = plt.gcf().axes[1].lines[0]
    assert line.get_xydata().tolist() == [
        [10**i, table.eelo[f"{made[2]}:{i - 1}@4"]] for i in (1, 2)
    ]

    means = analysis.load_field("elo-reference", "μ")
    assert list(means) == [(3, 8, 1), (3, 16, 1), (4, 8, 1), (4, 16, 1)]
    assert list(analysis.run_data()) == [
        "run",
        "description",
        "boardsize",
        "width",
        "depth",
        "nodes",
    ]


@pytest.mark.slow
def test_the_users_players_come_first_under_short_names(capsys):
    made = [make_run(size, width, snapshots=1) for size, width in [(3, 8), (3, 16), (4, 8)]]
    table = arena.play("main/*", players={"mine": RandomAgent()}, **QUICK)
    labels = ["boardsize=3 width=8 #0", "boardsize=3 width=16 #0", "boardsize=4 width=8 #0"]
    assert table.label[[f"{run}:0@4" for run in made]].tolist() == labels
    assert sorted(table.label[:5]) == sorted([*labels, "mine", "mine"])
    assert set(table.index[5:]) == set(table.label[5:]) == {"random", "reference-16", "reference"}
    for part in (table[:5], table[5:]):
        assert part.equals(part.sort_values(["rules", "eelo"], ascending=[True, False]))

    app(["play", "main/3", "--games", "2", "--quiet", "--device", "cpu"], standalone_mode=False)
    header, *rows = (re.split(" {2,}", line) for line in capsys.readouterr().out.splitlines())
    assert header == ["player", "eelo", "stderr", "games", "bound"]
    assert {row[0] for row in rows[:2]} == {"width=8 #0", "width=16 #0"} and len(rows) == 5


@pytest.mark.slow
def test_the_commands_work_together(python, root):
    train = "arena train --boardsize 3 --width 8 --depth 1 --nodes 4 --samples 512 --device cpu"
    run = python("-m", *train.split(), "--description", "=main").stdout.strip()
    played = python("-m", "arena", "play", "=main", "--games", 2, "--format", "json")
    assert "moves/s" in played.stderr and "matches/min" in played.stderr
    assert [row["snapshot"] for row in json.loads(played.stdout) if row["run"] == run] in (
        [0, 1],
        [1, 0],
    )
    assert python("-m", "arena", "plot").stdout.strip() == str(root / "eelo.png")
    assert plt.imread(root / "eelo.png").std() > 0.01
    (row,) = csv.DictReader(io.StringIO(python("-m", "tracking", "ls", "--format", "csv").stdout))
    assert row["description"] == "'=main"


@pytest.mark.slow
def test_mistakes_end_in_one_line(refused):
    assert "holds no runs" in refused("arena", "play", "main/*")
    assert "arena demo" in refused("arena", "plot")
    assert "No run 'nope'" in refused("arena", "train", "--resume", "nope")
    assert "--width" in refused("arena", "train", "--width", "wide", status=2)
    if not torch.cuda.is_available():
        assert "Cannot use cuda" in refused("arena", "train", "--device", "cuda")


def test_a_run_that_cannot_play_does_not_stop_the_rest():
    good, torn, stranger = make_run(), make_run(), runs.new_run()
    storage.save_snapshot(stranger, {})
    files.path(torn, "snapshots/000000.json").write_text("{")
    with pytest.raises(TournamentError) as caught:
        arena.play("*", **QUICK)
    assert set(caught.value.failures) == {torn, stranger} and stats.exists(good, "elo-reference")


def test_every_count_of_nodes_keeps_its_rating():
    run = make_run(snapshots=1)
    arena.play(-1, nodes=[1, 4], **QUICK)
    assert analysis.snapshot_data(run).nodes.tolist() == [4]
    arena.play(run, nodes=2, **QUICK)
    assert analysis.snapshot_data(run, all_nodes=True).nodes.tolist() == [4, 1, 2]
    with pytest.raises(ArenaError, match="have nodes=9; they have 4 nodes"):
        analysis.snapshot_data(run, nodes=9)


def test_a_variant_of_hex_has_its_own_results():
    common.register_game("variant", type("Variant", (Hex,), {}).initial)
    assert _registry.name_rules({"game": "variant", "boardsize": 3}) == "user/variant-3/hex-3/v1"


def test_a_gauntlet_meets_only_its_opponents_and_the_ladder():
    new, old = make_run(group="new"), make_run(group="old")
    table = arena.play("new/*", against="old/*", **FULL)
    games = table.groupby("run").games.unique().map(list).to_dict()
    assert games == {new: [4 * 5], old: [4 * 2], "": [4 * 4]}
    assert stats.exists(new, "elo-reference") and not stats.exists(old, "elo-reference")


@pytest.mark.slow
def test_an_adaptive_tournament_stops_at_its_target_or_its_budget():
    run = make_run(4)
    with pytest.warns(ratings.RatingWarning, match="budget of 100 games is spent"):
        arena.play(run, target_error=0.01, budget=100, **QUICK)
    games = Ledger().details_by_name("hex-4/v1")
    ours = games[games.player1.str.contains(run) | games.player2.str.contains(run)]
    assert ours[["wins1", "wins2"]].sum(axis=None) == 100
    table = arena.play(run, target_error=0.5, budget=5000, **QUICK)
    assert 0.4 < table.stderr[table.run == run].max() <= 0.5
    games = Ledger().games("hex-4/v1", list(Ledger().names()))
    assert games.equals(games.T) and table.games[table.run == run].sum() < 5000
    assert arena.play(run, target_error=0.5, budget=5000, **QUICK).equals(table)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"schedule": "swiss"}, "No schedule 'swiss'"),
        ({"schedule": "gauntlet", "budget": 9}, "no target error or budget"),
        ({"target_error": 0}, "above 0"),
        ({"against": "main/4"}, "one game and board size"),
        ({"ladder": "short"}, "No ladder 'short'; use near or full"),
        ({"scheduler": ""}, "an address such as"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, complaint):
    make_run(3), make_run(4)
    with pytest.raises(ArenaError, match=complaint):
        arena.play("main/3", **QUICK, **options)

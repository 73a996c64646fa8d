"""Tables, plots, the page, cards, packs, exports and jobs' results of games rated by score."""

import os
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from commanding import run_command
from high_card import HighCard
from lettered import no_layout  # noqa: F401
from matplotlib.figure import Figure
from torch import nn

import arena
from arena import ArenaError, analysis, common, ratings
from tracking import TrackingError, cards, jobs, maintenance, runs, stats, storage

pytestmark = pytest.mark.usefixtures("no_layout")
LEANS = torch.tensor([-3.0, -1.0, 1.0, 3.0])  # by card: the hands that it beats, less the others
QUIET = {"progress": False, "device": "cpu", "anchor": "random"}
ELO = re.compile(r"eElo|\bElo\b")


class Tipped(HighCard):
    """It pays thousands, and both seats get 1 more at each move."""

    is_zero_sum = False

    def step(self, actions):
        world, transition = super().step(actions)
        return world, replace(transition, rewards=1000 * transition.rewards + 1)


class Unscored(HighCard):
    has_scores = False

    def pay(self, stakes):
        return super().pay(stakes).sign()


def find_score(skill):
    """Returns the exact mean return against random play. One scale fits this game exactly."""
    return float((LEANS * skill).sigmoid() @ LEANS) / 16


def register():
    for name, world in {"high": HighCard, "tipped": Tipped, "wins": Unscored}.items():
        common.register_game(name, world.initial)
    common.register_network("table", lambda *_: nn.Sequential(nn.Linear(4, 2, False)), params=())


def make_run(game, *skills, description=None, **params):
    params |= {"game": game, "network": "table"}
    run = runs.new_run(description=description or game, params=params)
    for i, skill in enumerate(skills, 1):
        state = {"agent": {"0.weight": torch.stack([LEANS * 0, LEANS * skill])}}
        storage.save_snapshot(run, state, n_samples=100 * i, n_flops=10**i, score=7 * i)
    return run


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACKING_ROOT", str(folder := tmp_path_factory.mktemp("scores")))
        patch.setattr("arena._registry.tables._entries", {})
        register()
        for seed in (0, 1):
            make_run("high", -2 - seed / 8, 0.1 + seed / 64, 3 + seed, lr=1, seed=seed)
            make_run("high", -1 - seed / 8, 2 + seed / 8, -0.2 - seed / 64, lr=2, seed=seed)
        make_run("tipped", -1, 1, lr=1), make_run("wins", -1, 1, lr=1)
        for game in ("high", "tipped", "wins"):
            arena.play(game, games=256, **QUIET)
    return folder


@pytest.fixture
def store(played, root):
    shutil.copytree(played, root, dirs_exist_ok=True)


def draw(plot, *selection, **options):
    found = plot(*selection, figure=(figure := Figure()), **options)
    texts = figure.findobj(lambda artist: hasattr(artist, "get_text"))
    return found, figure, "\n".join(text.get_text() for text in texts)


def test_tables_say_score_and_hold_the_exact_returns(store):
    data = analysis.snapshot_data("high", lr=1, seed=0)
    assert "eelo" not in data and list(data["metadata.score"]) == [7, 14, 21]
    assert (abs(data.score - list(map(find_score, (-2, 0.1, 3)))) < 4.5 * data.stderr).all()
    assert analysis.snapshot_data("high", channel="random", lr=1, seed=0).equals(data)
    board = analysis.leaderboard("high", snapshots="last", others="random")
    assert list(board.table.score) == sorted(board.table.score)[::-1]
    assert re.search(r"\| +Score \|.*\| +0\.000\d* \|", board.to_markdown(), re.DOTALL)
    assert "mean returns" in repr(board) and not ELO.search(board.to_latex(label="a"))
    assert "differences" in repr(analysis.leaderboard("tipped"))
    best = analysis.best_snapshots("high")
    assert "eelo" not in best and sorted(best.trend) == ["falling"] * 2 + ["gaining"] * 2
    gap = analysis.compare("high", by="lr").iloc[0]
    assert gap.better == 1 and "eelo" not in gap
    assert abs(gap.score - (find_score(-0.21) - find_score(3.5))) < 4.5 * gap.stderr
    assert analysis.fit("high", channel="score-random").unit == "score"
    kept = analysis.games("high")
    assert list(kept.score) == [game.score for game in kept.game]


def test_curves_are_labelled_as_scores_and_each_game_has_its_own_axis(store):
    data, figure, text = draw(analysis.grouped_curves, ["high", "tipped"], smooth=0.5)
    assert [ax.get_ylabel() for ax in figure.axes] == [
        "score: mean return (random = 0)",
        "score: mean lead (random = 0)",
    ]
    assert not ELO.search(text) and data.relative_stderr.notna().all() and "eelo" not in data
    table = analysis.snapshot_data("high")
    table.attrs = {}  # as in a table that has been through a file
    again, _, text = draw(analysis.grouped_curves, table)
    assert again.score.equals(table.score) and "score: mean return" in text
    assert again.relative_stderr.notna().all()
    data, _, text = draw(analysis.channel_curves, "score-random", "tipped")
    assert "score: mean lead" in text and data.relative_stderr.notna().all()
    assert "score: mean return" in draw(analysis.board_runs, "high")[2]
    with pytest.warns(UserWarning, match="Left out the runs with no score-random"):
        means = analysis.load_field("score-random", key="lr", selection="*", by="step")
    assert list(means) == [(1, "high"), (1, "tipped"), (2, "high")]
    assert os.path.exists(
        run_command("arena", "plot", "high", "--channel", "random").stdout.strip()
    )


def test_scores_and_eelo_never_meet(store):
    for channel in (None, "random"):
        with pytest.warns(UserWarning, match="only elo-random are on another scale"):
            assert set(analysis.snapshot_data(channel=channel).game) == {"high", "tipped"}
    wins = analysis.snapshot_data(channel="random", game="wins")
    assert list(wins.score) == [7, 14] and "eelo" in wins
    with pytest.raises(ArenaError, match="both scores and eElo"):
        draw(analysis.grouped_curves, pd.concat([wins, analysis.snapshot_data("high")]))
    for call in (analysis.leaderboard, analysis.compare, analysis.fit):
        with pytest.raises(ArenaError, match="pick one with .*game="):
            call(["high", "tipped"])
    with pytest.raises(ArenaError, match="law is one of eElo"):
        analysis.fit_frontier("high")


def test_a_tradeoff_is_the_same_in_any_unit():
    rows = [(n, 10.0**i, (i + np.log10(n)) / 100) for n in (1, 10) for i in range(1, 6)]
    table = pd.DataFrame(rows, columns=["nodes", "flops", "score"])
    found, _, text = draw(analysis.tradeoff, table.assign(run="a", stderr=0, rules="a+scores"))
    assert found.factor == pytest.approx(10) and "score" in found.costs and not ELO.search(text)


def test_crosstables_and_forgetting_show_mean_returns(store):
    rows, figure, text = draw(analysis.crosstable, "tipped")
    low, high = figure.axes[0].images[0].get_clim()
    assert -low == high == rows.score.max() > 100 and f"\n{low:.0f}\n" in text
    rows, _, text = draw(analysis.forgetting, "high", lr=2, seed=0)
    games, row = analysis.results("high"), rows.iloc[-1]
    a, b = (f"{row.run}:{i}@0" for i in (row.snapshot, row.predecessor))
    ours, theirs = (
        games.return1[(games.player1 == p) & (games.player2 == q)].to_numpy()
        for p, q in ((a, b), (b, a))
    )
    paired = (ours - theirs) / 2
    assert row.score == pytest.approx(paired.mean()) and list(rows.forgot) == [False, True, True]
    assert row.stderr == pytest.approx(paired.std() / len(paired) ** 0.5, rel=0.2)
    assert "clearly below 0 or" in text


def test_the_page_and_the_card_say_score(store):
    page = analysis.report("high").read_text().partition('<script type="application/gzip"')[0]
    assert not ELO.search(page) and "<title>Score report" in page
    assert "score: mean return (random = 0)" in page and "mean return against" in page
    assert any(f"<pre>{game.text()}</pre>" in page for game in analysis.games("high").game)
    pytest.importorskip("jinja2"), pytest.importorskip("huggingface_hub")
    last = analysis.snapshot_data("tipped").iloc[-1]
    with pytest.warns(cards.CardWarning, match="The store lacks"):
        card = cards.render(last.run)
    assert f"| random | {last.score:.4g} ± {last.stderr:.3g} |" in card and not ELO.search(card)


def test_scores_survive_a_pack_and_an_export(store, tmp_path, monkeypatch):
    before = analysis.snapshot_data("high")
    maintenance.export("high", tmp_path / "out", "csv")
    rated = pd.read_csv(tmp_path / "out/ratings.csv")
    assert list(rated.score) == pytest.approx(list(before.score)) and rated.eelo.isna().all()
    (results,) = (tmp_path / "out/results").iterdir()
    fit = ratings.fit(pd.read_csv(results), anchor="random").table.loc[rated.player]
    assert np.allclose(fit[["score", "stderr"]], rated[["score", "stderr"]])
    maintenance.pack("high", tmp_path / "pack.zip")
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "other"))
    maintenance.merge(tmp_path / "pack.zip")
    assert not maintenance.check()
    assert np.allclose(analysis.snapshot_data().score, before.score)
    assert "mean return" in draw(analysis.channel_curves, "score-random")[2]
    assert "score-random" in run_command("tracking", "ls", "--metric", "score-*").stdout


def finish_jobs(monkeypatch, names):
    ending = {"status": "succeeded", "exit_code": 0, "seconds": 1, "description": "", "params": {}}
    ended = {run: SimpleNamespace(name=run, runs=[run], **ending) for run in names}
    monkeypatch.setattr("tracking.jobs._control.jobs", lambda *_: ended)


def test_each_scored_game_has_its_own_pareto_front(store, monkeypatch):
    finish_jobs(monkeypatch, names := runs.select("*"))
    with stats.to_run(names[0]):
        stats.last("score", 99)
    table = jobs.results()
    assert list(table.score.notna()) == [True] * 5 + [False] == list(table.eelo.isna())
    assert table["stats.score"].iloc[0] == 99 and table.score.equals(table["score-random"])
    assert [rules[5:9] for rules in jobs.pareto(table, maximize="score").rules] == ["high", "tipp"]
    assert " score " in run_command("tracking", "jobs", "results").stdout


def test_a_watched_run_is_drawn_as_scores(registry):
    register()
    score, _ = arena.watch(make_run("high", 0.5, 3), anchor="random").once()
    data, _, text = draw(analysis.grouped_curves)
    assert list(data.score) == [score] and "score: mean return" in text


def log_own(run, name):
    with stats.to_run(run):
        for step in (100, 200):
            stats.mean_std(name, step, 1, step=step)
    return run


def test_a_runs_own_channel_is_no_rating_whatever_its_name(store, tmp_path, monkeypatch):
    (run,), other = runs.select("wins"), make_run("wins", 0, description="unrated")
    for name in ("score-random", "score-train", f"score-{runs.select('high')[0]}:0@0"):
        log_own(run, name), log_own(other, name)
    storage.annotate(other, 0, rated={"score-train": 0.5})
    with pytest.raises(ArenaError, match="some runs have elo-random, score-random;"):
        draw(analysis.grouped_curves, other)
    for channel in (None, "random"):
        data = draw(analysis.grouped_curves, [run, other], channel=channel)[0]
        assert data.attrs["channel"] == "elo-random" and set(data.run) == {run}
    data, figure, _ = draw(analysis.channel_curves, "score-random", run)
    assert figure.axes[0].get_ylabel() == "score-random" and "relative_stderr" not in data
    with pytest.warns(UserWarning, match="whose score-random is not ratings"):
        assert run not in set(draw(analysis.channel_curves, "score-random")[0].run)
    plotted = run_command("arena", "plot", run, "--channel", "score-train")
    assert plotted.stdout.endswith("score-train.png\n")
    assert "None has ratings" in analysis.report(other, channel="score-train").read_text()
    finish_jobs(monkeypatch, [run, other])
    assert "score" not in (table := jobs.results())
    assert len(jobs.pareto(table, maximize="score-train", minimize="flops")) == 1
    before = stats.channels(run)
    maintenance.pack(run, tmp_path / "pack.zip")
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "other"))
    maintenance.merge(tmp_path / "pack.zip")
    assert stats.channels(run) == before
    pytest.importorskip("jinja2"), pytest.importorskip("huggingface_hub")
    with pytest.warns(cards.CardWarning, match="The store lacks"):
        card = cards.render(run)
    assert "| score-train | 200 ± 1 |" in card and "mean return" not in card


def test_ratings_never_go_into_a_runs_own_channel(registry):
    register()
    run = log_own(make_run("high", 1), "score-random")
    with pytest.raises(TrackingError, match="its own channel 'score-random'.*stats.rename"):
        arena.play(run, games=8, **QUIET)
    stats.rename(run, "score-random", "score-mine")
    arena.play(run, games=8, **QUIET)
    assert len(stats.records(run, "score-random")) == 1

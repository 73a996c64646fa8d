"""Tournaments of a simulator, from its registration to its ratings."""

import random
import re
import subprocess
import sys
import time
import warnings

import pytest

import arena
from arena import ArenaError, _loading, common
from arena._ledger import Ledger
from arena._registry import tables
from arena.evaluator import simulating
from arena.tournament.players import leagues
from arena.tournament.players.recognition import Recognizer
from tracking import files, runs, storage
from tracking._extension.extensions import LEDGER

PLUGIN = """
import math, random, time
from arena import common

def race(players, seed):
    time.sleep(0)
    return [skill - math.log(random.expovariate(1)) for skill in players]

common.register_simulator("race", race, seats=3)
common.register_agent("runner", lambda state, params, device: state["skill"])
"""


@pytest.fixture(autouse=True)
def _isolate(monkeypatch):
    monkeypatch.setattr(tables, "_entries", {})
    monkeypatch.setattr(simulating.threads, "n_threads", lambda: 1)
    monkeypatch.setattr(simulating, "begin_job", simulating._working.clear)  # to share a worker


def register(source=PLUGIN):
    exec(source, {"__name__": "mine"})


def make_run(skills=(0.0, 1.0, 2.0), **params):
    run = runs.new_run(params={"game": "race", "agent": "runner", **params})
    for skill in skills:
        storage.save_snapshot(run, {"skill": skill})
    return run


def identify(run):
    """Returns the labels of a run's game and player, and what is said of them."""
    recognizer = Recognizer(Ledger(files.root() / LEDGER), "cpu")
    with warnings.catch_warnings(record=True, action="always") as told:
        league = recognizer.identify_game(*leagues.group_runs(run, [leagues.Settings()], {}))
        player = recognizer.identify_players(league, league.snapshots)[0]
        recognizer.withdraw_outdated()
    return league.label, player.id, " ".join(str(warning.message) for warning in told)


def test_ratings_are_the_true_strengths():
    register()  # the order of skills plus Gumbel noise is a Plackett-Luce one
    table = arena.play(run := make_run(), budget=300, progress=False).sort_values("snapshot")
    assert (abs(table.eelo - [0, 1, 2]) <= 4 * table.stderr + 1e-9).all()
    assert table.stderr.max() < 0.3
    again = arena.play(run, budget=300, progress=False).sort_values("snapshot")
    assert again.games.tolist() == table.games.tolist()


def test_extra_players_are_any_objects_and_may_be_called_random():
    common.register_simulator("pay", lambda players, seed: players, has_scores=True)
    common.register_agent("random", lambda state, params, device: 1.0)
    players = {"random": "random", "rich": 4.0}
    table = arena.play(game="pay", players=players, games=4, progress=False)
    assert table.score.to_dict() == pytest.approx({"random": 0, "rich": 3})


def test_a_new_snapshot_that_fails_every_game_is_named_and_the_rest_are_rated():
    register()
    arena.play(run := make_run(), games=2, progress=False)
    storage.save_snapshot(run, {"skill": None})
    with warnings.catch_warnings(record=True, action="always") as told:
        table = arena.play(run, games=2, progress=False)
    assert sorted(table.snapshot) == [0, 1, 2]
    assert any(re.search(f"TypeError.*{run}:3", str(warning.message)) for warning in told)


def test_what_a_simulator_cannot_do_is_refused():
    register()
    with pytest.raises(ArenaError, match=r"register_agent\(NAME, factory\)"):
        arena.play(make_run(agent=None), progress=False)
    with pytest.raises(ArenaError, match=r"register_agent\('random', factory\)"):
        arena.play(run := make_run(), anchor="random", progress=False)
    with pytest.raises(ArenaError, match="race is a simulator"):
        common.worlds(run, 1)


@pytest.mark.parametrize(
    ("old", "new", "kept", "words"),
    [
        ("    time", "    # A comment.\n    time", (True, True), "^$"),
        ("    time.sleep(0)\n", "", (True, True), "change to the simulator, but"),
        ("time.sleep(0)", "1 / 0", (True, True), "change to the simulator, but"),
        ("[skill -", "[2 * skill -", (False, True), "of the simulator has changed"),
        ('state["skill"]', '-state["skill"]', (True, False), "of the agent runner has changed"),
    ],
)
def test_an_edit_is_noticed_and_can_be_undone(old, new, kept, words):
    register()
    first = identify(run := make_run())
    register(PLUGIN.replace(old, new))
    game, player, told = identify(run)
    assert (game == first[0], player == first[1]) == kept
    assert re.search(words, told)
    assert identify(run) == (game, player, "")
    register()
    assert identify(run) == first


def test_an_edit_is_noticed_though_no_snapshot_is_selected():
    register()
    league = leagues.make_league(_loading.read_params(run := make_run()))
    first = identify(run)[0]
    register(PLUGIN.replace("skill - math", "-skill - math"))
    assert Recognizer(Ledger(), "cpu").identify_game(league).label != first


def test_a_simulator_that_cannot_repeat_itself_keeps_its_games():
    register(source := PLUGIN.replace("random.expo", "random.SystemRandom().expo"))
    first = identify(run := make_run())
    assert identify(run) == first
    register(source.replace("[skill -", "[2 * skill -"))
    *labels, told = identify(run)
    assert (*labels, "") == first
    assert "raise version=" in told


def test_a_change_to_a_file_that_it_reads_is_told(tmp_path):
    (path := tmp_path / "wind").write_text("1")
    register(PLUGIN.replace("[skill -", f"[skill * len(open({str(path)!r}).read()) -"))
    identify(run := make_run())
    path.write_text("11")
    assert "raise version=" in identify(run)[2]


@pytest.mark.extended
def test_a_killed_job_counts_each_game_once(tmp_path):
    (plugin := tmp_path / "race.py").write_text(PLUGIN.replace("sleep(0)", "sleep(0.02)"))
    register(plugin.read_text())
    run, ledger = make_run(), Ledger(files.root() / LEDGER)
    rules = f"user/race/simulator-v1+seats3/{identify(run)[0]}"
    command = [sys.executable, "-m", "arena", "play", run, "--games", "12", "--plugin", plugin]

    def count():
        return len(ledger.seatings(rules).deals)

    for wait in random.Random(0).sample(range(100), 2):
        before = count()
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
            while job.poll() is None and count() == before:
                time.sleep(0.02)
            time.sleep(wait / 1000)
            job.kill()
    partial, resumed = count(), arena.play(run, games=12, progress=False)
    assert 0 < partial < count()
    (files.root() / LEDGER).unlink()
    whole = arena.play(run, games=12, progress=False)
    assert resumed.games.tolist() == whole.games.tolist()
    assert resumed.eelo.tolist() == pytest.approx(whole.eelo.tolist())

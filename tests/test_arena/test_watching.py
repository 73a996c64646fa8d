import time

import pytest
from stocking import QUICK, add_snapshot, make_run
from toys import Pile, network

import arena
from arena import ArenaError, common
from tracking import runs, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder")


@pytest.mark.slow
def test_new_weights_are_rated_once_as_a_tournament_would_rate_them():
    run = make_run(4, snapshots=0)
    with pytest.raises(ArenaError, match="no weights yet"):
        arena.watch(run).once()
    add_snapshot(run)
    eelo, error = arena.watch(run, games=64).once()
    assert arena.watch(run).once() == (eelo, error) and runs.status(run) == "new"
    (record,) = stats.records(run, "elo-reference").itertuples()
    assert (record.at.isoformat(), record.step) == (storage.snapshots(run)[0]["_created"], 1)
    played = arena.play(run, **QUICK | {"games": 64}).loc[f"{run}:0@4"]
    assert abs(played.eelo - eelo) < min(2 * error, 1.5) and error < 2 * played.stderr


@pytest.mark.slow
def test_the_context_manager_rates_a_users_own_game_in_the_background(monkeypatch):
    common.register_game("pile", lambda n, size, device: Pile.initial(n, 5, device))
    run = runs.new_run(params={"game": "pile", "width": 8, "depth": 1, "nodes": 4})

    def save(samples):
        weights = network(Pile.initial(1, 5), 8, 1, samples).state_dict()
        storage.save_latest(run, {"agent": weights, "n_samples": samples})

    with stats.to_run(run), arena.watch(run, games=1) as watcher:
        save(10)
        while not stats.exists(run, "elo-reference"):
            assert watcher._process.poll() is None
            time.sleep(0.1)
        save(20)
    assert stats.records(run, "elo-reference").step.tolist() == [10, 20]
    assert runs.status(run) == "finished"


@pytest.mark.slow
def test_train_watches_and_the_command_ends_with_the_run(python):
    run = arena.train(2, 8, 1, 2, samples=512, watch=True, progress=False, device="cpu")
    last = stats.records(run, "elo-reference").iloc[-1]
    assert last.step == 512
    assert python("-m", "arena", "watch", "-1").stdout == f"{last.μ:.2f} ± {last.σ:.2f}\n"


def test_a_failing_block_ends_its_watcher():
    with pytest.raises(KeyError), arena.watch(make_run()) as watcher:
        process = watcher._process
        raise KeyError
    assert process.returncode == -9


@pytest.mark.slow
def test_a_block_that_ends_before_its_watcher_has_started_still_gets_a_rating(python):
    run = make_run(2, snapshots=1)
    python("-c", f"import arena\nwith arena.watch({run!r}, games=1): pass")
    assert stats.records(run, "elo-reference").step.tolist() == [1]

"""A seed fixes a pair's games, however many commands play them, and none counts twice."""

import pandas as pd
import pytest
from stocking import FULL, make_run
from toys import finish

import arena
from arena import ChunkEvaluator
from arena._ledger import Ledger
from arena.agents import RandomAgent
from arena.worlds import Hex
from tracking import maintenance

pytestmark = pytest.mark.usefixtures("short_ladder")
RULES = "hex-5/v1"


def kept_games():
    """Returns each kept game of the store's one league, as its players and its moves."""
    (rules,) = Ledger().rules()
    return sorted(
        (first, second, tuple(moves))
        for first, second, *_, moves in Ledger().list_kept_games(rules)
    )


@pytest.mark.parametrize("openings", [None, ["a1", "b2", "c3"]])
def test_the_evaluator_plays_the_same_games_at_once_and_in_top_ups(openings):
    def games(*totals):
        agents, found = dict.fromkeys("ab", RandomAgent()), set()
        for before, total in zip((0, *totals), totals, strict=False):
            table = pd.DataFrame(before, list(agents), list(agents))
            evaluator = ChunkEvaluator(
                lambda n: Hex.initial(n, 5), agents, total, games=table, openings=openings, keep=8
            )
            found |= {(r.names, sample) for r in finish(evaluator) for sample in r.samples}
        return found

    assert games(2, 3, 8) == games(8) and len(games(8)) == 16


@pytest.mark.slow
@pytest.mark.parametrize("openings", [None, ["a1", "b2", "c3"]])
def test_two_stores_play_the_same_games_and_their_merge_counts_them_once(
    openings, root, tmp_path, monkeypatch
):
    run, options = make_run(5), FULL | {"keep": 8, "openings": openings}
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "other"))
    maintenance.merge(root)
    at_once, games = arena.play(run, **options | {"games": 8}), kept_games()
    monkeypatch.setenv("TRACKING_ROOT", str(root))
    for count in (1, 2, 8):
        in_steps = arena.play(run, **options | {"games": count})
    assert kept_games() == games and len(games) == 20 * 8
    assert in_steps.eelo.to_dict() == pytest.approx(at_once.eelo.to_dict(), abs=1e-6)
    maintenance.merge(tmp_path / "other")
    assert Ledger().results(Ledger().rules()[0]).games.tolist() == [8] * 20


@pytest.mark.slow
def test_a_top_up_repeats_no_game_after_another_seeds_or_after_a_failure(monkeypatch):
    run, options = make_run(5, snapshots=1), FULL | {"keep": 99}
    step = Hex.step

    def failing_late(world, actions):
        if (world.valid.sum(1) < 7).any():
            raise RuntimeError("the power went")
        return step(world, actions)

    with monkeypatch.context() as patch:
        patch.setattr(Hex, "step", failing_late)
        with pytest.raises(RuntimeError):
            arena.play(run, **options | {"games": 20})
    assert Ledger().results(RULES).games.between(1, 19).any()
    for seed, count in ((0, 22), (1, 24), (0, 26), (0, 28)):
        arena.play(run, **options | {"games": count, "seed": seed})
    assert Ledger().results(RULES).games.tolist() == [28] * 12
    games = [game for game in kept_games() if len(game[2]) > 12]  # short ones repeat by chance
    assert len(set(games)) == len(games) > 50

"""Games that a limit on moves cuts off are counted, and refused if nobody chose the limit."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from toys import Fixed, finish

import arena
from arena import ArenaError, ChunkEvaluator, common
from arena._ledger import Ledger
from arena.agents import RandomAgent
from arena.tournament import rounds
from arena.tournament.players import recognition
from arena.worlds import CompiledGame, OpenSpiel, PythonGame
from arena.worlds.moves import limits
from tracking import runs

pytestmark = [
    pytest.mark.usefixtures("registry"),
    pytest.mark.filterwarnings("ignore:.* games repeat"),
]
PAIR = {"a": RandomAgent()}, {"b": RandomAgent()}
UNSET = limits.DefaultLimit(10)  # in place of 400, to be quick
QUIET = {"progress": False, "device": "cpu"}


def trap(ways, max_moves=UNSET):
    """The last of `ways` first moves makes a game last 12 moves. Any other game lasts two."""
    return PythonGame(
        start=lambda: (0, 2),
        legal=lambda state, seat: [1] * ways,
        play=lambda s, seat, a: (s[0] + 1, 12 if (s[0], a) == (0, ways - 1) else s[1], a),
        result=lambda state, seat: 1 - 2 * (state[2] % 2) if state[0] == state[1] else None,
        observe=lambda state, seat: state[:2],
        max_moves=max_moves,
    )


def stored(column="games"):
    return sum(Ledger().results(rules)[column].sum() for rules in Ledger().rules())


@pytest.mark.slow
@pytest.mark.parametrize(("games", "executor"), [(1, False), (8, False), (8, True)])
def test_many_cut_offs_fail_every_time_and_are_not_stored(games, executor):
    common.register_game("trap", trap(2))
    players = {"long": Fixed(last=True), "short": Fixed()}
    with ThreadPoolExecutor(1) as pool:
        options = {"game": "trap", "games": games, "scheduler": pool if executor else None}
        for _ in range(2):
            with pytest.raises(ArenaError, match="cut off at 10 moves.*max_moves=10 to accept"):
                arena.play(players=players, **options, **QUIET)
    assert stored("draws") == 0


@pytest.mark.slow
def test_a_limit_that_was_set_is_counted_and_a_higher_one_ends_the_games():
    common.register_game("trap", trap(2, max_moves=10))
    for _ in range(2):
        with pytest.warns(UserWarning, match="of 32 games were cut off") as told:
            found = arena.match(*PAIR, game="trap", games=16, **QUIET)
        assert [str(w.message).split()[0] for w in told] == [str(found.draws)] and found.draws > 4
    common.register_game("trap", trap(2))  # the same league, but now nobody has chosen its limit
    with pytest.raises(ArenaError, match=f"{found.draws} of 32 games are cut off"):
        arena.match(*PAIR, game="trap", games=16, **QUIET)
    with pytest.raises(ArenaError, match="of 64 games are cut off"):
        arena.train(game="trap", samples=64, progress=False)
    assert runs.pandas().empty
    common.register_game("trap", trap(2, max_moves=12))
    assert arena.match(*PAIR, game="trap", games=16, **QUIET).draws == 0


@pytest.mark.slow
def test_a_few_cut_offs_are_only_counted_and_are_no_forfeits():
    common.register_game("trap", trap(50))
    with pytest.warns(UserWarning, match="of 512 games were cut off") as told:
        table = arena.play(players=PAIR[0] | PAIR[1], game="trap", games=256, **QUIET)
    assert str(told[0].message).startswith(f"{stored('draws')} of") and not table.forfeits.any()


@pytest.mark.slow
def test_cut_offs_that_were_stored_with_no_count_are_found(monkeypatch):
    players = {"long": Fixed(last=True), "short": Fixed()}
    common.register_game("trap", trap(2, max_moves=10))
    with monkeypatch.context() as patch:
        patch.setattr(rounds, "_add_counts", lambda result: result)
        arena.play(players=players, game="trap", games=2, **QUIET)
    common.register_game("trap", trap(2))
    with pytest.raises(ArenaError, match="2 of 4 games are cut off"):
        arena.play(players=players, game="trap", games=2, **QUIET)


@pytest.mark.slow
@pytest.mark.parametrize("cut", [True, False])
def test_a_draw_on_the_last_move_is_no_cut_off(cut):
    def legal(state, seat, mask):
        mask[0] = mask[1] = True

    def play(state, seat, action):
        state[0] += 1 - action
        return 1 - seat

    def observe(state, seat, obs):
        obs[0] = state[0]

    def result(state, seat, action):
        return 0 if state[0] == 3 else None

    rules = lambda: np.zeros(1, int), legal, play, result, observe
    kit = CompiledGame("three", *rules, n_actions=2, obs_shape=1, max_moves=3)
    returning = PythonGame(
        start=lambda: 0,
        legal=lambda count, seat: [1, 1],
        play=lambda count, seat, action: count + 1 - action,
        result=lambda count, seat: 0 if count == 3 else None,
        observe=lambda count, seat: [count],
        max_moves=3,
    )
    for game in (kit, returning):
        results = finish(ChunkEvaluator(game.initial, dict.fromkeys("ab", Fixed(last=cut)), 3))
        assert [(r.draws, r.cut_off) for r in results] == [(3, 3 * cut)] * 2


@pytest.mark.slow
def test_the_usual_limit_is_not_taken_for_a_choice():
    rules = lambda: 0, lambda *_: [1], lambda n, *_: n + 1, lambda *_: None, lambda n, _: [n]
    agents = PAIR[0] | PAIR[1]
    with pytest.raises(ArenaError, match="6 of 6 games are cut off at 400"):
        finish(ChunkEvaluator(PythonGame(*rules).initial, agents, 3))
    results = finish(ChunkEvaluator(PythonGame(*rules, max_moves=400).initial, agents, 3))
    assert [result.cut_off for result in results] == [3, 3]


@pytest.mark.parametrize(
    ("game", "rules"),
    [
        ("hex(board_size=23)", "hex(board_size=23,num_cols=23,num_rows=23)/max-529"),
        ("shogi", "shogi()/max-17695"),
        ("breakthrough", "breakthrough()/max-209"),
        ("chess", "chess()/max-400"),
        ("checkers", "checkers()/max-400"),
        ("antichess", "antichess()/max-400"),
        ("mancala", "mancala()/max-400"),
        ("go", "go(board_size=19,komi=7.5)/max-722"),
    ],
)
def test_openspiels_games_have_their_own_limits(game, rules):
    pytest.importorskip("pyspiel")
    assert OpenSpiel.initial(1, game).rules == f"openspiel/{rules}/v1"


@pytest.mark.slow
def test_only_the_pairs_that_a_limit_of_400_may_have_touched_are_played_again(monkeypatch):
    pytest.importorskip("pyspiel")
    asked = []

    def first(world):
        asked.append(world.n_envs)
        return Fixed()(world)

    game = {"game": "hex(board_size=23)", "games": 2, **QUIET}
    assert arena.match(*PAIR, max_moves=400, **game).draws == 4
    assert arena.match(*PAIR, **game).draws == 0
    assert arena.match(*PAIR, max_moves=400, **game).draws == 4

    def column(world):
        """Goes straight across the board, which ends a game within 50 moves."""
        order = torch.arange(529).view(23, 23).flip(0, 1)
        worth = torch.where(world.seats[:, None] == 0, -order.T.flatten(), -order.flatten()) + 529
        return arena.agents.Decision((world.valid * worth).argmax(1))

    pair = {"first": first}, {"column": column}
    with monkeypatch.context() as earlier:  # a release that had the limit kept no behaviours
        earlier.setattr(
            recognition.Recognizer, "_identify_extra", lambda *_: recognition._Finding()
        )
        before = arena.match(*pair, max_moves=400, **game)
    assert before.draws == 0 and asked
    asked.clear()
    after = arena.match(*pair, **game)
    assert dataclasses.astuple(after)[:6] == pytest.approx(dataclasses.astuple(before)[:6])
    assert set(asked) == {100}  # the positions that show its behaviour, and no game
